// The operators that move elements or make tensors from sizes, from ONNX and to it.
#include "formats/onnx/lowering.h"

qy_value *qy_onnx_read_flatten(qy_onnx_call *c) {
    const int rank = c->in[0]->shape.rank;
    const int64_t axis = qy_pb_int(c->node, "axis", 1);
    c->attrs.axis.axis = axis == rank ? rank : qy_onnx_axis(c, axis, rank);
    return qy_onnx_apply(c, 1);
}

pb_node *qy_onnx_write_flatten(qy_onnx_writer *w, const qy_node *node) {
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    qy_pb_set_int(qy_onnx_pb(w), to, "axis", ((const qy_axis_attrs *)node->attrs)->axis);
    return to;
}

qy_value *qy_onnx_read_squeeze(qy_onnx_call *c) {
    const qy_axes_attrs attrs = {qy_onnx_axis_mask(c, 1, c->in[0]->shape.rank)};
    return QY_APPLY(c->b, &qy_op_squeeze, &attrs, c->in[0]);
}

static bool check_rank(qy_onnx_call *c, size_t rank) {
    if (rank > QY_MAX_RANK)
        qy_builder_fail(c->b, QY_OVER_LIMIT, "the result has %zu axes, and the limit is %d", rank,
                        QY_MAX_RANK);
    return rank <= QY_MAX_RANK;
}

qy_value *qy_onnx_read_unsqueeze(qy_onnx_call *c) {
    const size_t rank = (size_t)c->in[0]->shape.rank + qy_value_count(c->in[1]);
    if (!check_rank(c, rank)) return NULL;
    return qy_unsqueeze(c->b, c->in[0], qy_onnx_axis_mask(c, 1, (int)rank));
}

pb_node *qy_onnx_write_squeeze(qy_onnx_writer *w, const qy_node *node) {
    const qy_axes_attrs *attrs = node->attrs;
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    if (attrs->axes || node->op == &qy_op_unsqueeze)
        QY_PB_APPEND(qy_onnx_pb(w), to, input, qy_onnx_axes_list(w, attrs->axes));
    return to;
}

qy_value *qy_onnx_read_transpose(qy_onnx_call *c) {
    const pb_attribute *order = qy_pb_find(c->node, "perm");
    qy_perm perm = {c->in[0]->shape.rank};
    for (int i = 0; i < perm.rank; i++) perm.axis[i] = perm.rank - 1 - i;
    if (order) perm.rank = qy_onnx_axis_list(c, order->ints, order->n_ints, perm.rank, perm.axis);
    return qy_onnx_transpose(c, c->in[0], perm);
}

pb_node *qy_onnx_write_transpose(qy_onnx_writer *w, const qy_node *node) {
    const qy_perm *perm = node->attrs;
    int64_t order[QY_MAX_RANK];
    for (int i = 0; i < perm->rank; i++) order[i] = perm->axis[i];
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    if (perm->rank > 0) qy_pb_set_ints(qy_onnx_pb(w), to, "perm", order, perm->rank);
    return to;
}

qy_value *qy_onnx_read_split(qy_onnx_call *c) {
    qy_add_node(c->b, &qy_op_split, &c->attrs, c->in, c->n_in, c->out, c->n_out);
    return c->out[0];
}

pb_node *qy_onnx_write_split(qy_onnx_writer *w, const qy_node *node) {
    pb_node *to = qy_onnx_add_plain(w, node, 2);
    if (node->in[1]) return to;
    qy_pb *pb = qy_onnx_pb(w);
    if (node->in[0]->symbolic) {
        qy_pb_set_int(pb, to, "num_outputs", node->n_out);
        return to;
    }
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    int64_t *sizes = qy_pb_alloc(pb, (size_t)node->n_out, sizeof *sizes);
    for (int i = 0; sizes && i < node->n_out; i++) sizes[i] = node->out[i]->shape.dim[axis];
    QY_PB_APPEND(pb, to, input, qy_onnx_int_list(w, "sizes", sizes, node->n_out));
    return to;
}

// `items` holds `parts` lists with an entry for each of `axes`. Returns lists with an entry for
// each axis of the first input, where those that are not named come from `rest`.
static qy_value *spread(qy_onnx_call *c, qy_value *items, int parts, const int *axes, int n_axes,
                        qy_value *rest) {
    if (!items || n_axes == 0 || !qy_onnx_ok(c)) return items;
    if (qy_value_count(items) != (size_t)parts * (size_t)n_axes)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "%zu numbers do not fit %d axes",
                               qy_value_count(items), n_axes);
    const int rank = c->in[0]->shape.rank;
    int64_t source[2 * QY_MAX_RANK] = {0};
    for (int part = 0; part < parts; part++) {
        for (int a = 0; a < rank; a++) source[part * rank + a] = parts * n_axes + part * rank + a;
        for (int i = 0; i < n_axes; i++) source[part * rank + axes[i]] = part * n_axes + i;
    }
    return BINARY(gather, BINARY(concat, items, rest), qy_ints(c->b, source, parts * rank));
}

