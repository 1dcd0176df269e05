// Finds layer, RMS and group norms that exporters write as arithmetic, from the inside outward: the
// root of the variance, the norm itself, and then its scale and bias. Every rule leaves fewer
// nodes.
#include "ops/arrays.h"
#include "ops/infer.h"
#include "passes/patterns.h"

static bool is_power(const qy_node *node, double want) {
    double exponent;
    return node && node->op == &qy_op_pow && qy_read_scalar(node->in[1], node->in[0], &exponent) &&
           exponent == want;
}

// Each of these returns x if `value` is that function of x, and otherwise NULL.

static qy_value *squared(const qy_value *value) {
    const qy_node *product = qy_producer_if(value, &qy_op_mul);
    if (product) return product->in[0] == product->in[1] ? product->in[0] : NULL;
    return is_power(value->producer, 2) ? value->producer->in[0] : NULL;
}

static qy_value *rooted(const qy_value *value) {
    const bool is_root = qy_producer_if(value, &qy_op_sqrt) || is_power(value->producer, 0.5);
    return is_root ? value->producer->in[0] : NULL;
}

static qy_value *inversely_rooted(const qy_value *value) {
    const qy_node *node = value->producer;
    double numerator;
    if (!node) return NULL;
    if (node->op == &qy_op_rsqrt || is_power(node, -0.5)) return node->in[0];
    if (node->op == &qy_op_reciprocal) return rooted(node->in[0]);
    if (node->op != &qy_op_div || !qy_read_scalar(node->in[0], value, &numerator)) return NULL;
    return numerator == 1 ? rooted(node->in[1]) : NULL;
}

// Over `axes`, which it keeps; where that is 0, over any, which it is set to.
static qy_value *averaged(const qy_value *value, unsigned *axes) {
    const qy_node *mean = qy_producer_if(value, &qy_op_reduce_mean);
    if (!mean) return NULL;
    const qy_reduce_attrs *a = mean->attrs;
    if (!a->keep_dims || !a->axes || (*axes && *axes != a->axes)) return NULL;
    *axes = a->axes;
    return mean->in[0];
}

static qy_value *mean_squared(const qy_value *value, unsigned *axes) {
    const qy_value *squares = averaged(value, axes);
    return squares ? squared(squares) : NULL;
}

static qy_value *centred(const qy_value *value, unsigned *axes) {
    const qy_node *sub = qy_producer_if(value, &qy_op_sub);
    return sub && averaged(sub->in[1], axes) == sub->in[0] ? sub->in[0] : NULL;
}

// mean(x^2) - mean(x)^2, perhaps kept from going negative, as Flax writes it.
static qy_value *moments_differenced(const qy_value *value, unsigned *axes) {
    if (qy_producer_if(value, &qy_op_relu)) value = value->producer->in[0];
    const qy_node *sub = qy_producer_if(value, &qy_op_sub);
    const qy_value *mean = sub ? squared(sub->in[1]) : NULL;
    qy_value *x = mean ? averaged(mean, axes) : NULL;
    return x && mean_squared(sub->in[0], axes) == x ? x : NULL;
}

// What stands under the root: the variance of x, or the mean of its squares, plus epsilon.
typedef struct {
    qy_value *x;
    unsigned axes;
    bool centred;
    float epsilon;
} spread;

static bool read_spread(qy_value *value, spread *out) {
    if (!value || value->dtype != QY_F32) return false;
    const qy_line line = qy_line_of(value);
    if (line.gain != 1 || line.bias < 0) return false;
    *out = (spread){.centred = true, .epsilon = (float)line.bias};
    qy_value *terms = mean_squared(line.x, &out->axes);
    out->x = terms ? centred(terms, &out->axes) : moments_differenced(line.x, &out->axes);
    if (!out->x) *out = (spread){terms, out->axes, false, out->epsilon};
    return out->x != NULL;
}

static bool is_numerator(const qy_value *value, spread *s) {
    return (s->centred ? centred(value, &s->axes) : value) == s->x;
}

