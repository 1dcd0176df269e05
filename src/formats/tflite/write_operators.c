// The operands and options of each operator that is written.
#include <math.h>
#include <string.h>

#include "formats/tflite/writer.h"

static void need_version(qy_tfl_writer *w, int version) {
    w->op.version = QY_MAX(w->op.version, version);
}

static void set_factor(qy_tfl_writer *w, float factor) {
    memcpy(&w->op.option[QY_TFL_FACTOR], &factor, sizeof factor);
}

static void limit_rank(qy_tfl_writer *w) {
    if (w->node->out[0]->shape.rank > QY_TFL_MOST_AXES)
        qy_builder_fail(&w->b, QY_UNSUPPORTED, "in TFLite it takes tensors of up to %d axes",
                        QY_TFL_MOST_AXES);
}

// The one grid that TFLite allows a result, if it has such a rule.
static void check_fixed_grid(qy_tfl_writer *w) {
    const qy_op *op = w->node->op;
    const qy_grid *grid = w->node->out[0]->grid;
    const bool unit = op == &qy_op_sigmoid || op == &qy_op_softmax;
    if (!grid || (!unit && op != &qy_op_tanh && op != &qy_op_log_softmax)) return;
    const qy_qparams step = grid->format.bits > 8 ? (qy_qparams){0x1p-15f, 0}
                            : unit                ? (qy_qparams){0x1p-8f, -128}
                            : op == &qy_op_tanh   ? (qy_qparams){0x1p-7f, 0}
                                                  : (qy_qparams){0x1p-4f, 127};
    if (grid->qparams[0].scale != step.scale || grid->qparams[0].zero != step.zero)
        qy_builder_fail(&w->b, QY_UNSUPPORTED,
                        "in TFLite its result must have scale 1/%g and zero point %d",
                        1 / step.scale, step.zero);
}

void qy_tfl_write_plain(qy_tfl_writer *w) {
    check_fixed_grid(w);
    if (w->node->n_in > 1) limit_rank(w);
    for (int i = 0; i < w->node->n_in; i++) qy_tfl_put(w, w->node->in[i]);
}

// A bias is always written, with the scale of the sum that it joins. One that has another scale,
// or none, is rounded to that.
static qy_status put_bias(qy_tfl_writer *w) {
    const qy_value *bias = w->node->in[2], *weight = w->node->in[1];
    const qy_grid *in = w->node->in[0]->grid;
    const size_t count = (size_t)weight->shape.dim[0], n_steps = weight->grid->count;
    const qy_dtype dtype = in->format.bits > 8 ? QY_I64 : QY_I32;
    const size_t size = qy_stored_size(dtype);
    qy_qparams *steps;
    uint8_t *bytes;
    QY_NEW(steps, w->scratch, n_steps, w->b.err);
    QY_NEW(bytes, w->scratch, count * size, w->b.err);
    for (size_t i = 0; i < n_steps; i++)
        steps[i].scale = in->qparams[0].scale * weight->grid->qparams[i].scale;
    for (size_t i = 0; bias && i < count; i++) {
        double code = ((const float *)bias->data)[i] / (double)steps[n_steps > 1 ? i : 0].scale;
        if (bias->grid && fabs(code - qy_code(bias, i)) <= 1e-6 * fabs(code))
            code = qy_code(bias, i);
        if (!(fabs(code) <= INT32_MAX + 1.0))
            return qy_fail(w->b.err, QY_UNSUPPORTED, "the bias of channel %zu overflows", i);
        memcpy(bytes + i * size, &(int64_t){QY_MIN(llrint(code), INT32_MAX)}, size);
    }
    qy_tfl_put_tensor(w, (qy_tfl_tensor){bias && *bias->name ? bias->name : "bias", dtype,
                                         .shape = QY_SHAPE((int64_t)count),
                                         .data = {bytes, count * size}, steps, n_steps});
    return QY_OK;
}

