// Widening of stored elements, and arithmetic on shapes and axis orders.
#include "graph/tensor.h"

#include <stdio.h>
#include <string.h>

#include "base/half.h"

static const struct {
    const char *name;
    size_t stored_size;
} dtypes[] = {
    [QY_F32] = {"float32", 4}, [QY_F16] = {"float16", 2}, [QY_BF16] = {"bfloat16", 2},
    [QY_F64] = {"float64", 8}, [QY_I64] = {"int64", 8},   [QY_I32] = {"int32", 4},
    [QY_I16] = {"int16", 2},   [QY_I8] = {"int8", 1},     [QY_U64] = {"uint64", 8},
    [QY_U32] = {"uint32", 4},  [QY_U16] = {"uint16", 2},  [QY_U8] = {"uint8", 1},
    [QY_BOOL] = {"bool", 1},
};

const char *qy_dtype_name(qy_dtype dtype) { return dtypes[dtype].name; }
size_t qy_stored_size(qy_dtype dtype) { return dtypes[dtype].stored_size; }

// Sets out[i] to `widened`, an expression in x, for each stored element x of `type`.
#define LOAD(type, widened)                                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
        type x;                                                                                    \
        memcpy(&x, (const uint8_t *)stored + i * sizeof x, sizeof x);                              \
        out[i] = widened;                                                                          \
    }                                                                                              \
    break

void qy_load_floats(qy_dtype dtype, const void *stored, size_t count, float *out) {
    switch (dtype) {
    case QY_F32: LOAD(float, x);
    case QY_F16: LOAD(uint16_t, qy_from_half(x));
    case QY_BF16: LOAD(uint16_t, qy_from_bfloat(x));
    case QY_F64: LOAD(double, (float)x);
    case QY_I64: LOAD(int64_t, (float)x);
    case QY_I32: LOAD(int32_t, (float)x);
    case QY_I16: LOAD(int16_t, (float)x);
    case QY_I8: LOAD(int8_t, (float)x);
    case QY_U64: LOAD(uint64_t, (float)x);
    case QY_U32: LOAD(uint32_t, (float)x);
    case QY_U16: LOAD(uint16_t, (float)x);
    case QY_U8: LOAD(uint8_t, (float)x);
    case QY_BOOL: LOAD(uint8_t, (float)(x != 0));
    }
}

void qy_load_ints(qy_dtype dtype, const void *stored, size_t count, int64_t *out) {
    switch (dtype) {
    case QY_F32: LOAD(float, qy_to_integer(x));
    case QY_F16: LOAD(uint16_t, qy_to_integer(qy_from_half(x)));
    case QY_BF16: LOAD(uint16_t, qy_to_integer(qy_from_bfloat(x)));
    case QY_F64: LOAD(double, qy_to_integer(x));
    case QY_I64:
    case QY_U64: LOAD(int64_t, x);
    case QY_I32: LOAD(int32_t, x);
    case QY_I16: LOAD(int16_t, x);
    case QY_I8: LOAD(int8_t, (int64_t)x);
    case QY_U32: LOAD(uint32_t, x);
    case QY_U16: LOAD(uint16_t, x);
    case QY_U8: LOAD(uint8_t, x);
    case QY_BOOL: LOAD(uint8_t, x != 0);
    }
}

// Sizes of 0 are passed over, so that no product of some of the sizes can overflow either.
qy_status qy_shape_check(const qy_shape *shape, qy_error *err) {
    if (shape->rank < 0 || shape->rank > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "a tensor has %d axes, over the limit of %d",
                       shape->rank, QY_MAX_RANK);
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dim[i] < 0)
            return qy_fail(err, QY_INVALID_MODEL, "axis %d has the negative size %" PRId64, i,
                           shape->dim[i]);
        if (!qy_checked_mul(count, QY_MAX(shape->dim[i], 1), &count) || count > QY_MAX_ELEMENTS)
            return qy_fail(err, QY_OVER_LIMIT, "shape %s is over the limit of %" PRId64 " elements",
                           qy_shape_text(shape).text, QY_MAX_ELEMENTS);
    }
    return QY_OK;
}

