// The kinds of operator that planning tells apart, beyond what their descriptors say.
#include "plan/kinds.h"

#include <math.h>

#include "ops/ops.h"

static bool is_one_of(const qy_node *node, const qy_op *const *ops) {
    for (; *ops; ops++)
        if (node->op == *ops) return true;
    return false;
}

#define IS_ONE_OF(node, ...) is_one_of(node, (const qy_op *const[]){__VA_ARGS__, NULL})

bool qy_is_layer(const qy_node *node) { return qy_has_weight(node) && qy_is_constant(node->in[1]); }

bool qy_is_activation(const qy_node *node) {
    return qy_is_unary(node) && !IS_ONE_OF(node, &qy_op_requantize, &qy_op_identity) &&
           node->in[0]->dtype == QY_F32 && node->out[0]->dtype == QY_F32;
}

bool qy_picks(const qy_node *node) {
    if (IS_ONE_OF(node, &qy_op_scatter_elements, &qy_op_scatter_nd))
        return ((const qy_scatter_attrs *)node->attrs)->mode == QY_SCATTER_REPLACE;
    if (node->op == &qy_op_resize) {
        const qy_resize_attrs *a = node->attrs;
        return a->mode == QY_RESIZE_NEAREST && a->extrapolation == 0;
    }
    return node->op->traits & QY_SELECTS || IS_ONE_OF(node, &qy_op_requantize, &qy_op_pad);
}

bool qy_stays_within(const qy_node *node) {
    if (node->op == &qy_op_resize) {
        const qy_resize_attrs *a = node->attrs;
        return a->mode != QY_RESIZE_CUBIC && a->extrapolation == 0;
    }
    const qy_unary_attrs *bounds = node->attrs;
    if (node->op == &qy_op_clip) return bounds->alpha <= 0 && bounds->beta >= 0;
    return qy_picks(node) || IS_ONE_OF(node, &qy_op_relu, &qy_op_avg_pool, &qy_op_reduce_mean);
}

bool qy_takes_maximum(const qy_node *node) {
    return IS_ONE_OF(node, &qy_op_max_pool, &qy_op_reduce_max, &qy_op_arg_max);
}

float qy_padding_value(const qy_node *node) {
    const qy_pad_attrs *a = node->attrs;
    return node->op == &qy_op_pad && a->mode == QY_PAD_CONSTANT ? a->value : 0;
}

bool qy_takes_activation(const qy_node *node, int operand) {
    const qy_value *value = node->in[operand];
    if (!value || value->dtype != QY_F32) return false;
    const qy_role role = qy_operand_role(node, operand);
    return role == QY_ACTIVATION || (role == QY_WEIGHT && !qy_is_layer(node));
}

bool qy_reads_elements(const qy_use *use) {
    return qy_operand_role(use->node, use->operand) != QY_SHAPE_ONLY;
}

// A learned query that is tiled to the batch, say, as opposed to positions counted from a size.
static bool stems_from_parameter(const qy_value *value) {
    while (value && value->producer) {
        const qy_node *node = value->producer;
        value = NULL;
        for (int i = 0; i < node->n_in; i++)
            if (qy_takes_activation(node, i) && (!value || qy_is_constant(value)))
                value = node->in[i];
    }
    return qy_is_constant(value);
}

bool qy_computes_floats(const qy_node *node) {
    if (node->out[0]->source != QY_SAMPLED)
        return (qy_is_layer(node) || node->op == &qy_op_matmul) &&
               stems_from_parameter(node->out[0]);
    for (int i = 0; i < node->n_in; i++)
        if (qy_takes_activation(node, i)) return true;
    return node->out[0]->dtype == QY_F32;
}

qy_range qy_clip_bounds(const qy_node *node) {
    const qy_unary_attrs *a = node->attrs;
    if (node->op == &qy_op_relu) return (qy_range){0, INFINITY};
    return (qy_range){fminf(a->alpha, a->beta), a->beta};
}

bool qy_clips(const qy_node *node) { return node->op == &qy_op_relu || node->op == &qy_op_clip; }

qy_range qy_saturation(const qy_node *node, int bits, bool fixed) {
    // Past `flat`, a sigmoid is within half a step of its limit on a grid over [0, 1].
    const float flat = (float)(bits + 1) * logf(2);
    const qy_unary_attrs *a = node->attrs;
    // With a range of its own, a sigmoid that stays near 0 has finer steps down there.
    if (node->op == &qy_op_sigmoid) return (qy_range){fixed ? -flat : -2 * flat, flat};
    if (node->op == &qy_op_tanh) return (qy_range){-flat / 2, flat / 2};
    if (node->op == &qy_op_hard_swish) return (qy_range){-3, INFINITY};
    if (node->op == &qy_op_silu || node->op == &qy_op_mish)
        return (qy_range){-flat - QY_GATED_TAIL, INFINITY};
    if (node->op == &qy_op_gelu || node->op == &qy_op_gelu_tanh)
        return (qy_range){-sqrtf(2 * flat) - 0.5F, INFINITY};
    if (node->op == &qy_op_erf) return (qy_range){-sqrtf(flat), sqrtf(flat)};
    if (node->op == &qy_op_softplus) return (qy_range){-2 * flat, INFINITY};
    if (node->op == &qy_op_elu) return (qy_range){-flat, INFINITY};
    if (node->op == &qy_op_hard_sigmoid && a->alpha > 0)
        return (qy_range){-a->beta / a->alpha, (1 - a->beta) / a->alpha};
    return qy_clips(node) ? qy_clip_bounds(node) : (qy_range){-INFINITY, INFINITY};
}

void qy_data_range(const qy_value *value, float *lo, float *hi) {
    const float *data = value->data;
    const size_t count = qy_value_count(value);
    *lo = INFINITY;
    *hi = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (data[i] < *lo) *lo = data[i];
        if (data[i] > *hi) *hi = data[i];
    }
}
