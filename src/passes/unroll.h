// A recurrent layer as linear layers and gates, one set for each step of its sequence.
#pragma once

#include "graph/builder.h"

// Returns what stands for the first result of an lstm or gru node, and replaces its other results.
// Declines, with NULL, a layer with short sequences, peepholes, coupled gates or weights that vary.
qy_value *qy_unroll(qy_builder *b, const qy_node *node);