size_t qy_shape_count(const qy_shape *shape) { return qy_shape_span(shape, 0, shape->rank); }

size_t qy_shape_span(const qy_shape *shape, int from, int to) {
    size_t count = 1;
    for (int i = from; i < to; i++) count *= (size_t)shape->dim[i];
    return count;
}

bool qy_shape_equal(const qy_shape *a, const qy_shape *b) {
    return a->rank == b->rank && memcmp(a->dim, b->dim, (size_t)a->rank * sizeof *a->dim) == 0;
}

qy_shape qy_shape_lifted(const qy_shape *shape, int rank) {
    qy_shape lifted = {.rank = rank};
    const int added = rank - shape->rank;
    for (int i = 0; i < rank; i++) lifted.dim[i] = i < added ? 1 : shape->dim[i - added];
    return lifted;
}

qy_shape_string qy_shape_text(const qy_shape *shape) {
    qy_shape_string string = {"["};
    char *end = string.text + 1;
    for (int i = 0; i < QY_MIN(shape->rank, QY_MAX_RANK); i++) {
        if (i) end += sprintf(end, ", ");
        end += shape->dim[i] < 0 ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape->dim[i]);
    }
    *end = ']';
    return string;
}

qy_status qy_resolve_axis(int64_t axis, int rank, int *out, qy_error *err) {
    if (axis < -rank || axis >= rank)
        return qy_fail(err, QY_INVALID_MODEL, "there is no axis %" PRId64 " in a tensor of rank %d",
                       axis, rank);
    *out = (int)(axis < 0 ? axis + rank : axis);
    return QY_OK;
}

qy_status qy_perm_check(const qy_perm *perm, const qy_shape *shape, qy_error *err) {
    unsigned seen = 0;
    for (int i = 0; perm->rank == shape->rank && i < perm->rank; i++)
        if (perm->axis[i] >= 0 && perm->axis[i] < perm->rank) seen |= 1U << perm->axis[i];
    if (perm->rank == shape->rank && __builtin_popcount(seen) == perm->rank) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "the permutation must name each axis of %s once",
                   qy_shape_text(shape).text);
}

qy_perm qy_perm_in_order(int rank) {
    qy_perm perm = {.rank = rank};
    for (int i = 0; i < rank; i++) perm.axis[i] = i;
    return perm;
}

qy_perm qy_perm_channels_last(int rank) {
    qy_perm perm = {.rank = rank};
    for (int i = 1; i < rank; i++) perm.axis[i] = i == rank - 1 ? 1 : i + 1;
    return perm;
}

qy_perm qy_perm_inverse(const qy_perm *perm) {
    qy_perm inverse = {.rank = perm->rank};
    for (int i = 0; i < perm->rank; i++) inverse.axis[perm->axis[i]] = i;
    return inverse;
}

qy_perm qy_perm_without(const qy_perm *perm, unsigned axes) {
    qy_perm left = {0};
    for (int i = 0; i < perm->rank; i++) {
        const unsigned bit = 1U << perm->axis[i];
        if (!(axes & bit)) left.axis[left.rank++] = __builtin_popcount(~axes & (bit - 1));
    }
    return left;
}

bool qy_perm_equal(const qy_perm *a, const qy_perm *b) {
    return a->rank == b->rank && memcmp(a->axis, b->axis, (size_t)a->rank * sizeof *a->axis) == 0;
}

bool qy_perm_is_identity(const qy_perm *perm) {
    for (int i = 0; i < perm->rank; i++)
        if (perm->axis[i] != i) return false;
    return true;
}

qy_shape qy_shape_permute(const qy_shape *shape, const qy_perm *perm) {
    qy_shape permuted = {.rank = perm->rank};
    for (int i = 0; i < perm->rank; i++) permuted.dim[i] = shape->dim[perm->axis[i]];
    return permuted;
}
