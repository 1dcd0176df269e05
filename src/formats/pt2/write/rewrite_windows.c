// Rewrites of operators over the spatial axes. ATen pads both ends of an axis alike, and resamples
// in only a few of the ways that ONNX can.
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats/pt2/write/writer.h"
#include "ops/resample.h"
#include "passes/resize.h"

static bool padding_varies(const pt2_writer *w, const qy_node *node, int i) {
    const qy_window_attrs *a = node->attrs;
    return a->auto_pad != QY_PAD_AS_GIVEN && a->stride[i] > 1 && pt2_varies(w, node->in[0], 2 + i);
}

static bool pads_evenly(const pt2_writer *w, const qy_node *node) {
    const qy_window_attrs *a = node->attrs;
    for (int i = 0; i < a->rank; i++)
        if (a->pad_begin[i] != a->pad_end[i] || padding_varies(w, node, i)) return false;
    return true;
}

// In all, "same" pads by max(span - (size - 1) mod stride, 0), where a window covers span + 1.
static void same_padding(pt2_writer *w, const qy_node *node, int i, qy_value **begin,
                         qy_value **end) {
    qy_builder *b = w->b;
    const qy_window_attrs *a = node->attrs;
    qy_value *last =
        QY_APPLY(b, &qy_op_sub, NULL, qy_axis_size(b, node->in[0], 2 + i), qy_int_scalar(b, 1));
    qy_value *spare = QY_APPLY(b, &qy_op_mod, NULL, last, qy_int_scalar(b, a->stride[i]));
    qy_value *total =
        QY_APPLY(b, &qy_op_sub, NULL, qy_int_scalar(b, (a->kernel[i] - 1) * a->dilation[i]), spare);
    total = QY_APPLY(b, &qy_op_maximum, NULL, total, qy_int_scalar(b, 0));
    qy_value *less = QY_APPLY(b, &qy_op_div, NULL, total, qy_int_scalar(b, 2));
    qy_value *more = QY_APPLY(b, &qy_op_sub, NULL, total, less);
    *begin = a->auto_pad == QY_PAD_SAME_UPPER ? less : more;
    *end = a->auto_pad == QY_PAD_SAME_UPPER ? more : less;
}

// Pads `x` as the node pads its input, and takes the padding out of `window`.
static qy_value *pad_ahead(pt2_writer *w, const qy_node *node, qy_value *x, float value,
                           qy_window_attrs *window) {
    const qy_window_attrs *a = node->attrs;
    const int rank = a->rank + 2;
    qy_value *pads[2 * QY_MAX_RANK];
    *window = *a;
    window->auto_pad = QY_PAD_AS_GIVEN;
    for (int axis = 0, i = -2; axis < rank; axis++, i++) {
        pads[axis] = qy_int_scalar(w->b, i < 0 ? 0 : a->pad_begin[i]);
        pads[rank + axis] = qy_int_scalar(w->b, i < 0 ? 0 : a->pad_end[i]);
        if (i < 0) continue;
        if (padding_varies(w, node, i)) same_padding(w, node, i, &pads[axis], &pads[rank + axis]);
        window->pad_begin[i] = window->pad_end[i] = 0;
    }
    const qy_pad_attrs attrs = {QY_PAD_CONSTANT, value};
    return QY_APPLY(w->b, &qy_op_pad, &attrs, x, qy_size_list(w->b, pads, 2 * rank));
}

qy_value *pt2_rewrite_conv(pt2_writer *w, qy_node *node) {
    if (pads_evenly(w, node)) return NULL;
    qy_window_attrs window;
    qy_value *x = pad_ahead(w, node, node->in[0], 0, &window);
    return QY_APPLY(w->b, node->op, &window, x, node->in[1], node->in[2]);
}

