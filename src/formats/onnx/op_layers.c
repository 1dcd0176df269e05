// Convolutions, pools, matrix products and recurrent layers, from ONNX and to it.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "formats/clusters.h"
#include "formats/onnx/lowering.h"
#include "ops/window.h"

static const char *const auto_pads[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
enum { VALID = 3 };

static const qy_perm swap_axes = {2, {1, 0}};

// Leaves `out` alone if the attribute is absent.
static void read_list(qy_onnx_call *c, const char *name, int count, int64_t *out) {
    const pb_attribute *list = qy_pb_find(c->node, name);
    if (!list || list->n_ints == 0) return;
    if (list->n_ints != (size_t)count)
        qy_builder_fail(c->b, QY_INVALID_MODEL, "attribute '%s' has %zu entries, not %d", name,
                        list->n_ints, count);
    else
        memcpy(out, list->ints, list->n_ints * sizeof *out);
}

// The part of the node's window that lies along `rank` of its spatial axes, from `first` on.
static bool read_part(qy_onnx_call *c, int first, int rank) {
    const int all = c->in[0]->shape.rank - 2;
    int64_t kernel[QY_MAX_RANK] = {0}, extra[QY_MAX_RANK] = {0}, pads[2 * QY_MAX_RANK] = {0};
    int64_t stride[QY_MAX_RANK], dilation[QY_MAX_RANK];
    for (int i = 0; i < QY_MAX_RANK; i++) stride[i] = dilation[i] = 1;
    read_list(c, "kernel_shape", all, kernel);
    read_list(c, "strides", all, stride);
    read_list(c, "dilations", all, dilation);
    read_list(c, "output_padding", all, extra);
    const int auto_pad = qy_onnx_choice(c, "auto_pad", auto_pads);
    if (auto_pad == QY_PAD_AS_GIVEN) read_list(c, "pads", 2 * all, pads);

    qy_window_attrs *window = &c->attrs.window;
    *window = qy_window_make(rank);
    qy_onnx_read_fields(c, c->row->fields);
    window->auto_pad = auto_pad == VALID ? QY_PAD_AS_GIVEN : (qy_auto_pad)auto_pad;
    for (int i = 0; i < rank; i++) {
        window->kernel[i] = kernel[first + i];
        window->stride[i] = stride[first + i];
        window->dilation[i] = dilation[first + i];
        window->output_padding[i] = extra[first + i];
        window->pad_begin[i] = pads[first + i];
        window->pad_end[i] = pads[all + first + i];
    }
    return qy_onnx_ok(c);
}

static bool read_window(qy_onnx_call *c) {
    const int rank = c->in[0]->shape.rank - 2;
    if (rank >= 1 && rank <= QY_MAX_SPATIAL) return read_part(c, 0, rank);
    if (rank < 1) return qy_builder_fail(c->b, QY_INVALID_MODEL, "the input has no spatial axis");
    return qy_builder_fail(c->b, QY_UNSUPPORTED, "a window of %d axes is not implemented", rank);
}

qy_value *qy_onnx_read_conv(qy_onnx_call *c) { return read_window(c) ? qy_onnx_apply(c, 3) : NULL; }

// Pools along `rank` axes, from spatial axis `first` on, which are the last ones of `x`.
static qy_value *pool_last(qy_onnx_call *c, qy_value *x, int first, int rank) {
    qy_builder *b = c->b;
    if (!read_part(c, first, rank)) return NULL;
    qy_value *sizes = UNARY(shape, x);
    qy_value *plane =
        BINARY(concat, QY_INTS(b, 0, -1), qy_onnx_slice(b, sizes, 0, -rank, INT64_MAX, 1));
    qy_value *y = QY_APPLY(b, c->row->op, &c->attrs, BINARY(reshape, x, plane));
    qy_value *pooled = qy_onnx_slice(b, UNARY(shape, y), 0, 2, INT64_MAX, 1);
    return BINARY(reshape, y, BINARY(concat, qy_onnx_slice(b, sizes, 0, 0, -rank, 1), pooled));
}

// A pool over a volume is one over each plane, and then one along the depth.
static qy_value *pool_volume(qy_onnx_call *c) {
    const qy_perm depth_last = {5, {0, 1, 3, 4, 2}};
    qy_value *y = qy_onnx_transpose(c, pool_last(c, c->in[0], 1, 2), depth_last);
    return qy_onnx_transpose(c, pool_last(c, y, 0, 1), qy_perm_inverse(&depth_last));
}

qy_value *qy_onnx_read_pool(qy_onnx_call *c) {
    if (c->in[0]->shape.rank == 5) return pool_volume(c);
    if (!read_window(c)) return NULL;
    const qy_dtype dtype = c->in[0]->dtype; // MaxPool takes bytes too
    c->in[0] = qy_onnx_cast(c->b, c->in[0], QY_F32);
    return qy_onnx_cast(c->b, qy_onnx_apply(c, 1), dtype);
}

// The sum over a window is its mean, with the padding counted, times its size.
qy_value *qy_onnx_read_lp_pool(qy_onnx_call *c) {
    if (!read_window(c)) return NULL;
    qy_builder *b = c->b;
    qy_window_attrs *window = &c->attrs.window;
    if (window->ceil_mode)
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "ceil_mode is not implemented");
    window->count_padding = true;
    float size = 1;
    for (int i = 0; i < window->rank; i++) size *= (float)window->kernel[i];
    const float p = (float)qy_pb_int(c->node, "p", 2);
    qy_value *y = QY_APPLY(b, &qy_op_abs, NULL, c->in[0]);
    y = QY_APPLY(b, &qy_op_avg_pool, window, QY_APPLY(b, &qy_op_pow, NULL, y, qy_scalar(b, p)));
    y = QY_APPLY(b, &qy_op_mul, NULL, y, qy_scalar(b, size));
    return QY_APPLY(b, &qy_op_pow, NULL, y, qy_scalar(b, 1 / p));
}

