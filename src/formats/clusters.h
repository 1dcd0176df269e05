// Recognises the clusters of a file that spells quantization as pairs of Q and DQ nodes.
#pragma once

#include "graph/builder.h"

// Takes a graph in which each pair is a `requantize` to its grid, and makes it a frozen model that
// computes the same. A cluster is a node that reads only grids, perhaps its bias and one
// activation, and any moves of the result; the pair after it becomes its grid. Every other node is
// float, and meets grids through a `requantize`. A graph without grids is only tidied.
qy_status qy_gather_clusters(qy_graph *graph, qy_error *err);

// A view of a constant that has all its elements along its last axis, in another such shape.
qy_value *qy_view_channels(qy_builder *b, const qy_value *constant, qy_shape shape);
