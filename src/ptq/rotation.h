// Rotation (QuaRot: Ashkboos et al., 2024). An orthogonal matrix spreads a few loud channels over
// many, and the layers on both sides take it into their weights, so the function stays.
//
// Two kinds of tensor can be rotated: a residual stream that layers read through norms (R1), and
// the values of attention's heads (R2).
#pragma once

#include "graph/graph.h"

// Which heads to rotate. Values that pass through a cache leave it rotated, which suits only graphs
// that share their caches with no float model.
typedef enum { QY_UNCACHED_HEADS, QY_ALL_HEADS, QY_NO_HEADS } qy_head_choice;

// The graph must own its constants. Rotated tensors get the suffix ".rotated". Afterwards `heads`
// says what another export of the model needs, to get the same weights.
qy_status qy_rotate(qy_graph *graph, qy_head_choice *heads, qy_error *err);
// Whether that would change anything.
qy_status qy_can_rotate(const qy_graph *graph, bool *out, qy_error *err);