// Derives the padding that gives the sizes in `output_shape`, as the specification does.
static void pad_to_output_shape(qy_onnx_call *c) {
    qy_window_attrs *window = &c->attrs.window;
    const pb_attribute *sizes = qy_pb_find(c->node, "output_shape");
    if (!sizes || sizes->n_ints < (size_t)window->rank) return;
    for (int i = 0; i < window->rank; i++) {
        // In double, which a file's numbers cannot overflow; `infer` refuses the absurd ones.
        const double full = (double)window->stride[i] * (double)(c->in[0]->shape.dim[2 + i] - 1) +
                            (double)window->dilation[i] * (double)(c->in[1]->shape.dim[2 + i] - 1) +
                            1;
        const double wanted = (double)sizes->ints[sizes->n_ints - (size_t)(window->rank - i)];
        const double total = QY_CLAMP(full + (double)window->output_padding[i] - wanted, 0, 0x1p40);
        const double odd = window->auto_pad == QY_PAD_SAME_UPPER ? 0 : 1;
        window->pad_begin[i] = (int64_t)((total + odd) / 2);
        window->pad_end[i] = (int64_t)total - window->pad_begin[i];
        if (total == 0) window->output_padding[i] = (int64_t)QY_CLAMP(wanted - full, -1, 0x1p40);
    }
    window->auto_pad = QY_PAD_AS_GIVEN;
}

qy_value *qy_onnx_read_conv_transpose(qy_onnx_call *c) {
    if (!read_window(c)) return NULL;
    const qy_value *weight = c->in[1];
    const int64_t groups = c->attrs.window.groups;
    if (!qy_is_float(weight->dtype) || weight->shape.rank != c->in[0]->shape.rank ||
        qy_value_count(weight) == 0 || groups < 1 || weight->shape.dim[0] % groups != 0)
        return qy_builder_fail(c->b, QY_INVALID_MODEL,
                               "a weight of shape %s does not fit the input, in %" PRId64 " groups",
                               qy_shape_text(&weight->shape).text, groups);
    if (!qy_is_constant(weight))
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "the weight is not a constant");
    pad_to_output_shape(c);
    c->in[1] = qy_onnx_adopt(c, qy_onnx_swapped(c->pb, weight, groups));
    return qy_onnx_apply(c, 3);
}

// Tools handle explicit padding best, so auto_pad stays only where another size could change it.
static bool needs_auto_pad(const qy_onnx_writer *w, const qy_node *node) {
    const qy_window_attrs *window = node->attrs;
    const bool strided = window->stride[0] > 1 || window->stride[window->rank - 1] > 1;
    return window->auto_pad != QY_PAD_AS_GIVEN && strided && node->op != &qy_op_conv_transpose &&
           qy_onnx_may_resize(w, node->in[0]);
}

static bool rounds_up(const qy_node *node) {
    qy_window_attrs down = *(const qy_window_attrs *)node->attrs;
    qy_shape shape = node->out[0]->shape;
    qy_error ignored;
    down.ceil_mode = false;
    return qy_infer_window(&down, &node->in[0]->shape, &shape, &ignored) != QY_OK ||
           !qy_shape_equal(&shape, &node->out[0]->shape);
}

