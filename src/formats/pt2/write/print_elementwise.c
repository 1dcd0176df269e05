// Activations, arithmetic and comparisons.
#include <math.h>

#include "formats/pt2/write/writer.h"

static const char *with_alpha(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_unary_attrs *a = node->attrs;
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_float_arg(a->alpha)));
}

static const char *with_both(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_unary_attrs *a = node->attrs;
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), pt2_float_arg(a->alpha), pt2_float_arg(a->beta)));
}

static json_t *clip_limit(const qy_node *node, float limit) {
    if (!isfinite(limit)) return pt2_tensor_arg(NULL);
    if (qy_is_float(node->in[0]->dtype)) return pt2_float_arg(limit);
    return pt2_int_arg((int64_t)QY_CLAMP(limit, -0x1p62, 0x1p62));
}

// Backends fuse relu and hardtanh, where some leave clamp alone.
static const char *clip(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_unary_attrs *a = node->attrs;
    if (a->alpha == 0 && a->beta == INFINITY) return pt2_plain(w, node, "aten.relu.default(self)");
    if (a->alpha == -INFINITY && a->beta == INFINITY) return pt2_pass_on(w, node, signature);
    if (isfinite(a->alpha) && isfinite(a->beta) && a->alpha <= a->beta)
        signature = "aten.hardtanh.default(self, min_val, max_val)";
    return pt2_result(
        w, signature,
        PT2_ARGS(pt2_in(w, 0), clip_limit(node, a->alpha), clip_limit(node, a->beta)));
}

static const char *gelu_tanh(pt2_writer *w, const qy_node *node, const char *signature) {
    return pt2_result(w, signature, PT2_ARGS(pt2_operand(w, node->in[0]), pt2_string_arg("tanh")));
}

static const char *cast(pt2_writer *w, const qy_node *node, const char *signature) {
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_dtype_arg(node->out[0]->dtype)));
}

static const char *divide(pt2_writer *w, const qy_node *node, const char *signature) {
    if (qy_is_float(node->out[0]->dtype)) return pt2_plain(w, node, signature);
    return pt2_result(w, "aten.div.Tensor_mode(self, other, *, rounding_mode)",
                      PT2_ARGS(pt2_in(w, 0), pt2_in(w, 1), pt2_string_arg("trunc")));
}

static const char *power(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_value *exponent = node->in[1];
    if (!pt2_is_known(w, exponent) || qy_value_count(exponent) != 1 ||
        exponent->shape.rank > node->in[0]->shape.rank)
        return pt2_plain(w, node, signature);
    return pt2_result(w, "aten.pow.Tensor_Scalar(self, exponent)",
                      PT2_ARGS(pt2_in(w, 0), pt2_scalar_arg(w, pt2_element(w, exponent, 0))));
}

static const char *prelu(pt2_writer *w, const qy_node *node, const char *signature) {
    qy_value *slope = node->in[1];
    slope = pt2_keep_grid(w->b, qy_reshape(w->b, slope, QY_INTS(w->b, -1)), slope);
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_operand(w, slope)));
}

