// softmax(x) = exp(x - max) / sum(exp(x - max)) along one axis, and its logarithm.
#include "ops/arrays.h"
#include "ops/infer.h"

static qy_status infer(qy_node *node, qy_error *err) {
    qy_axis_attrs *a = node->attrs;
    QY_TRY(qy_resolve_axis(a->axis, node->in[0]->shape.rank, &a->axis, err));
    return qy_infer_like_float_input(node, err);
}

static qy_shape per_line_shape(const qy_shape *x, const qy_axis_attrs *a) {
    return qy_collapse(x, 1U << a->axis);
}

static size_t scratch(const qy_node *node) {
    const qy_shape shape = per_line_shape(&node->in[0]->shape, node->attrs);
    return qy_shape_count(&shape) * sizeof(float);
}

// A number for each line along the axis, all 0.
static qy_tensor per_line(const qy_call *c) {
    const qy_tensor t = qy_floats(per_line_shape(&c->in[0].shape, c->attrs), c->scratch);
    qy_fill(t.data, 0, t.count);
    return t;
}

QY_PAIRWISE(difference, a - b)
QY_PAIRWISE(ratio, a / b)
QY_PAIRWISE(exp_of_first, qy_exp(a))

static void subtract_maxima(const qy_call *c) {
    const qy_tensor maxima = per_line(c);
    qy_find_extreme(&maxima, 1, c->in);
    qy_zip(difference, c->out, c->in, &maxima);
}

static void softmax_eval(const qy_call *c) {
    subtract_maxima(c);
    qy_zip(exp_of_first, c->out, c->out, c->out);
    const qy_tensor sums = per_line(c);
    qy_accumulate(&sums, 1, c->out);
    qy_zip(ratio, c->out, c->out, &sums);
}

// dx = (dy - sum(dy * y)) * y
static void softmax_grad(const qy_call *c) {
    const qy_tensor dx = qy_grad_of(c->in), dy = qy_grad_of(c->out), sums = per_line(c);
    qy_accumulate_product(&sums, &dy, c->out);
    qy_accumulate_zip(difference, &dx, &dy, &sums, c->out);
}

static void log_softmax_eval(const qy_call *c) {
    const qy_tensor one = qy_floats((qy_shape){0}, &(float){1});
    subtract_maxima(c);
    const qy_tensor sums = per_line(c);
    qy_accumulate_zip(exp_of_first, &sums, c->out, c->out, &one);
    float *logs = sums.data;
    for (size_t i = 0; i < sums.count; i++) logs[i] = logf(logs[i]);
    qy_zip(difference, c->out, c->out, &sums);
}

// dx = dy - exp(y) * sum(dy)
static void log_softmax_grad(const qy_call *c) {
    const qy_tensor dx = qy_grad_of(c->in), dy = qy_grad_of(c->out), sums = per_line(c);
    qy_accumulate(&sums, -1, &dy);
    qy_accumulate(&dx, 1, &dy);
    qy_accumulate_zip(exp_of_first, &dx, c->out, c->out, &sums);
}

#define SOFTMAX(op, lowest, highest)                                                               \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 1,                                                         \
                              .max_in = 1,                                                         \
                              .attrs_size = sizeof(qy_axis_attrs),                                 \
                              .traits = QY_ALONG_AXIS | QY_SOFTMAX,                                \
                              .image = {lowest, highest},                                          \
                              .infer = infer,                                                      \
                              .scratch = scratch,                                                  \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              .permute = qy_permute_axis}

SOFTMAX(softmax, 0, 1);
SOFTMAX(log_softmax, -INFINITY, 0);
