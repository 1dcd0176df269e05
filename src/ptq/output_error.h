// Measures the plan as it stands: the error of its outputs against float, on a few samples.
#pragma once

#include "ptq/fit.h"
#include "score/noise.h"

typedef struct qy_output_error {
    // Measures before a final softmax, which is flat for all but the few samples that are in doubt,
    // and so tells little from a few.
    bool on_logits;
    const qy_graph *original; // these three as in qy_run_config
    qy_run_hooks hooks;
    bool stays_quantized;
    const struct qy_output_error *lender; // optional: another, whose executor serves this one too

    qy_run *run;
    qy_batches batches; // all of them full, unless there is a lender
    qy_judged judged;
    struct qy_compared *compared; // by judged value
    double *by_sample;            // each one's part of the latest mean
} qy_output_error;

// Completes one whose first fields are set. Takes at most `count` samples and at least one, from
// place `first` in their order on. Runs them in float, and takes the outputs for the right ones.
qy_status qy_output_error_open(qy_output_error *e, const qy_fit *fit, int64_t first, int64_t count,
                               qy_arena *arena, qy_error *err);

// The same in two halves, for hooks that need to know the batches before they run.
qy_status qy_output_error_prepare(qy_output_error *e, const qy_fit *fit, int64_t first,
                                  int64_t count, qy_arena *arena, qy_error *err);
qy_status qy_output_error_start(qy_output_error *e, const qy_fit *fit, qy_arena *arena,
                                qy_error *err);

// Ratios of error to signal.
typedef struct {
    double mean, worst; // over the outputs
} qy_error_ratios;

// Refresh `run` first if weights have changed.
qy_status qy_output_error_measure(qy_output_error *e, qy_error_ratios *out, qy_error *err);
