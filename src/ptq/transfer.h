// One fit, many graphs: gives other exports of a fit's model its widths, integers and ranges.
#pragma once

#include "ptq/signature.h"

// The grid that the ports of one cache have in every graph.
typedef struct {
    uint64_t signature;
    const char *name; // of the first such port
    qy_format format; // without bits if it is float
    qy_qparams qparams;
    bool is_read;       // some graph has it as an input
    const char *misfit; // a port in another format, or NULL
} qy_cache_port;

typedef struct {
    const qy_fit *fit; // with origins
    qy_arena *arena;
    const qy_signature *signatures;
    QY_LIST(qy_cache_port) ports;
} qy_transfer_source;

qy_status qy_transfer_open(const qy_fit *fit, qy_arena *arena, qy_transfer_source *out,
                           qy_error *err);

// A fit of `model`, a simplified float graph, that is ready to freeze and lives in `home`. Refuses
// a model with a weight or a tensor that the source lacks.
qy_status qy_transfer_fit(qy_transfer_source *source, const qy_graph *model, qy_arena *home,
                          qy_fit **out, qy_error *err);
