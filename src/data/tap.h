// Reads the rows of a matched series in the tensor's own order and element type.
#pragma once

#include "data/match.h"

typedef struct {
    qy_match match;
    const qy_preprocess *preprocess;
    size_t count;    // elements in a row
    uint32_t *order; // where each of the tensor's elements lies in a row; NULL if they are in order
    uint8_t *stored; // a row as it comes
    void *staging;   // a row before it is put in order
} qy_tap;

// Consecutive runs of `inner` elements belong to the channels in turn.
typedef struct {
    int64_t count, inner;
} qy_channels;

// `reversed`, if not NULL, names channels that are to come in the opposite order.
qy_status qy_tap_open(const qy_data *data, const qy_match *match, const qy_channels *reversed,
                      qy_arena *arena, qy_tap *out, qy_error *err);
// One for another thread.
qy_status qy_tap_copy(const qy_tap *tap, qy_arena *arena, qy_tap *out, qy_error *err);

// The row at `slot` of a sample. Past the series' end, rows repeat.
static inline int64_t qy_tap_row(const qy_tap *tap, int64_t sample, int64_t slot) {
    return (sample * tap->match.per_sample + slot) % tap->match.series->rows;
}

qy_status qy_tap_floats(qy_tap *tap, int64_t row, float *out, qy_error *err);
// Refuses numbers that are not whole.
qy_status qy_tap_integers(qy_tap *tap, int64_t row, int64_t *out, qy_error *err);

qy_status qy_check_finite(const float *x, size_t count, qy_error *err);

// Prepends the row's index, and its file or line where it has one, to a failure's message.
qy_status qy_error_at_row(qy_error *err, qy_status status, const qy_series *series, int64_t row);
