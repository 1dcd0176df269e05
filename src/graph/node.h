// What the files of this folder share about making nodes and constants.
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

// constant.c and codes.c
qy_value *qy_new_constant(qy_builder *b, qy_dtype dtype, qy_shape shape); // without elements
// Zeroed room for elements of `size` bytes, in place of any blob that the constant had.
void *qy_allocate_elements(qy_builder *b, qy_value *value, size_t size);
// Gives `value`, which has its shape and grid, the codes or data of `from`, in any graph.
void qy_share_elements(qy_builder *b, qy_value *value, const qy_value *from);
void qy_release_blobs(qy_graph *graph, bool all); // or those of the constants that nothing reads
void qy_decode_vector(qy_builder *b, qy_value *value); // sets the `data` of a constant with codes
