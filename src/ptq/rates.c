#include "ptq/rates.h"

int qy_narrowest_bits(qy_widths widths) {
    const int bits = QY_MIN(widths.weights, widths.activations);
    return bits > 0 ? QY_MIN(bits, 8) : 8;
}

int qy_node_bits(const qy_plan *plan, const qy_node *node) {
    return qy_narrowest_bits(plan->units.at[plan->unit_of[node->id]].widths);
}

float qy_root_mean_square(const qy_value *value) {
    const float *x = value->data;
    const size_t count = qy_value_count(value);
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += (double)x[i] * x[i];
    return (float)sqrt(sum / (double)QY_MAX(count, 1));
}

// A range spans some ten standard deviations.
float qy_bias_step(const qy_plan *plan, const qy_node *layer) {
    const qy_unit *unit = &plan->units.at[plan->unit_of[layer->id]];
    const int group = plan->group_of[unit->nodes[unit->n_nodes - 1]->out[0]->id];
    const float size = group < 0 ? qy_root_mean_square(layer->in[2])
                                 : (plan->groups.at[group].hi - plan->groups.at[group].lo) / 10;
    return size * qy_coarseness(qy_node_bits(plan, layer));
}
