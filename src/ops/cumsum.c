// Running sums along an axis, each including its own element.
#include "ops/infer.h"
#include "ops/rows.h"
#include "ops/walk.h"

static qy_status infer(qy_node *node, qy_error *err) {
    qy_axis_attrs *a = node->attrs;
    QY_TRY(qy_resolve_axis(a->axis, node->in[0]->shape.rank, &a->axis, err));
    return qy_infer_like_input(node, err);
}

static qy_lines lines_of(const qy_call *c) {
    return qy_lines_along(&c->in[0].shape, ((const qy_axis_attrs *)c->attrs)->axis);
}

static void eval(const qy_call *c) {
    const qy_tensor *y = c->out;
    const int64_t inner = lines_of(c).inner, block = lines_of(c).size * inner;
    float *floats = y->data;
    int64_t *integers = y->data;
    qy_copy_elements(y, 0, c->in, 0, y->count);
    for (int64_t start = 0; start < (int64_t)y->count; start += block) {
        for (int64_t i = start + inner; i < start + block; i++) {
            if (qy_is_float(y->dtype))
                floats[i] += floats[i - inner];
            else
                integers[i] = qy_wrap((uint64_t)integers[i] + integers[i - inner], y->dtype);
        }
    }
}

static size_t scratch(const qy_node *node) { return qy_value_count(node->in[0]) * sizeof(float); }

// The running sums of dy from the other end.
static void grad(const qy_call *c) {
    if (!c->in[0].grad) return;
    const int64_t count = c->in[0].count, inner = lines_of(c).inner;
    const int64_t block = lines_of(c).size * inner;
    float *sums = c->scratch;
    memcpy(sums, c->out[0].grad, count * sizeof *sums);
    for (int64_t start = 0; start < count; start += block)
        for (int64_t i = start + block - inner - 1; i >= start; i--) sums[i] += sums[i + inner];
    qy_add_scaled(c->in[0].grad, 1, sums, count);
}

const qy_op qy_op_cumsum = {
    .name = "cumsum",
    .min_in = 1,
    .max_in = 1,
    .attrs_size = sizeof(qy_axis_attrs),
    .traits = QY_ALONG_AXIS,
    .infer = infer,
    .scratch = scratch,
    .eval = eval,
    .grad = grad,
    .permute = qy_permute_axis,
};