// A norm spans the last axes, so others are moved there and back.
static qy_value *add_norm(qy_builder *b, const spread *s) {
    const int rank = s->x->shape.rank;
    qy_perm perm = {0};
    for (unsigned spanned = 0; spanned < 2; spanned++)
        for (int axis = 0; axis < rank; axis++)
            if ((s->axes >> axis & 1) == spanned) perm.axis[perm.rank++] = axis;
    const qy_perm back = qy_perm_inverse(&perm);
    const qy_norm_attrs attrs = {s->epsilon, .axis = rank - __builtin_popcount(s->axes)};
    qy_value *x = QY_APPLY(b, &qy_op_transpose, &perm, s->x);
    qy_value *y = QY_APPLY(b, s->centred ? &qy_op_layer_norm : &qy_op_rms_norm, &attrs, x);
    return QY_APPLY(b, &qy_op_transpose, &back, y);
}

// (x - mean) / sqrt(variance + epsilon)
static qy_value *find_quotient(qy_builder *b, const qy_node *node) {
    spread s;
    return read_spread(rooted(node->in[1]), &s) && is_numerator(node->in[0], &s) ? add_norm(b, &s)
                                                                                 : NULL;
}

// Reads rsqrt(variance + epsilon), perhaps times a constant `gamma`.
static bool read_gain(const qy_value *value, spread *s, qy_value **gamma) {
    const qy_node *product = qy_producer_if(value, &qy_op_mul);
    *gamma = NULL;
    if (product) {
        const bool leads = qy_is_constant(product->in[0]);
        *gamma = product->in[!leads];
        value = product->in[leads];
    }
    return (!product || qy_is_plain_constant(*gamma)) && read_spread(inversely_rooted(value), s);
}

static qy_value *add_scaled_norm(qy_builder *b, const spread *s, qy_value *gamma) {
    qy_value *y = add_norm(b, s);
    return gamma ? QY_NODE(b, mul, y, gamma) : y;
}

// (x - mean) * gain
static qy_value *find_product(qy_builder *b, const qy_node *node) {
    spread s;
    qy_value *gamma;
    for (int side = 0; side < 2; side++)
        if (read_gain(node->in[side], &s, &gamma) && is_numerator(node->in[!side], &s))
            return add_scaled_norm(b, &s, gamma);
    return NULL;
}

// x * gain + (beta - mean * gain), as TensorFlow writes it.
static qy_value *find_expanded(qy_builder *b, const qy_node *sum) {
    for (int i = 0; i < 4; i++) {
        const qy_node *scaled = qy_producer_if(sum->in[i / 2], &qy_op_mul);
        const qy_node *offset = qy_producer_if(sum->in[1 - i / 2], &qy_op_sub);
        const qy_node *shift = offset ? qy_producer_if(offset->in[1], &qy_op_mul) : NULL;
        if (!scaled || !shift || !qy_is_plain_constant(offset->in[0])) continue;
        const qy_value *gain = scaled->in[i % 2], *mean = qy_other_operand(shift, gain);
        spread s;
        qy_value *gamma;
        if (mean && read_gain(gain, &s, &gamma) && s.centred && scaled->in[1 - i % 2] == s.x &&
            averaged(mean, &s.axes) == s.x)
            return QY_NODE(b, add, add_scaled_norm(b, &s, gamma), offset->in[0]);
    }
    return NULL;
}

// A constant with the shape of the axes that a norm spans becomes its scale or its bias.
static qy_value *join_parameter(qy_builder *b, const qy_node *node) {
    const bool leads = qy_is_constant(node->in[0]);
    const int operand = node->op == &qy_op_mul ? 1 : 2;
    qy_value *k = node->in[!leads];
    const qy_node *norm = node->in[leads]->producer;
    if (!norm || !qy_has_trait(norm, QY_NORMALIZES) || norm->op->channel_axis > 0) return NULL;
    if (!qy_sole_use(norm->out[0]) || !qy_is_plain_constant(k)) return NULL;
    qy_value *in[3] = {norm->in[0], norm->in[1], norm->n_in > 2 ? norm->in[2] : NULL};
    if (operand >= norm->n_in || in[operand] || in[2]) return NULL;
    const qy_shape *x = &in[0]->shape;
    const int axis = ((const qy_norm_attrs *)norm->attrs)->axis;
    const qy_shape spanned = qy_collapse(x, (1U << axis) - 1);
    if (!qy_broadcasts_to(&k->shape, &spanned) || qy_value_count(k) != qy_shape_count(&spanned))
        return NULL;
    in[operand] = QY_NODE(b, reshape, k, qy_ints(b, x->dim + axis, x->rank - axis));
    qy_set_name(b, in[operand], k->name);
    b->name = norm->name;
    b->scope = norm->scope;
    return qy_apply(b, norm->op, norm->attrs, in, norm->n_in);
}

