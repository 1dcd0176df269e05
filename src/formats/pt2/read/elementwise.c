// Activations, arithmetic and comparisons, of tensors and of symbolic sizes alike.
#include <math.h>

#include "formats/pt2/read/reader.h"

static qy_value *unary(pt2_reader *r, qy_value *x) {
    return QY_APPLY(r->b, r->row->op, NULL, qy_cast(r->b, x, r->dtype));
}

// Integers are whole already, and the result of such as math.floor is converted afterwards.
static qy_value *rounding(pt2_reader *r, qy_value *x) {
    if (pt2_int(r, "decimals", 0) != 0) return pt2_refuse(r->b, "rounds to decimal places");
    return qy_is_float(x->dtype) ? QY_APPLY(r->b, r->row->op, NULL, x) : x;
}

static qy_value *toward_zero(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    if (!x || !qy_is_float(x->dtype) || !qy_is_float(r->dtype)) return x;
    qy_value *magnitude = QY_NODE(b, floor, QY_NODE(b, abs, x));
    return QY_NODE(b, mul, QY_NODE(b, sign, x), magnitude);
}

static qy_value *activation(pt2_reader *r, const qy_op *op, qy_value *x, float alpha, float beta) {
    const qy_unary_attrs attrs = {alpha, beta};
    return QY_APPLY(r->b, op, &attrs, x);
}

static qy_value *relu6(pt2_reader *r, qy_value *x) { return qy_clamp(r->b, x, 0, 6); }

static qy_value *hardtanh(pt2_reader *r, qy_value *x) {
    return qy_clamp(r->b, x, pt2_real(r, "min_val", -1), pt2_real(r, "max_val", 1));
}

static qy_value *hardsigmoid(pt2_reader *r, qy_value *x) {
    return activation(r, &qy_op_hard_sigmoid, x, 1.0F / 6, 0.5F);
}

static qy_value *leaky_relu(pt2_reader *r, qy_value *x) {
    return activation(r, &qy_op_leaky_relu, x, pt2_real(r, "negative_slope", 0.01F), 0);
}

static qy_value *celu(pt2_reader *r, qy_value *x) {
    return activation(r, &qy_op_celu, x, pt2_real(r, "alpha", 1), 0);
}

static qy_value *selu(pt2_reader *r, qy_value *x) {
    return activation(r, &qy_op_elu, x, 1.6732632F, 1.0507010F);
}

// The input's scale applies to the exponential alone.
static qy_value *elu(pt2_reader *r, qy_value *x) {
    const float inner = pt2_real(r, "input_scale", 1);
    if (!(inner > 0)) return pt2_refuse(r->b, "input_scale must be positive");
    return activation(r, &qy_op_elu, qy_times(r->b, x, inner), pt2_real(r, "alpha", 1) * inner,
                      pt2_real(r, "scale", 1) / inner);
}

static qy_value *gelu(pt2_reader *r, qy_value *x) {
    return QY_APPLY(r->b, pt2_is(r, "approximate", "tanh") ? &qy_op_gelu_tanh : &qy_op_gelu, NULL,
                    x);
}

static qy_value *softplus_of(qy_builder *b, qy_value *x, float beta) {
    return qy_times(b, QY_NODE(b, softplus, qy_times(b, x, beta)), 1 / beta);
}

// From the default threshold up, the switch to the identity is below float's precision.
static qy_value *softplus(pt2_reader *r, qy_value *x) {
    if (pt2_real(r, "threshold", 20) < 15) return pt2_refuse(r->b, "the threshold is below 15");
    return softplus_of(r->b, x, pt2_real(r, "beta", 1));
}

static qy_value *log_sigmoid(pt2_reader *r, qy_value *x) { return softplus_of(r->b, x, -1); }

static qy_value *threshold(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    qy_value *limit = qy_scalar(b, pt2_real(r, "threshold", 0));
    qy_value *below = QY_NODE(b, less_equal, x, limit);
    return QY_NODE(b, where, below, qy_scalar(b, pt2_real(r, "value", 0)), x);
}

static qy_value *prelu(pt2_reader *r, qy_value *x) {
    qy_value *slope = pt2_required(r, "weight");
    if (slope && slope->shape.rank == 1)
        slope = pt2_keep_grid(r->b, qy_along(r->b, slope, 1, x->shape.rank), slope);
    return QY_NODE(r->b, prelu, x, slope);
}

