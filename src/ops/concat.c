// Joins tensors along an axis, and splits one along an axis.
#include "ops/infer.h"
#include "ops/walk.h"

typedef void mover(qy_walk walk, const qy_tensor *y, const qy_tensor *x);

// Calls `move` for each part and its place in the whole.
static void move_parts(const qy_call *c, bool joining, mover *move) {
    const int axis = ((const qy_axis_attrs *)c->attrs)->axis;
    const int n_parts = joining ? c->n_in : c->n_out;
    const qy_tensor *whole = joining ? c->out : c->in, *parts = joining ? c->in : c->out;
    const qy_lines lines = qy_lines_along(&whole->shape, axis);
    const int whole_side = joining ? 0 : 1;
    int64_t offset = 0;
    for (const qy_tensor *part = parts; part < parts + n_parts; part++) {
        const int64_t length = part->shape.dim[axis] * lines.inner;
        qy_walk_axis rows = {lines.outer, {length, length}};
        rows.stride[whole_side] = lines.size * lines.inner;
        qy_walk walk = qy_walk_make();
        qy_walk_add(&walk, rows);
        qy_walk_add(&walk, (qy_walk_axis){length, {1, 1}});
        walk.at[whole_side] = offset;
        move(walk, joining ? whole : part, joining ? part : whole);
        offset += length;
    }
}

static qy_status concat_infer(qy_node *node, qy_error *err) {
    qy_axis_attrs *a = node->attrs;
    qy_dtype dtype = node->in[0]->dtype;
    qy_shape shape = node->in[0]->shape;
    QY_TRY(qy_resolve_axis(a->axis, shape.rank, &a->axis, err));
    int64_t total = 0;
    for (int k = 0; k < node->n_in; k++) {
        const qy_value *part = node->in[k];
        if (!part) return qy_fail(err, QY_INVALID_MODEL, "input %d is missing", k);
        QY_TRY(qy_common_dtype(dtype, part->dtype, &dtype, err));
        shape.dim[a->axis] = part->shape.dim[a->axis];
        if (!qy_shape_equal(&shape, &part->shape))
            return qy_fail(err, QY_INVALID_MODEL, "cannot join %s and %s along axis %d",
                           qy_shape_text(&node->in[0]->shape).text,
                           qy_shape_text(&part->shape).text, a->axis);
        total += shape.dim[a->axis];
    }
    shape.dim[a->axis] = total;
    return qy_set_result(node, dtype, shape, err);
}

static void concat_eval(const qy_call *c) { move_parts(c, true, qy_move); }
static void concat_grad(const qy_call *c) { move_parts(c, true, qy_move_grad); }

const qy_op qy_op_concat = {
    .name = "concat",
    .min_in = 1,
    .max_in = QY_MANY,
    .attrs_size = sizeof(qy_axis_attrs),
    .traits = QY_SELECTS | QY_ALONG_AXIS,
    .infer = concat_infer,
    .eval = concat_eval,
    .grad = concat_grad,
    .permute = qy_permute_axis,
};

static qy_status check_sizes(const qy_value *sizes, int n_parts, qy_error *err) {
    QY_TRY(qy_need_integer(sizes, "the parts' sizes", err));
    QY_TRY(qy_need_known(sizes, "the parts' sizes", err));
    if (qy_value_count(sizes) == (size_t)n_parts) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "there are %zu sizes for %d outputs",
                   qy_value_count(sizes), n_parts);
}

// Without sizes the parts are equal, but for a shorter end.
static qy_status split_infer(qy_node *node, qy_error *err) {
    qy_axis_attrs *a = node->attrs;
    const qy_value *x = node->in[0], *sizes = node->in[1];
    QY_TRY(qy_resolve_axis(a->axis, x->shape.rank, &a->axis, err));
    if (sizes) QY_TRY(check_sizes(sizes, node->n_out, err));
    const int64_t whole = x->shape.dim[a->axis], equal = qy_ceil_div(whole, node->n_out);
    int64_t left = whole;
    for (int k = 0; k < node->n_out && left >= 0; k++) {
        const int64_t size = sizes ? ((const int64_t *)sizes->data)[k] : QY_MIN(equal, left);
        node->out[k]->dtype = x->dtype;
        node->out[k]->shape = x->shape;
        node->out[k]->shape.dim[a->axis] = size;
        left = size < 0 ? -1 : left - size;
    }
    if (left == 0) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "the parts' sizes do not add up to axis %d of %s",
                   a->axis, qy_shape_text(&x->shape).text);
}

static void split_eval(const qy_call *c) { move_parts(c, false, qy_move); }
static void split_grad(const qy_call *c) { move_parts(c, false, qy_move_grad); }

const qy_op qy_op_split = {
    .name = "split",
    .min_in = 1,
    .max_in = 2,
    .max_out = QY_MANY,
    .attrs_size = sizeof(qy_axis_attrs),
    .roles = {QY_ACTIVATION, QY_EXTENT},
    .traits = QY_SELECTS | QY_ALONG_AXIS,
    .infer = split_infer,
    .eval = split_eval,
    .grad = split_grad,
    .permute = qy_permute_axis,
};
