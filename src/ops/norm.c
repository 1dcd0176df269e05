// The norms that take their statistics from the sample itself:
//
//     y = unit * gamma + beta,  unit = (x - mean) / sqrt(variance + epsilon)
//
// They differ in the axes that the statistics span, and in that rms_norm takes the mean as 0.
#include "ops/arrays.h"
#include "ops/infer.h"

enum { X, GAMMA, BETA };

// The operands, shaped to broadcast. A statistic spans `axes`, and then `members` neighbours.
typedef struct {
    qy_tensor x, gamma, beta, y;
    unsigned axes;
    int64_t members;
    bool centred;
} norm;

static norm norm_of(const qy_call *c, unsigned axes, bool centred) {
    return (norm){c->in[X], qy_operand(c, GAMMA), qy_operand(c, BETA), c->out[0], axes, 1, centred};
}

static unsigned trailing_axes(const qy_call *c) {
    return ~0U << ((const qy_norm_attrs *)c->attrs)->axis;
}

static norm layer_norm_of(const qy_call *c) { return norm_of(c, trailing_axes(c), true); }
static norm rms_norm_of(const qy_call *c) { return norm_of(c, trailing_axes(c), false); }

static norm group_norm_of(const qy_call *c) {
    const qy_norm_attrs *a = c->attrs;
    const qy_shape *x = &c->in[X].shape;
    const int channel_axis = a->channels_last ? x->rank - 1 : 1;
    norm n = norm_of(c, ~(1U | 1U << channel_axis), true);
    n.members = x->dim[channel_axis] / a->groups;
    n.gamma.shape = n.beta.shape = qy_collapse(x, ~(1U << channel_axis));
    return n;
}

// Two tensors like x, and two of statistics, which are no larger unless x is empty.
static size_t scratch(const qy_node *node) {
    return 4 * qy_value_count(node->in[X]) * sizeof(float);
}

QY_PAIRWISE(sum, a + b)
QY_PAIRWISE(difference, a - b)
QY_PAIRWISE(product, (a * b))

// Sets `mean` to the mean of a * b, or of a if b is NULL.
static void average(const norm *n, const qy_tensor *mean, const qy_tensor *a, const qy_tensor *b) {
    float *sums = mean->data;
    qy_fill(sums, 0, mean->count);
    if (b)
        qy_accumulate_product(mean, a, b);
    else
        qy_accumulate(mean, 1, a);
    for (size_t i = 0; n->members > 1 && i < mean->count; i += n->members)
        qy_fill(sums + i, qy_sum(sums + i, n->members), n->members);
    qy_scale(sums, (float)((double)mean->count / (double)(a->count * n->members)), mean->count);
}

// Fills `unit`, and leaves 1 / sqrt(variance + epsilon) in `gain`.
static void standardise(const norm *n, float epsilon, const qy_tensor *unit,
                        const qy_tensor *gain) {
    const qy_tensor *deviation = &n->x;
    if (n->centred) {
        average(n, gain, &n->x, NULL);
        qy_zip(difference, unit, &n->x, gain);
        deviation = unit;
    }
    average(n, gain, deviation, deviation);
    float *gains = gain->data;
    for (size_t i = 0; i < gain->count; i++)
        gains[i] = qy_finite_or_zero(1 / sqrtf(gains[i] + epsilon));
    qy_zip(product, unit, deviation, gain);
}

static void eval(const qy_call *c, norm n) {
    if (n.x.count == 0) return;
    const qy_tensor gain = qy_floats(qy_collapse(&n.x.shape, n.axes), c->scratch);
    standardise(&n, ((const qy_norm_attrs *)c->attrs)->epsilon, &n.y, &gain);
    if (n.gamma.data) qy_zip(product, &n.y, &n.y, &n.gamma);
    if (n.beta.data) qy_zip(sum, &n.y, &n.y, &n.beta);
}

