// Reads the operators with weights, and those that slide over a picture.
#include <float.h>

#include "formats/tflite/reader.h"
#include "passes/resize.h"

static qy_window_attrs window_of(const qy_tfl_reader *r) {
    const int32_t *option = r->op->option;
    qy_window_attrs window = qy_window_make(2);
    window.stride[0] = option[QY_TFL_STRIDE_H];
    window.stride[1] = option[QY_TFL_STRIDE_W];
    window.auto_pad = option[QY_TFL_VALID] ? QY_PAD_AS_GIVEN : QY_PAD_SAME_UPPER;
    return window;
}

static qy_status check_weight(const qy_value *x, const qy_value *weight, qy_error *err) {
    const qy_grid *grid = weight->grid;
    if (!x->grid || !grid)
        return qy_fail(err, QY_INVALID_MODEL, "its input or its weight has no scale");
    if (grid->count > 1 && grid->axis != 0)
        return qy_fail(err, QY_INVALID_MODEL, "its weight's scales are not per output channel");
    if (x->grid->count > 1) return qy_fail(err, QY_INVALID_MODEL, "its input has several scales");
    return QY_OK;
}

// LiteRT adds a bias's codes to the sum, whatever scale the file gives them. The bias's type
// decides how a sum of 16-bit products is rounded, so its format keeps that.
static qy_status code_bias(qy_tfl_reader *r, const qy_value *x, const qy_value *weight,
                           qy_value **bias) {
    qy_error *err = r->b.err;
    const qy_value *stored = *bias;
    if (!qy_is_constant(stored) || (stored->dtype != QY_I32 && stored->dtype != QY_I64))
        return qy_fail(err, QY_UNSUPPORTED, "its bias must be constant, and int32 or int64");
    const size_t count = qy_value_count(stored), n_steps = weight->grid->count;
    int32_t *codes;
    qy_qparams *steps;
    QY_NEW(codes, r->scratch, count, err);
    QY_NEW(steps, r->scratch, n_steps, err);
    for (size_t i = 0; i < count; i++) {
        const int64_t code = ((const int64_t *)stored->data)[i];
        if (code < INT32_MIN || code > INT32_MAX)
            return qy_fail(err, QY_UNSUPPORTED, "the bias of channel %zu needs over 32 bits", i);
        codes[i] = (int32_t)code;
    }
    for (size_t i = 0; i < n_steps; i++)
        steps[i].scale =
            QY_MAX(x->grid->qparams[0].scale * weight->grid->qparams[i].scale, FLT_MIN);
    const qy_grid grid = {qy_format_make(stored->dtype == QY_I64 ? 64 : 32, true, true, false),
                          n_steps > 1 ? 0 : -1, 0, n_steps, steps};
    *bias = qy_coded_constant(&r->b, QY_SHAPE((int64_t)count), &grid, codes);
    qy_set_name(&r->b, *bias, stored->name);
    return r->b.status;
}

static qy_value *layer(qy_tfl_reader *r, const qy_op *op, const void *attrs, qy_value *x,
                       qy_value *weight, int bias_operand) {
    qy_value *bias = qy_tfl_tensor_in(r, bias_operand) ? qy_tfl_operand(r, bias_operand) : NULL;
    if (r->b.status != QY_OK) return NULL;
    if (x->grid || weight->grid) {
        qy_status status = check_weight(x, weight, r->b.err);
        if (status == QY_OK && bias) status = code_bias(r, x, weight, &bias);
        qy_builder_note(&r->b, status);
    } else if (bias) {
        bias = qy_reshaped(&r->b, bias, QY_SHAPE((int64_t)qy_value_count(bias)));
    }
    return QY_APPLY(&r->b, op, attrs, x, weight, bias);
}

// Turns a filter into [output channels, input channels, height, width].
static qy_value *filter_of(qy_tfl_reader *r, qy_perm perm) {
    qy_value *stored = qy_tfl_operand(r, 1);
    if (stored && (stored->shape.rank != 4 || qy_value_count(stored) == 0))
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "its weight cannot have shape %s",
                        qy_shape_text(&stored->shape).text);
    qy_value *filter = qy_transposed(&r->b, stored, perm);
    if (stored && filter && qy_is_constant(filter)) filter->name = stored->name;
    return filter;
}

qy_value *qy_tfl_convolve(qy_tfl_reader *r, qy_value *x, const int64_t *spread) {
    const bool depthwise = !r->op->kind->op;
    qy_value *filter =
        filter_of(r, depthwise ? (qy_perm){4, {3, 0, 1, 2}} : (qy_perm){4, {0, 3, 1, 2}});
    if (!filter) return NULL;
    qy_window_attrs window = window_of(r);
    window.dilation[0] = r->op->option[QY_TFL_DILATION_H] * spread[0];
    window.dilation[1] = r->op->option[QY_TFL_DILATION_W] * spread[1];
    window.groups = x->shape.dim[1] / filter->shape.dim[1];
    return layer(r, &qy_op_conv, &window, x, filter, 2);
}

void qy_tfl_read_conv(qy_tfl_reader *r) {
    qy_tfl_give_picture(r, qy_tfl_convolve(r, qy_tfl_picture(r, 0), (int64_t[]){1, 1}));
}

