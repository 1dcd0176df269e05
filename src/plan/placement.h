// Where each node of a frozen model runs, and why.
#pragma once

#include "target/rules.h"

typedef struct {
    const qy_node *node;
    int unit;           // the cluster that it belongs to, counted from 0
    int partition;      // of the NPU, or -1 on the CPU
    bool integer;       // false if it computes in float
    bool shape_only;    // it computes on shapes and costs the device nothing
    const char *reason; // the limit that it broke; on the NPU, a caveat or ""
    const char *fails;  // why the file will not run with it on the CPU, or NULL
    int64_t macs;
} qy_placed;

typedef struct {
    int n_nodes;
    int64_t macs;
} qy_partition;

typedef struct {
    qy_placed *nodes; // by node id
    int n_units;
    QY_LIST(qy_partition) partitions;
    int64_t macs;
} qy_placement;

// Placement does not depend on ranges, so a float model is placed by freezing an unfitted plan.
qy_status qy_place(const qy_graph *frozen, const qy_rules *rules, qy_arena *arena,
                   qy_placement *out, qy_error *err);
