#include "graph/weight_scales.h"

// No scale is finer than this share of the layer's coarsest. Such a channel adds nothing that the
// output's grid could show, and devices cannot hold the multiplier that it would need.
#define FINEST_SHARE 0x1p-16F
#define FINEST_SCALE 0x1p-60F

QY_PORTABLE void qy_fold_channel(const qy_fold_operands *f, float epsilon, int64_t c, float *gain,
                                 float *bias) {
    double g = 1, offset = f->bias ? f->bias[c] : 0;
    if (f->gamma) {
        g = f->gamma[c] / sqrt((double)f->variance[c] + epsilon);
        offset = (offset - f->mean[c]) * g + f->beta[c];
    }
    *gain = (float)g;
    *bias = (float)offset;
}

// Covering the weights.

QY_PORTABLE static float scale_covering(const qy_format *format, qy_range weights, float gain) {
    const float lo = weights.lo * gain, hi = weights.hi * gain;
    return fmaxf(fminf(lo, hi) / (float)format->lo, fmaxf(lo, hi) / (float)format->hi);
}

static qy_range extremes_of(const float *weights, size_t count) {
    float lo = 0, hi = 0;
#pragma omp simd reduction(min : lo) reduction(max : hi)
    for (size_t i = 0; i < count; i++) {
        lo = weights[i] < lo ? weights[i] : lo;
        hi = weights[i] > hi ? weights[i] : hi;
    }
    return (qy_range){lo, hi};
}

static void cover_weights(const qy_weight_layout *w, const qy_weight_arrays *a) {
    for (int64_t i = 0; i < qy_scale_count(w); i++) a->scale[i] = a->amax[i] / (float)w->format.hi;
    for (int64_t i = 0; i < qy_weight_runs(w); i++) {
        const qy_weight_run run = qy_weight_run_at(w, i);
        if (a->amax[run.scale] > 0) continue;
        const float scale = scale_covering(
            &w->format, extremes_of(a->weight + run.start, run.count), a->gain[run.channel]);
        a->scale[run.scale] = fmaxf(a->scale[run.scale], scale);
    }
}

// Weights that are all zero take any scale; this one leaves the bias its precision.
QY_PORTABLE static float finest_beside(float widest) {
    return widest > 0 ? fmaxf(widest * FINEST_SHARE, FINEST_SCALE) : FINEST_SHARE;
}

QY_PORTABLE static void raise_to(float *scales, int64_t count, float least) {
    for (int64_t i = 0; i < count; i++) scales[i] = fmaxf(scales[i], least);
}

QY_PORTABLE static float coarsest(const float *scales, int64_t count) {
    float scale = 0;
    for (int64_t i = 0; i < count; i++) scale = fmaxf(scale, scales[i]);
    return scale;
}

// Guarding against overflow. The bias gets half of 32 bits, and the products half of the
// accumulator.

QY_PORTABLE static double sum_of_magnitudes(const float *weights, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += fabsf(weights[i]);
    return sum;
}

// The finest that a channel's scale may be, as the accumulator sees it.
QY_PORTABLE static double safe_scale(const qy_weight_layout *w, const qy_weight_arrays *a,
                                     int64_t channel) {
    const qy_group *input = a->input;
    const double for_bias = fabs((double)a->bias[channel]) / input->qparams.scale / 0x1p30;
    const double span =
        QY_MAX(input->format.hi - input->qparams.zero, input->qparams.zero - input->format.lo);
    const double room = ldexp(0.999, w->accumulator_bits - 2) / span;
    const double largest_code = -(double)w->format.lo * QY_MAX(w->block_levels, 1);
    if ((double)w->row * largest_code <= room) return for_bias;
    // Rounding at most doubles a weight.
    const float *weights = a->weight + channel * w->row;
    return fmax(for_bias, 2 * fabsf(a->gain[channel]) * sum_of_magnitudes(weights, w->row) / room);
}

// Blocks.

QY_PORTABLE float qy_weight_channel_scale(const qy_weight_layout *w, const float *scale,
                                          int64_t channel) {
    return coarsest(scale + channel % w->period * w->blocks, w->blocks) /
           (float)QY_MAX(w->block_levels, 1);
}

QY_PORTABLE static void round_up(float *scales, int64_t count, float unit, float levels) {
    for (int64_t i = 0; i < count; i++)
        scales[i] = unit * QY_CLAMP(ceilf(scales[i] / unit - 1e-3F), 1, levels);
}

// Rounds each block's scale up, so that it still covers its weights. The coarsest one sets the
// channel's scale, so it is the one that grows for the guard.
QY_PORTABLE static void guard_channel(const qy_weight_layout *w, const qy_weight_arrays *a,
                                      int64_t channel) {
    float *scales = a->scale + channel % w->period * w->blocks;
    const float levels = (float)QY_MAX(w->block_levels, 1);
    const float safe = (float)fmin(safe_scale(w, a, channel), 0x1p100);
    const float unit = qy_weight_channel_scale(w, a->scale, channel);
    if (unit < safe) raise_to(scales, w->blocks, safe * levels);
    if (w->block_levels == 0 || unit < safe) return;
    round_up(scales, w->blocks, unit, levels);
}

void qy_weight_scales_update(const qy_weight_layout *w, const qy_weight_arrays *a) {
    for (int64_t c = 0; c < w->channels; c++)
        qy_fold_channel(&a->fold, w->epsilon, c, a->gain + c, a->bias + c);
    cover_weights(w, a);
    raise_to(a->scale, qy_scale_count(w), finest_beside(coarsest(a->scale, qy_scale_count(w))));
    for (int64_t c = 0; a->input && c < w->channels; c++) guard_channel(w, a, c);
    if (w->scale_levels == 0) return;
    const float levels = (float)w->scale_levels;
    round_up(a->scale, qy_scale_count(w), coarsest(a->scale, qy_scale_count(w)) / levels, levels);
}

QY_PORTABLE static void follow_gain(const qy_weight_layout *w, const qy_weight_arrays *a,
                                    int64_t c) {
    if (!a->fold.gamma || w->period != w->channels) return;
    float gain, bias;
    qy_fold_channel(&a->fold, w->epsilon, c, &gain, &bias);
    // A silenced channel's amax means nothing; it goes back to following its weights.
    const float ratio = fabsf(a->gain[c]) > QY_SILENT_GAIN ? fabsf(gain / a->gain[c]) : 0;
    for (int64_t block = 0; block < w->blocks; block++) a->amax[c * w->blocks + block] *= ratio;
}

void qy_follow_gains(const qy_weight_layout *w, const qy_weight_arrays *a) {
    for (int64_t c = 0; c < w->channels; c++) follow_gain(w, a, c);
}