// With g = dy * gamma: dx = (g - mean(g) - unit * mean(g * unit)) * gain.
static void grad(const qy_call *c, norm n) {
    if (n.x.count == 0) return;
    float *spare = c->scratch;
    const qy_tensor unit = qy_take_floats(&spare, n.x.shape), g = qy_take_floats(&spare, n.x.shape);
    const qy_tensor gain = qy_take_floats(&spare, qy_collapse(&n.x.shape, n.axes));
    const qy_tensor mean = qy_take_floats(&spare, gain.shape);
    const qy_tensor dy = qy_grad_of(&n.y), dx = qy_grad_of(&n.x);
    const qy_tensor dgamma = qy_grad_of(&n.gamma), dbeta = qy_grad_of(&n.beta);
    standardise(&n, ((const qy_norm_attrs *)c->attrs)->epsilon, &unit, &gain);
    qy_accumulate_product(&dgamma, &dy, &unit);
    qy_accumulate(&dbeta, 1, &dy);
    if (n.gamma.data)
        qy_zip(product, &g, &dy, &n.gamma);
    else
        qy_copy_elements(&g, 0, &dy, 0, g.count);
    if (n.centred) { // leaves mean(g * unit) as it is, since `unit` has a mean of 0
        average(&n, &mean, &g, NULL);
        qy_accumulate(&g, -1, &mean);
    }
    average(&n, &mean, &g, &unit);
    qy_zip(product, &unit, &unit, &mean);
    qy_accumulate_zip(difference, &dx, &g, &unit, &gain);
}

static qy_status trailing_infer(qy_node *node, qy_error *err) {
    qy_norm_attrs *a = node->attrs;
    const qy_shape *x = &node->in[X]->shape;
    QY_TRY(qy_resolve_axis(a->axis, x->rank, &a->axis, err));
    for (int k = GAMMA; k < node->n_in; k++) {
        const char *what = k == GAMMA ? "the scale" : "the bias";
        if (!node->in[k]) continue;
        QY_TRY(qy_need_float(node->in[k], what, err));
        if (!qy_broadcasts_to(&node->in[k]->shape, x))
            return qy_fail(err, QY_INVALID_MODEL, "%s of shape %s does not broadcast to %s", what,
                           qy_shape_text(&node->in[k]->shape).text, qy_shape_text(x).text);
    }
    return qy_infer_like_float_input(node, err);
}

static qy_status group_infer(qy_node *node, qy_error *err) {
    const int64_t groups = ((const qy_norm_attrs *)node->attrs)->groups;
    QY_TRY(qy_need_rank(node->in[X], "the input", 2, QY_MAX_RANK, err));
    const int64_t channels = node->in[X]->shape.dim[1];
    if (groups < 1 || groups > channels || channels % groups)
        return qy_fail(err, QY_INVALID_MODEL,
                       "cannot split %" PRId64 " channels into %" PRId64 " groups", channels,
                       groups);
    QY_TRY(qy_need_floats(node->in[GAMMA], "the scale", QY_SHAPE(channels), err));
    QY_TRY(qy_need_floats(node->in[BETA], "the bias", QY_SHAPE(channels), err));
    return qy_infer_like_float_input(node, err);
}

static bool group_permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    (void)node;
    ((qy_norm_attrs *)attrs)->channels_last = true;
    return qy_is_channels_last(perm);
}

#define NORM(op, operands, ...)                                                                    \
    static void op##_eval(const qy_call *c) { eval(c, op##_of(c)); }                               \
    static void op##_grad(const qy_call *c) { grad(c, op##_of(c)); }                               \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 1,                                                         \
                              .max_in = (operands),                                                \
                              .attrs_size = sizeof(qy_norm_attrs),                                 \
                              .roles = {QY_ACTIVATION, QY_STATE, QY_STATE},                        \
                              .traits = QY_NORMALIZES,                                             \
                              .parameters = 1 << GAMMA | 1 << BETA,                                \
                              .scratch = scratch,                                                  \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              __VA_ARGS__}

NORM(layer_norm, 3, .channel_axis = -1, .infer = trailing_infer);
NORM(rms_norm, 2, .channel_axis = -1, .infer = trailing_infer);
NORM(group_norm, 3, .channel_axis = 1, .infer = group_infer, .permute = group_permute);
