// ONNX's Resize, one axis after another; resample.c has the weights for each. The gradient takes
// the same steps backward, each transposed.
#include "ops/infer.h"
#include "ops/resample.h"
#include "ops/rows.h"
#include "ops/walk.h"

enum { X, ROI, SCALES, SIZES };

// Exporters write an empty tensor for an operand that they leave out.
static bool is_given(const qy_value *value) { return value && qy_value_count(value) > 0; }

static qy_status read_floats(const qy_value *value, const char *what, int count, const float **out,
                             qy_error *err) {
    QY_TRY(qy_need_floats(value, what, QY_SHAPE(count), err));
    QY_TRY(qy_need_known(value, what, err));
    *out = value->data;
    return QY_OK;
}

static qy_status read_roi(const qy_node *node, qy_error *err) {
    qy_resize_attrs *a = node->attrs;
    const int rank = node->in[X]->shape.rank;
    const float *roi = NULL;
    if (a->coordinates == QY_TF_CROP_AND_RESIZE && is_given(node->in[ROI]))
        QY_TRY(read_floats(node->in[ROI], "the region", 2 * rank, &roi, err));
    for (int axis = 0; axis < rank; axis++) {
        a->roi_begin[axis] = roi ? roi[axis] : 0;
        a->roi_end[axis] = roi ? roi[rank + axis] : 1;
    }
    return QY_OK;
}

static qy_status apply_scales(const qy_node *node, qy_shape *shape, qy_error *err) {
    qy_resize_attrs *a = node->attrs;
    const float *scales;
    QY_TRY(read_floats(node->in[SCALES], "the scales", shape->rank, &scales, err));
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!(scales[axis] > 0))
            return qy_fail(err, QY_INVALID_MODEL, "a scale must be positive, not %g", scales[axis]);
        a->scale[axis] = scales[axis];
        shape->dim[axis] = qy_to_integer((float)shape->dim[axis] * scales[axis]);
    }
    return QY_OK;
}

// Gives the axes that `aspect` governs one scale, and the sizes that follow from it.
static void keep_aspect(qy_resize_attrs *a, const qy_shape *x, qy_shape *shape) {
    double scale = NAN;
    for (int axis = 0; axis < x->rank; axis++)
        if (a->aspect_axes >> axis & 1)
            scale = (a->aspect == QY_NOT_LARGER ? fmin : fmax)(scale, a->scale[axis]);
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(a->aspect_axes >> axis & 1)) continue;
        a->scale[axis] = scale;
        shape->dim[axis] = qy_to_integer(scale * (double)x->dim[axis] + 0.5);
    }
}

static qy_status apply_sizes(const qy_node *node, qy_shape *shape, qy_error *err) {
    qy_resize_attrs *a = node->attrs;
    const qy_shape *x = &node->in[X]->shape;
    qy_extent sizes;
    QY_TRY(qy_read_extent(node->in[SIZES], "the sizes", x->rank, &sizes, err));
    for (int axis = 0; axis < x->rank; axis++) {
        if (x->dim[axis] == 0 && sizes.at[axis] != 0)
            return qy_fail(err, QY_INVALID_MODEL, "cannot enlarge axis %d, which is empty", axis);
        a->scale[axis] = x->dim[axis] ? (double)sizes.at[axis] / (double)x->dim[axis] : 1;
        shape->dim[axis] = sizes.at[axis];
    }
    if (a->aspect != QY_STRETCH) keep_aspect(a, x, shape);
    return QY_OK;
}

static qy_status infer(qy_node *node, qy_error *err) {
    const qy_value *x = node->in[X];
    if (((const qy_resize_attrs *)node->attrs)->mode != QY_RESIZE_NEAREST)
        QY_TRY(qy_need_float(x, "an input to interpolate", err));
    if (is_given(node->in[SCALES]) == is_given(node->in[SIZES]))
        return qy_fail(err, QY_INVALID_MODEL, "either scales or sizes must be given");
    qy_shape shape = x->shape;
    QY_TRY(read_roi(node, err));
    QY_TRY((is_given(node->in[SCALES]) ? apply_scales : apply_sizes)(node, &shape, err));
    return qy_set_result(node, x->dtype, shape, err);
}

