// The scales of a layer's weights: the finest that cover them and let nothing overflow.
#include <math.h>

#include "ops/ops.h"
#include "passes/passes.h"
#include "plan/draft.h"

// No scale is finer than this share of the layer's coarsest. Such a channel adds nothing that the
// output's grid could show, and devices cannot hold the multiplier that it would need.
#define FINEST_SHARE 0x1p-16F
#define FINEST_SCALE 0x1p-60F

static qy_granularity granularity_of(const qy_node *layer, const qy_settings *settings) {
    qy_granularity wanted = settings->granularity;
    if (!wanted) wanted = settings->block_size ? QY_PER_BLOCK : QY_PER_CHANNEL;
    const bool has_blocks = layer->op != &qy_op_conv_transpose && settings->block_size > 0 &&
                            layer->in[1]->shape.dim[1] > settings->block_size;
    return QY_MIN(QY_MIN(wanted, settings->finest), has_blocks ? QY_PER_BLOCK : QY_PER_CHANNEL);
}

// Files lay a transposed convolution's scales along an axis that spans one group's channels, or,
// if it is depthwise, along the other.
static int64_t period_of(const qy_node *layer) {
    const int64_t channels = layer->in[1]->shape.dim[0];
    if (layer->op != &qy_op_conv_transpose) return channels;
    const int64_t groups = ((const qy_window_attrs *)layer->attrs)->groups;
    const bool depthwise = groups == channels && layer->in[1]->shape.dim[1] == 1;
    return depthwise ? channels : channels / groups;
}

qy_status qy_encoding_make(qy_node *layer, qy_node *norm, const qy_settings *settings,
                           qy_arena *arena, qy_encoding *out, qy_error *err) {
    const qy_shape *shape = &layer->in[1]->shape;
    const qy_granularity granularity = granularity_of(layer, settings);
    qy_encoding e = {
        .layer = layer,
        .norm = norm,
        .format = qy_weight_format(settings),
        .bias_bits = settings->bias_bits > 32 ? 64 : 32,
        .accumulator_bits = settings->accumulator_bits,
        .channels = shape->dim[0],
        .row = (int64_t)qy_shape_span(shape, 1, shape->rank),
        .period = granularity == QY_PER_TENSOR ? 1 : period_of(layer),
    };
    e.run = e.row;
    if (granularity == QY_PER_BLOCK) {
        e.run = settings->block_size * (int64_t)qy_shape_span(shape, 2, shape->rank);
        e.block_levels = settings->block_levels;
    }
    e.blocks = qy_ceil_div(e.row, e.run);
    e.n_scales = (size_t)(e.period * e.blocks);
    QY_NEW(e.amax, arena, e.n_scales, err);
    QY_NEW(e.scale, arena, e.n_scales, err);
    QY_NEW(e.gain, arena, e.channels, err);
    QY_NEW(e.bias, arena, e.channels, err);
    *out = e;
    return QY_OK;
}

// Covering the weights.

static float covering_scale(const qy_format *format, const float *weights, int64_t count,
                            float gain) {
    float lo = 0, hi = 0;
#pragma omp simd reduction(min : lo) reduction(max : hi)
    for (int64_t i = 0; i < count; i++) {
        lo = weights[i] < lo ? weights[i] : lo;
        hi = weights[i] > hi ? weights[i] : hi;
    }
    const float below = fminf(lo * gain, hi * gain), above = fmaxf(lo * gain, hi * gain);
    return fmaxf(below / (float)format->lo, above / (float)format->hi);
}

static void cover_weights(qy_encoding *e) {
    const float *weights = e->layer->in[1]->data;
    for (size_t i = 0; i < e->n_scales; i++) e->scale[i] = e->amax[i] / (float)e->format.hi;
    for (int64_t c = 0; c < e->channels; c++) {
        for (int64_t block = 0; block < e->blocks; block++) {
            const int64_t i = c % e->period * e->blocks + block, start = block * e->run;
            if (e->amax[i] > 0) continue;
            const float scale = covering_scale(&e->format, weights + c * e->row + start,
                                               QY_MIN(e->run, e->row - start), e->gain[c]);
            e->scale[i] = fmaxf(e->scale[i], scale);
        }
    }
}

static void raise_to(float *scales, size_t count, float least) {
    for (size_t i = 0; i < count; i++) scales[i] = fmaxf(scales[i], least);
}

static float coarsest(const float *scales, size_t count) {
    float scale = 0;
    for (size_t i = 0; i < count; i++) scale = fmaxf(scale, scales[i]);
    return scale;
}

// Guarding against overflow. The bias gets half of 32 bits, and the products half of the
// accumulator.

static double sum_of_magnitudes(const float *weights, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += fabsf(weights[i]);
    return sum;
}

// The finest that a channel's scale may be, as the accumulator sees it.
static double safe_scale(const qy_encoding *e, int64_t channel, const qy_group *input) {
    const double for_bias = fabs((double)e->bias[channel]) / input->qparams.scale / 0x1p30;
    const double span =
        QY_MAX(input->format.hi - input->qparams.zero, input->qparams.zero - input->format.lo);
    const double room = ldexp(0.999, e->accumulator_bits - 2) / span;
    const double largest_code = -(double)e->format.lo * QY_MAX(e->block_levels, 1);
    if ((double)e->row * largest_code <= room) return for_bias;
    // Rounding at most doubles a weight.
    const float *weights = (const float *)e->layer->in[1]->data + channel * e->row;
    return fmax(for_bias, 2 * fabsf(e->gain[channel]) * sum_of_magnitudes(weights, e->row) / room);
}

// Blocks.

float qy_channel_scale(const qy_encoding *e, int64_t channel) {
    const float scale = coarsest(e->scale + channel % e->period * e->blocks, (size_t)e->blocks);
    return scale / (float)QY_MAX(e->block_levels, 1);
}

// Rounds each block's scale up, so that it still covers its weights. The coarsest one sets the
// channel's scale, so it is the one that grows for the guard.
static void guard_channel(qy_encoding *e, int64_t channel, const qy_group *input) {
    float *scales = e->scale + channel % e->period * e->blocks;
    const float levels = (float)QY_MAX(e->block_levels, 1);
    const float safe = (float)fmin(safe_scale(e, channel, input), 0x1p100);
    const float unit = qy_channel_scale(e, channel);
    if (unit < safe) raise_to(scales, (size_t)e->blocks, safe * levels);
    if (e->block_levels == 0 || unit < safe) return;
    for (int64_t block = 0; block < e->blocks; block++)
        scales[block] = unit * QY_CLAMP(ceilf(scales[block] / unit - 1e-3F), 1, levels);
}

void qy_encoding_update(const qy_plan *plan, qy_encoding *e) {
    qy_fold_coefficients(e->layer, e->norm, e->gain, e->bias);
    cover_weights(e);
    const float widest = coarsest(e->scale, e->n_scales);
    // Weights that are all zero take any scale; this one leaves the bias its precision.
    raise_to(e->scale, e->n_scales,
             widest > 0 ? fmaxf(widest * FINEST_SHARE, FINEST_SCALE) : FINEST_SHARE);
    for (int64_t c = 0; c < e->channels; c++) guard_channel(e, c, &plan->groups.at[e->input_group]);
}