static void write_padding(qy_onnx_writer *w, pb_node *to, const qy_node *node) {
    qy_pb *pb = qy_onnx_pb(w);
    const qy_window_attrs *window = node->attrs;
    int64_t pads[2 * QY_MAX_SPATIAL];
    for (int i = 0; i < window->rank; i++) {
        pads[i] = window->pad_begin[i];
        pads[window->rank + i] = window->pad_end[i];
    }
    if (needs_auto_pad(w, node))
        qy_pb_set_text(pb, to, "auto_pad", auto_pads[window->auto_pad]);
    else
        qy_pb_set_ints(pb, to, "pads", pads, 2 * window->rank);
    if (node->op == &qy_op_conv_transpose)
        qy_pb_set_ints(pb, to, "output_padding", window->output_padding, window->rank);
    // At our opset, shape inference counts a window that starts in the padding; runtimes do not.
    if (window->ceil_mode && !qy_onnx_may_resize(w, node->in[0]) && !rounds_up(node))
        qy_pb_set_int(pb, to, "ceil_mode", 0);
}

pb_node *qy_onnx_write_window(qy_onnx_writer *w, const qy_node *node) {
    qy_pb *pb = qy_onnx_pb(w);
    const qy_window_attrs *window = node->attrs;
    qy_value *in[] = {node->in[0], NULL, NULL};
    for (int i = 1; i < node->n_in; i++) in[i] = node->in[i];
    if (node->op == &qy_op_conv_transpose && !qy_is_constant(in[1]))
        qy_pb_note(pb, qy_fail(pb->err, QY_UNSUPPORTED, "the weight is not a constant"));
    else if (node->op == &qy_op_conv_transpose)
        in[1] = qy_onnx_swapped(pb, in[1], window->groups);

    qy_node relaid = *node;
    relaid.in = in;
    pb_node *to = qy_onnx_add_plain(w, &relaid, node->n_in);
    qy_pb_set_ints(pb, to, "kernel_shape", window->kernel, window->rank);
    qy_pb_set_ints(pb, to, "strides", window->stride, window->rank);
    // ONNX Runtime's integer average pool refuses the attribute, even when it is all ones.
    if (window->dilation[0] > 1 || window->dilation[window->rank - 1] > 1)
        qy_pb_set_ints(pb, to, "dilations", window->dilation, window->rank);
    write_padding(w, to, node);
    return to;
}

static qy_value *scaled(qy_builder *b, qy_value *x, float factor) {
    if (!x || factor == 1) return x;
    return QY_APPLY(b, &qy_op_mul, NULL, x, qy_onnx_number(b, x->dtype, factor));
}

// A constant `addend` as a bias for `channels`, or NULL if it differs from row to row.
static qy_value *as_bias(qy_onnx_call *c, qy_value *addend, int64_t channels) {
    if (!addend || !qy_is_constant(addend)) return NULL;
    const qy_shape *shape = &addend->shape;
    const int64_t count = (int64_t)qy_shape_count(shape);
    if (shape->rank == 1 && count == channels) return addend;
    if (shape->rank > 2 || (shape->rank == 2 && shape->dim[0] != 1)) return NULL;
    if (addend->grid) {
        qy_grid grid;
        const qy_value bias = qy_view_channels(addend, QY_SHAPE(count), &grid);
        return count == channels ? qy_onnx_adopt(c, &bias) : NULL;
    }
    qy_value *row = QY_APPLY(c->b, &qy_op_reshape, NULL, addend, QY_INTS(c->b, count));
    return QY_APPLY(c->b, &qy_op_expand, NULL, row, QY_INTS(c->b, channels));
}

static qy_perm last_two_swapped(int rank) {
    qy_perm perm = qy_perm_in_order(rank);
    if (rank < 2) return perm;
    perm.axis[rank - 2] = rank - 1;
    perm.axis[rank - 1] = rank - 2;
    return perm;
}

qy_value *qy_onnx_read_gemm(qy_onnx_call *c) {
    qy_builder *b = c->b;
    qy_value *x = c->in[0], *weight = c->in[1];
    if (weight->shape.rank != 2)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "the second input, %s, is not a matrix",
                               qy_shape_text(&weight->shape).text);
    const bool by_rows = qy_pb_int(c->node, "transB", 0);
    const int64_t channels = weight->shape.dim[!by_rows];
    const float alpha = qy_pb_float(c->node, "alpha", 1), beta = qy_pb_float(c->node, "beta", 1);
    qy_value *addend = beta == 0 ? NULL : scaled(b, c->in[2], beta);
    if (qy_pb_int(c->node, "transA", 0))
        x = qy_onnx_transpose(c, x, last_two_swapped(x->shape.rank));

    qy_value *y = NULL;
    if (qy_is_constant(weight) && qy_is_float(weight->dtype) && (alpha == 1 || !weight->grid)) {
        if (!by_rows) weight = qy_onnx_transpose(c, weight, swap_axes);
        qy_value *bias = as_bias(c, addend, channels);
        y = QY_APPLY(b, &qy_op_linear, NULL, x, scaled(b, weight, alpha), bias);
        if (bias) return y;
    } else {
        if (by_rows) weight = qy_onnx_transpose(c, weight, swap_axes);
        y = scaled(b, QY_APPLY(b, &qy_op_matmul, NULL, x, weight), alpha);
    }
    return addend ? QY_APPLY(b, &qy_op_add, NULL, y, addend) : y;
}

