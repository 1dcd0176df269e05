// Matrix products and recurrent layers, from ONNX and to it.
#include <string.h>
#include <strings.h>

#include "formats/clusters.h"
#include "formats/onnx/lowering.h"

static const qy_perm swap_axes = {2, {1, 0}};

// A constant `addend` as a bias for `channels`, or NULL if it differs from row to row.
static qy_value *as_bias(qy_onnx_call *c, qy_value *addend, int64_t channels) {
    if (!addend || !qy_is_constant(addend)) return NULL;
    const qy_shape *shape = &addend->shape;
    const int64_t count = (int64_t)qy_shape_count(shape);
    if (shape->rank == 1 && count == channels) return addend;
    if (shape->rank > 2 || (shape->rank == 2 && shape->dim[0] != 1)) return NULL;
    if (addend->grid)
        return count == channels ? qy_view_channels(c->b, addend, QY_SHAPE(count)) : NULL;
    qy_value *row = QY_NODE(c->b, reshape, addend, QY_INTS(c->b, count));
    return QY_NODE(c->b, expand, row, QY_INTS(c->b, channels));
}

qy_value *qy_onnx_read_gemm(qy_onnx_call *c) {
    qy_builder *b = c->b;
    qy_value *x = c->in[0], *weight = c->in[1];
    if (weight->shape.rank != 2)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "the second input, %s, is not a matrix",
                               qy_shape_text(&weight->shape).text);
    const int last = x->shape.rank - 1;
    const bool by_rows = qy_pb_int(c->node, "transB", 0);
    const int64_t channels = weight->shape.dim[!by_rows];
    const float alpha = qy_pb_float(c->node, "alpha", 1), beta = qy_pb_float(c->node, "beta", 1);
    qy_value *addend = beta == 0 ? NULL : qy_times(b, c->in[2], beta);
    if (qy_pb_int(c->node, "transA", 0))
        x = qy_onnx_transpose(c, x, qy_perm_swapping(x->shape.rank, QY_MAX(last - 1, 0), last));

    qy_value *y = NULL;
    if (qy_is_constant(weight) && qy_is_float(weight->dtype) && (alpha == 1 || !weight->grid)) {
        if (!by_rows) weight = qy_onnx_transpose(c, weight, swap_axes);
        qy_value *bias = as_bias(c, addend, channels);
        y = QY_NODE(b, linear, x, qy_times(b, weight, alpha), bias);
        if (bias) return y;
    } else {
        if (by_rows) weight = qy_onnx_transpose(c, weight, swap_axes);
        y = qy_times(b, QY_NODE(b, matmul, x, weight), alpha);
    }
    return addend ? QY_NODE(b, add, y, addend) : y;
}

// A float weight is left for qy_simplify, which does not touch what has a grid.
qy_value *qy_onnx_read_matmul(qy_onnx_call *c) {
    if (!c->in[1]->codes || c->in[1]->shape.rank != 2) return qy_onnx_apply(c, 2);
    return QY_NODE(c->b, linear, c->in[0], qy_onnx_transpose(c, c->in[1], swap_axes));
}

qy_value *qy_onnx_read_einsum(qy_onnx_call *c) {
    const pb_attribute *equation = qy_pb_find(c->node, "equation");
    char text[256] = {0};
    if (equation && equation->s.len > 0 && equation->s.len < sizeof text)
        memcpy(text, equation->s.data, equation->s.len);
    return qy_einsum(c->b, text, c->in, c->n_in, QY_EINSUM_BROADCASTING);
}

// ONNX Runtime makes a reshape and a Gemm of a MatMul and a 1-D bias, which at the wide opset it
// may then fail to load. It leaves a row alone.
static const char *write_bias(qy_onnx_writer *w, const qy_node *node) {
    const qy_value *bias = node->in[2];
    if (!qy_onnx_has_wide_opset(w) || !qy_is_constant(bias) || node->in[0]->shape.rank < 2)
        return qy_onnx_tensor(w, bias);
    return qy_onnx_tensor(
        w, qy_view_channels(qy_onnx_builder(w), bias, QY_SHAPE(1, bias->shape.dim[0])));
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
    if (qy_is_constant(weight) && !qy_onnx_is_tied(w, weight))
        columns = qy_onnx_tensor(w, qy_transposed_constant(qy_onnx_builder(w), weight, &swap_axes));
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
