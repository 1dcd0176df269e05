// The positions of the k largest or smallest elements along an axis, the most extreme first. Of
// equal elements the earlier comes first, as in ONNX and TFLite. A gather gives their values.
#include <stdlib.h>

#include "ops/infer.h"
#include "ops/walk.h"

static qy_status infer(qy_node *node, qy_error *err) {
    qy_top_k_attrs *a = node->attrs;
    qy_shape shape = node->in[0]->shape;
    QY_TRY(qy_resolve_axis(a->axis, shape.rank, &a->axis, err));
    if (a->k < 0 || a->k > shape.dim[a->axis])
        return qy_fail(err, QY_INVALID_MODEL, "cannot take %" PRId64 " of %" PRId64 " elements",
                       a->k, shape.dim[a->axis]);
    shape.dim[a->axis] = a->k;
    return qy_set_result(node, QY_I64, shape, err);
}

typedef struct {
    double key; // the larger, the earlier
    int64_t position;
} entry;

static int by_falling_key(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->key != b->key) return a->key < b->key ? 1 : -1;
    return (a->position > b->position) - (a->position < b->position);
}

static size_t scratch(const qy_node *node) {
    return node->in[0]->shape.dim[((const qy_top_k_attrs *)node->attrs)->axis] * sizeof(entry);
}

static void eval(const qy_call *c) {
    const qy_top_k_attrs *a = c->attrs;
    const qy_lines l = qy_lines_along(&c->in[0].shape, a->axis);
    entry *line = c->scratch;
    int64_t *y = c->out[0].data;
    for (int64_t n = 0; a->k > 0 && n < l.outer * l.inner; n++) {
        const int64_t outer = n / l.inner, inner = n % l.inner;
        for (int64_t i = 0; i < l.size; i++) {
            const int64_t at = (outer * l.size + i) * l.inner + inner;
            double x = qy_is_float(c->in[0].dtype) ? ((const float *)c->in[0].data)[at]
                                                   : (double)((const int64_t *)c->in[0].data)[at];
            if (isnan(x)) x = INFINITY;
            line[i] = (entry){a->smallest ? -x : x, i};
        }
        qsort(line, (size_t)l.size, sizeof *line, by_falling_key);
        for (int64_t i = 0; i < a->k; i++)
            y[(outer * a->k + i) * l.inner + inner] = line[i].position;
    }
}

const qy_op qy_op_top_k = {
    .name = "top_k",
    .min_in = 1,
    .max_in = 1,
    .attrs_size = sizeof(qy_top_k_attrs),
    .traits = QY_JUMPS | QY_SORTS,
    .infer = infer,
    .scratch = scratch,
    .eval = eval,
};
