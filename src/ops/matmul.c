// numpy's matmul: a [..., M, K] * b [..., K, N], where the leading axes broadcast. A vector counts
// as one row on the left and as one column on the right, and the result lacks that axis.
#include "ops/infer.h"
#include "ops/rows.h"
#include "ops/walk.h"

typedef struct {
    int64_t m, n, k;
    qy_shape a_stack, b_stack; // the leading axes
} product;

static product product_of(const qy_shape *a, const qy_shape *b) {
    product p = {.m = 1, .n = 1, .k = a->dim[a->rank - 1], .a_stack = *a, .b_stack = *b};
    if (a->rank > 1) p.m = a->dim[a->rank - 2];
    if (b->rank > 1) p.n = b->dim[b->rank - 1];
    p.a_stack.rank = QY_MAX(a->rank - 2, 0);
    p.b_stack.rank = QY_MAX(b->rank - 2, 0);
    return p;
}

static qy_status infer(qy_node *node, qy_error *err) {
    const qy_value *a = node->in[0], *b = node->in[1];
    qy_dtype dtype;
    QY_TRY(qy_common_dtype(a->dtype, b->dtype, &dtype, err));
    QY_TRY(qy_need_rank(a, "the first factor", 1, QY_MAX_RANK, err));
    QY_TRY(qy_need_rank(b, "the second factor", 1, QY_MAX_RANK, err));
    const product p = product_of(&a->shape, &b->shape);
    if (b->shape.dim[p.b_stack.rank] != p.k)
        return qy_fail(err, QY_INVALID_MODEL, "cannot multiply %s by %s",
                       qy_shape_text(&a->shape).text, qy_shape_text(&b->shape).text);
    qy_shape shape;
    QY_TRY(qy_broadcast(&p.a_stack, &p.b_stack, &shape, err));
    if (a->shape.rank > 1) shape.dim[shape.rank++] = p.m;
    if (b->shape.rank > 1) shape.dim[shape.rank++] = p.n;
    return qy_set_result(node, dtype, shape, err);
}

// One pair of matrices, by where they and their result start.
typedef void visitor(const qy_call *c, const product *p, int64_t a, int64_t b, int64_t y);

static void visit_pairs(const qy_call *c, visitor *visit) {
    product p = product_of(&c->in[0].shape, &c->in[1].shape);
    if (c->out[0].count == 0) return;
    if (qy_shape_count(&p.b_stack) == 1) { // the whole stack is then one tall matrix
        p.m *= (int64_t)qy_shape_count(&p.a_stack);
        p.a_stack.rank = 0;
    }
    int64_t y = 0;
    for (qy_walk w = QY_WALK(&p.a_stack, &p.b_stack); !w.done; qy_walk_next(&w))
        for (int64_t i = 0; i < w.row.size; i++, y += p.m * p.n)
            visit(c, &p, qy_walk_at(&w, 0, i) * p.m * p.k, qy_walk_at(&w, 1, i) * p.k * p.n, y);
}

static void multiply_floats(const qy_call *c, const product *p, int64_t a, int64_t b, int64_t y) {
    const float *as = c->in[0].data, *bs = c->in[1].data;
    float *ys = c->out[0].data;
    qy_fill(ys + y, 0, p->m * p->n);
    qy_gemm(ys + y, p->n, qy_by_rows(as + a, p->k), qy_by_rows(bs + b, p->n), p->m, p->n, p->k);
}

static void multiply_integers(const qy_call *c, const product *p, int64_t a, int64_t b, int64_t y) {
    const uint64_t *as = c->in[0].data, *bs = c->in[1].data;
    int64_t *ys = c->out[0].data;
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < p->n; j++) {
            uint64_t sum = 0;
            for (int64_t l = 0; l < p->k; l++) sum += as[a + i * p->k + l] * bs[b + l * p->n + j];
            ys[y + i * p->n + j] = qy_wrap(sum, c->out[0].dtype);
        }
    }
}

static void backward(const qy_call *c, const product *p, int64_t a, int64_t b, int64_t y) {
    const float *as = c->in[0].data, *bs = c->in[1].data;
    const qy_matrix dy = qy_by_rows(c->out[0].grad + y, p->n);
    float *da = c->in[0].grad, *db = c->in[1].grad;
    if (da) qy_gemm(da + a, p->k, dy, qy_by_columns(bs + b, p->n), p->m, p->k, p->n);
    if (db) qy_gemm(db + b, p->n, qy_by_columns(as + a, p->k), dy, p->k, p->n, p->m);
}

static void eval(const qy_call *c) {
    visit_pairs(c, qy_is_float(c->out[0].dtype) ? multiply_floats : multiply_integers);
}

static void grad(const qy_call *c) { visit_pairs(c, backward); }

static int64_t macs(const qy_node *node) {
    const qy_shape *a = &node->in[0]->shape;
    return (int64_t)qy_value_count(node->out[0]) * a->dim[a->rank - 1];
}

const qy_op qy_op_matmul = {
    .name = "matmul",
    .min_in = 2,
    .max_in = 2,
    .traits = QY_PRODUCT,
    .channel_axis = -1,
    .infer = infer,
    .eval = eval,
    .grad = grad,
    .macs = macs,
};
