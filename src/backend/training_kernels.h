// The kernels of a loss and of an update. See kernel.h for how to read this.
#pragma once

#include "backend/adam.h"
#include "graph/weight_scales.h"

// The two losses. A sample is [outer][classes][inner]; SQUARED_ERROR takes the product alone, and
// passes over elements of the target that are not finite (a mask, say). Without labels,
// CROSS_ENTROPY is the Kullback-Leibler divergence from the teacher, whose share must then be 1.
typedef struct {
    int64_t samples, outer, classes, inner;
    bool independent;    // the classes have a sigmoid each, not one softmax
    float teacher_share; // of the classes' target; the rest is the label's
} qy_loss_descriptor;

typedef struct {
    int valid;    // samples that count; the others get a gradient of 0
    float weight; // the factor on the gradient
} qy_loss_batch;

typedef struct {
    double loss;
    double signal; // of SQUARED_ERROR: the target's sum of squares
} qy_loss_sums;

typedef struct {
    const float *got, *target; // for CROSS_ENTROPY, our logits and the teacher's
    const int32_t *labels;     // for CROSS_ENTROPY: [samples][outer][inner]; -1 does not count
    const qy_loss_batch *batch;
    float *grad; // optional
    qy_loss_sums *sums;
} qy_loss_arguments;

// What changes from one update to the next.
typedef struct {
    qy_adam adam;
    float rate;
    // From 0 to 1: pulls each quantized weight toward its grid point, which settles those that flip
    // between two (Nagel et al., 2022).
    float damping;
    bool moves_ranges;
    float range_rate;
    // AdaRound's penalty is `penalty` * (1 - |2 * place - 1|^sharpness) for each element.
    float rounding_rate, penalty;
    int sharpness;
} qy_update;

// OPTIMIZER: AdamW or, without `square`, SGD with momentum.
typedef struct {
    size_t count;
    bool in_steps; // the rate is a share of a step of the grid, or else of `*step`
    bool decays;
    qy_weight_layout layout; // with `scale`
    int spare_bits;          // by which the weight is wider than its activations
} qy_optimizer_descriptor;

typedef struct {
    float *x;
    const float *grad;
    float *mean, *square; // the moments; SGD's velocity is `mean`
    const float *step;
    const float *gain, *scale; // of a quantized weight whose rate is in steps
    const qy_update *update;
} qy_optimizer_arguments;

// ADAROUND moves each element's place between two codes, and writes the weight there. The
// descriptor is a qy_weight_layout.
typedef struct {
    float *weight;
    const float *grad, *gain, *scale;
    const float *below; // by element: the lower code
    float *places;      // by element: how far toward the upper one, from 0 to 1
    float *mean, *square;
    const qy_update *update;
} qy_adaround_arguments;

// LEARN_RANGES (LSQ: Esser et al., 2020) moves each end of each range downhill, by about its share
// of the range. AVERAGE_RANGES moves it toward the batch's extremes. The descriptor is a size_t:
// groups.
typedef struct {
    qy_group *groups;
    const qy_group_trace *traces;
    const float *shares; // by group, to multiply the rate by; 0 keeps a range
    float *moments;      // four for each group
    const qy_update *update;
} qy_ranges_arguments;

// LEARN_SCALES is LSQ for a weight's pinned scales.
typedef struct {
    size_t count;
    float share;
} qy_scales_descriptor;

typedef struct {
    float *amax;
    const float *scale, *grads;
    float *moments; // two for each scale
    const qy_update *update;
} qy_scales_arguments;

// FOLLOW_FACTOR (qy_group, floats) is qy_group_cover on their extremes. The descriptor is a size_t:
// floats.

// FOLLOW_GAINS is qy_follow_gains, on a qy_weight_layout and qy_weight_arrays.