static qy_value *glu(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const int axis = pt2_axis(r, "dim", -1, x->shape.rank);
    qy_value *half = QY_NODE(b, div, pt2_size_of(r, r->self, axis), qy_int_scalar(b, 2));
    qy_value *signal = qy_slice_between(b, x, axis, qy_int_scalar(b, 0), half);
    qy_value *gate = qy_slice_between(b, x, axis, half, qy_int_scalar(b, INT64_MAX));
    return QY_NODE(b, mul, signal, QY_NODE(b, sigmoid, gate));
}

static qy_value *clamp(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const json_t *lo = pt2_arg(r, "min"), *hi = pt2_arg(r, "max");
    x = qy_cast(b, x, r->dtype);
    if (qy_is_float(r->dtype) && !pt2_name_of(lo) && !pt2_name_of(hi))
        return qy_clamp(b, x, pt2_real_of(r, lo, -INFINITY), pt2_real_of(r, hi, INFINITY));
    if (lo) x = QY_NODE(b, maximum, x, qy_cast(b, pt2_value_of(r, lo), r->dtype));
    if (hi) x = QY_NODE(b, minimum, x, qy_cast(b, pt2_value_of(r, hi), r->dtype));
    return x;
}

static qy_value *square(pt2_reader *r, qy_value *x) { return QY_NODE(r->b, mul, x, x); }

static qy_value *log_plus_one(pt2_reader *r, qy_value *x) {
    return unary(r, QY_NODE(r->b, add, qy_cast(r->b, x, QY_F32), qy_scalar(r->b, 1)));
}

static qy_value *exp_minus_one(pt2_reader *r, qy_value *x) {
    return QY_NODE(r->b, sub, unary(r, x), qy_scalar(r->b, 1));
}

static qy_value *log_to_base(pt2_reader *r, qy_value *x) {
    return qy_times(r->b, unary(r, x), 1 / logf((float)r->row->variant));
}

// The first two arguments in a common type, as PyTorch promotes them.
static void promote(pt2_reader *r, qy_value *x, qy_dtype dtype, qy_value *pair[2]) {
    pair[0] = qy_cast(r->b, x, dtype);
    pair[1] = qy_cast(r->b, pt2_value_of(r, pt2_arg_at(r, 1)), dtype);
}

static qy_value *binary(pt2_reader *r, qy_value *x) {
    qy_value *pair[2];
    promote(r, x, r->dtype, pair);
    return qy_apply(r->b, r->row->op, NULL, pair, 2);
}

enum { REVERSED = 1 };

static qy_value *sum(pt2_reader *r, qy_value *x) {
    qy_value *pair[2];
    promote(r, x, r->dtype, pair);
    const int first = r->row->variant == REVERSED;
    qy_value *term = qy_times(r->b, pair[!first], pt2_real(r, "alpha", 1));
    return QY_APPLY(r->b, r->row->op, NULL, pair[first], term);
}

static bool is_all_ones(const qy_value *x) {
    const qy_node *spread = qy_producer_if(x, &qy_op_expand);
    if (spread) x = spread->in[0];
    if (!qy_is_constant(x) || x->grid || !qy_is_float(x->dtype)) return false;
    for (size_t i = 0; i < qy_value_count(x); i++)
        if (((const float *)x->data)[i] != 1) return false;
    return true;
}

// Dropout and stochastic depth, written out, multiply by bernoulli(keep) / keep. A draw is read as
// its mean, so the quotient is all ones, and the product goes. Parameters are not passed over.
static qy_value *product(pt2_reader *r, qy_value *x) {
    qy_value *pair[2];
    promote(r, x, r->dtype, pair);
    const pt2_tensor *factor = pt2_tensor_of(r, pt2_arg_at(r, 1));
    if (factor && !factor->root->stored && is_all_ones(pair[1]) &&
        pt2_same_sizes(r->self->declared, r->declared))
        return pair[0];
    return qy_apply(r->b, &qy_op_mul, NULL, pair, 2);
}

static qy_value *floor_quotient(pt2_reader *r, qy_value *x) {
    qy_value *pair[2];
    promote(r, x, r->dtype, pair);
    return qy_floor_div(r->b, pair[0], pair[1]);
}

