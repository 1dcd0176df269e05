// Rewrites of a float graph that keep its function at every binding. They leave alone whatever has
// a grid, keep the names of the nodes that they replace, and leave the graph tidy.
#pragma once

#include "graph/graph.h"

// Undoes exporters' patterns: a matmul by a constant becomes linear, a constant added or
// multiplied after a layer joins its weight and bias, activations and norms written out in
// arithmetic become their operators, padding joins its convolution, and copies, and transposes that
// cancel, go. Every BatchNorm stays.
qy_status qy_simplify(qy_graph *graph, qy_error *err);
// The same with only the rewrites that `names` has, between spaces. A checkpoint records all names,
// so that its run keeps its float graph when later releases add rewrites.
qy_status qy_simplify_with(qy_graph *graph, const char *names, qy_error *err);
const char *qy_rewrite_names(qy_arena *arena); // NULL without memory

// The conv, transposed conv or linear layer that `norm` can fold into; NULL if there is none, or if
// it is no batch_norm. Only copies and slices that keep every channel may stand between them, each
// with one reader.
qy_node *qy_fold_target(const qy_node *norm);

// Folds every BatchNorm that has a target, into new constants.
qy_status qy_fold_batch_norms(qy_graph *graph, qy_error *err);

// Puts a depthwise convolution that changes nothing before each BatchNorm without a target, so that
// it trains like any other and ships as an operator that every NPU runs.
qy_status qy_host_batch_norms(qy_graph *graph, qy_error *err);

// Makes the named tensors (or the outputs of the named nodes) the only outputs, and drops what is
// carried.
qy_status qy_cut_outputs(qy_graph *graph, const char *const *names, int count, qy_error *err);

// Replaces each output that is a concatenation by its parts, NAME_0, NAME_1 and so on.
qy_status qy_split_outputs(qy_graph *graph, qy_error *err);
