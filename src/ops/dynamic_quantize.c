// Rounds each row to 256 levels between its own extremes and 0, as a runtime does at run time for a
// linear layer with dynamic activations. The result is still float.
#include <float.h>
#include <math.h>

#include "ops/infer.h"
#include "ops/rows.h"

static qy_status infer(qy_node *node, qy_error *err) {
    QY_TRY(qy_need_rank(node->in[0], "the input", 1, QY_MAX_RANK, err));
    return qy_infer_like_float_input(node, err);
}

static void round_row(const float *x, float *y, size_t count) {
    float lo = 0, hi = 0;
    for (size_t i = 0; i < count; i++) lo = QY_MIN(lo, x[i]), hi = QY_MAX(hi, x[i]);
    const float scale = fmaxf((hi - lo) / UINT8_MAX, FLT_EPSILON), zero = nearbyintf(-lo / scale);
    for (size_t i = 0; i < count; i++) {
        const float code = nearbyintf(x[i] / scale);
        y[i] = QY_CLAMP(code, -zero, UINT8_MAX - zero) * scale;
    }
}

static void eval(const qy_call *c) {
    const size_t row = (size_t)c->in[0].shape.dim[c->in[0].shape.rank - 1];
    for (size_t at = 0; at < c->out[0].count; at += row)
        round_row((const float *)c->in[0].data + at, (float *)c->out[0].data + at, row);
}

// Straight through.
static void grad(const qy_call *c) {
    if (c->in[0].grad) qy_add_scaled(c->in[0].grad, 1, c->out[0].grad, c->out[0].count);
}

const qy_op qy_op_dynamic_quantize = {
    .name = "dynamic_quantize",
    .min_in = 1,
    .max_in = 1,
    .infer = infer,
    .eval = eval,
    .grad = grad,
};
