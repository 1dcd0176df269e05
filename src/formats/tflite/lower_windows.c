// TFLite's windows are 2-D, and are padded as SAME or not at all. Its transposed convolution has no
// groups or dilation, its blocks have one order, and its resize has three ways to place pixels.
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "formats/tflite/lower.h"
#include "passes/resize.h"

// A node with a window, seen as 2-D.
typedef struct {
    const qy_node *node;
    qy_window_attrs attrs;
    qy_value *x, *weight;
    qy_shape out;
} window;

static qy_shape as_picture(const qy_shape *shape) {
    return shape->rank == 3 ? QY_SHAPE(shape->dim[0], shape->dim[1], 1, shape->dim[2]) : *shape;
}

static window window_of(qy_builder *b, const qy_node *node) {
    const qy_window_attrs *old = node->attrs;
    window w = {node, qy_window_make(2), .out = as_picture(&node->out[0]->shape)};
    w.attrs.groups = old->groups;
    w.attrs.kernel[0] = 1;
    for (int from = 0, to = 2 - old->rank; from < old->rank; from++, to++) {
        w.attrs.kernel[to] = old->kernel[from];
        w.attrs.stride[to] = old->stride[from];
        w.attrs.dilation[to] = old->kernel[from] > 1 ? old->dilation[from] : 1;
        w.attrs.pad_begin[to] = old->pad_begin[from];
        w.attrs.pad_end[to] = old->pad_end[from];
    }
    w.x = qy_reshaped(b, node->in[0], as_picture(&node->in[0]->shape));
    if (node->n_in > 1) w.weight = qy_reshaped(b, node->in[1], as_picture(&node->in[1]->shape));
    if (w.weight && qy_is_constant(w.weight)) w.weight->name = node->in[1]->name;
    return w;
}

static qy_value *apply(qy_builder *b, const window *w) {
    const qy_node *node = w->node;
    qy_value *in[] = {w->x, w->weight, node->n_in > 2 ? node->in[2] : NULL};
    qy_value *y = qy_apply(b, node->op, &w->attrs, in, node->n_in);
    if (y) y->name = node->out[0]->name;
    return qy_on_grid(b, y, node->out[0]->grid);
}

static int64_t span_of(const window *w, int i) {
    return (w->attrs.kernel[i] - 1) * w->attrs.dilation[i] + 1;
}

// How far the windows reach beyond the input, on both sides together.
static int64_t overhang(const window *w, int i) {
    return (w->out.dim[2 + i] - 1) * w->attrs.stride[i] + span_of(w, i) - w->x->shape.dim[2 + i];
}

static bool is_padded_as_same(const window *w) {
    for (int i = 0; i < 2; i++)
        if (w->out.dim[2 + i] != qy_ceil_div(w->x->shape.dim[2 + i], w->attrs.stride[i]) ||
            w->attrs.pad_begin[i] != QY_MAX(overhang(w, i), 0) / 2)
            return false;
    return true;
}

static bool is_padded(const window *w) {
    const qy_window_attrs *a = &w->attrs;
    return a->pad_begin[0] || a->pad_begin[1] || a->pad_end[0] || a->pad_end[1];
}

// Vela 5.2 merges a PAD into a convolution with long strides, and then fails. Joining one margin on
// as a constant keeps the two apart.
static qy_value *pad_apart(qy_builder *b, qy_value *x, qy_pad_attrs by) {
    const int axis = by.begin[2] || by.end[2] ? 2 : 3;
    const bool at_end = by.begin[axis] == 0;
    int64_t *margin = at_end ? &by.end[axis] : &by.begin[axis];
    const int64_t size = *margin;
    *margin = 0;
    x = qy_padded(b, x, &by);
    if (!x) return NULL;
    qy_shape shape = x->shape;
    shape.dim[axis] = size;
    qy_value *zeros = qy_on_grid(b, qy_constant(b, QY_F32, shape, NULL), x->grid);
    return qy_joined(b, (qy_value *[]){at_end ? x : zeros, at_end ? zeros : x}, 2, axis);
}

