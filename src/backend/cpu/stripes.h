// How the passes walk a channels-last tensor with whole vectors, whatever its channel count: as a
// flat array, cut into stripes whose width is a multiple of both the channel count and the vector.
// Per-channel numbers are repeated across one stripe, and per-channel sums gathered across one.
#pragma once

#include "backend/cpu/pass.h"

enum {
    QY_PATTERNS = 4,      // the most per-channel arrays that a pass reads
    QY_FOLD_STRIPES = 256 // float sums move into doubles this often, which bounds their error
};

typedef struct {
    size_t count, channels;
    size_t width, n_stripes; // the last stripe may be shorter
    uint8_t *scratch;
} qy_stripes;

// One part's results.
typedef struct {
    float *first, *second; // running sums, each as wide as a stripe
    double *totals;        // [2][channels], and then two sums over the whole part
    qy_extremes *extremes;
    float *u, *gains; // the prologue's result for one stripe, and a norm's 1 / std for each row
} qy_stripe_sums;

qy_stripes qy_stripes_make(size_t count, size_t channels, void *scratch);

static inline size_t qy_stripe_length(const qy_stripes *stripes, size_t stripe) {
    return QY_MIN(stripes->width, stripes->count - stripe * stripes->width);
}

// Repeats `numbers`, or else `fallback`, across the pattern of that index.
const float *qy_stripes_repeat(const qy_stripes *stripes, int pattern, const float *numbers,
                               float fallback);

qy_stripe_sums qy_stripe_sums_of(const qy_stripes *stripes, int part);
void qy_stripe_sums_clear(const qy_stripes *stripes, qy_stripe_sums tally);
// Moves the running sums into the totals.
void qy_stripe_sums_fold(const qy_stripes *stripes, qy_stripe_sums tally);
// Adds all parts' totals, in order, into the first part's, and returns those.
const double *qy_stripes_total(const qy_stripes *stripes, int parts);
