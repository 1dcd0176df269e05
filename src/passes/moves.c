// Reshapes, transposes, slices, pads and joins that keep their operand's grid.
#include "passes/moves.h"

qy_value *qy_requantized(qy_builder *b, qy_value *x, const qy_grid *grid) {
    if (!x || qy_grid_equal(x->grid, grid)) return x;
    return qy_on_grid(b, QY_NODE(b, requantize, x), grid);
}

static qy_value *named(qy_builder *b, qy_value *constant) {
    qy_set_name(b, constant, b->name);
    return constant;
}

qy_value *qy_reshaped(qy_builder *b, qy_value *x, qy_shape shape) {
    if (b->status != QY_OK) return NULL;
    if (qy_shape_equal(&x->shape, &shape)) return x;
    if (x->codes && qy_shape_count(&shape) == qy_value_count(x))
        return named(b, qy_constant_view(b, x, shape, x->grid));
    const qy_reshape_attrs attrs = {.allow_zero = true};
    qy_value *y = QY_APPLY(b, &qy_op_reshape, &attrs, x, qy_ints(b, shape.dim, shape.rank));
    return qy_on_grid(b, y, x->grid);
}

qy_value *qy_transposed(qy_builder *b, qy_value *x, qy_perm perm) {
    if (b->status != QY_OK) return NULL;
    if (qy_perm_is_identity(&perm)) return x;
    if (qy_is_constant(x)) return named(b, qy_transposed_constant(b, x, &perm));
    return qy_on_grid(b, QY_APPLY(b, &qy_op_transpose, &perm, x), x->grid);
}

qy_value *qy_sliced(qy_builder *b, qy_value *x, const qy_slice_attrs *from, qy_shape shape) {
    if (b->status != QY_OK) return NULL;
    int64_t starts[QY_MAX_RANK], ends[QY_MAX_RANK], axes[QY_MAX_RANK], steps[QY_MAX_RANK];
    int n = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        const int64_t start = from->start[axis], step = shape.dim[axis] > 1 ? from->step[axis] : 1;
        if (step == 1 && shape.dim[axis] == x->shape.dim[axis]) continue;
        const int64_t end = start + shape.dim[axis] * step;
        starts[n] = start;
        ends[n] = end < 0 ? INT32_MIN : end; // a small negative end would count from the back
        axes[n] = axis;
        steps[n++] = step;
    }
    if (n == 0) return x;
    qy_value *y = QY_NODE(b, slice, x, qy_ints(b, starts, n), qy_ints(b, ends, n),
                          qy_ints(b, axes, n), qy_ints(b, steps, n));
    return qy_on_grid(b, y, x->grid);
}

qy_value *qy_narrowed(qy_builder *b, qy_value *x, int axis, int64_t start, int64_t count) {
    if (b->status != QY_OK) return NULL;
    qy_slice_attrs from = {0};
    for (int i = 0; i < x->shape.rank; i++) from.step[i] = 1;
    from.start[axis] = start;
    qy_shape shape = x->shape;
    shape.dim[axis] = count;
    return qy_sliced(b, x, &from, shape);
}

qy_value *qy_padded(qy_builder *b, qy_value *x, const qy_pad_attrs *by) {
    if (b->status != QY_OK) return NULL;
    const int rank = x->shape.rank;
    int64_t pads[2 * QY_MAX_RANK];
    bool grows = false;
    for (int axis = 0; axis < rank; axis++) {
        pads[axis] = by->begin[axis];
        pads[rank + axis] = by->end[axis];
        grows |= by->begin[axis] || by->end[axis];
    }
    if (!grows) return x;
    const qy_pad_attrs attrs = {.mode = by->mode, .value = by->value};
    return qy_on_grid(b, QY_APPLY(b, &qy_op_pad, &attrs, x, qy_ints(b, pads, 2 * rank)), x->grid);
}

qy_value *qy_joined(qy_builder *b, qy_value *const *parts, int count, int axis) {
    if (b->status != QY_OK) return NULL;
    qy_value *y = qy_concat(b, parts, count, axis);
    return y && count > 1 ? qy_on_grid(b, y, parts[0]->grid) : y;
}