static void pad_beforehand(qy_builder *b, window *w, float value) {
    qy_pad_attrs by = {.value = value};
    for (int i = 0; i < 2; i++) {
        by.begin[2 + i] = w->attrs.pad_begin[i];
        by.end[2 + i] = w->attrs.pad_end[i];
        w->attrs.pad_begin[i] = w->attrs.pad_end[i] = 0;
    }
    const int64_t *stride = w->attrs.stride;
    if (w->node->op == &qy_op_conv && w->x->grid && (stride[0] > 3 || stride[1] > 3))
        w->x = pad_apart(b, w->x, by);
    else
        w->x = qy_padded(b, w->x, &by);
}

// On a grid of 1 / n, so that a factor of 1 is exact.
static qy_value *as_factors(qy_builder *b, qy_value *factors, const qy_grid *beside) {
    if (!factors || !beside) return factors;
    float largest = 1;
    for (size_t i = 0; i < qy_value_count(factors); i++)
        largest = fmaxf(largest, ((const float *)factors->data)[i]);
    const qy_format *format = &beside->format;
    const int32_t zero = format->bits == 8 ? format->lo : 0;
    const qy_qparams step = {1 / fmaxf(floorf((float)(format->hi - zero) / largest), 1), zero};
    const qy_grid grid = qy_tfl_grid(format->bits, &step);
    return qy_on_grid(b, factors, &grid);
}

// Any other average is one over whole windows, with zeros around the input, and a factor at each
// position for the taps that should not count. Both averages of a plane of ones tell those factors.
static qy_value *average_and_correct(qy_builder *b, window *w) {
    qy_shape plane = w->node->in[0]->shape;
    plane.dim[0] = plane.dim[1] = 1;
    qy_value *ones =
        QY_APPLY(b, &qy_op_expand, NULL, qy_scalar(b, 1), qy_ints(b, plane.dim, plane.rank));
    qy_value *wanted = QY_APPLY(b, &qy_op_avg_pool, w->node->attrs, ones);
    w->attrs.count_padding = true;
    qy_value *got =
        QY_APPLY(b, &qy_op_avg_pool, &w->attrs, qy_reshaped(b, ones, as_picture(&plane)));
    if (!got) return NULL;
    qy_value *factors = QY_APPLY(b, &qy_op_div, NULL, qy_reshaped(b, wanted, got->shape), got);

    const qy_grid *grid = w->node->out[0]->grid;
    pad_beforehand(b, w, 0);
    return qy_on_grid(b, QY_APPLY(b, &qy_op_mul, NULL, apply(b, w), as_factors(b, factors, grid)),
                      grid);
}

// An average that leaves its padding out is taken at every position, and then thinned out.
static qy_value *average_everywhere(qy_builder *b, window *w) {
    qy_window_attrs *a = &w->attrs;
    qy_slice_attrs from = {.step = {1, 1}};
    for (int i = 0; i < 2; i++) {
        from.start[2 + i] = (a->kernel[i] - 1) / 2 - a->pad_begin[i];
        from.step[2 + i] = a->stride[i];
        const int64_t last = from.start[2 + i] + (w->out.dim[2 + i] - 1) * a->stride[i];
        if (from.start[2 + i] < 0 || last >= w->x->shape.dim[2 + i])
            return average_and_correct(b, w);
    }
    for (int i = 0; i < 2; i++) {
        a->stride[i] = 1;
        a->pad_begin[i] = (a->kernel[i] - 1) / 2;
        a->pad_end[i] = a->kernel[i] / 2;
    }
    return qy_sliced(b, apply(b, w), &from, w->out);
}

