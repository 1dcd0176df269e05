// Finds the steps of an unrolled LSTM, however they are spelt, and makes them one node again.
#pragma once

#include "graph/graph.h"

// Rolls each LSTM of a tidy float graph for whose every layer and step `wanted` holds. It must have
// a batch of 1 and at least two steps, start from zeros, and keep its cell's state to itself. The
// new node runs forward, has one bias for each gate, and only its first result is read.
qy_status qy_roll_lstms(qy_graph *graph, bool (*wanted)(const void *context, const qy_node *node),
                        const void *context, qy_error *err);
