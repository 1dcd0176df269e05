// Reductions and normalisations, from ONNX and to it.
#include <math.h>

#include "formats/onnx/lowering.h"

#define REDUCE(op, x) QY_APPLY(c->b, &qy_op_reduce_##op, &c->attrs.reduce, x)

static unsigned axes_from(int first, int rank) {
    return first < rank ? (1u << rank) - (1u << first) : 0;
}

static void read_axes(qy_onnx_call *c) {
    const int rank = c->in[0]->shape.rank;
    c->attrs.reduce.axes = qy_onnx_axis_mask(c, 1, rank);
    if (!c->attrs.reduce.axes && !qy_pb_int(c->node, "noop_with_empty_axes", 0))
        c->attrs.reduce.axes = axes_from(0, rank);
}

qy_value *qy_onnx_read_reduce(qy_onnx_call *c) {
    read_axes(c);
    return qy_onnx_apply(c, 1);
}

qy_value *qy_onnx_read_reduce_l1(qy_onnx_call *c) {
    read_axes(c);
    return REDUCE(sum, UNARY(abs, c->in[0]));
}

qy_value *qy_onnx_read_sum_square(qy_onnx_call *c) {
    read_axes(c);
    return REDUCE(sum, BINARY(mul, c->in[0], c->in[0]));
}

qy_value *qy_onnx_read_log_sum(qy_onnx_call *c) {
    read_axes(c);
    return UNARY(log, REDUCE(sum, c->in[0]));
}

// The largest element is taken out first, so that nothing overflows.
qy_value *qy_onnx_read_log_sum_exp(qy_onnx_call *c) {
    read_axes(c);
    const qy_reduce_attrs over = c->attrs.reduce;
    qy_value *peak = qy_reduce(c->b, &qy_op_reduce_max, c->in[0], over.axes, true);
    qy_value *rest = UNARY(log, REDUCE(sum, UNARY(exp, BINARY(sub, c->in[0], peak))));
    return BINARY(add, rest, qy_squeeze(c->b, peak, over.keep_dims ? 0 : over.axes));
}

qy_value *qy_onnx_read_global_pool(qy_onnx_call *c) {
    return qy_reduce(c->b, c->row->op, c->in[0], axes_from(2, c->in[0]->shape.rank), true);
}

qy_value *qy_onnx_read_global_lp_pool(qy_onnx_call *c) {
    const float p = (float)qy_pb_int(c->node, "p", 2);
    return qy_p_norm(c->b, c->in[0], p, axes_from(2, c->in[0]->shape.rank), true);
}

// ONNX Runtime's integer pool fails where a step of its input, spread over the pixels, is 256 steps
// of its output or more, as for a mean that is always 0. It computes a ReduceMean in float.
static bool steps_suit_pool(const qy_value *x, const qy_value *y) {
    if (!x->grid || !y->grid) return true;
    const double pixels = (double)qy_shape_span(&x->shape, 2, x->shape.rank);
    const double ratio = x->grid->qparams[0].scale / (y->grid->qparams[0].scale * pixels);
    return ratio >= 0x1p-31 && ratio < 255;
}

pb_node *qy_onnx_write_reduce(qy_onnx_writer *w, const qy_node *node) {
    const qy_reduce_attrs *attrs = node->attrs;
    const qy_value *x = node->in[0];
    const bool is_pool = attrs->keep_dims && attrs->axes && qy_is_float(x->dtype) &&
                         attrs->axes == axes_from(2, x->shape.rank);
    if (is_pool && node->op == &qy_op_reduce_mean && steps_suit_pool(x, node->out[0]))
        return QY_ONNX_ADD(w, "GlobalAveragePool", qy_onnx_tensor(w, x));
    if (is_pool && node->op == &qy_op_reduce_max)
        return QY_ONNX_ADD(w, "GlobalMaxPool", qy_onnx_tensor(w, x));
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    if (attrs->axes)
        QY_PB_APPEND(qy_onnx_pb(w), to, input, qy_onnx_axes_list(w, attrs->axes));
    else
        qy_pb_set_int(qy_onnx_pb(w), to, "noop_with_empty_axes", 1);
    return to;
}

qy_value *qy_onnx_read_arg(qy_onnx_call *c) {
    const int axis = qy_onnx_axis(c, qy_pb_int(c->node, "axis", 0), c->in[0]->shape.rank);
    c->attrs.reduce.axes = 1u << axis;
    return qy_onnx_apply(c, 1);
}

