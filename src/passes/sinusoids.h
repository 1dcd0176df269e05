// Rotary positions as lookups. A grid is too coarse for angles of hundreds of radians, and TFLite
// has no integer operator that makes them from positions.
#pragma once

#include "graph/graph.h"

// Replaces each rotary sine or cosine of integer positions times constant frequencies, for which
// `wanted` holds, by a gather from a table. The table has a row for each key that the graph's
// longest attention reads, so later positions are out of range.
qy_status qy_tabulate_sinusoids(qy_graph *graph, bool (*wanted)(const void *, const qy_node *),
                                const void *context, qy_error *err);
