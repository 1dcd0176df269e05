#include "observe/histogram.h"

#include <math.h>

static double edge(const qy_histogram *h, int bin) { return h->amax * (2.0 * bin / h->n_bins - 1); }

static int nearest_edge(const qy_histogram *h, double x) {
    const double at = rint((x / h->amax + 1) * h->n_bins / 2);
    return (int)QY_CLAMP(at, 0, h->n_bins);
}

static qy_range within_extremes(const qy_histogram *h, double lo, double hi) {
    return (qy_range){(float)fmax(fmin(lo, 0), h->lo), (float)fmin(fmax(hi, 0), h->hi)};
}

qy_range qy_percentile_range(const qy_histogram *h, double tail) {
    double total = 0;
    for (int i = 0; i < h->n_bins; i++) total += h->counts[i];
    // A sparse tensor must not lose all that is not 0.
    const double spare = tail * fmin(total + h->zeros, 10 * total);
    int first = 0, end = h->n_bins;
    for (double left = spare; first < end - 1 && h->counts[first] <= left; first++)
        left -= h->counts[first];
    for (double left = spare; end - 1 > first && h->counts[end - 1] <= left; end--)
        left -= h->counts[end - 1];
    return within_extremes(h, edge(h, first), edge(h, end));
}

// Running sums of count, count * x and count * x^2, three to an edge.
static void sum_moments(const qy_histogram *h, double *sums) {
    const double width = 2.0 * h->amax / h->n_bins;
    sums[0] = sums[1] = sums[2] = 0;
    for (int i = 0; i < h->n_bins; i++, sums += 3) {
        const double x = (i + 0.5) * width - h->amax, n = h->counts[i];
        sums[3] = sums[0] + n;
        sums[4] = sums[1] + n * x;
        sums[5] = sums[2] + n * x * x;
    }
}

// Of the values between two edges, when all become `to`.
static double moving_error(const double *sums, int first, int end, double to) {
    const double *a = sums + 3 * first, *b = sums + 3 * end;
    return (b[2] - a[2]) - 2 * to * (b[1] - a[1]) + to * to * (b[0] - a[0]);
}

// Rounding errors are taken as uniform, except about 0, where values often crowd.
static double grid_error(const qy_histogram *h, const qy_format *format, qy_range range,
                         double clip_weight, const double *sums) {
    const qy_qparams step = qy_choose_qparams(format, range.lo, range.hi);
    const double s = step.scale, bottom = s * (format->lo - step.zero),
                 top = s * (format->hi - step.zero);
    const int first = nearest_edge(h, bottom - s / 2), end = nearest_edge(h, top + s / 2);
    const int zero_first = nearest_edge(h, -s / 2), zero_end = nearest_edge(h, s / 2);
    const double rounded =
        sums[3 * end] - sums[3 * first] - (sums[3 * zero_end] - sums[3 * zero_first]);
    const double clipped =
        moving_error(sums, 0, first, bottom) + moving_error(sums, end, h->n_bins, top);
    return rounded * s * s / 12 + moving_error(sums, zero_first, zero_end, 0) +
           clip_weight * clipped;
}

// Searches one end at a time, twice over, down to 1/40 of the extreme.
qy_range qy_least_error_range(const qy_histogram *h, const qy_format *format, double clip_weight,
                              double *sums) {
    qy_range best = {h->lo, h->hi};
    if (h->lo == h->hi) return best;
    sum_moments(h, sums);
    double least = grid_error(h, format, best, clip_weight, sums);
    for (int round = 0; round < (format->symmetric ? 1 : 4); round++) {
        qy_range trial = best;
        float share = 1;
        for (int i = 0; i < 120; i++, share *= 0.97f) {
            if (format->symmetric || round % 2 == 0) trial.hi = h->hi * share;
            if (format->symmetric || round % 2 == 1) trial.lo = h->lo * share;
            const double error = grid_error(h, format, trial, clip_weight, sums);
            if (error >= least) continue;
            least = error;
            best = trial;
        }
    }
    return best;
}

// Between the bins [first, end) with the outliers piled on their ends, and the same bins without
// the outliers, evened out within each of `levels` cells. Empty bins stay empty in both.
static double divergence(const qy_histogram *h, int first, int end, int levels, double below,
                         double above, double total) {
    const double kept = total - below - above;
    double sum = 0;
    for (int cell = 0; cell < levels; cell++) {
        const int from = first + (end - first) * cell / levels,
                  to = first + (end - first) * (cell + 1) / levels;
        double mass = 0, used = 0;
        for (int i = from; i < to; i++) {
            mass += h->counts[i];
            used += h->counts[i] > 0;
        }
        for (int i = from; i < to; i++) {
            const double p = h->counts[i] + (i == first ? below : 0) + (i == end - 1 ? above : 0);
            const double q = h->counts[i] > 0 ? mass / used : 1e-4;
            if (p > 0) sum += p / total * log(p / total / (q / kept));
        }
    }
    return sum;
}

// The divergence cannot see how far an outlier moves, so no more than 1% of the values may be cut.
qy_range qy_entropy_range(const qy_histogram *h, const qy_format *format) {
    const int levels = format->hi - format->lo + 1;
    double total = 0, least = INFINITY, threshold = fmaxf(-h->lo, h->hi);
    for (int i = 0; i < h->n_bins; i++) total += h->counts[i];
    qy_range best = {h->lo, h->hi};
    for (int i = 0; i < 60 && total > 0; i++, threshold *= 0.96) {
        const qy_range trial = within_extremes(h, -threshold, threshold);
        const int first = QY_MAX(nearest_edge(h, trial.lo) - (trial.lo < 0), 0);
        const int end = QY_MIN(nearest_edge(h, trial.hi) + (trial.hi > 0), h->n_bins);
        double below = 0, above = 0;
        for (int bin = 0; bin < first; bin++) below += h->counts[bin];
        for (int bin = end; bin < h->n_bins; bin++) above += h->counts[bin];
        if (end - first < 2 * levels || below + above > 0.01 * total) break;
        const double distance = divergence(h, first, end, levels, below, above, total);
        if (distance >= least) continue;
        least = distance;
        best = trial;
    }
    return best;
}