static qy_value *quotient(pt2_reader *r, qy_value *x) {
    if (pt2_is(r, "rounding_mode", "floor")) return floor_quotient(r, x);
    if (pt2_is(r, "rounding_mode", "trunc")) return toward_zero(r, binary(r, x));
    const qy_node *spread = qy_producer_if(x, &qy_op_expand);
    if (!spread || !qy_is_constant(spread->in[0]) || pt2_name_of(pt2_arg_at(r, 1)))
        return binary(r, x);
    // Dividing before spreading keeps a mask of symbolic size recognisable to product().
    return QY_NODE(r->b, expand, binary(r, spread->in[0]), spread->in[1]);
}

static qy_value *compare(pt2_reader *r, qy_value *x) {
    const qy_value *other = pt2_value_of(r, pt2_arg_at(r, 1));
    qy_value *pair[2];
    if (!other) return NULL;
    promote(r, x, qy_is_float(x->dtype) || qy_is_float(other->dtype) ? QY_F32 : QY_I64, pair);
    return qy_apply(r->b, r->row->op, NULL, pair, 2);
}

static qy_value *differ(pt2_reader *r, qy_value *x) {
    return QY_NODE(r->b, logical_not, compare(r, x));
}

static qy_value *is_infinite(pt2_reader *r, qy_value *x) {
    qy_value *magnitude = QY_NODE(r->b, abs, qy_cast(r->b, x, QY_F32));
    return QY_APPLY(r->b, r->row->op, NULL, magnitude, qy_scalar(r->b, INFINITY));
}

static qy_value *is_nan(pt2_reader *r, qy_value *x) {
    return QY_NODE(r->b, is_nan, qy_cast(r->b, x, QY_F32));
}

static qy_value *logic(pt2_reader *r, qy_value *x) {
    if (r->dtype != QY_BOOL) return pt2_refuse(r->b, "works on the bits of integers");
    return r->row->op == &qy_op_logical_not ? unary(r, x) : binary(r, x);
}

static qy_value *choose(pt2_reader *r, qy_value *condition, qy_value *yes, qy_value *no) {
    yes = qy_cast(r->b, yes, r->dtype);
    no = qy_cast(r->b, no, r->dtype);
    return QY_NODE(r->b, where, qy_cast(r->b, condition, QY_BOOL), yes, no);
}

static qy_value *where(pt2_reader *r, qy_value *condition) {
    if (!pt2_arg_at(r, 2)) return pt2_refuse(r->b, "the result's size depends on the data");
    qy_value *yes = pt2_value_of(r, pt2_arg_at(r, 1));
    return choose(r, condition, yes, pt2_value_of(r, pt2_arg_at(r, 2)));
}

static qy_value *masked_fill(pt2_reader *r, qy_value *x) {
    qy_value *mask = pt2_required(r, "mask");
    return choose(r, mask, pt2_required(r, "value"), x);
}

// addcmul and addcdiv.
static qy_value *accumulate(pt2_reader *r, qy_value *x) {
    qy_value *first = pt2_required(r, "tensor1"), *second = pt2_required(r, "tensor2");
    qy_value *term = QY_APPLY(r->b, r->row->op, NULL, first, second);
    return QY_NODE(r->b, add, x, qy_times(r->b, term, pt2_real(r, "value", 1)));
}

static qy_value *lerp(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    qy_value *span = QY_NODE(b, sub, pt2_required(r, "end"), x);
    qy_value *weight = qy_cast(b, pt2_required(r, "weight"), QY_F32);
    return QY_NODE(b, add, x, QY_NODE(b, mul, span, weight));
}

static qy_value *size(pt2_reader *r, qy_value *x) {
    return pt2_size_of(r, r->self, pt2_axis(r, "dim", 0, x->shape.rank));
}

