// Measures the plan as it stands: the error of its outputs against float, on a few samples.
#pragma once

#include "ptq/fit.h"
#include "score/noise.h"

typedef struct {
    qy_fit *fit;
    qy_run *run;
    int batch, count;
    int done; // samples before the batch that is running
    qy_judged judged;
    uint8_t **inputs; // by input, for `count` samples
    float **wanted;   // by judged value, likewise
    qy_noise *noise;
} qy_gauge;

#define QY_NO_HOOK ((qy_layer_hook){0})

// Ratios of error to signal.
typedef struct {
    double mean, worst; // over the outputs
} qy_reading;

// Takes `count` samples, at least one, from place `first` in their order on. `on_logits` measures
// before a final softmax, which is flat for all but the few samples that are in doubt, and so tells
// little from a few.
qy_status qy_gauge_open(qy_fit *fit, int64_t first, int64_t count, bool on_logits, qy_arena *arena,
                        qy_gauge *g, qy_error *err);

// Both of these run the samples, past `tap` if there is one. Refresh `run` first if weights, or
// their switches, have changed.

// Takes the outputs for the right ones, so the plan should be switched off.
qy_status qy_gauge_set(qy_gauge *gauge, qy_layer_hook tap, qy_error *err);
qy_status qy_gauge_read(qy_gauge *gauge, qy_layer_hook tap, qy_reading *out, qy_error *err);
