// Convolution and its transpose, written plainly: these are the oracles for the executor's kernels.
// Both join the same pairs of elements through each tap; they differ in which side the window
// slides over.
#include "ops/arrays.h"
#include "ops/window.h"

static bool is_transposed(const qy_node *node) { return node->op == &qy_op_conv_transpose; }

static qy_status check_channels(const qy_shape *x, const qy_shape *w, int64_t groups,
                                qy_error *err) {
    if (groups < 1 || x->dim[1] % groups || w->dim[0] % groups)
        return qy_fail(err, QY_INVALID_MODEL,
                       "cannot split %" PRId64 " input and %" PRId64
                       " output channels into %" PRId64 " groups",
                       x->dim[1], w->dim[0], groups);
    if (x->dim[1] / groups != w->dim[1])
        return qy_fail(err, QY_INVALID_MODEL,
                       "the input %s has %" PRId64 " channels in each group, but the weight %s "
                       "takes %" PRId64,
                       qy_shape_text(x).text, x->dim[1] / groups, qy_shape_text(w).text, w->dim[1]);
    if (qy_shape_count(w) == 0) return qy_fail(err, QY_INVALID_MODEL, "the weight is empty");
    return QY_OK;
}

static qy_status infer(qy_node *node, qy_error *err) {
    qy_window_attrs *a = node->attrs;
    const qy_value *x = node->in[0], *w = node->in[1];
    QY_TRY(qy_need_float(x, "the input", err));
    QY_TRY(qy_need_float(w, "the weight", err));
    QY_TRY(qy_need_rank(x, "the input", 3, QY_MAX_RANK, err));
    QY_TRY(qy_need_rank(w, "the weight", x->shape.rank, x->shape.rank, err));
    QY_TRY(check_channels(&x->shape, &w->shape, a->groups, err));
    QY_TRY(qy_need_floats(node->in[2], "the bias", QY_SHAPE(w->shape.dim[0]), err));
    for (int i = 0; i < QY_MIN(a->rank, QY_MAX_SPATIAL); i++) a->kernel[i] = w->shape.dim[2 + i];
    qy_shape shape = x->shape;
    shape.dim[1] = w->shape.dim[0];
    if (is_transposed(node))
        QY_TRY(qy_infer_transposed_window(a, &x->shape, &shape, err));
    else
        QY_TRY(qy_infer_window(a, &x->shape, &shape, err));
    return qy_set_result(node, QY_F32, shape, err);
}

// Weight `w` joins `count` elements of the input, from `x` on, with as many of the output.
typedef struct {
    int64_t w, x, x_step, y, y_step, count;
} link;

typedef void visitor(const qy_call *c, link l);

// `origin` has the first tap of the kernel, and the first elements of the two planes.
static void visit_plane(const qy_call *c, const qy_plane *plane, bool transposed, link origin,
                        visitor *visit) {
    const int64_t stride = plane->across.stride;
    for (int64_t row = 0; row < plane->down.positions; row++) {
        for (int64_t tap = 0; tap < plane->taps; tap++) {
            const qy_stripe s = qy_stripe_of(plane, row, tap);
            const int64_t w = origin.w + tap, over = row * plane->across.positions + s.first;
            if (s.count == 0) continue;
            if (transposed)
                visit(c, (link){w, origin.x + over, 1, origin.y + s.under, stride, s.count});
            else
                visit(c, (link){w, origin.x + s.under, stride, origin.y + over, 1, s.count});
        }
    }
}

static void visit_links(const qy_call *c, bool transposed, visitor *visit) {
    const qy_window_attrs *a = c->attrs;
    const qy_shape *x = &c->in[0].shape, *y = &c->out[0].shape;
    const qy_plane plane = transposed ? qy_plane_make(a, y, x) : qy_plane_make(a, x, y);
    const int64_t fan_in = x->dim[1] / a->groups, fan_out = y->dim[1] / a->groups;
    for (int64_t n = 0; n < x->dim[0]; n++) {
        for (int64_t o = 0; o < y->dim[1]; o++) {
            for (int64_t i = 0; i < fan_in; i++) {
                const link origin = {
                    .w = (o * fan_in + i) * plane.taps,
                    .x = (n * x->dim[1] + o / fan_out * fan_in + i) * qy_stride(x, 1),
                    .y = (n * y->dim[1] + o) * qy_stride(y, 1),
                };
                visit_plane(c, &plane, transposed, origin, visit);
            }
        }
    }
}

static void forward(const qy_call *c, link l) {
    const float *x = c->in[0].data, *w = c->in[1].data;
    qy_add_strided((float *)c->out[0].data + l.y, l.y_step, w[l.w], x + l.x, l.x_step, l.count);
}

static void backward(const qy_call *c, link l) {
    const float *x = c->in[0].data, *w = c->in[1].data, *dy = c->out[0].grad;
    float *dx = c->in[0].grad, *dw = c->in[1].grad;
    if (dx) qy_add_strided(dx + l.x, l.x_step, w[l.w], dy + l.y, l.y_step, l.count);
    for (int64_t i = 0; dw && i < l.count; i++)
        dw[l.w] += x[l.x + i * l.x_step] * dy[l.y + i * l.y_step];
}

// [channels, 1...], which broadcasts against the output.
static qy_shape bias_shape(const qy_shape *y) { return qy_collapse(y, ~2U); }

static void eval(const qy_call *c, bool transposed) {
    qy_fill(c->out[0].data, 0, c->out[0].count);
    visit_links(c, transposed, forward);
    const qy_tensor bias = qy_floats(bias_shape(&c->out[0].shape), qy_operand(c, 2).data);
    if (bias.data) qy_accumulate(c->out, 1, &bias);
}

static void grad(const qy_call *c, bool transposed) {
    visit_links(c, transposed, backward);
    const qy_tensor dy = qy_grad_of(c->out);
    const qy_tensor db = qy_floats(bias_shape(&dy.shape), qy_operand(c, 2).grad);
    qy_accumulate(&db, 1, &dy);
}

static int64_t macs(const qy_node *node) {
    const qy_shape *over = is_transposed(node) ? &node->in[0]->shape : &node->out[0]->shape;
    return over->dim[0] * qy_stride(over, 1) * (int64_t)qy_value_count(node->in[1]);
}

#define CONVOLUTION(op, transposed)                                                                \
    static void op##_eval(const qy_call *c) { eval(c, transposed); }                               \
    static void op##_grad(const qy_call *c) { grad(c, transposed); }                               \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 2,                                                         \
                              .max_in = 3,                                                         \
                              .attrs_size = sizeof(qy_window_attrs),                               \
                              .roles = {QY_ACTIVATION, QY_WEIGHT, QY_BIAS},                        \
                              .traits = QY_SLIDES | QY_PRODUCT,                                    \
                              .channel_axis = 1,                                                   \
                              .parameters = 1 << 1 | 1 << 2,                                       \
                              .infer = infer,                                                      \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              .macs = macs}

CONVOLUTION(conv, false);
CONVOLUTION(conv_transpose, true);
