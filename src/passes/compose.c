// The small pieces of graph that readers, writers and rewrites are composed of.
#include "passes/compose.h"

#include <assert.h>

#include "ops/rows.h"

qy_value *qy_int_scalar(qy_builder *b, int64_t number) {
    return qy_constant(b, QY_I64, (qy_shape){0}, &number);
}

qy_value *qy_typed_scalar(qy_builder *b, qy_dtype dtype, double x) {
    if (qy_is_float(dtype)) return qy_scalar(b, (float)x);
    const int64_t whole = fabs(x) < 0x1p62 ? (int64_t)x : 0;
    return qy_constant(b, dtype, (qy_shape){0}, &whole);
}

qy_value *qy_filled(qy_builder *b, qy_shape shape, float number) {
    qy_value *x = qy_constant(b, QY_F32, shape, NULL);
    if (x) qy_fill(x->data, number, (int64_t)qy_value_count(x));
    return x;
}

double qy_first_number(const qy_value *x) {
    return qy_is_float(x->dtype) ? *(const float *)x->data : (double)*(const int64_t *)x->data;
}

qy_value *qy_axis_size(qy_builder *b, qy_value *x, int axis) {
    return qy_gather(b, QY_NODE(b, shape, x), 0, qy_int_scalar(b, axis));
}

qy_value *qy_size_list(qy_builder *b, qy_value *const *sizes, int count) {
    qy_value *items[2 * QY_MAX_RANK];
    assert(count <= (int)QY_COUNT(items));
    for (int i = 0; i < count; i++) items[i] = qy_unsqueeze(b, sizes[i], 1);
    return count == 0 ? qy_ints(b, NULL, 0) : qy_concat(b, items, count, 0);
}

qy_value *qy_iota(qy_builder *b, qy_value *size) {
    return QY_NODE(b, range, qy_int_scalar(b, 0), size, qy_int_scalar(b, 1));
}

bool qy_is_int(const qy_value *x, int64_t number) {
    return qy_is_constant(x) && !qy_is_float(x->dtype) && qy_value_count(x) == 1 &&
           *(const int64_t *)x->data == number;
}

qy_value *qy_cast(qy_builder *b, qy_value *x, qy_dtype dtype) {
    const qy_cast_attrs attrs = {qy_is_float(dtype) ? QY_F32 : dtype};
    return !x || x->dtype == attrs.to ? x : QY_APPLY(b, &qy_op_cast, &attrs, x);
}

qy_value *qy_clamp(qy_builder *b, qy_value *x, float lo, float hi) {
    const qy_unary_attrs limits = {lo, hi};
    return QY_APPLY(b, &qy_op_clip, &limits, x);
}

qy_value *qy_times(qy_builder *b, qy_value *x, float factor) {
    if (!x || factor == 1) return x;
    return QY_NODE(b, mul, x, qy_cast(b, qy_scalar(b, factor), x->dtype));
}

qy_value *qy_reduce(qy_builder *b, const qy_op *op, qy_value *x, unsigned axes, bool keep_dims) {
    const qy_reduce_attrs attrs = {axes, keep_dims};
    return QY_APPLY(b, op, &attrs, x);
}

qy_value *qy_reshape(qy_builder *b, qy_value *x, qy_value *sizes) {
    return QY_NODE(b, reshape, x, sizes);
}

qy_value *qy_expand_like(qy_builder *b, qy_value *x, qy_value *like) {
    return QY_NODE(b, expand, x, QY_NODE(b, shape, like));
}

qy_value *qy_squeeze(qy_builder *b, qy_value *x, unsigned axes) {
    return axes ? QY_APPLY(b, &qy_op_squeeze, &(qy_axes_attrs){axes}, x) : x;
}

qy_value *qy_unsqueeze(qy_builder *b, qy_value *x, unsigned axes) {
    return axes ? QY_APPLY(b, &qy_op_unsqueeze, &(qy_axes_attrs){axes}, x) : x;
}

qy_value *qy_along(qy_builder *b, qy_value *vector, int axis, int rank) {
    return axis < rank ? qy_unsqueeze(b, vector, (1U << (rank - axis)) - 2) : vector;
}

qy_perm qy_perm_swapping(int rank, int first, int second) {
    qy_perm perm = {.rank = rank};
    for (int i = 0; i < rank; i++) perm.axis[i] = i == first ? second : i == second ? first : i;
    return perm;
}

qy_value *qy_transpose(qy_builder *b, qy_value *x, qy_perm perm) {
    if (qy_perm_is_identity(&perm)) return x;
    if (!qy_is_constant(x) || x->grid) return QY_APPLY(b, &qy_op_transpose, &perm, x);
    qy_value *y = qy_transposed_constant(b, x, &perm);
    qy_set_name(b, y, b->name);
    return y;
}

qy_value *qy_swap_axes(qy_builder *b, qy_value *x, int first, int second) {
    return x ? qy_transpose(b, x, qy_perm_swapping(x->shape.rank, first, second)) : NULL;
}

