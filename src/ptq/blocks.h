// Cuts a planned graph into blocks of a few layers, where few tensors cross: a residual block is
// one.
#pragma once

#include "ptq/fit.h"

typedef QY_LIST(qy_value *) qy_values;

typedef struct {
    int first, end; // node ids
    qy_values from; // the sampled values that it reads from before it
    qy_values to;   // those that it makes for what comes after it
} qy_block;

typedef struct {
    QY_LIST(qy_block) blocks;
    int *last_reader; // by value id: a node's id; the node count for an output, or -1
} qy_blocks;

// With `by_layer`, each layer starts a block of its own instead.
qy_status qy_blocks_cut(const qy_plan *plan, bool by_layer, qy_arena *arena, qy_blocks *out,
                        qy_error *err);

// A forward-only executor of one block of the plan.
qy_run_config qy_block_config(const qy_fit *fit, const qy_block *block, int batch);