static qy_value *slide(qy_builder *b, window *w) {
    const qy_op *op = w->node->op;
    const qy_window_attrs *old = w->node->attrs;
    if (op != &qy_op_conv && (w->attrs.dilation[0] > 1 || w->attrs.dilation[1] > 1))
        return qy_builder_fail(b, QY_UNSUPPORTED, "TFLite's pools have no dilation");
    const bool counts = op == &qy_op_avg_pool && old->count_padding && is_padded(w);
    bool overhangs = false; // the padding too, in ceil mode
    for (int i = 0; i < 2; i++) {
        const int64_t needed = QY_MAX(overhang(w, i) - w->attrs.pad_begin[i], 0);
        overhangs |= needed > w->attrs.pad_end[i];
        w->attrs.pad_end[i] = needed;
    }
    if (counts && overhangs) return average_and_correct(b, w);
    if (!is_padded(w) || (!counts && is_padded_as_same(w))) return apply(b, w);
    if (op == &qy_op_avg_pool && !counts) return average_everywhere(b, w);
    pad_beforehand(b, w, op == &qy_op_max_pool ? -FLT_MAX : 0);
    return apply(b, w);
}

// Fills in the zeros that groups and dilation leave out of a weight.
static void make_dense(qy_builder *b, window *w) {
    const qy_value *old = w->weight;
    const int64_t *dim = old->shape.dim, groups = w->attrs.groups;
    const qy_shape shape = QY_SHAPE(dim[0], dim[1] * groups, span_of(w, 0), span_of(w, 1));
    if (qy_shape_equal(&shape, &old->shape)) return;
    qy_value *dense = qy_is_constant(old)
                          ? qy_constant(b, QY_F32, shape, NULL)
                          : qy_builder_fail(b, QY_UNSUPPORTED,
                                            "with groups or dilation its weight must be constant");
    if (!dense) return;
    for (int64_t i = 0; i < (int64_t)qy_value_count(old); i++) {
        const int64_t column = i % dim[3], row = i / dim[3] % dim[2], filter = i / dim[3] / dim[2];
        const int64_t out = filter / dim[1];
        const int64_t in = out / (dim[0] / groups) * dim[1] + filter % dim[1];
        const int64_t line = (out * shape.dim[1] + in) * shape.dim[2] + row * w->attrs.dilation[0];
        qy_read_reals(old, (size_t)i, 1,
                      (float *)dense->data + line * shape.dim[3] + column * w->attrs.dilation[1]);
    }
    dense->name = old->name;
    w->weight = qy_on_grid(b, dense, old->grid);
    w->attrs.groups = w->attrs.dilation[0] = w->attrs.dilation[1] = 1;
}

// Unless the padding is SAME, the whole result is computed, and what is wanted is cut out of it.
static qy_value *spread(qy_builder *b, window *w) {
    make_dense(b, w);
    if (b->status != QY_OK) return NULL;
    qy_window_attrs *a = &w->attrs;
    int64_t spare[2];
    bool same = true;
    for (int i = 0; i < 2; i++) {
        const int64_t in = w->x->shape.dim[2 + i], out = w->out.dim[2 + i];
        spare[i] = (in - 1) * a->stride[i] + w->weight->shape.dim[2 + i] - out;
        same &= out == in * a->stride[i] && a->pad_begin[i] == QY_MAX(spare[i], 0) / 2;
        if (a->pad_begin[i] < 0)
            return qy_builder_fail(b, QY_UNSUPPORTED, "TFLite has no negative padding");
    }
    qy_slice_attrs from = {.step = {1, 1, 1, 1}};
    for (int i = 0; i < 2; i++) {
        const int64_t end = spare[i] - a->pad_begin[i];
        from.start[2 + i] = same ? 0 : a->pad_begin[i];
        a->pad_begin[i] -= from.start[2 + i];
        a->pad_end[i] = same ? QY_MAX(end, 0) : 0;
        a->output_padding[i] = QY_MAX(-end, 0);
    }
    return qy_sliced(b, apply(b, w), &from, w->out);
}

qy_value *qy_tfl_lower_window(qy_builder *b, const qy_node *node) {
    window w = window_of(b, node);
    if (b->status != QY_OK) return NULL;
    qy_value *y = w.weight && node->op == &qy_op_conv_transpose ? spread(b, &w) : slide(b, &w);
    return qy_reshaped(b, y, node->out[0]->shape);
}

