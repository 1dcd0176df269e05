// Reductions over a set of axes, and the position of an extreme along one. All work on the result
// with its axes kept, which has the same bytes as the one without them.
#include "ops/arrays.h"
#include "ops/infer.h"

static qy_status infer_as(qy_node *node, qy_dtype dtype, qy_error *err) {
    const qy_reduce_attrs *a = node->attrs;
    const qy_shape *x = &node->in[0]->shape;
    QY_TRY(qy_need_axes(a->axes, x->rank, err));
    qy_shape shape = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        const bool reduced = a->axes >> axis & 1;
        if (!reduced || a->keep_dims) shape.dim[shape.rank++] = reduced ? 1 : x->dim[axis];
    }
    return qy_set_result(node, dtype, shape, err);
}

static qy_status infer(qy_node *node, qy_error *err) {
    if (node->op == &qy_op_reduce_l2) QY_TRY(qy_need_float(node->in[0], "the input", err));
    return infer_as(node, node->in[0]->dtype, err);
}

static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    const qy_reduce_attrs *old = node->attrs;
    ((qy_reduce_attrs *)attrs)->axes = qy_permute_axes(old->axes, perm);
    return old->keep_dims;
}

typedef struct {
    qy_tensor x, dx, y, dy;
    int64_t terms; // in each result
} reduction;

static size_t scratch(const qy_node *node) {
    return 2 * qy_value_count(node->out[0]) * sizeof(float);
}

static reduction reduction_of(const qy_call *c) {
    reduction r = {.x = c->in[0], .dx = qy_grad_of(c->in), .y = c->out[0]};
    r.y.shape = qy_collapse(&r.x.shape, ((const qy_reduce_attrs *)c->attrs)->axes);
    r.dy = qy_grad_of(&r.y);
    r.terms = r.y.count ? (int64_t)(r.x.count / r.y.count) : 0;
    return r;
}

// Runs `statement` for each element `i` of x, with the element `o` of y that it goes into.
#define FOR_EACH_TERM(r, statement)                                                                \
    for (qy_walk w = QY_WALK(&(r)->x.shape, &(r)->y.shape); !w.done; qy_walk_next(&w)) {           \
        for (int64_t column = 0; column < w.row.size; column++) {                                  \
            const int64_t i = qy_walk_at(&w, 0, column), o = qy_walk_at(&w, 1, column);            \
            statement;                                                                             \
        }                                                                                          \
    }

typedef int64_t integer_step(int64_t so_far, int64_t x);