static qy_value *count_elements(pt2_reader *r, qy_value *x) {
    qy_value *count = qy_int_scalar(r->b, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        count = QY_NODE(r->b, mul, count, pt2_size_of(r, r->self, axis));
    return count;
}

const pt2_row pt2_elementwise_rows[] = {
    {"relu", unary, &qy_op_relu},
    {"relu6", relu6},
    {"hardtanh", hardtanh},
    {"clamp", clamp},
    {"clamp_min", clamp},
    {"clamp_max", clamp},
    {"clip", clamp},
    {"leaky_relu", leaky_relu},
    {"prelu", prelu},
    {"_prelu_kernel", prelu},
    {"elu", elu},
    {"selu", selu},
    {"celu", celu},
    {"gelu", gelu},
    {"glu", glu},
    {"sigmoid", unary, &qy_op_sigmoid},
    {"log_sigmoid", log_sigmoid},
    {"hardsigmoid", hardsigmoid},
    {"hardswish", unary, &qy_op_hard_swish},
    {"silu", unary, &qy_op_silu},
    {"mish", unary, &qy_op_mish},
    {"tanh", unary, &qy_op_tanh},
    {"softplus", softplus},
    {"threshold", threshold},

    {"abs", unary, &qy_op_abs},
    {"neg", unary, &qy_op_neg},
    {"sign", unary, &qy_op_sign},
    {"reciprocal", unary, &qy_op_reciprocal},
    {"square", square},
    {"sqrt", unary, &qy_op_sqrt},
    {"rsqrt", unary, &qy_op_rsqrt},
    {"exp", unary, &qy_op_exp},
    {"expm1", exp_minus_one, &qy_op_exp},
    {"log", unary, &qy_op_log},
    {"log1p", log_plus_one, &qy_op_log},
    {"log2", log_to_base, &qy_op_log, 2},
    {"log10", log_to_base, &qy_op_log, 10},
    {"erf", unary, &qy_op_erf},
    {"sin", unary, &qy_op_sin},
    {"cos", unary, &qy_op_cos},
    {"tan", unary, &qy_op_tan},
    {"atan", unary, &qy_op_atan},
    {"floor", rounding, &qy_op_floor},
    {"ceil", rounding, &qy_op_ceil},
    {"round", rounding, &qy_op_round},
    {"trunc", toward_zero},

    {"add", sum, &qy_op_add},
    {"sub", sum, &qy_op_sub},
    {"subtract", sum, &qy_op_sub},
    {"rsub", sum, &qy_op_sub, REVERSED},
    {"mul", product},
    {"multiply", product},
    {"div", quotient, &qy_op_div},
    {"divide", quotient, &qy_op_div},
    {"true_divide", quotient, &qy_op_div},
    {"floor_divide", floor_quotient},
    {"remainder", binary, &qy_op_mod},
    {"fmod", binary, &qy_op_fmod},
    {"pow", binary, &qy_op_pow},
    {"minimum", binary, &qy_op_minimum},
    {"maximum", binary, &qy_op_maximum},
    {"addcmul", accumulate, &qy_op_mul},
    {"addcdiv", accumulate, &qy_op_div},
    {"lerp", lerp},

    {"eq", compare, &qy_op_equal},
    {"ne", differ, &qy_op_equal},
    {"lt", compare, &qy_op_less},
    {"le", compare, &qy_op_less_equal},
    {"gt", compare, &qy_op_greater},
    {"ge", compare, &qy_op_greater_equal},
    {"isnan", is_nan},
    {"isinf", is_infinite, &qy_op_equal},
    {"isfinite", is_infinite, &qy_op_less},
    {"logical_not", logic, &qy_op_logical_not},
    {"logical_and", logic, &qy_op_logical_and},
    {"logical_or", logic, &qy_op_logical_or},
    {"logical_xor", logic, &qy_op_logical_xor},
    {"bitwise_not", logic, &qy_op_logical_not},
    {"bitwise_and", logic, &qy_op_logical_and},
    {"bitwise_or", logic, &qy_op_logical_or},
    {"bitwise_xor", logic, &qy_op_logical_xor},
    {"__and__", logic, &qy_op_logical_and},
    {"__or__", logic, &qy_op_logical_or},
    {"__xor__", logic, &qy_op_logical_xor},
    {"where", where},
    {"masked_fill", masked_fill},

    {"sym_size", size},
    {"sym_numel", count_elements},
    {"_operator.add", binary, &qy_op_add},
    {"_operator.sub", binary, &qy_op_sub},
    {"_operator.mul", binary, &qy_op_mul},
    {"_operator.truediv", binary, &qy_op_div},
    {"_operator.floordiv", floor_quotient},
    {"_operator.mod", binary, &qy_op_mod},
    {"_operator.pow", binary, &qy_op_pow},
    {"_operator.neg", unary, &qy_op_neg},
    {"torch.sym_min", binary, &qy_op_minimum},
    {"torch.sym_max", binary, &qy_op_maximum},
    {"torch.sym_sqrt", unary, &qy_op_sqrt},
    {"torch._sym_sqrt", unary, &qy_op_sqrt},
    {"torch.sym_float", toward_zero},
    {"torch.sym_int", toward_zero},
    {"math.trunc", toward_zero},
    {"math.floor", rounding, &qy_op_floor},
    {"math.ceil", rounding, &qy_op_ceil},
    {0},
};
