// The ranges that can be read off a tensor's histogram.
#pragma once

#include "backend/observer_kernels.h"

// Leaves `tail` of the values outside at each end.
qy_range qy_percentile_range(const qy_histogram *h, double tail);

// The range of least squared error, with clipping errors counted `clip_weight` times: they share a
// sign and gather in the same places, so they do more harm downstream than rounding errors do.
// `sums` has room for 3 * (n_bins + 1).
qy_range qy_least_error_range(const qy_histogram *h, const qy_format *format, double clip_weight,
                              double *sums);

// The range whose quantized distribution diverges least (Kullback-Leibler) from the observed one.
qy_range qy_entropy_range(const qy_histogram *h, const qy_format *format);