static void put_parameters(qy_tfl_writer *w, qy_perm weight_order, bool input_between) {
    qy_value *const *in = w->node->in;
    qy_builder *b = &w->b;
    const bool constant = qy_is_constant(in[1]) && (!in[2] || qy_is_constant(in[2]));
    if (!constant && (in[0]->grid || !qy_perm_is_identity(&weight_order)))
        qy_builder_fail(b, QY_UNSUPPORTED, "in TFLite its weight and bias must be constant");
    qy_value *weight = qy_transposed(b, in[1], weight_order);
    if (!weight) return;
    weight->name = *in[1]->name ? in[1]->name : "weight";
    qy_tfl_put(w, weight);
    if (input_between) qy_tfl_put(w, in[0]);
    if (in[0]->grid)
        qy_builder_note(b, put_bias(w));
    else
        qy_tfl_put(w, in[2] ? in[2] : qy_constant(b, QY_F32, QY_SHAPE(in[1]->shape.dim[0]), NULL));
}

// After lowering, whatever padding a window has is SAME.
static const qy_window_attrs *set_window(qy_tfl_writer *w) {
    const qy_window_attrs *a = w->node->attrs;
    int32_t *option = w->op.option;
    option[QY_TFL_VALID] = !(a->pad_begin[0] | a->pad_begin[1] | a->pad_end[0] | a->pad_end[1]);
    option[QY_TFL_STRIDE_H] = (int32_t)a->stride[0];
    option[QY_TFL_STRIDE_W] = (int32_t)a->stride[1];
    option[QY_TFL_DILATION_H] = (int32_t)a->dilation[0];
    option[QY_TFL_DILATION_W] = (int32_t)a->dilation[1];
    option[QY_TFL_FILTER_H] = (int32_t)a->kernel[0];
    option[QY_TFL_FILTER_W] = (int32_t)a->kernel[1];
    return a;
}

void qy_tfl_write_conv(qy_tfl_writer *w) {
    const qy_window_attrs *a = set_window(w);
    const int64_t *filter = w->node->in[1]->shape.dim;
    const bool depthwise = a->groups > 1 && filter[1] == 1;
    if (depthwise) {
        qy_tfl_become(w, "DEPTHWISE_CONV_2D");
        w->op.option[QY_TFL_MULTIPLIER] = (int32_t)(filter[0] / a->groups);
        if (a->dilation[0] > 1 || a->dilation[1] > 1) need_version(w, 2);
    } else if (a->groups > 1) {
        need_version(w, 6);
    }
    qy_tfl_put(w, w->node->in[0]);
    put_parameters(w, depthwise ? (qy_perm){4, {1, 2, 3, 0}} : qy_perm_channels_last(4), false);
}

void qy_tfl_write_deconv(qy_tfl_writer *w) {
    set_window(w);
    qy_tfl_put_ints(w, QY_SHAPE(4), w->node->out[0]->shape.dim);
    put_parameters(w, qy_perm_channels_last(4), true);
}

void qy_tfl_write_dense(qy_tfl_writer *w) {
    w->op.option[QY_TFL_KEEP_DIMS] = w->node->in[0]->shape.rank != 2;
    if (w->op.option[QY_TFL_KEEP_DIMS]) need_version(w, 5);
    qy_tfl_put(w, w->node->in[0]);
    put_parameters(w, qy_perm_in_order(2), false);
}

void qy_tfl_write_pool(qy_tfl_writer *w) {
    set_window(w);
    qy_tfl_put(w, w->node->in[0]);
}

void qy_tfl_write_resize(qy_tfl_writer *w) {
    const qy_resize_attrs *a = w->node->attrs;
    if (a->mode == QY_RESIZE_NEAREST) qy_tfl_become(w, "RESIZE_NEAREST_NEIGHBOR");
    w->op.option[QY_TFL_ALIGN_CORNERS] = a->coordinates == QY_ALIGN_CORNERS;
    w->op.option[QY_TFL_HALF_PIXEL] = a->coordinates == QY_HALF_PIXEL;
    if (a->mode == QY_RESIZE_NEAREST ? a->coordinates != QY_ASYMMETRIC
                                     : a->coordinates == QY_HALF_PIXEL)
        need_version(w, 3);
    qy_tfl_put(w, w->node->in[0]);
    qy_tfl_put_ints(w, QY_SHAPE(2), &w->node->out[0]->shape.dim[1]);
}

void qy_tfl_write_block(qy_tfl_writer *w) {
    w->op.option[QY_TFL_BLOCK] = (int32_t)((const qy_block_attrs *)w->node->attrs)->block;
    qy_tfl_write_plain(w);
}

