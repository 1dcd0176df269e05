// What the NORM kernels compute for one channel, on any backend.
#pragma once

#include "backend/layer_kernels.h"

QY_PORTABLE static inline bool qy_is_set(const bool *flag) { return flag && *flag; }

// NORM_COEFFICIENTS. On the batch's statistics, it also moves the running ones.
QY_PORTABLE static inline void qy_norm_coefficients(const qy_norm_descriptor *d,
                                                    const qy_norm_arguments *a, size_t c) {
    const size_t n = d->channels;
    const double bias = a->bias ? a->bias[c] : 0;
    double centre = a->mean[c] - bias, variance = a->variance[c];
    if (qy_is_set(a->live)) {
        centre = a->sums[c] / d->elements;
        variance = a->sums[n + c] / d->elements - centre * centre;
        variance = variance < 0 ? 0 : variance;
        const double running = variance * (d->biased ? 1 : d->elements / (d->elements - 1));
        a->mean[c] += d->momentum * (centre + bias - a->mean[c]);
        a->variance[c] += d->momentum * (running - a->variance[c]);
    }
    const double spread = variance + d->epsilon;
    const float inverse_std = spread == 0 ? 0 : 1 / sqrt(spread), gain = a->gamma[c] * inverse_std;
    a->coefficients[QY_CENTRE * n + c] = centre;
    a->coefficients[QY_INVERSE_STD * n + c] = inverse_std;
    a->coefficients[QY_GAIN * n + c] = gain;
    a->coefficients[QY_OFFSET * n + c] = a->beta[c] - centre * gain;
    a->coefficients[QY_GRAD_GAIN * n + c] = gain * (a->bf16_factors ? a->bf16_factors[c] : 1);
}

QY_PORTABLE static inline void qy_norm_parameter_grad(const qy_norm_descriptor *d,
                                                      const qy_norm_arguments *a, size_t c) {
    const size_t n = d->channels;
    const double plain = a->sums[c], centred = a->sums[n + c];
    if (a->gamma_grad) a->gamma_grad[c] += centred * a->coefficients[QY_INVERSE_STD * n + c];
    if (a->beta_grad) a->beta_grad[c] += plain;
    // The batch's mean takes away whatever the bias adds.
    if (a->bias_grad && !qy_is_set(a->live))
        a->bias_grad[c] += plain * a->coefficients[QY_GAIN * n + c];
}

// dx = gain * (dz - mean(dz) - (x - centre) * mean(dz * (x - centre)) / variance)
//    = gain * dz + slope * (x - centre) + shift
QY_PORTABLE static inline void qy_norm_input_terms(const qy_norm_descriptor *d,
                                                   const qy_norm_arguments *a, size_t c,
                                                   float *slope, float *shift) {
    const size_t n = d->channels;
    const double share = -a->coefficients[QY_GRAD_GAIN * n + c] / d->elements,
                 inverse_std = a->coefficients[QY_INVERSE_STD * n + c];
    *shift = share * a->sums[c];
    *slope = share * a->sums[n + c] * inverse_std * inverse_std;
}
