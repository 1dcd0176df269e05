// Operators that keep the elements as they are and in their order: copies, and changes of shape.
#include "ops/infer.h"
#include "ops/rows.h"

static void eval(const qy_call *c) {
    const qy_tensor *x = c->in, *y = c->out;
    if (y->data != x->data) memcpy(y->data, x->data, y->count * qy_element_size(y->dtype));
}

static void grad(const qy_call *c) {
    if (c->in[0].grad) qy_add_scaled(c->in[0].grad, 1, c->out[0].grad, c->out[0].count);
}

// Sets the size on axis `open`, which stood at 1, to what the input leaves for it.
static bool fill_open_axis(qy_shape *shape, int open, size_t count) {
    const size_t known = qy_shape_count(shape);
    if (open < 0) return known == count;
    if (known == 0 || count % known) return false;
    shape->dim[open] = (int64_t)(count / known);
    return true;
}

static qy_status reshape_infer(qy_node *node, qy_error *err) {
    const qy_reshape_attrs *a = node->attrs;
    const qy_value *x = node->in[0];
    qy_extent sizes;
    QY_TRY(qy_read_extent(node->in[1], "the new shape", -1, &sizes, err));
    qy_shape asked = {.rank = sizes.count};
    memcpy(asked.dim, sizes.at, sizeof asked.dim);
    qy_shape shape = asked;
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (asked.dim[axis] == 0 && !a->allow_zero && axis < x->shape.rank)
            shape.dim[axis] = x->shape.dim[axis];
        if (asked.dim[axis] == -1 && open < 0) shape.dim[open = axis] = 1;
    }
    if (qy_shape_check(&shape, err) != QY_OK || !fill_open_axis(&shape, open, qy_value_count(x)))
        return qy_fail(err, QY_INVALID_MODEL, "cannot reshape %s to %s",
                       qy_shape_text(&x->shape).text, qy_shape_text(&asked).text);
    return qy_set_result(node, x->dtype, shape, err);
}

static qy_status flatten_infer(qy_node *node, qy_error *err) {
    qy_axis_attrs *a = node->attrs;
    const qy_shape *x = &node->in[0]->shape;
    if (a->axis != x->rank) QY_TRY(qy_resolve_axis(a->axis, x->rank, &a->axis, err));
    const int64_t rows = qy_shape_span(x, 0, a->axis), columns = qy_shape_span(x, a->axis, x->rank);
    return qy_set_result(node, node->in[0]->dtype, QY_SHAPE(rows, columns), err);
}

static qy_status squeeze_infer(qy_node *node, qy_error *err) {
    const unsigned axes = ((const qy_axes_attrs *)node->attrs)->axes;
    const qy_shape *x = &node->in[0]->shape;
    QY_TRY(qy_need_axes(axes, x->rank, err));
    qy_shape shape = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        const bool dropped = axes ? axes >> axis & 1 : x->dim[axis] == 1;
        if (dropped && x->dim[axis] != 1)
            return qy_fail(err, QY_INVALID_MODEL,
                           "cannot squeeze axis %d of %s, whose size is not 1", axis,
                           qy_shape_text(x).text);
        if (!dropped) shape.dim[shape.rank++] = x->dim[axis];
    }
    return qy_set_result(node, node->in[0]->dtype, shape, err);
}

static qy_status unsqueeze_infer(qy_node *node, qy_error *err) {
    const unsigned axes = ((const qy_axes_attrs *)node->attrs)->axes;
    const qy_shape *x = &node->in[0]->shape;
    qy_shape shape = {.rank = x->rank + __builtin_popcount(axes)};
    if (shape.rank > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "rank %d is past the limit of %d", shape.rank,
                       QY_MAX_RANK);
    QY_TRY(qy_need_axes(axes, shape.rank, err));
    for (int axis = 0, from = 0; axis < shape.rank; axis++)
        shape.dim[axis] = axes >> axis & 1 ? 1 : x->dim[from++];
    return qy_set_result(node, node->in[0]->dtype, shape, err);
}

// Of symbolic shapes, only a last axis that keeps its size is trusted to stay what it is.
static int reshape_source(const qy_node *node, int axis) {
    const qy_shape *x = &node->in[0]->shape, *y = &node->out[0]->shape;
    const size_t inner = qy_shape_span(y, axis + 1, y->rank);
    for (int before = x->rank - 1; before >= 0; before--) {
        if (node->out[0]->symbolic && (before != x->rank - 1 || axis != y->rank - 1)) return -1;
        if (x->dim[before] == y->dim[axis] && qy_shape_span(x, before + 1, x->rank) == inner)
            return before;
    }
    return -1;
}

static int squeeze_source(const qy_node *node, int axis) {
    const unsigned axes = ((const qy_axes_attrs *)node->attrs)->axes;
    for (int before = 0; before <= axis; before++) axis += (int)(axes >> before & 1);
    return axes ? axis : -1;
}

static int unsqueeze_source(const qy_node *node, int axis) {
    const unsigned axes = ((const qy_axes_attrs *)node->attrs)->axes;
    return axes >> axis & 1 ? -1 : axis - __builtin_popcount(axes & ((1U << axis) - 1));
}

#define COPY(op, operands, ...)                                                                    \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = (operands),                                                \
                              .max_in = (operands),                                                \
                              .eval = eval,                                                        \
                              .grad = grad,                                                        \
                              __VA_ARGS__}

enum { VIEW = QY_VIEW | QY_REORDERS | QY_SELECTS | QY_HOMOGENEOUS };

COPY(identity, 1, .traits = VIEW | QY_ELEMENTWISE | QY_COPIES | QY_CROPS,
     .infer = qy_infer_like_input);
// No view, since its result is rounded to another grid.
COPY(requantize, 1, .traits = QY_ELEMENTWISE | QY_COPIES | QY_PICKS | QY_HOMOGENEOUS,
     .infer = qy_infer_like_float_input);
COPY(reshape, 2, .attrs_size = sizeof(qy_reshape_attrs), .roles = {QY_ACTIVATION, QY_EXTENT},
     .traits = VIEW, .infer = reshape_infer, .source_axis = reshape_source);
COPY(flatten, 1, .attrs_size = sizeof(qy_axis_attrs), .traits = VIEW, .infer = flatten_infer,
     .source_axis = reshape_source);
COPY(squeeze, 1, .attrs_size = sizeof(qy_axes_attrs), .traits = VIEW, .infer = squeeze_infer,
     .source_axis = squeeze_source);
COPY(unsqueeze, 1, .attrs_size = sizeof(qy_axes_attrs), .traits = VIEW, .infer = unsqueeze_infer,
     .source_axis = unsqueeze_source);
