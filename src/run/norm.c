// Statistics and normalisation are separate tasks, in both directions, and the sum over the ranks
// of a data-parallel job stands between them.
#include "run/norm.h"

#include <math.h>

#include "ops/ops.h"

enum { GAMMA = 1, BETA, MEAN, VARIANCE };

static float *operand(const qy_norm *norm, int index) { return norm->node->in[index]->data; }

static void sum_over_ranks(qy_norm *norm, const qy_context *context) {
    norm->sums[2 * norm->channels] = (double)norm->count / (double)norm->channels;
    if (context->peers.sum)
        context->peers.sum(context->peers.context, norm->sums, 2 * norm->channels + 1);
    norm->elements = norm->sums[2 * norm->channels];
}

static qy_status run_statistics(void *state, void *const *data, const qy_context *context) {
    qy_norm *norm = state;
    if (!context->options.live_norm) return QY_OK;
    context->kernels->moments(data[0], norm->count, norm->channels, norm->sums, context->team);
    sum_over_ranks(norm, context);
    return QY_OK;
}

// One element has no spread to speak of, so the running statistics stand in for it.
bool qy_norm_is_live(const qy_norm *norm, const qy_context *context) {
    return context->options.live_norm && norm->elements > 1;
}

static void update_running(const qy_norm *norm, size_t c, double mean, double variance) {
    const qy_norm_attrs *attrs = norm->node->attrs;
    if (!attrs->biased) variance *= norm->elements / (norm->elements - 1);
    float *running_mean = operand(norm, MEAN) + c, *running_variance = operand(norm, VARIANCE) + c;
    *running_mean += attrs->momentum * (mean - *running_mean);
    *running_variance += attrs->momentum * (variance - *running_variance);
}

static qy_status run_coefficients(void *state, void *const *data, const qy_context *context) {
    (void)data;
    qy_norm *norm = state;
    const qy_norm_attrs *attrs = norm->node->attrs;
    for (size_t c = 0; c < norm->channels; c++) {
        const double bias = norm->bias ? norm->bias[c] : 0;
        double centre = operand(norm, MEAN)[c] - bias, variance = operand(norm, VARIANCE)[c];
        if (qy_norm_is_live(norm, context)) {
            centre = norm->sums[c] / norm->elements;
            variance = norm->sums[norm->channels + c] / norm->elements - centre * centre;
            variance = variance < 0 ? 0 : variance;
            update_running(norm, c, centre + bias, variance);
        }
        const double spread = variance + attrs->epsilon;
        norm->centre[c] = centre;
        norm->inverse_std[c] = spread == 0 ? 0 : 1 / sqrt(spread);
        norm->gain[c] = operand(norm, GAMMA)[c] * norm->inverse_std[c];
        norm->offset[c] = operand(norm, BETA)[c] - centre * norm->gain[c];
        norm->grad_gain[c] = norm->gain[c] * (norm->bf16_factors ? norm->bf16_factors[c] : 1);
    }
    return QY_OK;
}

static qy_status run_parameter_grads(void *state, void *const *data, const qy_context *context) {
    (void)data;
    qy_norm *norm = state;
    const double *plain = norm->sums, *centred = norm->sums + norm->channels;
    for (size_t c = 0; c < norm->channels; c++) {
        if (norm->gamma_grad) norm->gamma_grad[c] += centred[c] * norm->inverse_std[c];
        if (norm->beta_grad) norm->beta_grad[c] += plain[c];
        // The batch's mean takes away whatever the bias adds.
        if (norm->bias_grad && !qy_norm_is_live(norm, context))
            norm->bias_grad[c] += plain[c] * norm->gain[c];
    }
    if (qy_norm_is_live(norm, context)) sum_over_ranks(norm, context);
    return QY_OK;
}

// dx = gain * (dz - mean(dz) - (x - centre) * mean(dz * (x - centre)) / variance)
static qy_status run_input_grad(void *state, void *const *data, const qy_context *context) {
    const qy_norm *norm = state;
    if (!qy_norm_is_live(norm, context)) return QY_OK;
    for (size_t c = 0; c < norm->channels; c++) {
        const double share = -norm->grad_gain[c] / norm->elements,
                     inverse_std = norm->inverse_std[c];
        norm->shift[c] = share * norm->sums[c];
        norm->slope[c] = share * norm->sums[norm->channels + c] * inverse_std * inverse_std;
    }
    const qy_norm_grad grad = {
        .count = norm->count,
        .channels = norm->channels,
        .dz = data[0],
        .x = data[1],
        .gain = norm->grad_gain,
        .centre = norm->centre,
        .slope = norm->slope,
        .offset = norm->shift,
        .dx = data[2] ? (qy_grad_out){.bf16 = data[2]} : (qy_grad_out){data[0]},
    };
    context->kernels->norm_grad(&grad, context->team);
    return QY_OK;
}

static const qy_task_kind statistics_task = {"BatchNorm statistics", run_statistics};
static const qy_task_kind coefficients_task = {"BatchNorm parameters", run_coefficients};
static const qy_task_kind parameter_grads_task = {"BatchNorm parameters", run_parameter_grads};
static const qy_task_kind input_grad_task = {"BatchNorm, gradient", run_input_grad};

bool qy_is_fusable_norm(const qy_node *node) {
    if (node->op != &qy_op_batch_norm || qy_value_count(node->in[0]) == 0) return false;
    for (int i = GAMMA; i <= VARIANCE; i++)
        if (!qy_is_constant(node->in[i])) return false;
    return true;
}

qy_norm *qy_lower_norm(qy_lowering *l, const qy_fused *fused, qy_slot x) {
    const qy_node *node = fused->norm;
    qy_norm norm = {.node = node,
                    .count = qy_held_count(l, node->in[0]),
                    .channels = qy_value_count(node->in[GAMMA]),
                    .bias = fused->bias ? fused->bias->data : NULL,
                    .bf16_factors = fused->bf16_factors,
                    .bias_grad = qy_parameter_grad(l, fused->bias, QY_BIAS)};
    if (!((const qy_norm_attrs *)node->attrs)->plain) {
        norm.gamma_grad = qy_parameter_grad(l, node->in[GAMMA], QY_STATE);
        norm.beta_grad = qy_parameter_grad(l, node->in[BETA], QY_STATE);
    }
    float **arrays[] = {&norm.gain,      &norm.offset, &norm.centre, &norm.inverse_std,
                        &norm.grad_gain, &norm.slope,  &norm.shift};
    for (size_t i = 0; i < QY_COUNT(arrays); i++)
        *arrays[i] = qy_program_alloc(l->program, norm.channels, sizeof(float));
    norm.sums = qy_program_alloc(l->program, 2 * norm.channels + 1, sizeof(double));
    qy_norm *kept = qy_program_keep(l->program, &norm, sizeof norm);
    QY_EMIT(l->program, &statistics_task, kept, x);
    qy_emit(l->program, &coefficients_task, kept, NULL, 0);
    return kept;
}

void qy_lower_norm_grad(qy_lowering *l, qy_norm *norm, qy_slot x, qy_slot dx, qy_slot bf16) {
    qy_emit(l->program, &parameter_grads_task, norm, NULL, 0);
    QY_EMIT(l->program, &input_grad_task, norm, dx, x, bf16);
}
