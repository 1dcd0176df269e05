// Finds activations that exporters write as arithmetic. Every rule leaves fewer nodes, or a simpler
// one.
#include <math.h>

#include "passes/patterns.h"

// clip(x, lo, hi), with lo <= hi
typedef struct {
    qy_value *x;
    double lo, hi;
} bounds;

static bool read_bounds(const qy_node *node, bounds *out) {
    if (!node || node->out[0]->dtype != QY_F32) return false;
    const qy_range clip = qy_clip_bounds(node);
    *out = (bounds){node->in[0], clip.lo, clip.hi};
    if (qy_clips(node)) return clip.lo <= clip.hi;
    if (!qy_has_trait(node, QY_ELEMENTWISE) || !qy_has_trait(node, QY_TAKES_MAX | QY_TAKES_MIN))
        return false;
    const bool leads = qy_is_constant(node->in[0]);
    *out = (bounds){node->in[leads], -INFINITY, INFINITY};
    return qy_read_scalar(node->in[!leads], out->x,
                          qy_has_trait(node, QY_TAKES_MAX) ? &out->lo : &out->hi);
}

// A chain of ReLUs, clips, and minima and maxima with a number is one clip, or one ReLU.
static qy_value *merge_clips(qy_builder *b, const qy_node *node) {
    bounds outer, inner;
    if (!read_bounds(node, &outer)) return NULL;
    const bool chained = qy_sole_use(outer.x) && read_bounds(outer.x->producer, &inner);
    if (chained)
        outer = (bounds){inner.x, QY_CLAMP(inner.lo, outer.lo, outer.hi),
                         QY_CLAMP(inner.hi, outer.lo, outer.hi)};
    if (outer.lo == -INFINITY && outer.hi == INFINITY) return outer.x;
    const qy_op *op = outer.lo == 0 && outer.hi == INFINITY ? &qy_op_relu : &qy_op_clip;
    if (!chained && op == node->op) return NULL;
    return QY_APPLY(b, op, &((qy_unary_attrs){outer.lo, outer.hi}), outer.x);
}

// where(x > t, x, softplus(x)) = softplus(x), for a t past which no float tells the two apart.
static qy_value *drop_softplus_threshold(qy_builder *b, const qy_node *where) {
    enum { LINEAR_FROM = 15 };
    (void)b;
    const qy_node *test = qy_producer_if(where->in[0], &qy_op_greater);
    const qy_node *softplus = qy_producer_if(where->in[2], &qy_op_softplus);
    const qy_value *x = where->in[1];
    double threshold;
    if (!test || !softplus || test->in[0] != x || softplus->in[0] != x) return NULL;
    return qy_read_scalar(test->in[1], x, &threshold) && threshold >= LINEAR_FROM ? where->in[2]
                                                                                  : NULL;
}

// max(x, alpha * x) = leaky_relu(x), for 0 < alpha < 1.
static qy_value *find_leaky_relu(qy_builder *b, const qy_node *node) {
    for (int side = 0; side < 2; side++) {
        const qy_line leak = qy_line_of(node->in[side]);
        if (leak.x == node->in[!side] && leak.bias == 0 && leak.gain > 0 && leak.gain < 1)
            return QY_APPLY(b, &qy_op_leaky_relu, &(qy_unary_attrs){leak.gain}, leak.x);
    }
    return NULL;
}

// relu(x) + k * relu(-x) = prelu(x, -k), as Keras writes it.
static qy_value *find_prelu(qy_builder *b, const qy_node *sum) {
    for (int side = 0; side < 2; side++) {
        const qy_node *above = qy_producer_if(sum->in[side], &qy_op_relu);
        const qy_node *product = qy_producer_if(sum->in[!side], &qy_op_mul);
        if (!above || !product) continue;
        const bool leads = qy_is_constant(product->in[0]);
        const qy_node *below = qy_producer_if(product->in[leads], &qy_op_relu);
        qy_value *x = above->in[0], *k = product->in[!leads];
        if (!below || !qy_is_plain_constant(k) || !qy_shape_equal(&x->shape, &sum->out[0]->shape))
            continue;
        const qy_line negated = qy_line_of(below->in[0]);
        if (negated.x == x && negated.gain == -1 && negated.bias == 0)
            return QY_NODE(b, prelu, x, QY_NODE(b, neg, k));
    }
    return NULL;
}

