// The kernels of observer_kernels.h.
#include <float.h>

#include "backend/cpu/launch.h"
#include "backend/histogram_bins.h"

// With 0 between them.
static qy_range finite_extremes(const float *x, size_t count) {
    float lo = 0, hi = 0;
#pragma omp simd reduction(min : lo) reduction(max : hi)
    for (size_t i = 0; i < count; i++) {
        const float value = x[i], finite = fabsf(value) <= FLT_MAX ? value : 0;
        lo = finite < lo ? finite : lo;
        hi = finite > hi ? finite : hi;
    }
    return (qy_range){lo, hi};
}

// Without branches, since half of a ReLU's values are 0: what is left out goes to the spare bins in
// turn. Returns how many were 0.
static int find_bins(const qy_histogram *h, const float *restrict x, int count,
                     int *restrict bins) {
    const float half = (float)h->n_bins / 2, per_unit = half / h->amax;
    const float lo = h->lo, hi = h->hi, last = (float)h->n_bins - 1;
    const int first_spare = h->n_bins;
    int zeros = 0;
    for (int i = 0; i < count; i++) {
        const float at = x[i] * per_unit + half, above = at > 0 ? at : 0;
        const int bin = (int)(above < last ? above : last);
        const int binned = -((x[i] != 0) & (x[i] >= lo) & (x[i] <= hi));
        bins[i] = (bin & binned) | ((first_spare + (i & (QY_SPARE_BINS - 1))) & ~binned);
        zeros += x[i] == 0;
    }
    return zeros;
}

// In pieces, so that finding the bins vectorises, which gathering and counting do not.
static void count_values(qy_histogram *h, const float *x, size_t count, size_t stride) {
    enum { PIECE = 256 };
    for (size_t start = 0; start < count; start += PIECE * stride) {
        const int length = (int)QY_MIN((count - start - 1) / stride + 1, PIECE);
        float values[PIECE];
        int bins[PIECE];
        for (int i = 0; i < length; i++) values[i] = x[start + (size_t)i * stride];
        h->zeros += find_bins(h, values, length, bins) * (double)stride;
        for (int i = 0; i < length; i++) h->counts[bins[i]] += (double)stride;
    }
}

static qy_status histogram(const qy_cpu_call *call) {
    const qy_histogram_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_histogram_arguments, a, call);
    const qy_range found = *a.extremes;
    *a.seen = (qy_range){fminf(a.seen->lo, found.lo), fmaxf(a.seen->hi, found.hi)};
    if (!a.histogram) return QY_OK;
    const size_t count = QY_MIN(d->samples, (size_t)*a.valid) * d->count;
    qy_histogram h = *a.histogram;
    h.counts = a.counts;
    qy_histogram_cover(
        &h, isfinite(found.lo) && isfinite(found.hi) ? found : finite_extremes(a.x, count),
        d->bounds);
    if (h.n_bins) count_values(&h, a.x, count, d->stride);
    h.counts = a.histogram->counts;
    *a.histogram = h;
    return QY_OK;
}

// Adds x[c * stride] to channel c's statistics.
static inline void add_row(const qy_channel_stats_arguments *a, size_t channels, const float *x,
                           size_t stride) {
    float *sum = a->sum, *power = a->power, *lo = a->lo, *hi = a->hi;
#pragma omp simd
    for (size_t c = 0; c < channels; c++) {
        const float value = x[c * stride], usable = fabsf(value) < 1e12f ? value : 0;
        sum[c] += usable;
        power[c] += usable * usable;
        lo[c] = usable < lo[c] ? usable : lo[c];
        hi[c] = usable > hi[c] ? usable : hi[c];
    }
}

static qy_status channel_stats(const qy_cpu_call *call) {
    const qy_channel_stats_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_channel_stats_arguments, a, call);
    const float *end = a.x + (size_t)*a.valid * d->count;
    for (const float *x = a.x; x < end; x += d->inner * d->channels) {
        // The usual case stands apart, so that the compiler knows its stride.
        if (d->inner == 1) add_row(&a, d->channels, x, 1);
        for (size_t i = 0; d->inner > 1 && i < d->inner; i++)
            add_row(&a, d->channels, x + i, d->inner);
    }
    return QY_OK;
}

// A value beyond the group's bounds changes no output, whatever the gradient there may be.
static float cost_on(qy_rounding grid, const qy_sensitivity_arguments *a, size_t first,
                     size_t end) {
    const float lo = fmaxf(a->group->floor, -1e30f), hi = fminf(a->group->ceiling, 1e30f);
    const float *more = a->more_dy ? a->more_dy : a->dy, share = a->more_dy != NULL;
    const float *values = a->y, *dy = a->dy;
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = first; i < end; i++) {
        const float y = QY_CLAMP(values[i], lo, hi),
                    code = QY_CLAMP(y / grid.scale, grid.lo, grid.hi);
        const float error = ((code + 0x1.8p23f) - 0x1.8p23f) * grid.scale - y;
        const float effect = error * (dy[i] + share * more[i]);
        sum += fabsf(effect) < 1e17f ? effect * effect : 0;
    }
    return sum;
}

static qy_status sensitivity(const qy_cpu_call *call) {
    const size_t count = *(const size_t *)call->descriptor;
    QY_ARGUMENTS(qy_sensitivity_arguments, a, call);
    enum { PIECE = 4096 }; // stays in the cache for both grids, and bounds a float sum's error
    for (size_t first = 0; first < count; first += PIECE) {
        const size_t end = QY_MIN(first + PIECE, count);
        a.cost->own += cost_on(qy_group_rounding(a.group), &a, first, end);
        if (a.narrow)
            a.cost->narrow +=
                cost_on(qy_rounding_to(*a.narrow, &(qy_format){8, 0, 255}), &a, first, end);
    }
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_SENSITIVITY = {sensitivity};
const qy_cpu_kernel qy_cpu_HISTOGRAM = {histogram};
const qy_cpu_kernel qy_cpu_CHANNEL_STATS = {channel_stats};