bool qy_tfl_is_squared_next(const qy_node *node) {
    const qy_value *difference = node->out[0];
    if (node->op != &qy_op_sub || difference->grid || difference->n_ports) return false;
    const qy_use *use = difference->uses;
    return node->in[0]->grid && use->node->op == &qy_op_mul && use->next &&
           use->next->node == use->node && !use->next->next;
}

void qy_tfl_write_mul(qy_tfl_writer *w) {
    const qy_node *node = w->node, *before = node->in[0]->producer;
    const qy_grid *grid = node->out[0]->grid;
    if (before && qy_tfl_is_squared_next(before)) {
        qy_tfl_become(w, "SQUARED_DIFFERENCE");
        node = before;
    } else if (grid && node->in[0]->grid->qparams[0].scale * node->in[1]->grid->qparams[0].scale >=
                           grid->qparams[0].scale) {
        need_version(w, 3);
    }
    limit_rank(w);
    qy_tfl_put(w, node->in[0]);
    qy_tfl_put(w, node->in[1]);
}

void qy_tfl_write_cast(qy_tfl_writer *w) {
    const qy_value *x = w->node->in[0];
    if (w->node->out[0]->grid && (x->dtype == QY_U8 || x->dtype == QY_I8))
        qy_tfl_become(w, "QUANTIZE");
    else if (x->grid || w->node->out[0]->grid)
        qy_builder_fail(&w->b, QY_UNSUPPORTED,
                        "TFLite cannot cast between %s and %s without a float tensor",
                        qy_dtype_name(x->dtype), qy_dtype_name(w->node->out[0]->dtype));
    qy_tfl_write_plain(w);
}

void qy_tfl_write_clamp(qy_tfl_writer *w) {
    if (w->node->out[0]->dtype != QY_F32)
        qy_builder_fail(&w->b, QY_UNSUPPORTED, "TFLite cannot clip plain integers");
    qy_tfl_write_plain(w);
    if (qy_tfl_clamp_of(w->node) != QY_TFL_RELU_N1_TO_1) return;
    qy_tfl_become(w, "ADD"); // of 0, since TFLite Micro has this clamp only as a fused activation
    qy_tfl_put(w, qy_on_grid(&w->b, qy_scalar(&w->b, 0), w->node->in[0]->grid));
    w->op.option[QY_TFL_ACTIVATION] = QY_TFL_RELU_N1_TO_1;
}

void qy_tfl_write_leaky(qy_tfl_writer *w) {
    set_factor(w, ((const qy_unary_attrs *)w->node->attrs)->alpha);
    qy_tfl_write_plain(w);
}

void qy_tfl_write_elu(qy_tfl_writer *w) {
    const qy_unary_attrs *a = w->node->attrs;
    if (a->alpha == 1 && a->beta == 1)
        qy_tfl_write_plain(w);
    else if (w->frozen)
        qy_tfl_write_table(w);
    else
        qy_builder_fail(&w->b, QY_UNSUPPORTED, "TFLite's ELU has an alpha of 1");
}

void qy_tfl_write_gelu(qy_tfl_writer *w) {
    w->op.option[QY_TFL_APPROXIMATE] = w->node->op == &qy_op_gelu_tanh;
    qy_tfl_write_plain(w);
}

void qy_tfl_write_softmax(qy_tfl_writer *w) {
    set_factor(w, 1);
    qy_tfl_write_plain(w);
}

void qy_tfl_write_reduce(qy_tfl_writer *w) {
    const qy_reduce_attrs *a = w->node->attrs;
    qy_shape axes = {0};
    for (int i = 0; i < QY_MAX_RANK; i++)
        if (a->axes >> i & 1) axes.dim[axes.rank++] = i;
    w->op.option[QY_TFL_KEEP_DIMS] = a->keep_dims;
    w->op.option[QY_TFL_OUTPUT_TYPE] = qy_tfl_type_code(QY_I32);
    qy_tfl_put(w, w->node->in[0]);
    qy_tfl_put_ints(w, QY_SHAPE(axes.rank), axes.dim);
}