// Turns the channels from `outer` groups of `inner` into `inner` groups of `outer`.
static qy_value *regroup(qy_builder *b, qy_value *x, int64_t outer, int64_t inner) {
    if (!x) return NULL;
    const qy_shape shape = x->shape;
    x = qy_reshaped(b, x, QY_SHAPE(shape.dim[0], outer, inner, shape.dim[2] * shape.dim[3]));
    return qy_reshaped(b, qy_transposed(b, x, (qy_perm){4, {0, 2, 1, 3}}), shape);
}

// The same for the rows of a weight or a bias, each with its step.
static qy_status regroup_rows(qy_builder *b, qy_node *layer, int operand, int64_t outer,
                              int64_t inner) {
    const qy_value *old = layer->in[operand];
    const size_t count = (size_t)(outer * inner), length = qy_value_count(old) / count;
    qy_value *rows = qy_constant(b, QY_F32, old->shape, NULL);
    qy_grid grid = old->grid ? *old->grid : (qy_grid){0};
    qy_qparams *steps;
    uint8_t *codes;
    const size_t bytes = old->grid ? length * qy_stored_size(old->code_type) : 0;
    QY_TRY(b->status);
    QY_NEW(steps, &b->graph->arena, count, b->err);
    QY_NEW(codes, &b->graph->arena, count * bytes, b->err);
    for (size_t to = 0; to < count; to++) {
        const size_t from = to % (size_t)outer * (size_t)inner + to / (size_t)outer;
        qy_read_reals(old, from * length, length, (float *)rows->data + to * length);
        if (!old->grid) continue;
        memcpy(codes + to * bytes, (const uint8_t *)old->codes + from * bytes, bytes);
        steps[to] = grid.qparams[from % grid.count];
    }
    grid.qparams = steps;
    if (old->grid) rows = qy_stored_codes(b, old->shape, &grid, old->code_type, codes);
    QY_TRY(b->status);
    rows->name = old->name;
    qy_set_operand(layer, operand, rows);
    return QY_OK;
}

// The convolution whose channels only `x` shows, perhaps through an activation, or NULL.
static qy_node *conv_behind(const qy_value *x) {
    for (; qy_sole_use(x) && x->producer; x = x->producer->in[0]) {
        qy_node *node = x->producer;
        if (qy_is_unary(node)) continue;
        const bool plain = node->op == &qy_op_conv && ((qy_window_attrs *)node->attrs)->groups == 1;
        return plain && qy_is_constant(node->in[1]) && (!node->in[2] || qy_is_constant(node->in[2]))
                   ? node
                   : NULL;
    }
    return NULL;
}

static qy_value *regroup_at_source(qy_builder *b, qy_value *x, int64_t outer, int64_t inner) {
    qy_node *conv = conv_behind(x);
    if (!conv || outer == 1 || qy_value_count(x) == 0) return regroup(b, x, outer, inner);
    for (int i = 1; i <= 2 && conv->in[i]; i++)
        qy_builder_note(b, regroup_rows(b, conv, i, outer, inner));
    return b->status == QY_OK ? x : NULL;
}

// The blocks as a transpose of rank 6, for data that TFLite's own operators do not take.
static qy_value *spell_block(qy_builder *b, qy_value *x, const qy_node *node, int64_t size) {
    const bool to_space = node->op == &qy_op_depth_to_space;
    const int64_t *deep = (to_space ? node->in[0] : node->out[0])->shape.dim;
    const qy_shape blocks = QY_SHAPE(deep[0], size, size, deep[1] / size / size, deep[2], deep[3]);
    const qy_perm out = {6, {0, 3, 4, 1, 5, 2}};
    x = qy_reshaped(b, x, to_space ? blocks : qy_shape_permute(&blocks, &out));
    x = qy_transposed(b, x, to_space ? out : qy_perm_inverse(&out));
    return qy_reshaped(b, x, node->out[0]->shape);
}

