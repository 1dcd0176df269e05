// y [..., N] = x [..., K] * weight [N, K]' + bias [N]: the oracle for the executor's kernel.
#include "ops/arrays.h"
#include "ops/infer.h"

static qy_status infer(qy_node *node, qy_error *err) {
    const qy_value *x = node->in[0], *w = node->in[1];
    QY_TRY(qy_need_float(x, "the input", err));
    QY_TRY(qy_need_float(w, "the weight", err));
    QY_TRY(qy_need_rank(x, "the input", 1, QY_MAX_RANK, err));
    QY_TRY(qy_need_rank(w, "the weight", 2, 2, err));
    QY_TRY(qy_need_floats(node->in[2], "the bias", QY_SHAPE(w->shape.dim[0]), err));
    qy_shape shape = x->shape;
    int64_t *features = &shape.dim[shape.rank - 1];
    if (*features != w->shape.dim[1])
        return qy_fail(err, QY_INVALID_MODEL,
                       "the input %s has %" PRId64 " features, but the weight takes %" PRId64,
                       qy_shape_text(&x->shape).text, *features, w->shape.dim[1]);
    if (qy_value_count(w) == 0) return qy_fail(err, QY_INVALID_MODEL, "the weight is empty");
    *features = w->shape.dim[0];
    return qy_set_result(node, QY_F32, shape, err);
}

static void eval(const qy_call *c) {
    const qy_tensor *x = &c->in[0], *w = &c->in[1], *y = c->out, bias = qy_operand(c, 2);
    const int64_t n = w->shape.dim[0], k = w->shape.dim[1], m = x->count / k;
    qy_fill(y->data, 0, y->count);
    qy_gemm(y->data, n, qy_by_rows(x->data, k), qy_by_columns(w->data, k), m, n, k);
    if (bias.data) qy_accumulate(y, 1, &bias);
}

static void grad(const qy_call *c) {
    const qy_tensor *x = &c->in[0], *w = &c->in[1], bias = qy_operand(c, 2);
    const qy_tensor dy = qy_grad_of(c->out), db = qy_grad_of(&bias);
    const int64_t n = w->shape.dim[0], k = w->shape.dim[1], m = x->count / k;
    if (x->grad) qy_gemm(x->grad, k, qy_by_rows(dy.data, n), qy_by_rows(w->data, k), m, k, n);
    if (w->grad) qy_gemm(w->grad, k, qy_by_columns(dy.data, n), qy_by_rows(x->data, k), n, k, m);
    qy_accumulate(&db, 1, &dy);
}

static int64_t macs(const qy_node *node) {
    return (int64_t)qy_value_count(node->out[0]) * node->in[1]->shape.dim[1];
}

const qy_op qy_op_linear = {
    .name = "linear",
    .min_in = 2,
    .max_in = 3,
    .roles = {QY_ACTIVATION, QY_WEIGHT, QY_BIAS},
    .traits = QY_PRODUCT,
    .channel_axis = -1,
    .parameters = 1 << 1 | 1 << 2,
    .infer = infer,
    .eval = eval,
    .grad = grad,
    .macs = macs,
};
