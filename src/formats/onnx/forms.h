// Rewrites of a frozen model into forms that runtimes take whole. None changes a result.
#pragma once

#include "graph/graph.h"

// `*out` is `graph` itself, or a rewritten copy that lives in `arena`.
qy_status qy_onnx_choose_forms(const qy_graph *graph, unsigned dialect, qy_arena *arena,
                               const qy_graph **out, qy_error *err);

// Whether an input has a symbolic size other than its batch.
bool qy_onnx_has_free_sizes(const qy_graph *graph);
bool qy_onnx_carries_codes(const qy_port *port);