// height * hard_sigmoid(x), for a slope of `alpha` through (0, 1/2)
typedef struct {
    qy_value *x;
    double height, alpha;
} ramp;

// Reads a line of a clip, or of a hard_sigmoid, of a line.
static bool read_ramp(qy_line outer, ramp *out) {
    const qy_node *node = outer.x->producer;
    qy_unary_attrs inside = {1, 0};
    bounds clip = {NULL, 0, 1};
    if (node && node->op == &qy_op_hard_sigmoid)
        inside = *(const qy_unary_attrs *)node->attrs;
    else if (!read_bounds(node, &clip) || node->op != &qy_op_clip)
        return false;
    const qy_line inner = qy_line_of(node->in[0]);
    const double width = clip.hi - clip.lo, at_zero = inside.alpha * inner.bias + inside.beta;
    *out = (ramp){inner.x, outer.gain * width, inside.alpha * inner.gain / width};
    return isnormal(out->height) && isnormal(out->alpha) && out->alpha > 0 &&
           qy_is_about(outer.bias, -outer.gain * clip.lo) &&
           qy_is_about((at_zero - clip.lo) / width, 0.5);
}

// relu6(x + 3) / 6 and clip(0.2 * x + 0.5, 0, 1), among others.
static qy_value *find_hard_sigmoid(qy_builder *b, const qy_node *node) {
    ramp r;
    if (node->op == &qy_op_hard_sigmoid || !read_ramp(qy_line_of_result(node), &r)) return NULL;
    if (!qy_is_about(r.height, 1)) return NULL;
    const float alpha = qy_is_about(r.alpha, 1.0 / 6) ? 1.0f / 6 : (float)r.alpha;
    return QY_APPLY(b, &qy_op_hard_sigmoid, &((qy_unary_attrs){alpha, 0.5f}), r.x);
}

// at[0] + at[1] * x + at[2] * x^2 + at[3] * x^3
enum { TERMS = 4, MAX_DEPTH = 4 };
typedef struct {
    double at[TERMS];
} cubic;

static bool multiply(cubic p, cubic q, cubic *out) {
    *out = (cubic){0};
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                out->at[i + j] += p.at[i] * q.at[j];
            else if (p.at[i] * q.at[j] != 0)
                return false;
        }
    }
    return true;
}

static bool read_cubic(qy_value *value, const qy_value *x, int depth, cubic *out);

static bool read_cubic_node(const qy_node *node, const qy_value *x, int depth, cubic *out) {
    cubic p, q;
    double exponent;
    if (!node || node->n_in != 2 || depth == MAX_DEPTH) return false;
    if (!read_cubic(node->in[0], x, depth + 1, &p)) return false;
    if (node->op == &qy_op_pow) {
        if (!qy_read_scalar(node->in[1], x, &exponent) || !multiply(p, p, out)) return false;
        return exponent == 2 || (exponent == 3 && multiply(*out, p, out));
    }
    if (!node->in[1] || !read_cubic(node->in[1], x, depth + 1, &q)) return false;
    if (node->op == &qy_op_mul) return multiply(p, q, out);
    for (int i = 0; i < TERMS; i++) out->at[i] = p.at[i] + q.at[i];
    return node->op == &qy_op_add;
}

static bool read_cubic(qy_value *value, const qy_value *x, int depth, cubic *out) {
    const qy_line line = qy_line_of(value);
    *out = (cubic){{0, 1}};
    if (line.x != x && !read_cubic_node(line.x->producer, x, depth, out)) return false;
    for (int i = 0; i < TERMS; i++) out->at[i] *= line.gain;
    out->at[0] += line.bias;
    return true;
}

// result(x) = x * (gain * gate(argument(x)) + bias)
static const struct {
    const qy_op *result, *gate;
    double gain, bias;
    cubic argument;
} smooth_gates[] = {
    {&qy_op_silu, &qy_op_sigmoid, 1, 0, {{0, 1}}},
    {&qy_op_gelu, &qy_op_erf, 0.5, 0.5, {{0, M_SQRT1_2}}},
    {&qy_op_gelu, &qy_op_erf, -0.5, 0.5, {{0, -M_SQRT1_2}}}, // through erfc
    {&qy_op_gelu_tanh, &qy_op_tanh, 0.5, 0.5, {{0, 0.7978845608, 0, 0.7978845608 * 0.044715}}},
};