// Whether a reshape gives the shape of x, at every binding.
static bool restores_shape(const qy_node *reshape, const qy_value *x) {
    const qy_node *shape = qy_producer_if(reshape->in[1], &qy_op_shape);
    if (shape && shape->in[0] == x) return true;
    return !reshape->out[0]->symbolic && qy_shape_equal(&reshape->out[0]->shape, &x->shape);
}

// Repeats each entry of a vector, which may be absent.
static qy_value *repeated(qy_builder *b, qy_value *vector, int64_t times) {
    if (!vector) return NULL;
    return qy_repeat_each(b, vector, 0, qy_int_scalar(b, vector->shape.dim[0] * times), times);
}

// PyTorch exports a group norm as an instance norm of [N, groups, the rest].
static qy_value *find_group_norm(qy_builder *b, const qy_node *back) {
    const qy_node *norm = qy_producer_if(back->in[0], &qy_op_group_norm);
    const qy_node *there = norm ? qy_producer_if(norm->in[0], &qy_op_reshape) : NULL;
    if (!there || !qy_is_constant(there->in[1]) || !restores_shape(back, there->in[0])) return NULL;
    qy_value *x = there->in[0];
    const qy_shape *grouped = &norm->in[0]->shape;
    const bool keeps_batch = !x->symbolic || *(const int64_t *)there->in[1]->data == 0;
    if (x->shape.rank < 2 || !keeps_batch || grouped->dim[0] != x->shape.dim[0]) return NULL;
    if (x->shape.dim[1] == 0 || x->shape.dim[1] % grouped->dim[1]) return NULL;
    const int64_t members = x->shape.dim[1] / grouped->dim[1];
    b->name = norm->name;
    b->scope = norm->scope;
    return QY_APPLY(b, &qy_op_group_norm, norm->attrs, x, repeated(b, norm->in[1], members),
                    repeated(b, norm->in[2], members));
}

// A constant for each channel joins a group norm's scale and bias.
static qy_value *join_group_parameter(qy_builder *b, const qy_node *node) {
    const bool leads = qy_is_constant(node->in[0]), scales = node->op == &qy_op_mul;
    const qy_node *norm = qy_producer_if(node->in[leads], &qy_op_group_norm);
    qy_value *k = node->in[!leads];
    if (!norm || !qy_sole_use(norm->out[0]) || !qy_is_plain_constant(k)) return NULL;
    const qy_shape channels = qy_collapse(&norm->in[0]->shape, ~2U);
    if (!qy_broadcasts_to(&k->shape, &channels)) return NULL;
    qy_value *gamma = norm->in[1], *beta = norm->in[2];
    k = qy_per_channel(b, k, &channels);
    if (scales) gamma = gamma ? QY_NODE(b, mul, gamma, k) : k;
    if (beta || !scales) beta = beta ? QY_APPLY(b, node->op, NULL, beta, k) : k;
    b->name = norm->name;
    b->scope = norm->scope;
    return QY_APPLY(b, &qy_op_group_norm, norm->attrs, norm->in[0], gamma, beta);
}

const qy_rewrite qy_norm_patterns[] = {
    {"find-group-norm", &qy_op_reshape, find_group_norm},
    {"join-group-scale", &qy_op_mul, join_group_parameter},
    {"join-group-bias", &qy_op_add, join_group_parameter},
    {"find-norm-as-quotient", &qy_op_div, find_quotient},
    {"find-norm-as-product", &qy_op_mul, find_product},
    {"find-norm-expanded", &qy_op_add, find_expanded},
    {"join-norm-scale", &qy_op_mul, join_parameter},
    {"join-norm-bias", &qy_op_add, join_parameter},
    {0},
};
