// Resizing along one axis: which input elements make each output element, and with what weights.
#pragma once

#include "ops/ops.h"

typedef struct {
    const qy_resize_attrs *attrs;
    int axis;
    int64_t from, to; // the sizes along it
} qy_resampling;

typedef struct {
    int32_t index; // -1 where the output lies outside the input, and is extrapolated
    float weight;
} qy_resampling_tap;

bool qy_resampling_is_identity(const qy_resampling *r);

// The input element that a nearest resize gives as output `i`.
int32_t qy_resampling_nearest(const qy_resampling *r, int64_t i);

// How many taps each output element has. Those that it does not need have a weight of 0.
int64_t qy_resampling_width(const qy_resampling *r);
void qy_resampling_taps(const qy_resampling *r, qy_resampling_tap *taps); // [to][width]