// Step k resizes shapes[k] to shapes[k + 1]. The scratch holds two buffers, in which the results
// between steps alternate, and then one step's taps.
typedef struct {
    int count;
    qy_resampling steps[QY_MAX_RANK];
    qy_shape shapes[QY_MAX_RANK + 1];
    size_t buffer_size, taps_size; // in bytes
} schedule;

static void add_step(schedule *s, qy_resampling step) {
    const size_t taps = (size_t)(step.to * qy_resampling_width(&step));
    s->taps_size = QY_MAX(s->taps_size, taps * sizeof(qy_resampling_tap));
    s->shapes[s->count + 1] = s->shapes[s->count];
    s->shapes[s->count + 1].dim[step.axis] = step.to;
    s->steps[s->count++] = step;
}

// Axes shrink before any grows, so that nothing between steps is larger than both ends; and the
// innermost axis, whose step is the slowest, is resized where the tensor is smallest.
static schedule schedule_of(const qy_resize_attrs *a, const qy_shape *x, const qy_shape *y,
                            qy_dtype dtype) {
    schedule s = {.shapes = {*x}};
    if (qy_shape_count(y) == 0) return s;
    for (int k = 0; k < 2 * x->rank; k++) {
        const bool shrinking = k < x->rank;
        const int axis = shrinking ? k : 2 * x->rank - 1 - k;
        const qy_resampling step = {a, axis, x->dim[axis], y->dim[axis]};
        if ((step.to < step.from) == shrinking && !qy_resampling_is_identity(&step))
            add_step(&s, step);
    }
    if (s.count > 1)
        s.buffer_size = QY_MAX(qy_shape_count(x), qy_shape_count(y)) * qy_element_size(dtype);
    return s;
}

static size_t scratch(const qy_node *node) {
    const qy_value *x = node->in[X];
    const schedule s = schedule_of(node->attrs, &x->shape, &node->out[0]->shape, x->dtype);
    return 2 * s.buffer_size + s.taps_size;
}

// What step k reads, and step k - 1 writes. In a buffer, data and gradient take turns.
static qy_tensor stage(const qy_call *c, const schedule *s, int k) {
    if (k == 0) return c->in[X];
    if (k == s->count) return c->out[0];
    void *buffer = (char *)c->scratch + k % 2 * s->buffer_size;
    return (qy_tensor){c->in[X].dtype, s->shapes[k], qy_shape_count(&s->shapes[k]), buffer, buffer};
}

typedef struct {
    qy_tensor x, y;
    int64_t outer, from, to, inner, width;
    const qy_resampling_tap *taps;
} pass;

static pass prepare(const qy_call *c, const schedule *s, int k) {
    const qy_resampling *step = &s->steps[k];
    const qy_lines lines = qy_lines_along(&s->shapes[k], step->axis);
    qy_resampling_tap *taps = (qy_resampling_tap *)((char *)c->scratch + 2 * s->buffer_size);
    qy_resampling_taps(step, taps);
    return (pass){stage(c, s, k), stage(c, s, k + 1),        lines.outer, step->from, step->to,
                  lines.inner,    qy_resampling_width(step), taps};
}

static void extrapolate(const pass *p, int64_t y, float value) {
    if (qy_is_float(p->y.dtype))
        qy_fill((float *)p->y.data + y, value, p->inner);
    else
        for (int64_t i = 0; i < p->inner; i++) ((int64_t *)p->y.data)[y + i] = qy_to_integer(value);
}

// Skips unused taps, which may lie on an infinity.
QY_INLINE void add_weighted(float *y, float weight, const float *x, int64_t n) {
    if (weight == 0) return;
    if (n == 1)
        *y += weight * *x;
    else
        for (int64_t i = 0; i < n; i++) y[i] += weight * x[i];
}