void qy_tfl_write_top_k(qy_tfl_writer *w) {
    qy_tfl_put(w, w->node->in[0]);
    qy_tfl_put_ints(w, (qy_shape){0}, &((const qy_top_k_attrs *)w->node->attrs)->k);
    qy_tfl_put_spare_result(w, w->node->in[0], w->node->out[0]->shape);
}

void qy_tfl_write_reshape(qy_tfl_writer *w) {
    w->op.list = w->node->out[0]->shape;
    qy_tfl_put(w, w->node->in[0]);
    qy_tfl_put_ints(w, QY_SHAPE(w->op.list.rank), w->op.list.dim);
}

void qy_tfl_write_transpose(qy_tfl_writer *w) {
    const qy_perm *perm = w->node->attrs;
    int64_t axes[QY_MAX_RANK];
    for (int i = 0; i < perm->rank; i++) axes[i] = perm->axis[i];
    if (perm->rank > 4) need_version(w, 4);
    qy_tfl_put(w, w->node->in[0]);
    qy_tfl_put_ints(w, QY_SHAPE(perm->rank), axes);
}

void qy_tfl_write_along_axis(qy_tfl_writer *w) {
    w->op.option[QY_TFL_AXIS] = ((const qy_axis_attrs *)w->node->attrs)->axis;
    for (int i = 0; i < w->node->n_in; i++) qy_tfl_put(w, w->node->in[i]);
}

void qy_tfl_write_gather_nd(qy_tfl_writer *w) {
    if (((const qy_axis_attrs *)w->node->attrs)->axis)
        qy_builder_fail(&w->b, QY_UNSUPPORTED, "TFLite's GATHER_ND has no batch dimensions");
    qy_tfl_write_plain(w);
}

void qy_tfl_write_slice(qy_tfl_writer *w) {
    const qy_slice_attrs *a = w->node->attrs;
    const qy_shape *shape = &w->node->out[0]->shape, list = QY_SHAPE(shape->rank);
    int64_t ends[QY_MAX_RANK];
    bool strided = false;
    for (int i = 0; i < shape->rank; i++) {
        ends[i] = a->start[i] + (shape->dim[i] - 1) * a->step[i] + (a->step[i] > 0 ? 1 : -1);
        w->op.option[QY_TFL_END_MASK] |= (ends[i] < 0) << i;
        strided |= a->step[i] != 1;
    }
    limit_rank(w);
    if (strided) qy_tfl_become(w, "STRIDED_SLICE");
    if (shape->rank > 4) need_version(w, strided ? 4 : 5);
    qy_tfl_put(w, w->node->in[0]);
    qy_tfl_put_ints(w, list, a->start);
    qy_tfl_put_ints(w, list, strided ? ends : shape->dim);
    if (strided) qy_tfl_put_ints(w, list, a->step);
}

void qy_tfl_write_pad(qy_tfl_writer *w) {
    const qy_pad_attrs *a = w->node->attrs;
    const qy_value *x = w->node->in[0];
    const int rank = x->shape.rank;
    int64_t pairs[2 * QY_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        pairs[2 * i] = a->begin[i];
        pairs[2 * i + 1] = a->end[i];
    }
    const bool filled = a->mode == QY_PAD_CONSTANT && a->value != 0;
    if (filled || a->mode == QY_PAD_REFLECT) qy_tfl_become(w, filled ? "PADV2" : "MIRROR_PAD");
    if (rank > 4 && a->mode == QY_PAD_CONSTANT) need_version(w, 4);
    limit_rank(w);
    qy_tfl_put(w, x);
    qy_tfl_put_ints(w, QY_SHAPE(rank, 2), pairs);
    if (!filled) return;
    qy_value *fill = qy_scalar(&w->b, a->value);
    fill = QY_APPLY(&w->b, &qy_op_cast, &(qy_cast_attrs){x->dtype}, fill);
    qy_tfl_put(w, qy_on_grid(&w->b, fill, x->grid));
}

// Lowering has left a comparison with 0, on a grid whose zero point is 0, so the codes tell.
void qy_tfl_write_comparison(qy_tfl_writer *w) {
    const char *kind = w->op.kind->name;
    qy_tfl_become(w, "CAST");
    qy_tfl_put(w, w->node->in[0]);
    qy_tfl_pass_on(w, QY_I32, kind);
    qy_tfl_put_ints(w, (qy_shape){0}, &(int64_t){0});
}
