// Statistics and normalisation are separate launches, in both directions, and the sum over the
// ranks of a data-parallel job stands between them.
#include "run/norm.h"

#include "run/weight.h"

enum { GAMMA = 1, BETA, MEAN, VARIANCE };

bool qy_is_fusable_norm(const qy_node *node) {
    if (node->op != &qy_op_batch_norm || qy_value_count(node->in[0]) == 0) return false;
    for (int i = GAMMA; i <= VARIANCE; i++)
        if (!qy_is_constant(node->in[i])) return false;
    return true;
}

static void emit(qy_lowering *l, qy_kernel_id kernel, const qy_norm *n, qy_slot x, qy_slot dx,
                 qy_slot bf16) {
    const qy_slot slots[] = {
        x,
        dx,
        bf16,
        n->bias,
        n->bf16_factors,
        n->gamma,
        n->beta,
        n->mean,
        n->variance,
        n->bias_grad,
        n->gamma_grad,
        n->beta_grad,
        n->coefficients,
        n->sums,
        n->live,
    };
    qy_emit(l->program, kernel, &n->descriptor, sizeof n->descriptor, slots, QY_COUNT(slots));
}

static void emit_reduction(qy_lowering *l, const qy_norm *norm) {
    const qy_rank_sum_descriptor d = {l->config->ranks, 2 * norm->descriptor.channels};
    if (d.ranks.count > 1) QY_EMIT(l->program, SUM_OVER_RANKS, &d, norm->sums);
}

qy_norm qy_lower_norm(qy_lowering *l, const qy_fused *fused, qy_slot x) {
    qy_program *program = l->program;
    qy_value *const *in = fused->norm->in;
    const qy_norm_attrs *attrs = fused->norm->attrs;
    const size_t count = qy_held_count(l, in[0]), channels = qy_value_count(in[GAMMA]);
    const double elements = (double)count / (double)channels * QY_MAX(l->config->ranks.count, 1);
    // One element has no spread to speak of, so the running statistics stand in for it.
    const bool may_be_live = l->config->train && elements > 1;
    qy_norm norm = {
        .descriptor = {count, channels, elements, attrs->epsilon, attrs->momentum, attrs->biased},
        .bias = fused->bias ? qy_fetch_bias(l, fused->x->producer) : QY_NO_SLOT,
        .bf16_factors = fused->bf16_factors,
        .gamma = qy_constant_slot(program, in[GAMMA], QY_READ),
        .beta = qy_constant_slot(program, in[BETA], QY_READ),
        .mean = qy_constant_slot(program, in[MEAN], may_be_live ? QY_UPDATED : QY_READ),
        .variance = qy_constant_slot(program, in[VARIANCE], may_be_live ? QY_UPDATED : QY_READ),
        .bias_grad = qy_parameter_grad(l, fused->bias, QY_BIAS),
        .coefficients = qy_slot_lasting(program, QY_NORM_COEFFICIENTS * channels * sizeof(float)),
        .sums = qy_slot_lasting(program, 2 * channels * sizeof(double)),
    };
    if (!attrs->plain) {
        norm.gamma_grad = qy_parameter_grad(l, in[GAMMA], QY_STATE);
        norm.beta_grad = qy_parameter_grad(l, in[BETA], QY_STATE);
    }
    if (may_be_live) {
        norm.live = QY_MIRROR(program, &l->run->live_norm, 1, QY_FED);
        emit(l, QY_KERNEL_NORM_STATISTICS, &norm, x, QY_NO_SLOT, QY_NO_SLOT);
        emit_reduction(l, &norm);
    }
    emit(l, QY_KERNEL_NORM_COEFFICIENTS, &norm, QY_NO_SLOT, QY_NO_SLOT, QY_NO_SLOT);
    return norm;
}

qy_slot qy_norm_slot(qy_lowering *l, const qy_norm *norm, int row) {
    const size_t size = norm->descriptor.channels * sizeof(float);
    return qy_slot_part(l->program, norm->coefficients, row * size, size);
}

void qy_lower_norm_grad(qy_lowering *l, const qy_norm *norm, qy_slot x, qy_slot dx, qy_slot bf16) {
    emit(l, QY_KERNEL_NORM_PARAMETER_GRAD, norm, QY_NO_SLOT, QY_NO_SLOT, QY_NO_SLOT);
    if (!norm->live) return;
    emit_reduction(l, norm);
    emit(l, QY_KERNEL_NORM_INPUT_GRAD, norm, x, dx, bf16);
}