qy_value *qy_tfl_lower_block(qy_builder *b, const qy_node *node) {
    const qy_block_attrs *attrs = node->attrs;
    const bool to_space = node->op == &qy_op_depth_to_space;
    const int64_t area = attrs->block * attrs->block;
    const int64_t channels = (to_space ? node->out[0] : node->in[0])->shape.dim[1];
    qy_value *x = node->in[0];
    if (attrs->channel_major && to_space) x = regroup_at_source(b, x, channels, area);
    if (qy_tfl_version(qy_tfl_kind_for(node->op), node->in[0]->grid))
        x = qy_on_grid(b, QY_APPLY(b, node->op, &(qy_block_attrs){attrs->block}, x),
                       node->out[0]->grid);
    else
        x = spell_block(b, x, node, attrs->block);
    return attrs->channel_major && !to_space ? regroup(b, x, area, channels) : x;
}

static bool nearly_equal(const qy_value *x, const qy_value *y) {
    for (size_t i = 0; i < qy_value_count(x); i++)
        if (fabsf(((const float *)x->data)[i] - ((const float *)y->data)[i]) > 1e-3f) return false;
    return true;
}

// One channel of noise, resized as the node would and as each of TFLite's options would, tells
// which of those the node's many attributes come down to.
static bool find_bilinear(qy_builder *b, const qy_node *node, qy_resize_attrs *found) {
    const qy_resize_attrs *attrs = node->attrs;
    qy_shape shape = node->in[0]->shape, sizes = node->out[0]->shape;
    shape.dim[0] = shape.dim[1] = sizes.dim[0] = sizes.dim[1] = 1;
    qy_value *noise = qy_constant(b, QY_F32, shape, NULL);
    qy_random random = qy_random_make(0, 0);
    for (size_t i = 0; noise && i < qy_value_count(noise); i++)
        ((float *)noise->data)[i] = qy_random_uniform(&random);
    const qy_value *wanted = QY_APPLY(b, &qy_op_resize, attrs, noise, node->in[1], node->in[2],
                                      node->in[3] ? qy_ints(b, sizes.dim, sizes.rank) : NULL);
    noise = qy_reshaped(b, noise, as_picture(&shape));
    sizes = as_picture(&sizes);
    for (int option = 0; option < 3 && wanted; option++) {
        *found = qy_tfl_resize(true, option == 2, option == 1);
        const qy_value *got =
            QY_APPLY(b, &qy_op_resize, found, noise, NULL, NULL, qy_ints(b, sizes.dim, 4));
        if (got && qy_value_count(got) == qy_value_count(wanted) && nearly_equal(got, wanted))
            return true;
    }
    return false;
}

static bool find_nearest(const qy_node *node, qy_resize_attrs *found) {
    for (int option = 0; option < 3; option++) {
        *found = qy_tfl_resize(false, option == 2, option == 1);
        const qy_nearest_rule rule = qy_nearest_rule_for(node, found->coordinates);
        if (qy_resize_follows(node, &rule)) return true;
    }
    return false;
}

qy_value *qy_tfl_lower_resize(qy_builder *b, const qy_node *node) {
    const qy_shape *in = &node->in[0]->shape, *out = &node->out[0]->shape;
    qy_resize_attrs attrs;
    if (in->rank < 3 || in->rank > 4 || in->dim[0] != out->dim[0] || in->dim[1] != out->dim[1])
        return qy_builder_fail(b, QY_UNSUPPORTED, "TFLite resizes only height and width");
    const qy_resize_attrs *own = node->attrs;
    const bool picks = own->mode == QY_RESIZE_NEAREST;
    if (picks && (own->coordinates == QY_TF_CROP_AND_RESIZE || !find_nearest(node, &attrs)))
        return qy_resize_by_gathers(b, node, NULL);
    if (!picks && !find_bilinear(b, node, &attrs))
        return qy_builder_fail(b, QY_UNSUPPORTED,
                               "TFLite interpolates only bilinearly, with half-pixel, aligned or "
                               "asymmetric coordinates, and by the ratio of the two sizes");
    const qy_shape sizes = as_picture(out);
    qy_value *x = qy_reshaped(b, node->in[0], as_picture(in));
    x = QY_APPLY(b, &qy_op_resize, &attrs, x, NULL, NULL, qy_ints(b, sizes.dim, 4));
    return qy_reshaped(b, qy_on_grid(b, x, node->out[0]->grid), *out);
}
