// Taking a value to a grid: with a node if it is computed, and at once if it is a constant.
#pragma once

#include "ops/ops.h"

// Goes before `before`, or last, and is named after `value`. Its result has no grid yet.
qy_status qy_add_requantize(qy_graph *graph, qy_value *value, qy_node *before, qy_value **out,
                            qy_error *err);

// Replaces a constant operand by its codes on a grid of one step.
qy_status qy_code_operand(qy_graph *graph, qy_node *node, int operand, const qy_grid *grid,
                          qy_error *err);
