// A tensor's sizes, as a vector.
#include <string.h>

#include "ops/infer.h"

static qy_status infer(qy_node *node, qy_error *err) {
    return qy_set_result(node, QY_I64, QY_SHAPE(node->in[0]->shape.rank), err);
}

static void eval(const qy_call *c) {
    memcpy(c->out[0].data, c->in[0].shape.dim, c->out[0].count * sizeof(int64_t));
}

const qy_op qy_op_shape = {
    .name = "shape",
    .min_in = 1,
    .max_in = 1,
    .roles = {QY_SHAPE_ONLY},
    .infer = infer,
    .eval = eval,
};
