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