pb_node *qy_onnx_write_arg(qy_onnx_writer *w, const qy_node *node) {
    const qy_reduce_attrs *attrs = node->attrs;
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    qy_pb_set_int(qy_onnx_pb(w), to, "axis", __builtin_ctz(attrs->axes));
    return to;
}

qy_value *qy_onnx_read_top_k(qy_onnx_call *c) {
    const qy_top_k_attrs attrs = {
        qy_onnx_axis(c, qy_pb_int(c->node, "axis", -1), c->in[0]->shape.rank),
        (int64_t)fmin(fmax(qy_onnx_known(c, 1, "k", 0), -1), 0x1p62),
        !qy_pb_int(c->node, "largest", 1)};
    c->out[1] = QY_APPLY(c->b, &qy_op_top_k, &attrs, c->in[0]);
    return qy_gather_elements(c->b, c->in[0], attrs.axis, c->out[1]);
}

pb_node *qy_onnx_write_top_k(qy_onnx_writer *w, const qy_node *node) {
    const qy_top_k_attrs *attrs = node->attrs;
    const char *x = qy_onnx_tensor(w, node->in[0]), *k = qy_onnx_int_list(w, "k", &attrs->k, 1);
    pb_node *to = QY_ONNX_ADD(w, "TopK", x, k);
    qy_pb_set_int(qy_onnx_pb(w), to, "axis", attrs->axis);
    qy_pb_set_int(qy_onnx_pb(w), to, "largest", !attrs->smallest);
    qy_onnx_result(w, to); // the values, which nothing reads
    return to;
}

qy_value *qy_onnx_read_hardmax(qy_onnx_call *c) {
    qy_value *x = c->in[0];
    const int axis = c->attrs.axis.axis;
    qy_value *best = qy_reduce(c->b, &qy_op_arg_max, x, 1u << axis, true);
    qy_value *places = qy_iota(c->b, qy_axis_size(c->b, x, axis));
    places = qy_unsqueeze(c->b, places, axes_from(1, x->shape.rank - axis));
    return qy_cast(c->b, BINARY(equal, places, best), x->dtype);
}

qy_value *qy_onnx_read_cumsum(qy_onnx_call *c) {
    int axes[QY_MAX_RANK];
    if (qy_onnx_axis_input(c, 1, c->in[0]->shape.rank, axes) != 1)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "it needs one axis");
    const bool reverse = qy_pb_int(c->node, "reverse", 0);
    qy_value *x = reverse ? qy_slice(c->b, c->in[0], axes[0], -1, INT64_MIN, -1) : c->in[0];
    if (qy_pb_int(c->node, "exclusive", 0)) {
        int64_t shift[2 * QY_MAX_RANK] = {0};
        const int rank = c->in[0]->shape.rank;
        shift[axes[0]] = 1;
        x = BINARY(pad, x, qy_ints(c->b, shift, 2 * rank));
        x = qy_slice(c->b, x, axes[0], 0, -1, 1);
    }
    qy_value *y = QY_APPLY(c->b, &qy_op_cumsum, &(qy_axis_attrs){axes[0]}, x);
    return reverse ? qy_slice(c->b, y, axes[0], -1, INT64_MIN, -1) : y;
}

pb_node *qy_onnx_write_cumsum(qy_onnx_writer *w, const qy_node *node) {
    const qy_axis_attrs *attrs = node->attrs;
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    QY_PB_APPEND(qy_onnx_pb(w), to, input, qy_onnx_scalar(w, "axis", QY_I64, attrs->axis));
    return to;
}

// In either mode this is the layer with its running statistics; how it trains is the user's choice.
qy_value *qy_onnx_read_batch_norm(qy_onnx_call *c) {
    c->attrs.norm.momentum = 1 - qy_pb_float(c->node, "momentum", 0.9f);
    c->attrs.norm.biased = true;
    return qy_onnx_apply(c, 5);
}

pb_node *qy_onnx_write_batch_norm(qy_onnx_writer *w, const qy_node *node) {
    const qy_norm_attrs *attrs = node->attrs;
    pb_node *to = qy_onnx_add_plain(w, node, 5);
    qy_pb_set_float(qy_onnx_pb(w), to, "momentum", 1 - attrs->momentum);
    return to;
}

static qy_shape normalised_shape(const qy_value *x, int axis) {
    qy_shape shape = {x->shape.rank - axis};
    for (int i = 0; i < shape.rank; i++) shape.dim[i] = x->shape.dim[axis + i];
    return shape;
}

