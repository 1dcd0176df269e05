// Element types, shapes and axis orders.
#pragma once

#include <math.h>

#include "base/error.h"
#include "base/size.h"

// Whatever type a file declares, an element in memory is a float or, for integers and booleans, an
// int64_t; so an operator has two forms at most. Values inside a graph use QY_F32 as their only
// float type. The other three describe ports and stored arrays.
typedef enum {
    QY_F32,
    QY_F16,
    QY_BF16,
    QY_F64,
    QY_I64,
    QY_I32,
    QY_I16,
    QY_I8,
    QY_U64,
    QY_U32,
    QY_U16,
    QY_U8,
    QY_BOOL,
} qy_dtype;

static inline bool qy_is_float(qy_dtype dtype) { return dtype <= QY_F64; }
static inline size_t qy_element_size(qy_dtype dtype) { return qy_is_float(dtype) ? 4 : 8; }
const char *qy_dtype_name(qy_dtype dtype); // as numpy spells it
size_t qy_stored_size(qy_dtype dtype);     // of an element in a file

// Rounds toward zero, and saturates. NaN gives 0.
static inline int64_t qy_to_integer(double x) {
    if (x >= 0x1p63) return INT64_MAX;
    if (x <= -0x1p63) return INT64_MIN;
    return isnan(x) ? 0 : (int64_t)x;
}

// Widens `count` stored elements (little endian, at any alignment) to floats or to int64_t.
void qy_load_floats(qy_dtype dtype, const void *stored, size_t count, float *out);
void qy_load_ints(qy_dtype dtype, const void *stored, size_t count, int64_t *out);

typedef struct {
    int rank;
    int64_t dim[QY_MAX_RANK];
} qy_shape;

#define QY_SHAPE(...)                                                                              \
    ((qy_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

// Refuses negative sizes and too many elements. The functions below take checked shapes.
qy_status qy_shape_check(const qy_shape *shape, qy_error *err);
size_t qy_shape_count(const qy_shape *shape);
size_t qy_shape_span(const qy_shape *shape, int from, int to); // product of dim[from..to)
bool qy_shape_equal(const qy_shape *a, const qy_shape *b);
// `shape` with leading 1s, as broadcasting reads it.
qy_shape qy_shape_lifted(const qy_shape *shape, int rank);

// "[1, 3, 224, 224]", with "?" for a negative size. Use as qy_shape_text(&shape).text.
typedef struct {
    char text[QY_MAX_RANK * 22 + 3];
} qy_shape_string;
qy_shape_string qy_shape_text(const qy_shape *shape);

// Turns an axis that may count from the end into 0..rank-1.
qy_status qy_resolve_axis(int64_t axis, int rank, int *out, qy_error *err);

// Axis i of the result is axis[i] of the source, as in numpy.transpose.
typedef struct {
    int rank;
    int axis[QY_MAX_RANK];
} qy_perm;

qy_status qy_perm_check(const qy_perm *perm, const qy_shape *shape, qy_error *err);
qy_perm qy_perm_in_order(int rank);
qy_perm qy_perm_channels_last(int rank); // moves axis 1 to the end
qy_perm qy_perm_inverse(const qy_perm *perm);
// The order of the source's other axes, once those with a bit in `axes` are gone.
qy_perm qy_perm_without(const qy_perm *perm, unsigned axes);
bool qy_perm_equal(const qy_perm *a, const qy_perm *b);
bool qy_perm_is_identity(const qy_perm *perm);
qy_shape qy_shape_permute(const qy_shape *shape, const qy_perm *perm);

// One sample's elements, dense and row-major. An absent operand has no data.
typedef struct {
    qy_dtype dtype;
    qy_shape shape;
    size_t count;
    void *data;
    float *grad; // NULL where no gradient is wanted
} qy_tensor;
