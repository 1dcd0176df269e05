// Which nodes the planner quantizes.
#pragma once

#include "ops/ops.h"

// Whether the node does float work on samples or parameters, as opposed to work on integers or
// shapes.
bool qy_computes_floats(const qy_node *node);

// A layer with a constant weight, or a product of two activations: the work that an NPU is for.
bool qy_is_integer_product(const qy_node *node);
