// How a histogram's bins grow with its values, on any backend.
#pragma once

#include "backend/observer_kernels.h"

// Merges 2^doublings bins into one, working outwards from 0 on each side.
QY_PORTABLE static inline void qy_merge_bins(qy_histogram *h, int doublings) {
    const int half = h->n_bins / 2;
    double *above = h->counts + half, *below = above - 1;
    for (int i = 1; i < half; i++) {
        const int merged = i >> QY_MIN(doublings, 30);
        above[merged] += above[i];
        below[-merged] += below[-i];
        above[i] = below[-i] = 0;
    }
}

// Makes room for values with these finite extremes, as far as they lie within `bounds`.
QY_PORTABLE static inline void qy_histogram_cover(qy_histogram *h, qy_range extremes,
                                                  qy_range bounds) {
    h->lo = fminf(h->lo, fmaxf(extremes.lo, fminf(bounds.lo, 0)));
    h->hi = fmaxf(h->hi, fminf(extremes.hi, fmaxf(bounds.hi, 0)));
    const float largest = QY_CLAMP(fmaxf(-h->lo, h->hi), 0x1p-60f, 0x1p120f);
    if (h->n_bins == 0 || largest < h->amax) return;
    const float amax = ldexpf(1, ilogbf(largest) + 1);
    if (h->amax > 0) qy_merge_bins(h, ilogbf(amax) - ilogbf(h->amax));
    h->amax = amax;
}