QY_WIDE static void forward(const pass *p, float extrapolation) {
    if (p->width > 1) qy_fill(p->y.data, 0, p->y.count);
    for (int64_t o = 0, y = 0; o < p->outer; o++) {
        const int64_t x = o * p->from * p->inner;
        for (int64_t i = 0; i < p->to; i++, y += p->inner) {
            const qy_resampling_tap *taps = p->taps + i * p->width;
            if (taps->index < 0)
                extrapolate(p, y, extrapolation);
            else if (p->width == 1)
                qy_copy_elements(&p->y, y, &p->x, x + taps->index * p->inner, p->inner);
            else
                for (int64_t t = 0; t < p->width; t++)
                    add_weighted((float *)p->y.data + y, taps[t].weight,
                                 (float *)p->x.data + x + taps[t].index * p->inner, p->inner);
        }
    }
}

QY_WIDE static void backward(const pass *p) {
    const float *dy = p->y.grad;
    for (int64_t o = 0; o < p->outer; o++) {
        float *dx = p->x.grad + o * p->from * p->inner;
        for (int64_t i = 0; i < p->to; i++, dy += p->inner) {
            const qy_resampling_tap *taps = p->taps + i * p->width;
            for (int64_t t = 0; t < p->width && taps->index >= 0; t++)
                add_weighted(dx + taps[t].index * p->inner, taps[t].weight, dy, p->inner);
        }
    }
}

static void eval(const qy_call *c) {
    const qy_resize_attrs *a = c->attrs;
    const schedule s = schedule_of(a, &c->in[X].shape, &c->out[0].shape, c->in[X].dtype);
    if (s.count == 0) qy_copy_elements(c->out, 0, &c->in[X], 0, c->out[0].count);
    for (int k = 0; k < s.count; k++) {
        const pass p = prepare(c, &s, k);
        forward(&p, a->extrapolation);
    }
}

static void grad(const qy_call *c) {
    if (!c->in[X].grad) return;
    const schedule s = schedule_of(c->attrs, &c->in[X].shape, &c->out[0].shape, QY_F32);
    if (s.count == 0) qy_add_scaled(c->in[X].grad, 1, c->out[0].grad, c->out[0].count);
    for (int k = s.count - 1; k >= 0; k--) {
        const pass p = prepare(c, &s, k);
        if (k > 0) qy_fill(p.x.grad, 0, p.x.count);
        backward(&p);
    }
}

static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    const qy_resize_attrs *old = node->attrs;
    qy_resize_attrs *a = attrs;
    for (int i = 0; i < perm->rank; i++) {
        a->scale[i] = old->scale[perm->axis[i]];
        a->roi_begin[i] = old->roi_begin[perm->axis[i]];
        a->roi_end[i] = old->roi_end[perm->axis[i]];
    }
    a->aspect_axes = qy_permute_axes(old->aspect_axes, perm);
    return true;
}

// A cubic overshoots its inputs, and extrapolation brings in a number of its own.
static unsigned more_traits(const qy_node *node) {
    const qy_resize_attrs *a = node->attrs;
    if (a->extrapolation != 0) return 0;
    if (a->mode == QY_RESIZE_CUBIC) return QY_HOMOGENEOUS;
    return QY_HOMOGENEOUS | (a->mode == QY_RESIZE_NEAREST ? QY_PICKS : QY_STAYS_WITHIN);
}

const qy_op qy_op_resize = {
    .name = "resize",
    .min_in = 1,
    .max_in = 4,
    .attrs_size = sizeof(qy_resize_attrs),
    .roles = {QY_ACTIVATION, QY_EXTENT, QY_EXTENT, QY_EXTENT},
    .more_traits = more_traits,
    .infer = infer,
    .scratch = scratch,
    .eval = eval,
    .grad = grad,
    .permute = permute,
};
