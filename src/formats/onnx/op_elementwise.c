// The elementwise operators that are not the same in ONNX and here, from ONNX and to it.
#include <math.h>

#include "formats/onnx/lowering.h"

#define NUMBER(x) qy_typed_scalar(c->b, c->in[0]->dtype, x)

// Quantry trains without dropout, whatever mode the model was exported in.
qy_value *qy_onnx_read_dropout(qy_onnx_call *c) {
    if (c->n_out > 1) c->out[1] = qy_expand_like(c->b, qy_typed_scalar(c->b, QY_BOOL, 1), c->in[0]);
    return qy_onnx_apply(c, 1);
}

qy_value *qy_onnx_read_clip(qy_onnx_call *c) {
    qy_value *y = c->in[0], *lo = c->in[1], *hi = c->in[2];
    if (qy_is_float(y->dtype) && (!lo || qy_is_constant(lo)) && (!hi || qy_is_constant(hi))) {
        c->attrs.unary.beta = (float)qy_onnx_known(c, 2, "the maximum", INFINITY);
        const float minimum = (float)qy_onnx_known(c, 1, "the minimum", -INFINITY);
        c->attrs.unary.alpha = fminf(minimum, c->attrs.unary.beta);
        return qy_onnx_apply(c, 1);
    }
    if (lo) y = BINARY(maximum, y, lo);
    return hi ? BINARY(minimum, y, hi) : y;
}

pb_node *qy_onnx_write_clip(qy_onnx_writer *w, const qy_node *node) {
    const qy_unary_attrs *bounds = node->attrs;
    const qy_dtype dtype = node->in[0]->dtype;
    const char *x = qy_onnx_tensor(w, node->in[0]);
    const char *lo = isinf(bounds->alpha) ? "" : qy_onnx_scalar(w, "min", dtype, bounds->alpha);
    const char *hi = isinf(bounds->beta) ? "" : qy_onnx_scalar(w, "max", dtype, bounds->beta);
    return QY_ONNX_ADD(w, "Clip", x, lo, hi);
}

qy_value *qy_onnx_read_elu(qy_onnx_call *c) {
    const bool is_selu = qy_pb_is(c->node, "Selu");
    c->attrs.unary.alpha = qy_pb_float(c->node, "alpha", is_selu ? 1.67326319f : 1);
    c->attrs.unary.beta = qy_pb_float(c->node, "gamma", is_selu ? 1.05070102f : 1);
    return qy_onnx_apply(c, 1);
}

pb_node *qy_onnx_write_elu(qy_onnx_writer *w, const qy_node *node) {
    const qy_unary_attrs *attrs = node->attrs;
    pb_node *to = QY_ONNX_ADD(w, attrs->beta == 1 ? "Elu" : "Selu", qy_onnx_tensor(w, node->in[0]));
    qy_pb_set_float(qy_onnx_pb(w), to, "alpha", attrs->alpha);
    if (attrs->beta != 1) qy_pb_set_float(qy_onnx_pb(w), to, "gamma", attrs->beta);
    return to;
}

qy_value *qy_onnx_read_gelu(qy_onnx_call *c) {
    static const char *const forms[] = {"none", "tanh", NULL};
    return qy_onnx_choice(c, "approximate", forms) ? UNARY(gelu_tanh, c->in[0])
                                                   : UNARY(gelu, c->in[0]);
}

pb_node *qy_onnx_write_gelu_tanh(qy_onnx_writer *w, const qy_node *node) {
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    qy_pb_set_text(qy_onnx_pb(w), to, "approximate", "tanh");
    return to;
}

qy_value *qy_onnx_read_swish(qy_onnx_call *c) {
    const float alpha = qy_pb_float(c->node, "alpha", 1);
    if (alpha == 1) return qy_onnx_apply(c, 1);
    return BINARY(mul, c->in[0], UNARY(sigmoid, BINARY(mul, c->in[0], NUMBER(alpha))));
}

// Swish is newer than the opset that we write.
pb_node *qy_onnx_write_silu(qy_onnx_writer *w, const qy_node *node) {
    const char *x = qy_onnx_tensor(w, node->in[0]);
    const char *gate = qy_onnx_result(w, QY_ONNX_ADD(w, "Sigmoid", x));
    return QY_ONNX_ADD(w, "Mul", x, gate);
}

pb_node *qy_onnx_write_rsqrt(qy_onnx_writer *w, const qy_node *node) {
    const char *root = qy_onnx_result(w, qy_onnx_add_plain(w, node, 1));
    return QY_ONNX_ADD(w, "Reciprocal", root);
}

qy_value *qy_onnx_read_thresholded_relu(qy_onnx_call *c) {
    qy_value *passes = BINARY(greater, c->in[0], NUMBER(qy_pb_float(c->node, "alpha", 1)));
    return WHERE(passes, c->in[0], NUMBER(0));
}

qy_value *qy_onnx_read_shrink(qy_onnx_call *c) {
    qy_value *x = c->in[0];
    qy_value *passes = BINARY(greater, UNARY(abs, x), NUMBER(qy_pb_float(c->node, "lambd", 0.5f)));
    qy_value *bias = BINARY(mul, UNARY(sign, x), NUMBER(qy_pb_float(c->node, "bias", 0)));
    return WHERE(passes, BINARY(sub, x, bias), NUMBER(0));
}

