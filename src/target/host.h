// What a target's rules say of the runtime that takes the nodes which the NPU leaves.
#pragma once

#include "target/settings.h"

// The operators of TFLite that neither that runtime nor the NPU has.
typedef struct {
    qy_op_set narrow, wide; // at 8 and at 16 bits
} qy_missing_kernels;

qy_missing_kernels qy_rules_missing_kernels(const qy_rules *rules);

// Why the file will not run if this node is left to the CPU, or NULL.
const char *qy_why_host_fails(const qy_rules *rules, const qy_graph *graph, const qy_node *node,
                              qy_widths widths);