// A float weight is left for qy_simplify, which does not touch what has a grid.
qy_value *qy_onnx_read_matmul(qy_onnx_call *c) {
    if (!c->in[1]->codes || c->in[1]->shape.rank != 2) return qy_onnx_apply(c, 2);
    return QY_APPLY(c->b, &qy_op_linear, NULL, c->in[0], qy_onnx_transpose(c, c->in[1], swap_axes));
}

// ONNX Runtime makes a reshape and a Gemm of a MatMul and a 1-D bias, which at the wide opset it
// may then fail to load. It leaves a row alone.
static const char *write_bias(qy_onnx_writer *w, const qy_node *node) {
    const qy_value *bias = node->in[2];
    if (!qy_onnx_has_wide_opset(w) || !qy_is_constant(bias) || node->in[0]->shape.rank < 2)
        return qy_onnx_tensor(w, bias);
    qy_grid grid;
    const qy_value row = qy_view_channels(bias, QY_SHAPE(1, bias->shape.dim[0]), &grid);
    return qy_onnx_tensor(w, &row);
}

pb_node *qy_onnx_write_linear(qy_onnx_writer *w, const qy_node *node) {
    qy_pb *pb = qy_onnx_pb(w);
    const qy_value *weight = node->in[1], *bias = node->in[2];
    if (node->in[0]->shape.rank == 2) {
        pb_node *gemm = qy_onnx_add_plain(w, node, 3);
        qy_pb_set_int(pb, gemm, "transB", 1);
        return gemm;
    }
    const char *x = qy_onnx_tensor(w, node->in[0]);
    const char *columns = NULL;
    if (qy_is_constant(weight))
        columns = qy_onnx_tensor(w, qy_onnx_transposed(pb, weight, &swap_axes));
    else
        columns = qy_onnx_result(w, QY_ONNX_ADD(w, "Transpose", qy_onnx_tensor(w, weight)));
    pb_node *product = QY_ONNX_ADD(w, "MatMul", x, columns);
    if (!bias) return product;
    const char *partial = qy_onnx_result(w, product);
    return QY_ONNX_ADD(w, "Add", partial, write_bias(w, node));
}

static bool has_usual_gates(const pb_node *node, bool is_lstm) {
    const pb_attribute *gates = qy_pb_find(node, "activations");
    for (size_t i = 0; gates && i < gates->n_strings; i++) {
        const char *usual = i % (is_lstm ? 3 : 2) == 0 ? "sigmoid" : "tanh";
        const ProtobufCBinaryData gate = gates->strings[i];
        if (gate.len != strlen(usual) || strncasecmp((char *)gate.data, usual, gate.len) != 0)
            return false;
    }
    return true;
}

qy_value *qy_onnx_read_recurrent(qy_onnx_call *c) {
    const qy_op *op = c->row->op;
    if (!has_usual_gates(c->node, op == &qy_op_lstm))
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "only sigmoid and tanh gates are implemented");
    c->attrs.recurrent.clip = qy_pb_float(c->node, "clip", 0);
    const bool batch_first = qy_pb_int(c->node, "layout", 0);
    const qy_perm swap_leading = {3, {1, 0, 2}};
    static const int batched[] = {0, 5, 6}; // x, h and c
    for (size_t i = 0; batch_first && i < QY_COUNT(batched); i++)
        if (c->in[batched[i]])
            c->in[batched[i]] = qy_onnx_transpose(c, c->in[batched[i]], swap_leading);

    qy_add_node(c->b, op, &c->attrs, c->in, c->n_in, c->out, op->max_out);
    if (!batch_first) return c->out[0];
    for (int i = 1; i < op->max_out; i++) c->out[i] = qy_onnx_transpose(c, c->out[i], swap_leading);
    return qy_onnx_transpose(c, c->out[0], (qy_perm){4, {2, 0, 1, 3}});
}

pb_node *qy_onnx_write_recurrent(qy_onnx_writer *w, const qy_node *node) {
    enum { LENGTHS = 4 };
    qy_pb *pb = qy_onnx_pb(w);
    const char *lengths = qy_onnx_tensor_as(w, node->in[LENGTHS], QY_I32);
    pb_node *to = qy_onnx_add_plain(w, node, node->n_in);
    if (to && to->n_input > LENGTHS) to->input[LENGTHS] = (char *)lengths;
    qy_pb_set_int(pb, to, "hidden_size", node->in[2]->shape.dim[2]);
    const qy_recurrent_attrs *attrs = node->attrs;
    if (attrs->clip > 0) qy_pb_set_float(pb, to, "clip", attrs->clip);
    return to;
}
