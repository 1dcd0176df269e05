// Recognises the clusters of a file that writes quantization as pairs of Q and DQ nodes.
#pragma once

#include "graph/builder.h"

// Takes a graph in which each pair is a `requantize` to its grid, and makes it a frozen model that
// computes the same. A cluster is a node that reads only grids, perhaps its bias and one
// activation, and any moves of the result; the pair after it becomes its grid. Every other node is
// float, and meets grids through a `requantize`. A graph without grids is only tidied.
qy_status qy_gather_clusters(qy_graph *graph, qy_error *err);

// A view of a constant that has all its elements along its last axis, in another such shape.
qy_value *qy_view_channels(qy_builder *b, const qy_value *constant, qy_shape shape);

// `x` on `grid`. Readers that each have a Q of their own mean one tensor by them all, so a
// requantize that is there already serves again. A new one gets `name`, unless that is NULL.
qy_value *qy_read_quantize(qy_builder *b, qy_value *x, const qy_grid *grid, const char *name);