// Output padding makes up for an end that is cropped less than the start. What it cannot do, a
// slice does.
qy_value *pt2_rewrite_conv_transpose(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    const qy_window_attrs *a = node->attrs;
    qy_window_attrs window = *a;
    window.auto_pad = QY_PAD_AS_GIVEN;
    int64_t front[QY_MAX_SPATIAL] = {0}, back[QY_MAX_SPATIAL] = {0};
    bool changed = false;
    for (int i = 0; i < a->rank; i++) {
        const int64_t room = QY_MAX(a->stride[i], a->dilation[i]) - 1;
        const int64_t end = a->pad_end[i] - a->output_padding[i];
        const int64_t both = QY_MIN(a->pad_begin[i], end + room);
        if (both < 0) return pt2_refuse(b, "its output padding is more than PyTorch allows");
        window.pad_begin[i] = window.pad_end[i] = both;
        window.output_padding[i] = QY_MAX(both - end, 0);
        front[i] = a->pad_begin[i] - both;
        back[i] = QY_MAX(end - both, 0);
        changed |= a->pad_begin[i] != a->pad_end[i] || both != a->pad_begin[i];
    }
    if (!changed) return NULL;
    qy_value *y = QY_APPLY(b, node->op, &window, node->in[0], node->in[1], node->in[2]);
    for (int i = 0; i < a->rank; i++)
        if (front[i] || back[i])
            y = qy_slice_between(b, y, 2 + i, qy_int_scalar(b, front[i]),
                                 qy_int_scalar(b, back[i] ? -back[i] : INT64_MAX));
    return y;
}

static float lowest_of(const qy_grid *grid) {
    return grid ? (float)((int64_t)grid->format.lo - grid->qparams->zero) * grid->qparams->scale
                : -INFINITY;
}

qy_value *pt2_rewrite_pool(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    const qy_window_attrs *a = node->attrs;
    const bool largest = node->op == &qy_op_max_pool;
    qy_value *x = node->in[0],
             *sizes[2 + QY_MAX_SPATIAL] = {qy_int_scalar(b, 1), qy_int_scalar(b, 1)};
    bool fits = pads_evenly(w, node);
    for (int i = 0; i < a->rank; i++) {
        if (!largest && a->dilation[i] != 1) return pt2_refuse(b, "ATen has no dilated average");
        fits &= a->pad_begin[i] <= a->kernel[i] / 2;
    }
    if (fits) return NULL;
    qy_window_attrs window;
    qy_value *padded = pad_ahead(w, node, x, largest ? lowest_of(x->grid) : 0, &window);
    qy_value *y = QY_APPLY(b, node->op, &window, padded);
    if (largest || a->count_padding) return y;

    // Divides by the share of each window that is not padding.
    for (int i = 0; i < a->rank; i++) sizes[2 + i] = pt2_extent(w, x, 2 + i);
    qy_value *ones =
        QY_APPLY(b, &qy_op_expand, NULL, qy_scalar(b, 1), qy_size_list(b, sizes, 2 + a->rank));
    padded = pad_ahead(w, node, ones, 0, &window);
    return QY_APPLY(b, &qy_op_div, NULL, y, QY_APPLY(b, node->op, &window, padded));
}

// At whole factors, most ways of finding the nearest element just repeat each one.
static bool repeats_elements(const qy_node *node) {
    const qy_resize_attrs *a = node->attrs;
    if (a->coordinates == QY_ASYMMETRIC) return a->rounding == QY_FLOOR;
    for (int axis = 2; axis < node->in[0]->shape.rank; axis++)
        if (a->scale[axis] != floor(a->scale[axis])) return false;
    return a->coordinates == QY_TF_HALF_PIXEL_FOR_NN
               ? a->rounding == QY_FLOOR
               : a->coordinates <= QY_PYTORCH_HALF_PIXEL && a->rounding <= QY_ROUND_PREFER_CEIL;
}

#define NEAREST(name) "aten." name ".vec(input, output_size, scale_factors)"
#define SMOOTH(name) "aten." name ".vec(input, output_size, align_corners, scale_factors)"

