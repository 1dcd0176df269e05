// What the kernels of an update compute for one element or one range, on any backend.
#pragma once

#include "backend/training_kernels.h"

#define QY_MOMENTUM 0.9f
#define QY_WEIGHT_DECAY 0.01f // AdamW's
#define QY_AVERAGING 0.01f

// Parameters.

QY_PORTABLE static inline float qy_sgd_direction(float grad, float *velocity) {
    return *velocity = QY_MOMENTUM * *velocity + grad + 1e-30f; // never denormal
}

// Weights make up for the activations too, so they move as if they were as narrow as those.
QY_PORTABLE static inline float qy_rate_on_grid(const qy_optimizer_descriptor *d,
                                                const qy_optimizer_arguments *a, float step) {
    return a->update->rate * fminf(ldexpf(fabsf(step), d->spare_bits), 4 * *a->step);
}

// x^n for n below 32, without a loop that depends on n, so that callers vectorise.
QY_PORTABLE static inline float qy_whole_power(float x, int n) {
    float result = 1;
    for (int bit = 0; bit < 5; bit++, x = x * x + 1e-7f * 1e-7f) result *= n >> bit & 1 ? x : 1;
    return result;
}

// Moves element i, whose grid has steps of `unit`.
QY_PORTABLE static inline void qy_adaround(const qy_adaround_arguments *a, const qy_update *u,
                                           size_t i, float unit) {
    const float side = 2 * a->places[i] - 1;
    const float outward =
        2 * (float)u->sharpness * side * qy_whole_power(fabsf(side), u->sharpness - 2);
    const float slope = a->grad[i] * unit - u->penalty * outward;
    const float up = qy_adam_direction(u->adam, slope, a->mean + i, a->square + i);
    const float place = a->places[i] - u->rounding_rate * up;
    a->places[i] = QY_CLAMP(place, 0, 1);
    a->weight[i] = (a->below[i] + a->places[i]) * unit;
}

// Ranges and scales.

// With L levels, scale = (hi - lo) / L and zero = lowest - lo / scale. The chain rule through both
// leaves each end with the gradient of the values that it clips, and a share of the rounding
// errors.
QY_PORTABLE static inline void qy_move_ends(qy_group *group, const qy_group_trace *trace,
                                            qy_adam adam, float share, float *moments) {
    if (group->format.symmetric) {
        const float up = qy_adam_direction(adam, (float)trace->scale_grad * group->qparams.scale,
                                           moments, moments + 1);
        qy_group_set_range(group, group->lo * (1 - share * up), group->hi * (1 - share * up));
        return;
    }
    const double scale = group->qparams.scale, width = (double)group->hi - group->lo;
    const double levels = (double)group->format.hi - group->format.lo;
    const double by_hi =
        (trace->scale_grad + trace->zero_grad * group->lo / (scale * scale)) / levels;
    const double by_lo = -by_hi - trace->zero_grad / scale;
    const float hi_up = qy_adam_direction(adam, (float)(by_hi * width), moments, moments + 1);
    const float lo_up = qy_adam_direction(adam, (float)(by_lo * width), moments + 2, moments + 3);
    const float stride = share * (float)width;
    qy_group_set_range(
        group, group->lo < 0 ? fminf(group->lo - stride * lo_up, group->lo / 2) : group->lo,
        group->hi > 0 ? fmaxf(group->hi - stride * hi_up, group->hi / 2) : group->hi);
}

QY_PORTABLE static inline void qy_learn_range(const qy_ranges_arguments *a, size_t i) {
    if (a->update->moves_ranges && a->shares[i] > 0 && a->groups[i].lo < a->groups[i].hi)
        qy_move_ends(&a->groups[i], &a->traces[i], a->update->adam,
                     a->update->range_rate * a->shares[i], a->moments + 4 * i);
}

QY_PORTABLE static inline float qy_average(float old, float latest) {
    return isfinite(latest) ? old + QY_AVERAGING * (latest - old) : old;
}

QY_PORTABLE static inline void qy_average_range(const qy_ranges_arguments *a, size_t i) {
    qy_group *group = &a->groups[i];
    if (!a->update->moves_ranges || a->traces[i].lo > a->traces[i].hi) return;
    qy_group_set_range(group, qy_average(group->lo, fmaxf(a->traces[i].lo, group->floor)),
                       qy_average(group->hi, fminf(a->traces[i].hi, group->ceiling)));
}

QY_PORTABLE static inline void qy_learn_scale(const qy_scales_descriptor *d,
                                              const qy_scales_arguments *a, size_t i) {
    if (!a->update->moves_ranges) return;
    const float up = qy_adam_direction(a->update->adam, a->grads[i] * a->scale[i],
                                       a->moments + 2 * i, a->moments + 2 * i + 1);
    a->amax[i] *= 1 - a->update->range_rate * d->share * up;
}
