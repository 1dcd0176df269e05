// Tells float work apart from work on integers and shapes.
#include "plan/kinds.h"

// True of a learned query that is tiled to the batch, and false of positions counted from a size.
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
        return qy_is_integer_product(node) && stems_from_parameter(node->out[0]);
    for (int i = 0; i < node->n_in; i++)
        if (qy_takes_activation(node, i)) return true;
    return node->out[0]->dtype == QY_F32;
}

bool qy_is_integer_product(const qy_node *node) {
    return node->op->traits & QY_PRODUCT && (qy_is_layer(node) || !qy_has_weight(node));
}