const char *pt2_upsampler(const qy_node *resize) {
    const qy_resize_attrs *a = resize->attrs;
    const qy_shape *to = &resize->out[0]->shape;
    if ((to->rank != 3 && to->rank != 4) || a->scale[0] != 1 || a->scale[1] != 1 ||
        a->aspect != QY_STRETCH)
        return NULL;
    const bool flat = to->rank == 3;
    const bool centred =
        a->coordinates == QY_HALF_PIXEL ||
        (a->coordinates == QY_PYTORCH_HALF_PIXEL && to->dim[2] > 1 && to->dim[to->rank - 1] > 1);
    if (a->mode == QY_RESIZE_NEAREST) {
        if (repeats_elements(resize))
            return flat ? NEAREST("upsample_nearest1d") : NEAREST("upsample_nearest2d");
        const bool exact =
            centred ? a->rounding == QY_ROUND_PREFER_CEIL
                    : a->coordinates == QY_TF_HALF_PIXEL_FOR_NN && a->rounding == QY_FLOOR;
        if (!exact) return NULL;
        return flat ? NEAREST("_upsample_nearest_exact1d") : NEAREST("_upsample_nearest_exact2d");
    }
    if (!centred && a->coordinates != QY_ALIGN_CORNERS) return NULL;
    if (a->antialias) {
        if (flat || !centred || !a->exclude_outside) return NULL;
        if (a->mode == QY_RESIZE_LINEAR) return SMOOTH("_upsample_bilinear2d_aa");
        return a->cubic_a == -0.5F ? SMOOTH("_upsample_bicubic2d_aa") : NULL;
    }
    if (a->mode == QY_RESIZE_LINEAR)
        return flat ? SMOOTH("upsample_linear1d") : SMOOTH("upsample_bilinear2d");
    return !flat && a->cubic_a == -0.75F && !a->exclude_outside ? SMOOTH("upsample_bicubic2d")
                                                                : NULL;
}

// ATen's factor is a double, and its size is floor(size * factor). A scale of 1.3 in single
// precision is a little less, and would make 12 rows of 10; so its shortest decimal comes first.
double pt2_resize_factor(const qy_node *resize, int axis) {
    const double scale = ((const qy_resize_attrs *)resize->attrs)->scale[axis];
    const double from = (double)resize->in[0]->shape.dim[axis];
    const double to = (double)resize->out[0]->shape.dim[axis];
    for (int digits = 1; digits <= FLT_DECIMAL_DIG; digits++) {
        char text[32];
        (void)snprintf(text, sizeof text, "%.*g", digits, scale);
        const double decimal = strtod(text, NULL);
        if ((float)decimal == (float)scale && floor(from * decimal) == to) return decimal;
    }
    return floor(from * scale) < to ? nextafter(to / from, INFINITY) : scale;
}

static bool aten_picks_alike(const qy_node *resize) {
    const qy_resize_attrs *a = resize->attrs;
    if (a->mode != QY_RESIZE_NEAREST) return true;
    qy_nearest_rule rule =
        qy_nearest_rule_for(resize, repeats_elements(resize) ? QY_ASYMMETRIC : QY_HALF_PIXEL);
    for (int axis = 2; !resize->in[3] && axis < resize->in[0]->shape.rank; axis++)
        rule.ratio[axis] = (float)(1 / pt2_resize_factor(resize, axis));
    return qy_resize_follows(resize, &rule);
}

// Any resize of static sizes is a weighted sum along each axis in turn.
qy_value *pt2_rewrite_resize(pt2_writer *w, qy_node *node) {
    qy_value *x = node->in[0];
    bool varies = false;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const qy_resampling r = {node->attrs, axis, x->shape.dim[axis],
                                 node->out[0]->shape.dim[axis]};
        varies |= !qy_resampling_is_identity(&r) &&
                  (pt2_varies(w, x, axis) || pt2_varies(w, node->out[0], axis));
    }
    if (pt2_upsampler(node) && (varies || aten_picks_alike(node))) return NULL;
    if (varies)
        return pt2_refuse(
            w->b, "ATen resamples in this way only at static sizes; export the model with those");
    qy_value *y = qy_resize_by_gathers(w->b, node, NULL);
    return y == x ? QY_APPLY(w->b, &qy_op_identity, NULL, x) : y;
}