// Gamma and beta may broadcast in ONNX. Where they do, they are applied as arithmetic.
qy_value *qy_onnx_read_layer_norm(qy_onnx_call *c) {
    qy_value *gamma = c->in[1], *beta = c->in[2];
    const qy_shape full = normalised_shape(c->in[0], c->attrs.norm.axis);
    if (qy_shape_equal(&gamma->shape, &full) && (!beta || qy_shape_equal(&beta->shape, &full)))
        return qy_onnx_apply(c, c->n_in);
    qy_value *y = BINARY(mul, qy_onnx_apply(c, 1), gamma);
    return beta ? BINARY(add, y, beta) : y;
}

// For an operand that ONNX requires and we do not.
static const char *tensor_or_filled(qy_onnx_writer *w, const qy_value *value, qy_shape shape,
                                    float fill) {
    if (value) return qy_onnx_tensor(w, value);
    qy_pb *pb = qy_onnx_pb(w);
    const size_t count = qy_shape_count(&shape);
    float *items = qy_pb_alloc(pb, count, sizeof *items);
    for (size_t i = 0; items && i < count; i++) items[i] = fill;
    return qy_onnx_initializer(w, fill == 0 ? "zeros" : "ones", qy_onnx_floats(pb, &shape, items));
}

static const char *layer_norm_gamma(qy_onnx_writer *w, const qy_node *node) {
    const qy_value *x = node->in[0];
    const int axis = ((const qy_norm_attrs *)node->attrs)->axis;
    if (node->in[1] || !(axis == 0 ? x->symbolic : qy_onnx_may_resize(w, x)))
        return tensor_or_filled(w, node->in[1], normalised_shape(x, axis), 1);
    pb_node *shape = QY_ONNX_ADD(w, "Shape", qy_onnx_tensor(w, x));
    qy_pb_set_int(qy_onnx_pb(w), shape, "start", axis);
    const char *sizes = qy_onnx_result(w, shape);
    return qy_onnx_result(w, QY_ONNX_ADD(w, "Expand", qy_onnx_scalar(w, "one", QY_F32, 1), sizes));
}

pb_node *qy_onnx_write_layer_norm(qy_onnx_writer *w, const qy_node *node) {
    const char *x = qy_onnx_tensor(w, node->in[0]);
    const char *gamma = layer_norm_gamma(w, node);
    pb_node *to = QY_ONNX_ADD(w, "LayerNormalization", x, gamma, qy_onnx_tensor(w, node->in[2]));
    qy_onnx_write_fields(w, to, node);
    return to;
}

// RMSNormalization is newer than the opset that we write.
pb_node *qy_onnx_write_rms_norm(qy_onnx_writer *w, const qy_node *node) {
    const qy_norm_attrs *attrs = node->attrs;
    const char *x = qy_onnx_tensor(w, node->in[0]);
    const char *axes = qy_onnx_axes_list(w, axes_from(attrs->axis, node->in[0]->shape.rank));
    const char *epsilon = qy_onnx_scalar(w, "epsilon", QY_F32, attrs->epsilon);
    const char *y = qy_onnx_result(w, QY_ONNX_ADD(w, "Mul", x, x));
    y = qy_onnx_result(w, QY_ONNX_ADD(w, "ReduceMean", y, axes));
    y = qy_onnx_result(w, QY_ONNX_ADD(w, "Add", y, epsilon));
    y = qy_onnx_result(w, QY_ONNX_ADD(w, "Sqrt", y));
    pb_node *normalised = QY_ONNX_ADD(w, "Div", x, y);
    if (!node->in[1]) return normalised;
    y = qy_onnx_result(w, normalised);
    return QY_ONNX_ADD(w, "Mul", y, qy_onnx_tensor(w, node->in[1]));
}

// Opset 18 gave gamma and beta an entry for each group, not for each channel.
qy_value *qy_onnx_read_group_norm(qy_onnx_call *c) {
    const int64_t groups = c->attrs.norm.groups, channels = c->in[0]->shape.dim[1];
    for (int i = 1; i < 3; i++) {
        if (groups < 1 || groups >= channels || c->in[i]->shape.dim[0] != groups) continue;
        c->in[i] =
            qy_repeat_each(c->b, c->in[i], 0, qy_int_scalar(c->b, channels), channels / groups);
    }
    return qy_onnx_apply(c, 3);
}