qy_value *qy_onnx_read_cast(qy_onnx_call *c) {
    const qy_onnx_type *to = NULL;
    if (!qy_builder_note(c->b, qy_onnx_type_of(qy_pb_int(c->node, "to", 0), &to, c->b->err)))
        return NULL;
    if (to->bits < 8)
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "the type is narrower than a byte");
    return qy_cast(c->b, c->in[0], to->dtype);
}

qy_value *qy_onnx_read_cast_like(qy_onnx_call *c) {
    return qy_cast(c->b, c->in[0], c->in[1]->dtype);
}

pb_node *qy_onnx_write_cast(qy_onnx_writer *w, const qy_node *node) {
    pb_node *to = qy_onnx_add_plain(w, node, 1);
    qy_pb_set_int(qy_onnx_pb(w), to, "to", qy_onnx_code(node->out[0]->dtype));
    return to;
}

qy_value *qy_onnx_read_mod(qy_onnx_call *c) {
    return qy_apply(c->b, qy_pb_int(c->node, "fmod", 0) ? &qy_op_fmod : &qy_op_mod, NULL, c->in, 2);
}

// At the opset that we write, Mod takes the divisor's sign only for integers.
pb_node *qy_onnx_write_mod(qy_onnx_writer *w, const qy_node *node) {
    if (!qy_is_float(node->out[0]->dtype)) return qy_onnx_add_plain(w, node, 2);
    const char *x = qy_onnx_tensor(w, node->in[0]), *y = qy_onnx_tensor(w, node->in[1]);
    const char *ratio = qy_onnx_result(w, QY_ONNX_ADD(w, "Div", x, y));
    const char *times = qy_onnx_result(w, QY_ONNX_ADD(w, "Floor", ratio));
    const char *whole = qy_onnx_result(w, QY_ONNX_ADD(w, "Mul", times, y));
    return QY_ONNX_ADD(w, "Sub", x, whole);
}

pb_node *qy_onnx_write_fmod(qy_onnx_writer *w, const qy_node *node) {
    pb_node *to = qy_onnx_add_plain(w, node, 2);
    qy_pb_set_int(qy_onnx_pb(w), to, "fmod", 1);
    return to;
}

qy_value *qy_onnx_read_variadic(qy_onnx_call *c) {
    qy_value *y = c->in[0];
    for (int i = 1; i < c->n_in; i++) y = QY_APPLY(c->b, c->row->op, NULL, y, c->in[i]);
    return y;
}

qy_value *qy_onnx_read_mean(qy_onnx_call *c) {
    return BINARY(div, qy_onnx_read_variadic(c), NUMBER(c->n_in));
}

qy_value *qy_onnx_read_hyperbolic(qy_onnx_call *c) {
    qy_value *up = UNARY(exp, c->in[0]);
    qy_value *down = UNARY(exp, UNARY(neg, c->in[0]));
    const qy_op *join = qy_pb_is(c->node, "Sinh") ? &qy_op_sub : &qy_op_add;
    return BINARY(mul, QY_APPLY(c->b, join, NULL, up, down), NUMBER(0.5));
}

// asin(x) = 2 atan(x / (1 + sqrt(1 - x x))), which stays finite at both ends.
qy_value *qy_onnx_read_asin(qy_onnx_call *c) {
    qy_value *x = c->in[0];
    qy_value *cosine = UNARY(sqrt, BINARY(sub, NUMBER(1), BINARY(mul, x, x)));
    return BINARY(mul, UNARY(atan, BINARY(div, x, BINARY(add, cosine, NUMBER(1)))), NUMBER(2));
}

qy_value *qy_onnx_read_acos(qy_onnx_call *c) {
    return BINARY(sub, NUMBER(M_PI_2), qy_onnx_read_asin(c));
}

// The sum under the logarithm would cancel for a negative x, so the sign is put back afterwards.
qy_value *qy_onnx_read_asinh(qy_onnx_call *c) {
    qy_value *x = c->in[0];
    qy_value *root = UNARY(sqrt, BINARY(add, BINARY(mul, x, x), REAL(1)));
    qy_value *size = UNARY(log, BINARY(add, UNARY(abs, x), root));
    return BINARY(mul, size, UNARY(sign, x));
}

qy_value *qy_onnx_read_acosh(qy_onnx_call *c) {
    qy_value *x = c->in[0];
    return UNARY(log, BINARY(add, x, UNARY(sqrt, BINARY(sub, BINARY(mul, x, x), REAL(1)))));
}

qy_value *qy_onnx_read_atanh(qy_onnx_call *c) {
    qy_value *above = BINARY(add, REAL(1), c->in[0]);
    return BINARY(mul, UNARY(log, BINARY(div, above, BINARY(sub, REAL(1), c->in[0]))), REAL(0.5f));
}

qy_value *qy_onnx_read_log1p(qy_onnx_call *c) { return UNARY(log, BINARY(add, c->in[0], REAL(1))); }

qy_value *qy_onnx_read_expm1(qy_onnx_call *c) { return BINARY(sub, UNARY(exp, c->in[0]), REAL(1)); }

// Nothing equals NaN, so that stands for an infinity that is not looked for.
qy_value *qy_onnx_read_is_inf(qy_onnx_call *c) {
    const double top = qy_pb_int(c->node, "detect_positive", 1) ? INFINITY : NAN;
    const double bottom = qy_pb_int(c->node, "detect_negative", 1) ? -INFINITY : NAN;
    qy_value *is_top = BINARY(equal, c->in[0], NUMBER(top));
    return BINARY(logical_or, is_top, BINARY(equal, c->in[0], NUMBER(bottom)));
}
