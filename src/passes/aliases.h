// Keeps the names of the nodes that rewrites remove, with the nodes that do their work now.
#pragma once

#include "graph/graph.h"

qy_status qy_add_alias(qy_graph *graph, qy_alias **list, const char *name, qy_error *err);

// `removed` went in a rewrite that made the nodes `added` and whose result is `result`.
qy_status qy_pass_name_on(qy_graph *graph, qy_node *removed, qy_node *const *added, int n_added,
                          const qy_value *result, qy_error *err);

// A file's node may have become several, of which only some were merged. Its name then goes on
// meaning those that are left: this drops every alias that is still the name of a node.
qy_status qy_prune_aliases(qy_graph *graph, qy_error *err);
