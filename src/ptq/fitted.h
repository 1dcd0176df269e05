// Which arrays of a fit are fitted, and what they are called whatever the plan.
#pragma once

#include "base/map.h"
#include "graph/store.h"
#include "plan/plan.h"

typedef struct {
    const qy_value *value;
    int operand; // of its first reader
    qy_label label;
    size_t placed; // how many of its bytes have turned up in the pieces that planning made of it
    const uint8_t *data; // the value's, kept in case planning drops it
} qy_labelled;

typedef struct {
    qy_arena *arena;
    bool hashes; // origins take a pass over the weights, and few jobs need them
    qy_map taken;
    QY_LIST(qy_labelled) unplanned;
    qy_label *parameters; // by value id; without a name for other values
    qy_label *groups;     // without a name for fixed ones
    qy_label tensors;     // for an array by value id
} qy_labeller;

// Fitting may change a node's constant operands from 1 (a lookup's from 0) up to this one.
int qy_end_of_parameters(const qy_node *node);

// Labels the parameters of a graph, whose values must still be the source model's. After planning,
// call it again: what it has labelled keeps its label, and so do the pieces of what was split.
qy_status qy_label_parameters(qy_labeller *keys, const qy_graph *graph, qy_error *err);

// Whether a planned graph's constant stands for one of the source model's parameters.
bool qy_is_source_parameter(const qy_labeller *keys, const qy_value *value);

// Labels the groups too, and lists all that decides the frozen model. `source` is the unplanned
// model, and `rescaled` a flag for each value.
qy_status qy_list_fitted(qy_labeller *keys, const qy_graph *source, qy_plan *plan, bool *rescaled,
                         qy_store *out, qy_error *err);
