// Measures the plan as it stands: the error of its outputs against float, on a few samples.
#pragma once

#include "fit/internal.h"
#include "score/noise.h"

typedef struct {
    qy_fit *fit;
    qy_run *run;
    int batch, count;
    qy_judged judged;
    uint8_t **inputs; // by input, for `count` samples
    float **wanted;   // by judged value, likewise
    qy_noise *noise;
} qy_gauge;

// Ratios of error to signal.
typedef struct {
    double mean, worst; // over the outputs
} qy_reading;

// Takes the last `count` calibration samples (at least one), and runs them in float. It leaves
// everything switched on. `on_logits` measures before a final softmax, which is flat for all but
// the few samples that are in doubt, and so tells little from a few.
qy_status qy_gauge_open(qy_fit *fit, int64_t count, bool on_logits, qy_arena *arena, qy_gauge *g,
                        qy_error *err);

// Call qy_run_refresh on `run` first if weights, or their switches, have changed.
qy_status qy_gauge_read(qy_gauge *gauge, qy_reading *out, qy_error *err);