// The activation f for which x * gate = factor * f(x), or NULL.
static const qy_op *read_gate(const qy_value *x, qy_line gate, double *factor) {
    const qy_node *node = gate.x->producer;
    ramp r;
    if (!node) return NULL;
    if (read_ramp(gate, &r)) {
        *factor = r.height;
        return r.x == x && qy_is_about(r.alpha, 1.0 / 6) ? &qy_op_hard_swish : NULL;
    }
    const qy_node *softplus = qy_producer_if(node->in[0], &qy_op_softplus);
    *factor = gate.gain;
    if (node->op == &qy_op_tanh && softplus)
        return softplus->in[0] == x && gate.bias == 0 ? &qy_op_mish : NULL;
    for (size_t i = 0; i < QY_COUNT(smooth_gates); i++) {
        cubic argument;
        if (node->op != smooth_gates[i].gate || !read_cubic(node->in[0], x, 0, &argument)) continue;
        *factor = gate.gain / smooth_gates[i].gain;
        bool matches = qy_is_about(gate.bias, *factor * smooth_gates[i].bias);
        for (int k = 0; k < TERMS; k++)
            matches &= qy_is_about(argument.at[k], smooth_gates[i].argument.at[k]);
        if (matches) return smooth_gates[i].result;
    }
    return NULL;
}

// x times a gate of x. A factor that is left over, as in x * relu6(x + 3), meets its inverse later.
static qy_value *find_gated(qy_builder *b, const qy_node *product) {
    for (int side = 0; side < 2; side++) {
        const qy_line carrier = qy_line_of(product->in[side]);
        double factor;
        const qy_op *op = read_gate(carrier.x, qy_line_of(product->in[!side]), &factor);
        if (op && carrier.bias == 0)
            return qy_scaled(b, QY_APPLY(b, op, NULL, carrier.x), carrier.gain * factor);
    }
    return NULL;
}

// The reduction with `op` of x over one axis, which it keeps, that makes `value`; or NULL.
static const qy_node *line_reduction(const qy_value *value, const qy_op *op, const qy_value *x) {
    const qy_node *node = qy_producer_if(value, op);
    if (!node || node->in[0] != x) return NULL;
    const qy_reduce_attrs *a = node->attrs;
    return a->keep_dims && __builtin_popcount(a->axes) == 1 ? node : NULL;
}

// exp(x) / sum(exp(x)) = softmax(x), with or without x's maximum taken off first.
static qy_value *find_softmax(qy_builder *b, const qy_node *quotient) {
    const qy_node *power = qy_producer_if(quotient->in[0], &qy_op_exp);
    const qy_node *sum = line_reduction(quotient->in[1], &qy_op_reduce_sum, quotient->in[0]);
    if (!power || !sum) return NULL;
    const unsigned axes = ((const qy_reduce_attrs *)sum->attrs)->axes;
    qy_value *x = power->in[0];
    const qy_node *shift = qy_producer_if(x, &qy_op_sub);
    const qy_node *peak =
        shift ? line_reduction(shift->in[1], &qy_op_reduce_max, shift->in[0]) : NULL;
    if (peak && ((const qy_reduce_attrs *)peak->attrs)->axes == axes) x = shift->in[0];
    return QY_APPLY(b, &qy_op_softmax, &(qy_axis_attrs){__builtin_ctz(axes)}, x);
}

const qy_rewrite qy_activation_patterns[] = {
    {"merge-clips", NULL, merge_clips},
    {"drop-softplus-threshold", &qy_op_where, drop_softplus_threshold},
    {"find-leaky-relu", &qy_op_maximum, find_leaky_relu},
    {"find-prelu", &qy_op_add, find_prelu},
    {"find-hard-sigmoid", NULL, find_hard_sigmoid},
    {"find-gated-activation", &qy_op_mul, find_gated},
    {"find-softmax", &qy_op_div, find_softmax},
    {0},
};
