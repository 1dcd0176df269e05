// Integer number formats, and the one way from a range of reals to a grid in such a format.
#pragma once

#include "graph/tensor.h"

typedef struct {
    int bits;        // 2 to 16, or 32 and 64 for a bias
    int32_t lo, hi;  // the codes in use; the type is signed if lo < 0
    bool symmetric;  // the zero point is 0, or the middle code of an unsigned type
    float min_scale; // 0 unless the hardware has a floor
} qy_format;

// `narrow` leaves out a signed type's lowest code.
qy_format qy_format_make(int bits, bool is_signed, bool symmetric, bool narrow);
bool qy_format_equal(const qy_format *a, const qy_format *b);

typedef struct {
    float lo, hi;
} qy_range;

// real = (code - zero) * scale
typedef struct {
    float scale;
    int32_t zero;
} qy_qparams;

// The finest step of `format` that covers [lo, hi] and has a code for 0. Its scale is always a
// normal, positive float. Calibration, training and export all come through here.
QY_PORTABLE qy_qparams qy_choose_qparams(const qy_format *format, float lo, float hi);

// Returns round(x / scale) + zero, clamped to the format. Ties go to even, as in ONNX
// QuantizeLinear. NaN yields the zero point.
int32_t qy_quantize(float x, qy_qparams step, const qy_format *format);

// Where a tensor's values lie. Activations have one step. A constant may have one for each index
// along `axis`, or, with `block` > 0, one for each `block` indices along it and each index of every
// other axis, in row-major order, as ONNX lays out blocked scales.
typedef struct {
    qy_format format;
    int axis; // -1 with one step
    int64_t block;
    size_t count;
    const qy_qparams *qparams;
} qy_grid;

// Either may be NULL, for float.
bool qy_grid_equal(const qy_grid *a, const qy_grid *b);
// How the steps of a grid with several are laid out, on a tensor of this shape.
qy_shape qy_grid_qparams_shape(const qy_grid *grid, const qy_shape *shape);
// Which of them an element has.
size_t qy_grid_index(const qy_grid *grid, const qy_shape *shape, size_t element);
qy_qparams qy_grid_qparams(const qy_grid *grid, const qy_shape *shape, size_t element);
