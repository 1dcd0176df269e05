// The scales of a layer's weight: the finest that cover it and let nothing overflow. This works on
// plain arrays and allocates nothing, so planning, freezing and the backends' kernels all use it.
#pragma once

#include "graph/group.h"

#define QY_SILENT_GAIN 1e-8f // a BatchNorm's gain below this leaves nothing of its channel

// The weight is `channels` rows of `row` elements; a row is `blocks` runs of `run` elements, the
// last perhaps shorter. Run b of row c has scale number (c % period) * blocks + b, and its codes
// are
//     clamp(round(weight * gain[c] / scale), format.lo, format.hi)
// with float arithmetic in that order, and ties to even.
typedef struct {
    qy_format format;
    int64_t channels, row, run, blocks;
    int64_t period;   // 1 per tensor, `channels` per channel
    int block_levels; // if > 0, a block's scale is 1..block_levels times its channel's
    int scale_levels; // if > 0, every scale is 1..scale_levels times one unit
    int accumulator_bits;
    float epsilon; // of the BatchNorm that folds into the layer
} qy_weight_layout;

QY_PORTABLE static inline int64_t qy_scale_count(const qy_weight_layout *w) {
    return w->period * w->blocks;
}

// The elements of a weight that have one channel and one scale.
typedef struct {
    int64_t channel;
    size_t start, count, scale;
} qy_weight_run;

QY_PORTABLE static inline int64_t qy_weight_runs(const qy_weight_layout *w) {
    return w->channels * w->blocks;
}

QY_PORTABLE static inline qy_weight_run qy_weight_run_at(const qy_weight_layout *w, int64_t index) {
    const int64_t channel = index / w->blocks, block = index % w->blocks;
    return (qy_weight_run){
        .channel = channel,
        .start = (size_t)(channel * w->row + block * w->run),
        .count = (size_t)QY_MIN(w->run, w->row - block * w->run),
        .scale = (size_t)(channel % w->period * w->blocks + block),
    };
}

// One step of the grid in the units of the stored weight: negative under a negative gain, and 0 for
// a channel that its BatchNorm silences.
QY_PORTABLE static inline float qy_weight_step(const float *gain, const float *scale,
                                               qy_weight_run run) {
    return fabsf(gain[run.channel]) > QY_SILENT_GAIN ? scale[run.scale] / gain[run.channel] : 0;
}

// The multiple of `step` within the format that is nearest to `weight`. Adding and subtracting the
// constant is rintf, in a form that vectorises on every CPU.
QY_PORTABLE static inline float qy_nearest_weight(float weight, float step,
                                                  const qy_format *format) {
    const float code = weight / step;
    return ((QY_CLAMP(code, (float)format->lo, (float)format->hi) + 0x1.8p23f) - 0x1.8p23f) * step;
}

// A layer's bias and the BatchNorm after it. Either may be absent.
typedef struct {
    const float *bias, *gamma, *beta, *mean, *variance;
} qy_fold_operands;

// The two together are gain * product + bias, for this channel.
QY_PORTABLE void qy_fold_channel(const qy_fold_operands *fold, float epsilon, int64_t channel,
                                 float *gain, float *bias);

typedef struct {
    const float *weight;
    qy_fold_operands fold;
    const qy_group *input; // NULL for an embedding table, which sums nothing
    float *amax;           // per scale: the largest folded magnitude to cover; 0 follows the weight
    float *gain, *bias;    // derived, per channel
    float *scale;          // derived
} qy_weight_arrays;

// Derives gain, bias and scale. Scales grow where the bias or the accumulator would overflow.
void qy_weight_scales_update(const qy_weight_layout *w, const qy_weight_arrays *a);

// `amax` is that of the folded weight. This rescales it so that each channel keeps its codes when
// its BatchNorm's gain has changed since the last update.
void qy_follow_gains(const qy_weight_layout *w, const qy_weight_arrays *a);

// The scale that a channel's bias has, over that of the input.
QY_PORTABLE float qy_weight_channel_scale(const qy_weight_layout *w, const float *scale,
                                          int64_t channel);
