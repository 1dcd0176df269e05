// Rewrites of ONNX nodes as such, which come before reading or carrying them, or after writing.
#pragma once

#include "formats/onnx/proto.h"

// Returns the nodes that `roots` depend on, each after those that it reads, and otherwise in the
// order given. Enters what they read, and the roots, into `needed`.
pb_graph *qy_onnx_order(qy_pb *pb, pb_node *const *nodes, size_t count, const pb_names *roots,
                        qy_map *needed);

// Appends to `into` nodes that mean at QY_ONNX_OPSET what `node` means at `opset`. Its subgraphs
// are left as they are. `rank` is that of its first input, or -1 if that is not known.
void qy_onnx_upgrade(qy_pb *pb, const pb_node *node, int64_t opset, int rank, pb_graph *into);

// For the writer: the lowest opset in which a node can be said, and the step from its form at
// QY_ONNX_OPSET to that of an opset that is high enough for every node of the graph.
int64_t qy_onnx_lowest_opset(const pb_node *node);
void qy_onnx_downgrade(qy_pb *pb, pb_graph *graph, int64_t opset);

// The nodes and initializers that stand for `call`: a function's body, or a branch of an If.
// They read the call's inputs, write its outputs, and have new names for all else.
pb_graph *qy_onnx_inline_function(qy_pb *pb, const pb_node *call, const pb_function *function);
pb_graph *qy_onnx_inline_branch(qy_pb *pb, const pb_node *call, const pb_attribute *branch);