qy_value *qy_slice(qy_builder *b, qy_value *x, int axis, int64_t start, int64_t end, int64_t step) {
    return QY_NODE(b, slice, x, QY_INTS(b, start), QY_INTS(b, end), QY_INTS(b, axis),
                   QY_INTS(b, step));
}

qy_value *qy_slice_between(qy_builder *b, qy_value *x, int axis, qy_value *start, qy_value *end) {
    qy_value *starts = qy_size_list(b, &start, 1), *ends = qy_size_list(b, &end, 1);
    return QY_NODE(b, slice, x, starts, ends, QY_INTS(b, axis));
}

qy_value *qy_reverse(qy_builder *b, qy_value *x, int axis) {
    return qy_slice(b, x, axis, -1, -INT64_MAX, -1);
}

qy_value *qy_gather(qy_builder *b, qy_value *x, int axis, qy_value *indices) {
    return QY_APPLY(b, &qy_op_gather, &(qy_axis_attrs){axis}, x, indices);
}

qy_value *qy_gather_elements(qy_builder *b, qy_value *x, int axis, qy_value *indices) {
    return QY_APPLY(b, &qy_op_gather_elements, &(qy_axis_attrs){axis}, x, indices);
}

qy_value *qy_weighted_gather(qy_builder *b, qy_value *x, int axis, qy_value *taps,
                             qy_value *weights) {
    x = qy_gather(b, x, axis, taps);
    if (!x) return NULL;
    weights = qy_unsqueeze(b, weights, (1U << (x->shape.rank - axis)) - 4);
    x = QY_NODE(b, mul, x, weights);
    return qy_reduce(b, &qy_op_reduce_sum, x, 1U << (axis + 1), false);
}

qy_value *qy_concat(qy_builder *b, qy_value *const *parts, int count, int axis) {
    if (count == 1) return parts[0];
    return qy_apply(b, &qy_op_concat, &(qy_axis_attrs){axis}, parts, count);
}

qy_value *qy_reorder_blocks(qy_builder *b, qy_value *x, const int *order, int count) {
    if (!x) return NULL;
    const int64_t size = x->shape.dim[0] / count;
    qy_value *rows = qy_constant(b, QY_I64, QY_SHAPE(size * count), NULL);
    for (int64_t i = 0; rows && i < size * count; i++)
        ((int64_t *)rows->data)[i] = order[i / size] * size + i % size;
    return qy_gather(b, x, 0, rows);
}

qy_value *qy_repeat_each(qy_builder *b, qy_value *x, int axis, qy_value *size, int64_t times) {
    return qy_gather(b, x, axis, QY_NODE(b, div, qy_iota(b, size), qy_int_scalar(b, times)));
}

qy_value *qy_diagonals(qy_builder *b, qy_value *rows, qy_value *columns) {
    qy_value *down = qy_along(b, qy_iota(b, rows), 0, 2);
    return QY_NODE(b, sub, qy_iota(b, columns), down);
}

qy_value *qy_window_indices(qy_builder *b, qy_value *size, int64_t kernel, qy_value *stride,
                            int64_t dilation) {
    qy_value *end = QY_NODE(b, sub, size, qy_int_scalar(b, (kernel - 1) * dilation));
    qy_value *starts = QY_NODE(b, range, qy_int_scalar(b, 0), end, stride);
    qy_value *taps = QY_NODE(b, mul, qy_iota(b, qy_int_scalar(b, kernel)), QY_INTS(b, dilation));
    return QY_NODE(b, add, qy_along(b, starts, 0, 2), taps);
}

// Our division of integers truncates, so it is given a multiple of the divisor.
qy_value *qy_floor_div(qy_builder *b, qy_value *x, qy_value *y) {
    if (x && qy_is_float(x->dtype)) return QY_NODE(b, floor, QY_NODE(b, div, x, y));
    return QY_NODE(b, div, QY_NODE(b, sub, x, QY_NODE(b, mod, x, y)), y);
}

qy_value *qy_p_norm(qy_builder *b, qy_value *x, float p, unsigned axes, bool keep_dims) {
    if (p == 2) return qy_reduce(b, &qy_op_reduce_l2, x, axes, keep_dims);
    x = QY_NODE(b, abs, x);
    if (isinf(p))
        return qy_reduce(b, p > 0 ? &qy_op_reduce_max : &qy_op_reduce_min, x, axes, keep_dims);
    if (p == 1) return qy_reduce(b, &qy_op_reduce_sum, x, axes, keep_dims);
    x = qy_reduce(b, &qy_op_reduce_sum, QY_NODE(b, pow, x, qy_scalar(b, p)), axes, keep_dims);
    return QY_NODE(b, pow, x, qy_scalar(b, 1 / p));
}

qy_value *qy_normalize(qy_builder *b, qy_value *x, float p, int axis, float epsilon) {
    return QY_NODE(b, div, x, qy_clamp(b, qy_p_norm(b, x, p, 1U << axis, true), epsilon, INFINITY));
}
