// Finding a layer's output channels, and rescaling them.
#pragma once

#include "passes/rule.h"

// The axis of the output channels of a conv, transposed conv or linear layer whose weight and bias
// are float constants; -1 for any other node, or NULL.
int qy_layer_channel_axis(const qy_node *node);

// Gives a layer new constants, so that it computes gain[c] * (its product) + bias[c].
void qy_set_layer(qy_builder *b, qy_node *layer, const float *gain, qy_value *bias);