qy_value *qy_onnx_read_pad(qy_onnx_call *c) {
    const int rank = c->in[0]->shape.rank;
    int axes[QY_MAX_RANK];
    const int n_axes = qy_onnx_axis_input(c, 3, rank, axes);
    c->in[1] = spread(c, c->in[1], 2, axes, n_axes, qy_ints(c->b, NULL, 2 * rank));
    if (c->attrs.pad.mode == QY_PAD_CONSTANT && c->in[2] && qy_value_count(c->in[2]) > 0)
        c->attrs.pad.value = (float)qy_onnx_known(c, 2, "the padding value", 0);
    return qy_onnx_apply(c, 2);
}

pb_node *qy_onnx_write_pad(qy_onnx_writer *w, const qy_node *node) {
    const qy_pad_attrs *attrs = node->attrs;
    pb_node *to = qy_onnx_add_plain(w, node, 2);
    if (attrs->mode == QY_PAD_CONSTANT && attrs->value != 0)
        QY_PB_APPEND(qy_onnx_pb(w), to, input,
                     qy_onnx_scalar(w, "value", node->in[0]->dtype, attrs->value));
    return to;
}

qy_value *qy_onnx_read_blocks(qy_onnx_call *c) {
    static const char *const modes[] = {"DCR", "CRD", NULL};
    c->attrs.block.channel_major = qy_onnx_choice(c, "mode", modes);
    return qy_onnx_apply(c, 1);
}

pb_node *qy_onnx_write_depth_to_space(qy_onnx_writer *w, const qy_node *node) {
    const qy_block_attrs *attrs = node->attrs;
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    qy_pb_set_text(qy_onnx_pb(w), to, "mode", attrs->channel_major ? "CRD" : "DCR");
    return to;
}

// At the opset that we write there is only DCR, so CRD is that with its channels put in order.
pb_node *qy_onnx_write_space_to_depth(qy_onnx_writer *w, const qy_node *node) {
    const qy_block_attrs *attrs = node->attrs;
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    if (!attrs->channel_major) return to;
    const int64_t area = attrs->block * attrs->block, channels = node->in[0]->shape.dim[1];
    int64_t *order = qy_pb_alloc(qy_onnx_pb(w), (size_t)(area * channels), sizeof *order);
    for (int64_t i = 0; order && i < area * channels; i++)
        order[i] = i % area * channels + i / area;
    const char *shuffled = qy_onnx_result(w, to);
    to = QY_ONNX_ADD(w, "Gather", shuffled,
                     qy_onnx_int_list(w, "order", order, (int)(area * channels)));
    qy_pb_set_int(qy_onnx_pb(w), to, "axis", 1);
    return to;
}

qy_value *qy_onnx_read_resize(qy_onnx_call *c) {
    enum { ROI = 1, SCALES, SIZES };
    qy_resize_attrs *attrs = &c->attrs.resize;
    for (int i = ROI; i <= SIZES; i++)
        if (c->in[i] && qy_value_count(c->in[i]) == 0) c->in[i] = NULL;
    if (attrs->coordinates != QY_TF_CROP_AND_RESIZE) c->in[ROI] = NULL;

    const int rank = c->in[0]->shape.rank;
    const pb_attribute *list = qy_pb_find(c->node, "axes");
    int axes[QY_MAX_RANK];
    const int n_axes = list ? qy_onnx_axis_list(c, list->ints, list->n_ints, rank, axes) : 0;
    attrs->aspect_axes = n_axes ? 0 : (1u << rank) - 1;
    for (int i = 0; i < n_axes; i++) attrs->aspect_axes |= 1u << axes[i];
    if (n_axes == 0) return qy_onnx_apply(c, 4);

    float whole[2 * QY_MAX_RANK] = {0}; // starts of 0, then ends of 1
    for (int a = 0; a < rank; a++) whole[rank + a] = 1;
    qy_value *everything = qy_constant(c->b, QY_F32, QY_SHAPE(2 * rank), whole);
    qy_value *ones = qy_constant(c->b, QY_F32, QY_SHAPE(rank), whole + rank);
    c->in[ROI] = spread(c, c->in[ROI], 2, axes, n_axes, everything);
    c->in[SCALES] = spread(c, c->in[SCALES], 1, axes, n_axes, ones);
    c->in[SIZES] = spread(c, c->in[SIZES], 1, axes, n_axes, UNARY(shape, c->in[0]));
    return qy_onnx_apply(c, 4);
}

