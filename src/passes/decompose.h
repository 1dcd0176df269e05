// Replaces an operator for which a target has no integer kernel by several simpler ones. This
// happens before planning, so that every tensor in between gets a range of its own and is trained
// with it.
#pragma once

#include "graph/graph.h"

// Decomposes each node of a float graph that `wanted` picks and that has a decomposition. Those of
// group norms and recurrent layers hold at the current binding alone, so they fix the shapes.
qy_status qy_decompose(qy_graph *graph, bool (*wanted)(const void *context, const qy_node *node),
                       const void *context, qy_error *err);

bool qy_has_decomposition(const qy_node *node); // which may still decline
