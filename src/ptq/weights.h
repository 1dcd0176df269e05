// A layer's weight as its encoding sees it.
#pragma once

#include <math.h>

#include "ptq/fit.h"

// The elements of a weight that have one channel and one scale.
typedef struct {
    int64_t channel;
    size_t start, count, scale;
} qy_weight_run;

static inline int64_t qy_weight_runs(const qy_encoding *e) { return e->channels * e->blocks; }
qy_weight_run qy_weight_run_at(const qy_encoding *e, int64_t index);

// One step of the grid in the units of the stored weight: negative under a negative gain, and 0 for
// a channel that its BatchNorm silences.
float qy_weight_step(const qy_encoding *e, qy_weight_run run);

// rintf for |x| < 2^22, in a form that vectorises on every CPU.
static inline float qy_round_small(float x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

// The multiple of `step` within the format that is nearest to `weight`.
static inline float qy_nearest_weight(float weight, float step, const qy_format *format) {
    const float code = weight / step;
    return qy_round_small(QY_CLAMP(code, (float)format->lo, (float)format->hi)) * step;
}

// Stops the scales from following the weights.
void qy_pin_scales(const qy_plan *plan, qy_encoding *e);
