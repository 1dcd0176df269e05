// Comparisons, boolean algebra, and `where`, which chooses by a condition. Any number but 0 is
// true.
#include "ops/infer.h"
#include "ops/walk.h"

// How two elements stand to each other. A test is the set of the outcomes for which it holds; NaN
// has no outcome.
enum { LESS = 1, EQUAL = 2, GREATER = 4, BOTH_TRUE = 8, ONE_TRUE = 16 };

#define OUTCOMES(a, b)                                                                             \
    (((a) < (b)) * LESS | ((a) == (b)) * EQUAL | ((a) > (b)) * GREATER |                           \
     ((a) != 0 && (b) != 0) * BOTH_TRUE | (((a) != 0) != ((b) != 0)) * ONE_TRUE)

static qy_status infer_test(qy_node *node, qy_error *err) {
    const qy_value *a = node->in[0], *b = node->in[1];
    qy_dtype dtype;
    qy_shape shape;
    QY_TRY(qy_common_dtype(a->dtype, b->dtype, &dtype, err));
    QY_TRY(qy_broadcast(&a->shape, &b->shape, &shape, err));
    return qy_set_result(node, QY_BOOL, shape, err);
}

static int outcomes(const qy_tensor *a, int64_t i, const qy_tensor *b, int64_t j) {
    if (qy_is_float(a->dtype)) {
        const float x = ((const float *)a->data)[i], y = ((const float *)b->data)[j];
        return OUTCOMES(x, y);
    }
    const int64_t x = ((const int64_t *)a->data)[i], y = ((const int64_t *)b->data)[j];
    return OUTCOMES(x, y);
}

static void eval_test(const qy_call *c, int holds) {
    const qy_tensor *a = &c->in[0], *b = &c->in[1];
    int64_t *y = c->out[0].data;
    for (qy_walk w = QY_WALK(&c->out[0].shape, &a->shape, &b->shape); !w.done; qy_walk_next(&w))
        for (int64_t i = 0; i < w.row.size; i++)
            y[w.at[0] + i] = !!(holds & outcomes(a, qy_walk_at(&w, 1, i), b, qy_walk_at(&w, 2, i)));
}

#define TEST(op, holds)                                                                            \
    static void op##_eval(const qy_call *c) { eval_test(c, holds); }                               \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 2,                                                         \
                              .max_in = 2,                                                         \
                              .traits = QY_ELEMENTWISE,                                            \
                              .infer = infer_test,                                                 \
                              .eval = op##_eval}

TEST(equal, EQUAL);
TEST(less, LESS);
TEST(less_equal, LESS | EQUAL);
TEST(greater, GREATER);
TEST(greater_equal, GREATER | EQUAL);
TEST(logical_and, BOTH_TRUE);
TEST(logical_or, BOTH_TRUE | ONE_TRUE);
TEST(logical_xor, ONE_TRUE);

static qy_status infer_predicate(qy_node *node, qy_error *err) {
    return qy_set_result(node, QY_BOOL, node->in[0]->shape, err);
}

static void is_nan_eval(const qy_call *c) {
    int64_t *y = c->out[0].data;
    for (size_t i = 0; i < c->out[0].count; i++) y[i] = !(outcomes(c->in, i, c->in, i) & EQUAL);
}

static void not_eval(const qy_call *c) {
    int64_t *y = c->out[0].data;
    for (size_t i = 0; i < c->out[0].count; i++) y[i] = !(outcomes(c->in, i, c->in, i) & BOTH_TRUE);
}

const qy_op qy_op_is_nan = {
    .name = "is_nan",
    .min_in = 1,
    .max_in = 1,
    .traits = QY_ELEMENTWISE,
    .infer = infer_predicate,
    .eval = is_nan_eval,
};

const qy_op qy_op_logical_not = {
    .name = "logical_not",
    .min_in = 1,
    .max_in = 1,
    .traits = QY_ELEMENTWISE,
    .infer = infer_predicate,
    .eval = not_eval,
};

static qy_status where_infer(qy_node *node, qy_error *err) {
    const qy_value *condition = node->in[0], *a = node->in[1], *b = node->in[2];
    qy_dtype dtype;
    qy_shape shape;
    QY_TRY(qy_need_integer(condition, "the condition", err));
    QY_TRY(qy_common_dtype(a->dtype, b->dtype, &dtype, err));
    QY_TRY(qy_broadcast(&a->shape, &b->shape, &shape, err));
    QY_TRY(qy_broadcast(&shape, &condition->shape, &shape, err));
    return qy_set_result(node, dtype, shape, err);
}

// Array k of the walk is operand k, and array 3 is the result.
static qy_walk where_walk(const qy_call *c) {
    return QY_WALK(&c->in[0].shape, &c->in[1].shape, &c->in[2].shape, &c->out[0].shape);
}

static int chosen(const qy_call *c, const qy_walk *w, int64_t i) {
    return ((const int64_t *)c->in[0].data)[qy_walk_at(w, 0, i)] ? 1 : 2;
}

static void where_eval(const qy_call *c) {
    for (qy_walk w = where_walk(c); !w.done; qy_walk_next(&w)) {
        for (int64_t i = 0; i < w.row.size; i++) {
            const int k = chosen(c, &w, i);
            qy_copy_elements(c->out, w.at[3] + i, &c->in[k], qy_walk_at(&w, k, i), 1);
        }
    }
}

static void where_grad(const qy_call *c) {
    for (qy_walk w = where_walk(c); !w.done; qy_walk_next(&w)) {
        for (int64_t i = 0; i < w.row.size; i++) {
            const int k = chosen(c, &w, i);
            if (c->in[k].grad) c->in[k].grad[qy_walk_at(&w, k, i)] += c->out[0].grad[w.at[3] + i];
        }
    }
}

const qy_op qy_op_where = {
    .name = "where",
    .min_in = 3,
    .max_in = 3,
    .roles = {QY_INDEX},
    .traits = QY_ELEMENTWISE | QY_SELECTS | QY_GUARDS,
    .infer = where_infer,
    .eval = where_eval,
    .grad = where_grad,
};