static int64_t plus(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static int64_t times(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
static int64_t larger(int64_t a, int64_t b) { return QY_MAX(a, b); }
static int64_t smaller(int64_t a, int64_t b) { return QY_MIN(a, b); }

// Returns false, having done nothing, for floats.
static bool reduce_integers(const reduction *r, int64_t start, integer_step *step,
                            int64_t divisor) {
    if (qy_is_float(r->x.dtype)) return false;
    const int64_t *x = r->x.data;
    int64_t *y = r->y.data;
    for (size_t o = 0; o < r->y.count; o++) y[o] = start;
    FOR_EACH_TERM(r, y[o] = step(y[o], x[i]))
    for (size_t o = 0; o < r->y.count; o++) y[o] = qy_wrap(y[o] / divisor, r->y.dtype);
    return true;
}

static void sum_eval(const qy_call *c) {
    const reduction r = reduction_of(c);
    if (reduce_integers(&r, 0, plus, 1)) return;
    qy_fill(r.y.data, 0, r.y.count);
    qy_accumulate(&r.y, 1, &r.x);
}

static void sum_grad(const qy_call *c) {
    const reduction r = reduction_of(c);
    qy_accumulate(&r.dx, 1, &r.dy);
}

static void mean_eval(const qy_call *c) {
    const reduction r = reduction_of(c);
    if (reduce_integers(&r, 0, plus, QY_MAX(r.terms, 1))) return;
    sum_eval(c);
    float *y = r.y.data;
    for (size_t o = 0; o < r.y.count; o++) y[o] /= (float)r.terms;
}

static void mean_grad(const qy_call *c) {
    const reduction r = reduction_of(c);
    qy_accumulate(&r.dx, 1 / (float)r.terms, &r.dy);
}

static void l2_eval(const qy_call *c) {
    const reduction r = reduction_of(c);
    float *y = r.y.data;
    qy_fill(y, 0, r.y.count);
    qy_accumulate_product(&r.y, &r.x, &r.x);
    for (size_t o = 0; o < r.y.count; o++) y[o] = sqrtf(y[o]);
}

QY_PAIRWISE(ratio_or_zero, qy_finite_or_zero(a / b))

static void l2_grad(const qy_call *c) {
    const reduction r = reduction_of(c);
    qy_accumulate_zip(ratio_or_zero, &r.dx, &r.x, &r.y, &r.dy);
}

static void prod_eval(const qy_call *c) {
    const reduction r = reduction_of(c);
    if (reduce_integers(&r, 1, times, 1)) return;
    const float *x = r.x.data;
    float *y = r.y.data;
    qy_fill(y, 1, r.y.count);
    FOR_EACH_TERM(&r, y[o] *= x[i])
}

// The product of all factors but x, from the count of zeros and the product of the rest.
static float product_without(float x, float zeros, float rest) {
    if (x == 0) return zeros == 1 ? rest : 0;
    return zeros == 0 ? rest / x : 0;
}

static void prod_grad(const qy_call *c) {
    const reduction r = reduction_of(c);
    const float *x = r.x.data, *dy = r.dy.data;
    float *dx = r.dx.data, *zeros = c->scratch, *rest = zeros + r.y.count;
    if (!dx) return;
    qy_fill(zeros, 0, r.y.count);
    qy_fill(rest, 1, r.y.count);
    FOR_EACH_TERM(&r, zeros[o] += x[i] == 0; rest[o] *= x[i] == 0 ? 1 : x[i])
    FOR_EACH_TERM(&r, dx[i] += dy[o] * product_without(x[i], zeros[o], rest[o]))
}

// The extreme of no integers is the far end of their type.
static int64_t highest_of(qy_dtype dtype) {
    const bool is_signed = dtype <= QY_I8 || dtype == QY_U64; // the latter, as it is held
    return dtype == QY_BOOL ? 1
                            : (int64_t)(UINT64_MAX >> (64 - 8 * qy_stored_size(dtype) + is_signed));
}

static void max_eval(const qy_call *c) {
    const reduction r = reduction_of(c);
    const int64_t lowest = r.x.dtype <= QY_I8 ? -highest_of(r.x.dtype) - 1 : 0;
    if (!reduce_integers(&r, lowest, larger, 1)) qy_find_extreme(&r.y, 1, &r.x);
}

static void min_eval(const qy_call *c) {
    const reduction r = reduction_of(c);
    if (!reduce_integers(&r, highest_of(r.x.dtype), smaller, 1)) qy_find_extreme(&r.y, -1, &r.x);
}

QY_PAIRWISE(is_equal, a == b ? 1 : 0)

// Equal extremes share the gradient, as in PyTorch's amax. They are found again, since the output
// may have been rounded to a grid.
static void extreme_grad(const qy_call *c, float sign) {
    const reduction r = reduction_of(c);
    float *spare = c->scratch;
    const qy_tensor extremes = qy_take_floats(&spare, r.y.shape);
    const qy_tensor shares = qy_take_floats(&spare, r.y.shape);
    const qy_tensor one = qy_floats((qy_shape){0}, &(float){1});
    qy_find_extreme(&extremes, sign, &r.x);
    qy_fill(shares.data, 0, shares.count);
    qy_accumulate_zip(is_equal, &shares, &r.x, &extremes, &one);
    qy_zip(ratio_or_zero, &shares, &r.dy, &shares);
    qy_accumulate_zip(is_equal, &r.dx, &r.x, &extremes, &shares);
}

static void max_grad(const qy_call *c) { extreme_grad(c, 1); }
static void min_grad(const qy_call *c) { extreme_grad(c, -1); }

#define REDUCTION(op, more_traits, ...)                                                            \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 1,                                                         \
                              .max_in = 1,                                                         \
                              .attrs_size = sizeof(qy_reduce_attrs),                               \
                              .traits = QY_REDUCES | (more_traits),                                \
                              .permute = permute,                                                  \
                              __VA_ARGS__}

REDUCTION(reduce_sum, 0, .infer = infer, .eval = sum_eval, .grad = sum_grad);
REDUCTION(reduce_mean, QY_STAYS_WITHIN | QY_HOMOGENEOUS, .infer = infer, .eval = mean_eval,
          .grad = mean_grad);
REDUCTION(reduce_l2, 0, .infer = infer, .eval = l2_eval, .grad = l2_grad);
REDUCTION(reduce_prod, 0, .infer = infer, .scratch = scratch, .eval = prod_eval, .grad = prod_grad);
REDUCTION(reduce_max, QY_SELECTS | QY_TAKES_MAX, .infer = infer, .scratch = scratch,
          .eval = max_eval, .grad = max_grad);
REDUCTION(reduce_min, QY_SELECTS | QY_TAKES_MIN, .infer = infer, .scratch = scratch,
          .eval = min_eval, .grad = min_grad);

static qy_status arg_infer(qy_node *node, qy_error *err) {
    const unsigned axes = ((const qy_reduce_attrs *)node->attrs)->axes;
    QY_TRY(infer_as(node, QY_I64, err));
    if (__builtin_popcount(axes) != 1)
        return qy_fail(err, QY_INVALID_MODEL, "exactly one axis must be given");
    if (node->in[0]->shape.dim[__builtin_ctz(axes)] == 0)
        return qy_fail(err, QY_INVALID_MODEL, "the axis to search is empty");
    return QY_OK;
}

// The sign of x[i] - x[j].
static int compare(const qy_tensor *x, int64_t i, int64_t j) {
    const float *floats = x->data;
    const int64_t *integers = x->data;
    if (qy_is_float(x->dtype)) return (floats[i] > floats[j]) - (floats[i] < floats[j]);
    return (integers[i] > integers[j]) - (integers[i] < integers[j]);
}

static void arg_eval(const qy_call *c, int sign) {
    const qy_reduce_attrs *a = c->attrs;
    const qy_lines l = qy_lines_along(&c->in[0].shape, __builtin_ctz(a->axes));
    for (int64_t o = 0; o < l.outer * l.inner; o++) {
        const int64_t start = o / l.inner * l.size * l.inner + o % l.inner;
        int64_t best = 0;
        for (int64_t k = 1; k < l.size; k++) {
            const int lead = sign * compare(c->in, start + k * l.inner, start + best * l.inner);
            if (lead > 0 || (lead == 0 && a->last_index)) best = k;
        }
        ((int64_t *)c->out[0].data)[o] = best;
    }
}

static void arg_max_eval(const qy_call *c) { arg_eval(c, 1); }
static void arg_min_eval(const qy_call *c) { arg_eval(c, -1); }

REDUCTION(arg_max, QY_TAKES_MAX, .infer = arg_infer, .eval = arg_max_eval);
REDUCTION(arg_min, QY_TAKES_MIN, .infer = arg_infer, .eval = arg_min_eval);
