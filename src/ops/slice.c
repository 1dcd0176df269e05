// x[start:end:step] along some axes. Positions count from the end if negative, and are clamped.
#include "ops/infer.h"
#include "ops/walk.h"

enum { X, STARTS, ENDS, AXES, STEPS };

// Sets the attributes for one axis, and returns how many elements are taken along it.
static int64_t cut_axis(qy_slice_attrs *a, int axis, int64_t size, int64_t start, int64_t end,
                        int64_t step) {
    if (size < 1) return 0;
    // ONNX Runtime takes the largest integer for "to the end" in either direction, and files were
    // tried there, although the specification leaves nothing of a backward slice.
    if (step < 0 && (end == INT64_MAX || end == INT32_MAX)) end = INT64_MIN;
    if (start < 0) start += size;
    if (end < 0) end += size;
    start = QY_CLAMP(start, 0, step > 0 ? size : size - 1);
    end = step > 0 ? QY_CLAMP(end, 0, size) : QY_CLAMP(end, -1, size - 1);
    step = QY_CLAMP(step, -size, size); // longer ones take the same, and would overflow
    a->start[axis] = start;
    a->step[axis] = step;
    if (step > 0 && end > start) return qy_ceil_div(end - start, step);
    return step < 0 && start > end ? qy_ceil_div(start - end, -step) : 0;
}

static qy_status infer(qy_node *node, qy_error *err) {
    qy_slice_attrs *a = node->attrs;
    qy_extent starts, ends, axes, steps;
    for (int i = 0; i < QY_MAX_RANK; i++) {
        a->start[i] = 0;
        a->step[i] = steps.at[i] = 1;
        axes.at[i] = i;
    }
    QY_TRY(qy_read_extent(node->in[STARTS], "the starts", -1, &starts, err));
    QY_TRY(qy_read_extent(node->in[ENDS], "the ends", starts.count, &ends, err));
    if (node->in[AXES])
        QY_TRY(qy_read_extent(node->in[AXES], "the axes", starts.count, &axes, err));
    if (node->in[STEPS])
        QY_TRY(qy_read_extent(node->in[STEPS], "the steps", starts.count, &steps, err));
    qy_shape shape = node->in[X]->shape;
    a->axes = 0;
    for (int i = 0; i < starts.count; i++) {
        int axis;
        QY_TRY(qy_resolve_axis(axes.at[i], shape.rank, &axis, err));
        if (a->axes >> axis & 1)
            return qy_fail(err, QY_INVALID_MODEL, "axis %d is named twice", axis);
        if (steps.at[i] == 0) return qy_fail(err, QY_INVALID_MODEL, "a step must not be 0");
        a->axes |= 1U << axis;
        shape.dim[axis] = cut_axis(a, axis, shape.dim[axis], starts.at[i], ends.at[i], steps.at[i]);
    }
    return qy_set_result(node, node->in[X]->dtype, shape, err);
}

static qy_walk slice_walk(const qy_call *c) {
    const qy_slice_attrs *a = c->attrs;
    const qy_shape *x = &c->in[X].shape, *y = &c->out[0].shape;
    qy_walk walk = qy_walk_make();
    for (int i = 0; i < y->rank; i++) {
        qy_walk_add(&walk,
                    (qy_walk_axis){y->dim[i], {qy_stride(y, i), qy_stride(x, i) * a->step[i]}});
        walk.at[1] += qy_stride(x, i) * a->start[i];
    }
    return walk;
}

QY_MOVER(slice)

static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    const qy_slice_attrs *old = node->attrs;
    qy_slice_attrs *a = attrs;
    for (int i = 0; i < perm->rank; i++) {
        a->start[i] = old->start[perm->axis[i]];
        a->step[i] = old->step[perm->axis[i]];
    }
    a->axes = qy_permute_axes(old->axes, perm);
    return true;
}

// The size of a channel axis is the same at every binding, so constant bounds that take all of it
// now always will. Other axes may have any bounds.
static int source_axis(const qy_node *node, int axis) {
    const qy_slice_attrs *a = node->attrs;
    if (node->in[3] && !qy_is_constant(node->in[3])) return -1;
    if (!(a->axes >> axis & 1)) return axis;
    for (int i = 1; i < node->n_in; i++)
        if (node->in[i] && !qy_is_constant(node->in[i])) return -1;
    const bool whole = node->out[0]->shape.dim[axis] == node->in[0]->shape.dim[axis];
    return whole && a->step[axis] == 1 ? axis : -1;
}

const qy_op qy_op_slice = {
    .name = "slice",
    .min_in = 3,
    .max_in = 5,
    .attrs_size = sizeof(qy_slice_attrs),
    .roles = {QY_ACTIVATION, QY_EXTENT, QY_EXTENT, QY_EXTENT, QY_EXTENT},
    .traits = QY_SELECTS | QY_CROPS | QY_HOMOGENEOUS,
    .source_axis = source_axis,
    .infer = infer,
    .eval = slice_eval,
    .grad = slice_grad,
    .permute = permute,
};