// The padding is that of the convolution that would lead from the result back to the input.
static void deconvolve(qy_tfl_reader *r, const int64_t *wanted, int picture, int bias) {
    qy_value *x = qy_tfl_picture(r, picture), *filter = filter_of(r, (qy_perm){4, {0, 3, 1, 2}});
    if (!filter) return;
    qy_window_attrs window = window_of(r);
    for (int i = 0; i < 2; i++) {
        const int64_t stride = window.stride[i], taps = filter->shape.dim[2 + i];
        const int64_t size = wanted[1 + i], full = (x->shape.dim[2 + i] - 1) * stride + taps;
        if (stride < 1 || size < 1) {
            qy_builder_fail(&r->b, QY_INVALID_MODEL, "its strides and sizes must be positive");
            return;
        }
        const int64_t overhang = (qy_ceil_div(size, stride) - 1) * stride + taps - size;
        window.pad_begin[i] = window.auto_pad == QY_PAD_AS_GIVEN ? 0 : QY_MAX(overhang, 0) / 2;
        const int64_t spare = full - window.pad_begin[i] - size;
        window.pad_end[i] = QY_MAX(spare, 0);
        window.output_padding[i] = QY_MAX(-spare, 0);
    }
    window.auto_pad = QY_PAD_AS_GIVEN;
    qy_tfl_give_picture(r, layer(r, &qy_op_conv_transpose, &window, x, filter, bias));
}

void qy_tfl_read_deconv(qy_tfl_reader *r) { deconvolve(r, qy_tfl_ints(r, 0, 4), 2, 3); }

// MediaPipe's has no operand for its result's size.
void qy_tfl_read_biased_deconv(qy_tfl_reader *r) {
    deconvolve(r, r->model->tensors.at[r->op->out.at[0]].shape.dim, 0, 2);
}

void qy_tfl_read_dense(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0), *weight = qy_tfl_operand(r, 1);
    if (!weight) return;
    const int64_t width = weight->shape.rank == 2 ? weight->shape.dim[1] : 0;
    const int64_t count = (int64_t)qy_value_count(x);
    if (r->op->option[QY_TFL_SHUFFLED])
        qy_builder_fail(&r->b, QY_UNSUPPORTED, "its weight is stored shuffled");
    else if (width == 0 || count % width)
        qy_builder_fail(&r->b, QY_INVALID_MODEL,
                        "a weight of shape %s does not fit an input of shape %s",
                        qy_shape_text(&weight->shape).text, qy_shape_text(&x->shape).text);
    else if (!r->op->option[QY_TFL_KEEP_DIMS])
        x = qy_reshaped(&r->b, x, QY_SHAPE(count / width, width));
    qy_tfl_give(r, 0, layer(r, &qy_op_linear, NULL, x, weight, 2));
}

static qy_value *factor_of(qy_tfl_reader *r, int operand, qy_tfl_option adjoint) {
    qy_value *x = qy_tfl_operand(r, operand);
    if (!x || !r->op->option[adjoint] || x->shape.rank < 2) return x;
    const int last = x->shape.rank - 1;
    return qy_transposed(&r->b, x, qy_perm_swapping(last + 1, last - 1, last));
}

void qy_tfl_read_matmul(qy_tfl_reader *r) {
    qy_value *x = factor_of(r, 0, QY_TFL_ADJOINT_X), *y = factor_of(r, 1, QY_TFL_ADJOINT_Y);
    qy_tfl_give(r, 0, QY_NODE(&r->b, matmul, x, y));
}

void qy_tfl_read_pool(qy_tfl_reader *r) {
    qy_window_attrs window = window_of(r);
    window.kernel[0] = r->op->option[QY_TFL_FILTER_H];
    window.kernel[1] = r->op->option[QY_TFL_FILTER_W];
    qy_tfl_give_picture(r, QY_APPLY(&r->b, r->op->kind->op, &window, qy_tfl_picture(r, 0)));
}

void qy_tfl_read_resize(qy_tfl_reader *r) {
    const int64_t *size = qy_tfl_ints(r, 1, 2);
    qy_value *x = qy_tfl_picture(r, 0);
    const bool corners = r->op->option[QY_TFL_ALIGN_CORNERS];
    const bool half = r->op->option[QY_TFL_HALF_PIXEL];
    if (corners && half)
        qy_builder_fail(&r->b, QY_INVALID_MODEL,
                        "it cannot both align corners and centre half pixels");
    if (r->b.status != QY_OK) return;
    const qy_resize_attrs attrs = qy_tfl_resize(r->op->kind->op != NULL, corners, half);
    qy_value *sizes = QY_INTS(&r->b, x->shape.dim[0], x->shape.dim[1], size[0], size[1]);
    qy_value *y = QY_APPLY(&r->b, &qy_op_resize, &attrs, x, NULL, NULL, sizes);
    // On integers it stays a resize, which the integer executor runs by TFLite's own rule.
    if (y && y->producer && !x->grid && attrs.mode == QY_RESIZE_NEAREST) {
        const qy_nearest_rule rule = qy_nearest_rule_for(y->producer, attrs.coordinates);
        if (!qy_resize_follows(y->producer, &rule))
            y = qy_resize_by_gathers(&r->b, y->producer, &rule);
    }
    qy_tfl_give_picture(r, y);
}

void qy_tfl_read_block(qy_tfl_reader *r) {
    const qy_block_attrs attrs = {r->op->option[QY_TFL_BLOCK]};
    qy_tfl_give_picture(r, QY_APPLY(&r->b, r->op->kind->op, &attrs, qy_tfl_picture(r, 0)));
}
