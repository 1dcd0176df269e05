// Casts between element types. A float keeps all its bits, whichever float type is asked for; it
// becomes an integer by rounding toward zero; an integer wraps around.
#include "ops/infer.h"
#include "ops/rows.h"

static qy_status infer(qy_node *node, qy_error *err) {
    const qy_dtype to = ((const qy_cast_attrs *)node->attrs)->to;
    if ((unsigned)to > QY_BOOL) return qy_fail(err, QY_INVALID_MODEL, "unknown type %d", (int)to);
    return qy_set_result(node, qy_is_float(to) ? QY_F32 : to, node->in[0]->shape, err);
}

static void from_floats(const float *x, const qy_tensor *y) {
    if (qy_is_float(y->dtype)) {
        memmove(y->data, x, y->count * sizeof *x);
        return;
    }
    int64_t *out = y->data;
    for (size_t i = 0; i < y->count; i++)
        out[i] = y->dtype == QY_BOOL ? x[i] != 0 : qy_wrap(qy_to_integer(x[i]), y->dtype);
}

static void from_integers(const int64_t *x, const qy_tensor *y) {
    if (qy_is_float(y->dtype))
        for (size_t i = 0; i < y->count; i++) ((float *)y->data)[i] = (float)x[i];
    else
        for (size_t i = 0; i < y->count; i++) ((int64_t *)y->data)[i] = qy_wrap(x[i], y->dtype);
}

static void eval(const qy_call *c) {
    if (qy_is_float(c->in[0].dtype))
        from_floats(c->in[0].data, c->out);
    else
        from_integers(c->in[0].data, c->out);
}

static void grad(const qy_call *c) {
    if (c->in[0].grad && qy_is_float(c->out[0].dtype))
        qy_add_scaled(c->in[0].grad, 1, c->out[0].grad, c->out[0].count);
}

const qy_op qy_op_cast = {
    .name = "cast",
    .min_in = 1,
    .max_in = 1,
    .attrs_size = sizeof(qy_cast_attrs),
    .traits = QY_ELEMENTWISE | QY_JUMPS,
    .infer = infer,
    .eval = eval,
    .grad = grad,
};
