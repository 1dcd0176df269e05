// Where a layer's channels go, and how they are rescaled.
#include "passes/channels.h"

int qy_layer_channel_axis(const qy_node *node) {
    if (!node || !qy_has_weight(node)) return -1;
    if (!qy_is_plain_constant(node->in[1]) || (node->in[2] && !qy_is_plain_constant(node->in[2])))
        return -1;
    return qy_channel_axis(node);
}

// The old constants stay as they are, since another layer may share them.
void qy_set_layer(qy_builder *b, qy_node *layer, const float *gain, qy_value *bias) {
    qy_value *weight = layer->in[1];
    const int64_t channels = weight->shape.dim[0];
    const size_t run = qy_shape_span(&weight->shape, 1, weight->shape.rank);
    bool scaled = false;
    for (int64_t c = 0; c < channels; c++) scaled |= gain[c] != 1;
    if (scaled) weight = qy_float_copy(b, weight);
    if (b->status != QY_OK) return;
    float *w = weight->data;
    for (int64_t c = 0; scaled && c < channels; c++)
        for (size_t i = 0; i < run; i++) w[c * run + i] *= gain[c];
    weight->name = layer->in[1]->name;
    if (layer->in[2]) bias->name = layer->in[2]->name;
    qy_set_operand(layer, 1, weight);
    qy_set_operand(layer, 2, bias);
}
