// An observer of any number of values in fixed memory, and the ranges that can be read off it.
#pragma once

#include "graph/grid.h"

#define QY_SPARE_BINS 8 // `counts` has room for these after its bins

// The bins span [-amax, amax]. `amax` is a power of two that doubles as larger values come, so
// bins merge exactly and the result does not depend on the order of the samples.
typedef struct {
    float lo, hi; // the extremes, with 0 between them
    float amax;
    int n_bins;     // even; 0 keeps the extremes alone
    double *counts; // of values other than 0, which every grid holds exactly
    double zeros;
} qy_histogram;

// With 0 between them. Passes over values that are not finite.
qy_range qy_finite_extremes(const float *x, size_t count);

// Makes room for values with these finite extremes, as far as they lie within `bounds`.
void qy_histogram_cover(qy_histogram *h, qy_range extremes, qy_range bounds);
// Bins every `stride`th value, `stride` times each. Those beyond the bounds are left out, since no
// error of theirs can matter.
void qy_histogram_count(qy_histogram *h, const float *x, size_t count, size_t stride);

// Leaves `tail` of the values outside at each end.
qy_range qy_percentile_range(const qy_histogram *h, double tail);

// The range of least squared error, with clipping errors counted `clip_weight` times: they share a
// sign and gather in the same places, so they do more harm downstream than rounding errors do.
// `sums` has room for 3 * (n_bins + 1).
qy_range qy_least_error_range(const qy_histogram *h, const qy_format *format, double clip_weight,
                              double *sums);

// The range whose quantized distribution diverges least (Kullback-Leibler) from the observed one.
qy_range qy_entropy_range(const qy_histogram *h, const qy_format *format);