qy_value *qy_onnx_read_instance_norm(qy_onnx_call *c) {
    c->attrs.norm.groups = c->in[0]->shape.dim[1];
    return qy_onnx_apply(c, 3);
}

pb_node *qy_onnx_write_group_norm(qy_onnx_writer *w, const qy_node *node) {
    const qy_norm_attrs *attrs = node->attrs;
    const qy_shape *shape = &node->in[0]->shape;
    const bool by_instance = attrs->groups == shape->dim[1] && shape->rank > 2;
    const char *x = qy_onnx_tensor(w, node->in[0]);
    const char *gamma = tensor_or_filled(w, node->in[1], QY_SHAPE(shape->dim[1]), 1);
    const char *beta = tensor_or_filled(w, node->in[2], QY_SHAPE(shape->dim[1]), 0);
    pb_node *to = QY_ONNX_ADD(w, by_instance ? "InstanceNormalization" : "GroupNormalization", x,
                              gamma, beta);
    qy_pb_set_float(qy_onnx_pb(w), to, "epsilon", attrs->epsilon);
    if (by_instance) return to;
    qy_pb_set_int(qy_onnx_pb(w), to, "num_groups", attrs->groups);
    qy_onnx_need_wide_opset(w);
    return to;
}

// The floor under the norm makes a row of zeros come out as zeros.
qy_value *qy_onnx_read_lp_norm(qy_onnx_call *c) {
    const int axis = qy_onnx_axis(c, qy_pb_int(c->node, "axis", -1), c->in[0]->shape.rank);
    return qy_normalize(c->b, c->in[0], (float)qy_pb_int(c->node, "p", 2), axis, 1e-30f);
}

static qy_value *feature_list(qy_onnx_call *c, const char *name, float otherwise) {
    const pb_attribute *list = qy_pb_find(c->node, name);
    if (!list || list->n_floats == 0) return REAL(otherwise);
    return qy_constant(c->b, QY_F32, QY_SHAPE((int64_t)list->n_floats), list->floats);
}

// scikit-learn's.
qy_value *qy_onnx_read_scaler(qy_onnx_call *c) {
    qy_value *centred = BINARY(sub, qy_cast(c->b, c->in[0], QY_F32), feature_list(c, "offset", 0));
    return BINARY(mul, centred, feature_list(c, "scale", 1));
}

qy_value *qy_onnx_read_mean_variance_norm(qy_onnx_call *c) {
    const pb_attribute *axes = qy_pb_find(c->node, "axes");
    c->in[1] = axes ? qy_ints(c->b, axes->ints, (int)axes->n_ints) : QY_INTS(c->b, 0, 2, 3);
    read_axes(c);
    c->attrs.reduce.keep_dims = true;
    qy_value *centred = BINARY(sub, c->in[0], REDUCE(mean, c->in[0]));
    qy_value *spread = UNARY(sqrt, REDUCE(mean, BINARY(mul, centred, centred)));
    qy_value *epsilon = REAL(qy_pb_float(c->node, "epsilon", 1e-9f));
    return BINARY(div, centred, BINARY(add, spread, epsilon));
}

// The mean of the squares over nearby channels is a pool over [N, 1, C, the rest].
qy_value *qy_onnx_read_lrn(qy_onnx_call *c) {
    qy_builder *b = c->b;
    qy_value *x = c->in[0];
    const int64_t size = qy_pb_int(c->node, "size", 0);
    if (size < 1)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "attribute 'size' must be positive");
    qy_window_attrs window = qy_window_make(2);
    window.kernel[0] = size;
    window.kernel[1] = 1;
    window.pad_begin[0] = (size - 1) / 2;
    window.pad_end[0] = size / 2;
    window.count_padding = true;

    qy_value *y = BINARY(reshape, BINARY(mul, x, x), QY_INTS(b, 0, 0, -1));
    y = QY_APPLY(b, &qy_op_avg_pool, &window, qy_unsqueeze(b, y, 1u << 1));
    y = BINARY(reshape, y, UNARY(shape, x));
    y = BINARY(mul, y, qy_scalar(b, qy_pb_float(c->node, "alpha", 1e-4f)));
    y = BINARY(add, y, qy_scalar(b, qy_pb_float(c->node, "bias", 1)));
    return BINARY(div, x, BINARY(pow, y, qy_scalar(b, qy_pb_float(c->node, "beta", 0.75f))));
}
