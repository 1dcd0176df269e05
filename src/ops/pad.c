// Adds elements at the ends of axes: a constant, or copies of the input. Negative padding crops,
// and does so first.
#include "ops/infer.h"
#include "ops/rows.h"
#include "ops/walk.h"

// How many of `size` elements along an axis are left after cropping; perhaps fewer than none.
static int64_t kept_of(const qy_pad_attrs *a, int axis, int64_t size) {
    return size + QY_MIN(a->begin[axis], 0) + QY_MIN(a->end[axis], 0);
}

static bool is_sane(int64_t padding) {
    return padding >= -QY_MAX_ELEMENTS && padding <= QY_MAX_ELEMENTS;
}

// A constant fills in even where one end is cropped past the other; copies need an original.
static bool can_pad(const qy_pad_attrs *a, int axis, int64_t size) {
    const int64_t padded = size + a->begin[axis] + a->end[axis];
    return padded == 0 ||
           (padded > 0 && (a->mode == QY_PAD_CONSTANT || kept_of(a, axis, size) > 0));
}

static qy_status infer(qy_node *node, qy_error *err) {
    qy_pad_attrs *a = node->attrs;
    const qy_shape *x = &node->in[0]->shape;
    qy_shape shape = *x;
    qy_extent pads;
    QY_TRY(qy_read_extent(node->in[1], "the padding", 2 * x->rank, &pads, err));
    for (int axis = 0; axis < x->rank; axis++) {
        const int64_t begin = a->begin[axis] = pads.at[axis];
        const int64_t end = a->end[axis] = pads.at[x->rank + axis];
        if (!is_sane(begin) || !is_sane(end) || !can_pad(a, axis, x->dim[axis]))
            return qy_fail(err, QY_INVALID_MODEL,
                           "cannot pad axis %d of %s by %" PRId64 " and %" PRId64, axis,
                           qy_shape_text(x).text, begin, end);
        shape.dim[axis] += begin + end;
    }
    return qy_set_result(node, node->in[0]->dtype, shape, err);
}

static int64_t modulo(int64_t a, int64_t n) { return (a % n + n) % n; }

// Which of `n` elements position `i` shows, which may lie outside them; -1 for the constant.
static int64_t source_of(qy_pad_mode mode, int64_t i, int64_t n) {
    if (i >= 0 && i < n) return i;
    if (mode == QY_PAD_CONSTANT) return -1;
    if (mode == QY_PAD_WRAP) return modulo(i, n);
    if (mode == QY_PAD_EDGE || n == 1) return QY_CLAMP(i, 0, n - 1);
    const int64_t phase = modulo(i, 2 * (n - 1));
    return phase < n ? phase : 2 * (n - 1) - phase;
}

// `count` output elements from `y` on show the input's from `x` on, or the constant if that is -1.
typedef void visitor(const qy_call *c, int64_t y, int64_t x, int64_t count);

// One past the last axis with padding. Whole blocks of the axes after it move as they are.
static int padded_rank(const qy_call *c) {
    const qy_pad_attrs *a = c->attrs;
    int rank = c->in[0].shape.rank;
    while (rank > 0 && a->begin[rank - 1] == 0 && a->end[rank - 1] == 0) rank--;
    return rank;
}

static void visit_axis(const qy_call *c, int axis, int last, int64_t y, int64_t x, visitor *visit) {
    const qy_pad_attrs *a = c->attrs;
    const qy_shape *from = &c->in[0].shape, *to = &c->out[0].shape;
    const int64_t x_stride = qy_stride(from, axis), y_stride = qy_stride(to, axis);
    const int64_t before = QY_MAX(a->begin[axis], 0), kept = kept_of(a, axis, from->dim[axis]);
    x += QY_MAX(-a->begin[axis], 0) * x_stride;
    for (int64_t i = 0, run; i < to->dim[axis]; i += run) {
        const int64_t source = source_of(a->mode, i - before, kept);
        run = axis == last && i == before && kept > 0 ? kept : 1;
        if (source < 0)
            visit(c, y + i * y_stride, -1, y_stride);
        else if (axis == last)
            visit(c, y + i * y_stride, x + source * x_stride, run * y_stride);
        else
            visit_axis(c, axis + 1, last, y + i * y_stride, x + source * x_stride, visit);
    }
}

static void visit_runs(const qy_call *c, visitor *visit) {
    const int rank = padded_rank(c);
    if (rank == 0 || c->out[0].count == 0)
        visit(c, 0, 0, c->out[0].count);
    else
        visit_axis(c, 0, rank - 1, 0, 0, visit);
}

static void forward(const qy_call *c, int64_t y, int64_t x, int64_t count) {
    const float value = ((const qy_pad_attrs *)c->attrs)->value;
    const qy_tensor *out = c->out;
    if (x >= 0)
        qy_copy_elements(out, y, c->in, x, count);
    else if (qy_is_float(out->dtype))
        qy_fill((float *)out->data + y, value, count);
    else
        for (int64_t i = 0; i < count; i++) ((int64_t *)out->data)[y + i] = qy_to_integer(value);
}

static void backward(const qy_call *c, int64_t y, int64_t x, int64_t count) {
    if (x >= 0) qy_add_scaled(c->in[0].grad + x, 1, c->out[0].grad + y, count);
}

static void eval(const qy_call *c) { visit_runs(c, forward); }

static void grad(const qy_call *c) {
    if (c->in[0].grad) visit_runs(c, backward);
}

static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    const qy_pad_attrs *old = node->attrs;
    qy_pad_attrs *a = attrs;
    for (int i = 0; i < perm->rank; i++) {
        a->begin[i] = old->begin[perm->axis[i]];
        a->end[i] = old->end[perm->axis[i]];
    }
    return true;
}

static float padding(const qy_node *node) {
    const qy_pad_attrs *a = node->attrs;
    return a->mode == QY_PAD_CONSTANT ? a->value : 0;
}

// Not QY_SELECTS: the constant need not lie on the input's grid.
const qy_op qy_op_pad = {
    .name = "pad",
    .min_in = 2,
    .max_in = 2,
    .attrs_size = sizeof(qy_pad_attrs),
    .roles = {QY_ACTIVATION, QY_EXTENT},
    .traits = QY_PICKS,
    .padding = padding,
    .infer = infer,
    .eval = eval,
    .grad = grad,
    .permute = permute,
};
