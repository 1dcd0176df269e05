// Max and average pooling. Either layout is a stack of planes whose pixels hold `depth` numbers:
// one with channels first, and all the channels with channels last. The output is made a row at a
// time, tap by tap.
#include "ops/rows.h"
#include "ops/window.h"

static qy_status infer(qy_node *node, qy_error *err) {
    const qy_value *x = node->in[0];
    qy_shape shape = x->shape;
    QY_TRY(qy_need_float(x, "the input", err));
    QY_TRY(qy_infer_window(node->attrs, &x->shape, &shape, err));
    return qy_set_result(node, QY_F32, shape, err);
}

// One row of the output.
typedef struct {
    qy_plane plane;
    int64_t depth, index, length;
    int64_t x, y; // where its plane starts in the input, and where it starts in the output
} row;

static void visit_rows(const qy_call *c, void (*visit)(const qy_call *c, const row *r)) {
    const qy_window_attrs *a = c->attrs;
    const qy_shape *y = &c->out[0].shape;
    row r = {.plane = qy_plane_make(a, &c->in[0].shape, y)};
    r.depth = a->channels_last ? y->dim[y->rank - 1] : 1;
    r.length = r.plane.across.positions * r.depth;
    for (; r.y < (int64_t)c->out[0].count; r.x += r.plane.size * r.depth)
        for (r.index = 0; r.index < r.plane.down.positions; r.index++, r.y += r.length)
            visit(c, &r);
}

// Runs `statement` for each element `o` of the row and each element `i` of the plane in its window,
// tap after tap. Each branch has an innermost loop that vectorises.
#define FOR_EACH_PAIR(r, statement)                                                                \
    for (int64_t tap = 0; tap < (r)->plane.taps; tap++) {                                          \
        const qy_stripe s = qy_stripe_of(&(r)->plane, (r)->index, tap);                            \
        const int64_t depth = (r)->depth, stride = (r)->plane.across.stride;                       \
        if (depth == 1) {                                                                          \
            for (int64_t p = 0; p < s.count; p++) {                                                \
                const int64_t o = s.first + p, i = s.under + p * stride;                           \
                statement;                                                                         \
            }                                                                                      \
            continue;                                                                              \
        }                                                                                          \
        for (int64_t p = 0; p < s.count; p++) {                                                    \
            for (int64_t d = 0; d < depth; d++) {                                                  \
                const int64_t o = (s.first + p) * depth + d;                                       \
                const int64_t i = (s.under + p * stride) * depth + d;                              \
                statement;                                                                         \
            }                                                                                      \
        }                                                                                          \
    }

QY_WIDE static void find_maxima(const row *r, const float *restrict x, float *restrict y) {
    qy_fill(y, -INFINITY, r->length);
    FOR_EACH_PAIR(r, y[o] = QY_MAX(x[i], y[o]))
}

static void max_forward(const qy_call *c, const row *r) {
    find_maxima(r, (const float *)c->in[0].data + r->x, (float *)c->out[0].data + r->y);
}

QY_INLINE void claim(float *dx, float *unclaimed, bool is_maximum) {
    const float share = is_maximum ? *unclaimed : 0;
    *dx += share;
    *unclaimed -= share;
}

QY_WIDE static void route(const row *r, const float *restrict x, const float *restrict maxima,
                          float *restrict unclaimed, float *restrict dx) {
    FOR_EACH_PAIR(r, claim(&dx[i], &unclaimed[o], x[i] == maxima[o]))
}

// The first of equal maxima takes the whole gradient, as in PyTorch. They are found again, since
// the output may have been rounded to a grid.
static void max_backward(const qy_call *c, const row *r) {
    const float *x = (const float *)c->in[0].data + r->x;
    float *maxima = c->scratch, *unclaimed = maxima + r->length;
    find_maxima(r, x, maxima);
    memcpy(unclaimed, c->out[0].grad + r->y, r->length * sizeof(float));
    route(r, x, maxima, unclaimed, c->in[0].grad + r->x);
}

// What lies past the padding, under `ceil_mode`, never counts.
static int64_t taps_counted(const qy_slide *s, int64_t position, bool count_padding) {
    if (count_padding) return qy_taps_within(s, position, -s->pad_begin, s->size + s->pad_end);
    return qy_taps_within(s, position, 0, s->size);
}

QY_WIDE static void divide_by_counts(const qy_window_attrs *a, const row *r, float *y) {
    const int64_t rows = taps_counted(&r->plane.down, r->index, a->count_padding);
    for (int64_t p = 0; p < r->plane.across.positions; p++) {
        const int64_t count = rows * taps_counted(&r->plane.across, p, a->count_padding);
        for (int64_t d = 0; d < r->depth; d++) y[p * r->depth + d] /= (float)QY_MAX(count, 1);
    }
}

QY_WIDE static void average_forward(const qy_call *c, const row *r) {
    const float *x = (const float *)c->in[0].data + r->x;
    float *y = (float *)c->out[0].data + r->y;
    qy_fill(y, 0, r->length);
    FOR_EACH_PAIR(r, y[o] += x[i])
    divide_by_counts(c->attrs, r, y);
}

QY_WIDE static void average_backward(const qy_call *c, const row *r) {
    float *dx = c->in[0].grad + r->x, *shares = c->scratch;
    memcpy(shares, c->out[0].grad + r->y, r->length * sizeof(float));
    divide_by_counts(c->attrs, r, shares);
    FOR_EACH_PAIR(r, dx[i] += shares[o])
}

// Two rows, in the layout that has the longer ones.
static size_t scratch(const qy_node *node) {
    const qy_shape *y = &node->out[0]->shape;
    return 2 * (size_t)(y->dim[1] * y->dim[y->rank - 1]) * sizeof(float);
}

static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    (void)node;
    ((qy_window_attrs *)attrs)->channels_last = true;
    return qy_is_channels_last(perm);
}

#define POOL(op, kind, its_traits)                                                                 \
    static void op##_eval(const qy_call *c) { visit_rows(c, kind##_forward); }                     \
    static void op##_grad(const qy_call *c) {                                                      \
        if (c->in[0].grad) visit_rows(c, kind##_backward);                                         \
    }                                                                                              \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 1,                                                         \
                              .max_in = 1,                                                         \
                              .attrs_size = sizeof(qy_window_attrs),                               \
                              .traits = QY_SLIDES | QY_HOMOGENEOUS | (its_traits),                 \
                              .channel_axis = 1,                                                   \
                              .infer = infer,                                                      \
                              .scratch = scratch,                                                  \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              .permute = permute}

POOL(max_pool, max, QY_SELECTS | QY_TAKES_MAX);
POOL(avg_pool, average, QY_STAYS_WITHIN);