const pt2_printer pt2_elementwise_printers[] = {
    {&qy_op_identity, pt2_pass_on},
    {&qy_op_requantize, pt2_pass_on},
    {&qy_op_relu, pt2_plain, "aten.relu.default(self)"},
    {&qy_op_clip, clip, "aten.clamp.default(self, min, max)"},
    {&qy_op_leaky_relu, with_alpha, "aten.leaky_relu.default(self, negative_slope)"},
    {&qy_op_elu, with_both, "aten.elu.default(self, alpha, scale)"},
    {&qy_op_celu, with_alpha, "aten.celu.default(self, alpha)"},
    {&qy_op_sigmoid, pt2_plain, "aten.sigmoid.default(self)"},
    {&qy_op_tanh, pt2_plain, "aten.tanh.default(self)"},
    {&qy_op_hard_sigmoid, pt2_plain, "aten.hardsigmoid.default(self)"},
    {&qy_op_hard_swish, pt2_plain, "aten.hardswish.default(self)"},
    {&qy_op_silu, pt2_plain, "aten.silu.default(self)"},
    {&qy_op_mish, pt2_plain, "aten.mish.default(self)"},
    {&qy_op_gelu, pt2_plain, "aten.gelu.default(self)"},
    {&qy_op_gelu_tanh, gelu_tanh, "aten.gelu.default(self, *, approximate)"},
    {&qy_op_softplus, pt2_plain, "aten.softplus.default(self)"},
    {&qy_op_erf, pt2_plain, "aten.erf.default(self)"},
    {&qy_op_exp, pt2_plain, "aten.exp.default(self)"},
    {&qy_op_log, pt2_plain, "aten.log.default(self)"},
    {&qy_op_sqrt, pt2_plain, "aten.sqrt.default(self)"},
    {&qy_op_rsqrt, pt2_plain, "aten.rsqrt.default(self)"},
    {&qy_op_reciprocal, pt2_plain, "aten.reciprocal.default(self)"},
    {&qy_op_neg, pt2_plain, "aten.neg.default(self)"},
    {&qy_op_abs, pt2_plain, "aten.abs.default(self)"},
    {&qy_op_sign, pt2_plain, "aten.sign.default(self)"},
    {&qy_op_floor, pt2_plain, "aten.floor.default(self)"},
    {&qy_op_ceil, pt2_plain, "aten.ceil.default(self)"},
    {&qy_op_round, pt2_plain, "aten.round.default(self)"},
    {&qy_op_sin, pt2_plain, "aten.sin.default(self)"},
    {&qy_op_cos, pt2_plain, "aten.cos.default(self)"},
    {&qy_op_tan, pt2_plain, "aten.tan.default(self)"},
    {&qy_op_atan, pt2_plain, "aten.atan.default(self)"},
    {&qy_op_is_nan, pt2_plain, "aten.isnan.default(self)"},
    {&qy_op_logical_not, pt2_plain, "aten.logical_not.default(self)"},
    {&qy_op_cast, cast, "aten.to.dtype(self, dtype)"},

    {&qy_op_add, pt2_plain, "aten.add.Tensor(self, other)"},
    {&qy_op_sub, pt2_plain, "aten.sub.Tensor(self, other)"},
    {&qy_op_mul, pt2_plain, "aten.mul.Tensor(self, other)"},
    {&qy_op_div, divide, "aten.div.Tensor(self, other)"},
    {&qy_op_pow, power, "aten.pow.Tensor_Tensor(self, exponent)"},
    {&qy_op_mod, pt2_plain, "aten.remainder.Tensor(self, other)"},
    {&qy_op_fmod, pt2_plain, "aten.fmod.Tensor(self, other)"},
    {&qy_op_minimum, pt2_plain, "aten.minimum.default(self, other)"},
    {&qy_op_maximum, pt2_plain, "aten.maximum.default(self, other)"},
    {&qy_op_prelu, prelu, "aten.prelu.default(self, weight)"},
    {&qy_op_equal, pt2_plain, "aten.eq.Tensor(self, other)"},
    {&qy_op_less, pt2_plain, "aten.lt.Tensor(self, other)"},
    {&qy_op_less_equal, pt2_plain, "aten.le.Tensor(self, other)"},
    {&qy_op_greater, pt2_plain, "aten.gt.Tensor(self, other)"},
    {&qy_op_greater_equal, pt2_plain, "aten.ge.Tensor(self, other)"},
    {&qy_op_logical_and, pt2_plain, "aten.logical_and.default(self, other)"},
    {&qy_op_logical_or, pt2_plain, "aten.logical_or.default(self, other)"},
    {&qy_op_logical_xor, pt2_plain, "aten.logical_xor.default(self, other)"},
    {&qy_op_where, pt2_plain, "aten.where.self(condition, self, other)"},
    {0},
};
