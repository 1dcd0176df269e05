// Chooses the order in which each tensor of a graph holds its axes.
#pragma once

#include "graph/graph.h"

typedef enum {
    QY_CHANNELS_FIRST,      // as the rest of Quantry has them
    QY_CHANNELS_LAST,       // inside the graph; a softmax then runs over its last axis too
    QY_CHANNELS_LAST_PORTS, // and on the inputs and outputs that are pictures with channels first
} qy_layout;

// Rewrites a tidy graph, float or frozen, whose shapes are fixed and whose windows have their
// channels first. Its transposes go, and come back only where an operator cannot do without one.
// In a `bit_exact` graph, a transpose or reshape with a named result stays, so that turning the
// channels first and then last again gives back every tensor of the file.
// With its channels last, a graph can be read and run, but not bound or arranged again.
qy_status qy_arrange(qy_graph *graph, qy_layout layout, qy_error *err);
