// Each function adds the few nodes that one step of a lowering or a rewrite needs.
#include "formats/pt2/compose.h"

#include <assert.h>

qy_value *pt2_whole(qy_builder *b, int64_t number) {
    return qy_constant(b, QY_I64, (qy_shape){0}, &number);
}

qy_value *pt2_size(qy_builder *b, qy_value *x, int axis) {
    return pt2_gather(b, QY_APPLY(b, &qy_op_shape, NULL, x), 0, pt2_whole(b, axis));
}

qy_value *pt2_list(qy_builder *b, qy_value *const *sizes, int count) {
    qy_value *items[2 * QY_MAX_RANK];
    assert(count <= (int)QY_COUNT(items));
    for (int i = 0; i < count; i++) items[i] = pt2_unsqueeze(b, sizes[i], 1);
    return count == 0 ? qy_ints(b, NULL, 0) : pt2_concat(b, items, count, 0);
}

qy_value *pt2_count_to(qy_builder *b, qy_value *size) {
    return QY_APPLY(b, &qy_op_range, NULL, pt2_whole(b, 0), size, pt2_whole(b, 1));
}

bool pt2_is_number(const qy_value *x, int64_t number) {
    return qy_is_constant(x) && !qy_is_float(x->dtype) && qy_value_count(x) == 1 &&
           *(const int64_t *)x->data == number;
}

qy_value *pt2_cast(qy_builder *b, qy_value *x, qy_dtype dtype) {
    const qy_cast_attrs attrs = {qy_is_float(dtype) ? QY_F32 : dtype};
    return !x || x->dtype == attrs.to ? x : QY_APPLY(b, &qy_op_cast, &attrs, x);
}

qy_value *pt2_clip(qy_builder *b, qy_value *x, float lo, float hi) {
    const qy_unary_attrs limits = {lo, hi};
    return QY_APPLY(b, &qy_op_clip, &limits, x);
}

qy_value *pt2_scale(qy_builder *b, qy_value *x, float factor) {
    if (!x || factor == 1) return x;
    return QY_APPLY(b, &qy_op_mul, NULL, x, pt2_cast(b, qy_scalar(b, factor), x->dtype));
}

qy_value *pt2_reduce(qy_builder *b, const qy_op *op, qy_value *x, unsigned axes, bool keep_dims) {
    const qy_reduce_attrs attrs = {axes, keep_dims};
    return QY_APPLY(b, op, &attrs, x);
}

qy_value *pt2_reshape(qy_builder *b, qy_value *x, qy_value *sizes) {
    return QY_APPLY(b, &qy_op_reshape, NULL, x, sizes);
}

qy_value *pt2_squeeze(qy_builder *b, qy_value *x, unsigned axes) {
    return axes ? QY_APPLY(b, &qy_op_squeeze, &(qy_axes_attrs){axes}, x) : x;
}

qy_value *pt2_unsqueeze(qy_builder *b, qy_value *x, unsigned axes) {
    return axes ? QY_APPLY(b, &qy_op_unsqueeze, &(qy_axes_attrs){axes}, x) : x;
}

qy_value *pt2_along(qy_builder *b, qy_value *vector, int axis, int rank) {
    return axis < rank ? pt2_unsqueeze(b, vector, (1U << (rank - axis)) - 2) : vector;
}

qy_perm pt2_exchange(int rank, int first, int second) {
    qy_perm perm = {.rank = rank};
    for (int i = 0; i < rank; i++) perm.axis[i] = i == first ? second : i == second ? first : i;
    return perm;
}

qy_value *pt2_swap(qy_builder *b, qy_value *x, int first, int second) {
    if (!x || first == second) return x;
    const qy_perm perm = pt2_exchange(x->shape.rank, first, second);
    return QY_APPLY(b, &qy_op_transpose, &perm, x);
}

qy_value *pt2_slice(qy_builder *b, qy_value *x, int axis, qy_value *start, qy_value *end) {
    qy_value *starts = pt2_list(b, &start, 1), *ends = pt2_list(b, &end, 1);
    return QY_APPLY(b, &qy_op_slice, NULL, x, starts, ends, QY_INTS(b, axis));
}

qy_value *pt2_reverse(qy_builder *b, qy_value *x, int axis) {
    return QY_APPLY(b, &qy_op_slice, NULL, x, QY_INTS(b, -1), QY_INTS(b, -INT64_MAX),
                    QY_INTS(b, axis), QY_INTS(b, -1));
}

qy_value *pt2_gather(qy_builder *b, qy_value *x, int axis, qy_value *indices) {
    return QY_APPLY(b, &qy_op_gather, &(qy_axis_attrs){axis}, x, indices);
}

qy_value *pt2_filter(qy_builder *b, qy_value *x, int axis, qy_value *taps, qy_value *weights) {
    x = pt2_gather(b, x, axis, taps);
    if (!x) return NULL;
    weights = pt2_unsqueeze(b, weights, (1U << (x->shape.rank - axis)) - 4);
    x = QY_APPLY(b, &qy_op_mul, NULL, x, weights);
    return pt2_reduce(b, &qy_op_reduce_sum, x, 1U << (axis + 1), false);
}

qy_value *pt2_concat(qy_builder *b, qy_value *const *parts, int count, int axis) {
    if (count == 1) return parts[0];
    return qy_apply(b, &qy_op_concat, &(qy_axis_attrs){axis}, parts, count);
}

qy_value *pt2_reorder_blocks(qy_builder *b, qy_value *x, const int *order, int count) {
    if (!x) return NULL;
    const int64_t size = x->shape.dim[0] / count;
    qy_value *rows = qy_constant(b, QY_I64, QY_SHAPE(size * count), NULL);
    for (int64_t i = 0; rows && i < size * count; i++)
        ((int64_t *)rows->data)[i] = order[i / size] * size + i % size;
    return pt2_gather(b, x, 0, rows);
}
