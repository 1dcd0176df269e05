// The clusters of a frozen model, ours or another tool's: a main node, with the reshapes and
// activations that lie between it and its grids.
#pragma once

#include "target/settings.h"

typedef struct {
    const qy_node *main; // of the node's cluster; the node itself if it is in none
    bool integer;        // the cluster's tensors all come from grids and end on grids
    qy_widths widths;    // of an integer cluster
} qy_clustered;

// By node id. Operators without a weight take the weights' width from `rules`.
qy_status qy_find_clusters(const qy_graph *frozen, const qy_rules *rules, qy_arena *arena,
                           qy_clustered **out, qy_error *err);

// An activation operand on another grid than the node's output, from `first` on, or -1.
int qy_unshared_operand(const qy_node *node, int first);

// The step that the settings fix, in a format that may be signed where theirs is not.
qy_qparams qy_fixed_step(const qy_settings *settings, const qy_format *format);
// Whether the node's output has another step than the one that the settings fix.
bool qy_misses_fixed_step(const qy_node *node, const qy_settings *settings);
