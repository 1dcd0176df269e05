// What the files of this folder share about making and inferring nodes.
#pragma once

#include "graph/builder.h"

// With zeroed attributes, no operands, and no output values yet.
qy_status qy_node_create(qy_graph *graph, const qy_op *op, int n_in, int n_out, qy_node **out,
                         qy_error *err);
// `before` is NULL for the end.
void qy_link_node(qy_graph *graph, qy_node *node, qy_node *before);

// Sets the outputs' types, shapes and sources, and computes them unless they are sampled.
qy_status qy_node_infer(qy_graph *graph, qy_node *node, qy_error *err);

// Points the strings of `port` at copies in `arena`.
qy_status qy_port_own_strings(qy_port *port, qy_arena *arena, qy_error *err);