// A policy for the aspect ratio governs the axes that the node names, so there they must be named.
pb_node *qy_onnx_write_resize(qy_onnx_writer *w, const qy_node *node) {
    const qy_resize_attrs *attrs = node->attrs;
    if (attrs->aspect == QY_STRETCH || !node->in[3]) return qy_onnx_add_plain(w, node, 4);
    const int rank = node->in[0]->shape.rank;
    int64_t axes[2 * QY_MAX_RANK];
    int count = 0;
    for (int a = 0; a < 2 * rank; a++)
        if (attrs->aspect_axes >> a % rank & 1) axes[count++] = a;
    const char *in[] = {qy_onnx_tensor(w, node->in[0]), "", "", ""};
    for (int i = 1; i <= 3; i += 2) {
        if (!node->in[i]) continue;
        const char *named = qy_onnx_int_list(w, "axes", axes, i == 1 ? count : count / 2);
        in[i] = qy_onnx_result(w, QY_ONNX_ADD(w, "Gather", qy_onnx_tensor(w, node->in[i]), named));
    }
    pb_node *to = qy_onnx_add(w, qy_pb_node(qy_onnx_pb(w), "Resize", in, QY_COUNT(in)));
    qy_onnx_write_fields(w, to, node);
    qy_pb_set_ints(qy_onnx_pb(w), to, "axes", axes, count / 2);
    return to;
}

qy_value *qy_onnx_read_shape(qy_onnx_call *c) {
    const int64_t start = qy_pb_int(c->node, "start", 0);
    const int64_t end = qy_pb_int(c->node, "end", INT64_MAX);
    qy_value *sizes = qy_onnx_apply(c, 1);
    return start == 0 && end == INT64_MAX ? sizes : qy_slice(c->b, sizes, 0, start, end, 1);
}

qy_value *qy_onnx_read_size(qy_onnx_call *c) {
    return QY_APPLY(c->b, &qy_op_reduce_prod, &(qy_reduce_attrs){1}, UNARY(shape, c->in[0]));
}

qy_value *qy_onnx_read_constant_of_shape(qy_onnx_call *c) {
    const pb_attribute *value = qy_pb_find(c->node, "value");
    if (!value || !value->t) return BINARY(expand, REAL(0), c->in[0]);
    const qy_onnx_type *type = NULL;
    qy_shape shape;
    if (!qy_builder_note(c->b, qy_onnx_describe(value->t, &type, &shape, c->b->err))) return NULL;
    if (qy_shape_count(&shape) != 1)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "the value is not a single number");
    qy_value *fill = qy_constant(c->b, type->dtype, (qy_shape){0}, NULL);
    if (fill) qy_onnx_decode(value->t, type, 1, fill->data);
    return BINARY(expand, fill, c->in[0]);
}

qy_value *qy_onnx_read_trilu(qy_onnx_call *c) {
    qy_value *offsets = qy_onnx_diagonals(c, c->in[0]);
    qy_value *k = c->in[1] ? c->in[1] : QY_INTS(c->b, 0);
    const qy_op *side = qy_pb_int(c->node, "upper", 1) ? &qy_op_greater_equal : &qy_op_less_equal;
    qy_value *kept = QY_APPLY(c->b, side, NULL, offsets, k);
    return WHERE(kept, c->in[0], qy_typed_scalar(c->b, c->in[0]->dtype, 0));
}

qy_value *qy_onnx_read_eye_like(qy_onnx_call *c) {
    const qy_onnx_type *type = NULL;
    const int64_t code = qy_pb_int(c->node, "dtype", qy_onnx_code(c->in[0]->dtype));
    if (!qy_builder_note(c->b, qy_onnx_type_of(code, &type, c->b->err))) return NULL;
    qy_value *k = QY_INTS(c->b, qy_pb_int(c->node, "k", 0));
    return qy_cast(c->b, BINARY(equal, qy_onnx_diagonals(c, c->in[0]), k), type->dtype);
}

// An index may count from the end, so it is compared with each class in both ways.
qy_value *qy_onnx_read_one_hot(qy_onnx_call *c) {
    qy_builder *b = c->b;
    const int rank = c->in[0]->shape.rank + 1;
    if (!check_rank(c, (size_t)rank)) return NULL;
    const int axis = qy_onnx_axis(c, qy_pb_int(c->node, "axis", -1), rank);
    qy_value *depth = UNARY(squeeze, qy_cast(b, c->in[1], QY_I64));
    qy_value *classes = qy_unsqueeze(b, qy_iota(b, depth), (1u << (rank - axis)) - 2);
    qy_value *index = qy_unsqueeze(b, qy_cast(b, c->in[0], QY_I64), 1u << axis);
    qy_value *from_start = BINARY(equal, index, classes);
    qy_value *hot =
        BINARY(logical_or, from_start, BINARY(equal, index, BINARY(sub, classes, depth)));
    qy_value *off = qy_slice(b, c->in[2], 0, 0, 1, 1);
    return WHERE(hot, qy_slice(b, c->in[2], 0, 1, 2, 1), off);
}
