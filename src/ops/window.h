// The geometry of a window that slides over a plane, for convolutions and pools. A line counts as
// a plane with one row.
#pragma once

#include "ops/infer.h"

// Checks the attributes, derives automatic padding, and sets the spatial sizes of `out`.
qy_status qy_infer_window(qy_window_attrs *a, const qy_shape *in, qy_shape *out, qy_error *err);
qy_status qy_infer_transposed_window(qy_window_attrs *a, const qy_shape *in, qy_shape *out,
                                     qy_error *err);

// Under the window at position p, tap k lies on index p * stride + k * dilation - pad_begin.
typedef struct {
    int64_t size, positions, kernel, stride, dilation, pad_begin, pad_end;
} qy_slide;

typedef struct {
    qy_slide down, across;
    int64_t taps, size, positions; // over both axes
} qy_plane;

// `under` is the tensor that the window slides over, and `over` has an element for each position:
// a convolution's input and output, or a transposed convolution's output and input.
qy_plane qy_plane_make(const qy_window_attrs *a, const qy_shape *under, const qy_shape *over);

// The positions of one row at which a tap is off the padding: `count` of them from column `first`.
// The first has the tap on element `under` of the plane, and each next one a stride further.
typedef struct {
    int64_t first, count, under;
} qy_stripe;

qy_stripe qy_stripe_of(const qy_plane *plane, int64_t row, int64_t tap);

// How many taps of the window at `position` lie on indices in [lo, hi).
int64_t qy_taps_within(const qy_slide *slide, int64_t position, int64_t lo, int64_t hi);
