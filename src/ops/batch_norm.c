// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta along axis 1, with the running
// statistics. This is the oracle; the executor has the tuned form, and the one with live
// statistics.
#include <math.h>

#include "ops/infer.h"
#include "ops/walk.h"

enum { X, GAMMA, BETA, MEAN, VARIANCE };

static qy_status infer(qy_node *node, qy_error *err) {
    static const char *const names[] = {[GAMMA] = "the scale",
                                        [BETA] = "the bias",
                                        [MEAN] = "the mean",
                                        [VARIANCE] = "the variance"};
    const qy_value *x = node->in[X];
    QY_TRY(qy_need_rank(x, "the input", 2, QY_MAX_RANK, err));
    for (int k = GAMMA; k <= VARIANCE; k++)
        QY_TRY(qy_need_floats(node->in[k], names[k], QY_SHAPE(x->shape.dim[1]), err));
    return qy_infer_like_float_input(node, err);
}

typedef struct {
    float gamma, beta, mean, deviation;
} channel;

static channel channel_at(const qy_call *c, int64_t index) {
    const float *gamma = c->in[GAMMA].data, *beta = c->in[BETA].data;
    const float *mean = c->in[MEAN].data, *variance = c->in[VARIANCE].data;
    const float epsilon = ((const qy_norm_attrs *)c->attrs)->epsilon;
    return (channel){gamma[index], beta[index], mean[index], sqrtf(variance[index] + epsilon)};
}

static void eval(const qy_call *c) {
    const qy_lines l = qy_lines_along(&c->in[X].shape, 1);
    const float *x = c->in[X].data;
    float *y = c->out[0].data;
    for (int64_t plane = 0; plane < l.outer * l.size; plane++) {
        const channel ch = channel_at(c, plane % l.size);
        for (int64_t i = plane * l.inner; i < (plane + 1) * l.inner; i++)
            y[i] = (x[i] - ch.mean) / ch.deviation * ch.gamma + ch.beta;
    }
}

static void grad(const qy_call *c) {
    const qy_lines l = qy_lines_along(&c->in[X].shape, 1);
    const float *x = c->in[X].data, *dy = c->out[0].grad;
    float *dx = c->in[X].grad, *dgamma = c->in[GAMMA].grad, *dbeta = c->in[BETA].grad;
    for (int64_t plane = 0; plane < l.outer * l.size; plane++) {
        const int64_t index = plane % l.size;
        const channel ch = channel_at(c, index);
        for (int64_t i = plane * l.inner; i < (plane + 1) * l.inner; i++) {
            if (dx) dx[i] += dy[i] * ch.gamma / ch.deviation;
            if (dgamma) dgamma[index] += dy[i] * (x[i] - ch.mean) / ch.deviation;
            if (dbeta) dbeta[index] += dy[i];
        }
    }
}

const qy_op qy_op_batch_norm = {
    .name = "batch_norm",
    .min_in = 5,
    .max_in = 5,
    .attrs_size = sizeof(qy_norm_attrs),
    .roles = {QY_ACTIVATION, QY_STATE, QY_STATE, QY_STATE, QY_STATE},
    .channel_axis = 1,
    .parameters = 1 << GAMMA | 1 << BETA,
    .infer = infer,
    .eval = eval,
    .grad = grad,
};
