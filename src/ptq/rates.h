// The sizes in which default learning rates are given.
#pragma once

#include "plan/plan.h"

// A step of a grid as a share of the typical magnitude of what lies on it. Default rates are given
// in steps, so that they suit every width and every scale of weights.
static inline float qy_coarseness(int bits) { return ldexpf(3, 1 - bits); }

// The narrower of the two widths, at most 8; and the same for a node's unit.
int qy_narrowest_bits(qy_widths widths);
int qy_node_bits(const qy_plan *plan, const qy_node *node);

float qy_root_mean_square(const qy_value *value);

// What stands in for a grid's step for a layer's bias.
float qy_bias_step(const qy_plan *plan, const qy_node *layer);
