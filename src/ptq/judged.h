// The float tensors by which a fit is judged. They are the graph's outputs, but for two cases in
// which an output says little about a small error: an argmax is judged by its scores, and what
// follows a sort by the tensors that go into it.
#pragma once

#include "ops/ops.h"

typedef struct {
    QY_LIST(qy_value *) values;
    QY_LIST(int) ports; // the output that each stands for; -1 for one before a sort
} qy_judged;

qy_status qy_find_judged(const qy_graph *graph, qy_arena *arena, qy_judged *out, qy_error *err);

// The input of the `op` that made `value`, but for views and copies; or `value`, if none did.
qy_value *qy_input_behind(qy_value *value, const qy_op *op);

// By a concat, so its columns may be in unlike units, as pixels and scores are.
static inline bool qy_is_joined(qy_value *value) {
    return qy_input_behind(value, &qy_op_concat) != value;
}
