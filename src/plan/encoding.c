// How many scales a layer's weight has, and which of its elements share one.
#include "ops/ops.h"
#include "plan/draft.h"

static qy_value *weight_of(const qy_node *layer) { return layer->in[qy_has_weight(layer) ? 1 : 0]; }

qy_value *qy_encoded_weight(const qy_encoding *e) { return weight_of(e->layer); }

static qy_granularity granularity_of(const qy_node *layer, const qy_settings *settings) {
    qy_granularity wanted = settings->granularity;
    if (!wanted) wanted = settings->block_size ? QY_PER_BLOCK : QY_PER_CHANNEL;
    const bool has_blocks = layer->op != &qy_op_conv_transpose && settings->block_size > 0 &&
                            weight_of(layer)->shape.dim[1] > settings->block_size;
    return QY_MIN(QY_MIN(wanted, settings->finest), has_blocks ? QY_PER_BLOCK : QY_PER_CHANNEL);
}

// Files lay a transposed convolution's scales along an axis that spans one group's channels, or,
// if it is depthwise, along the other.
static int64_t period_of(const qy_node *layer) {
    const int64_t channels = weight_of(layer)->shape.dim[0];
    if (layer->op != &qy_op_conv_transpose) return channels;
    const int64_t groups = ((const qy_window_attrs *)layer->attrs)->groups;
    const bool depthwise = groups == channels && layer->in[1]->shape.dim[1] == 1;
    return depthwise ? channels : channels / groups;
}

qy_status qy_encoding_make(qy_node *layer, qy_node *norm, const qy_settings *settings,
                           qy_arena *arena, qy_encoding *out, qy_error *err) {
    const qy_shape *shape = &weight_of(layer)->shape;
    const qy_granularity granularity = granularity_of(layer, settings);
    qy_encoding e = {
        .layer = layer,
        .norm = norm,
        .format = qy_weight_format(settings),
        .bias_bits = settings->bias_bits > 32 ? 64 : 32,
        .accumulator_bits = settings->accumulator_bits,
        .channels = shape->dim[0],
        .row = (int64_t)qy_shape_span(shape, 1, shape->rank),
        .period = granularity == QY_PER_TENSOR ? 1 : period_of(layer),
    };
    e.run = e.row;
    if (granularity == QY_PER_BLOCK) {
        e.run = settings->block_size * (int64_t)qy_shape_span(shape, 2, shape->rank);
        e.block_levels = settings->block_levels;
    }
    e.blocks = qy_ceil_div(e.row, e.run);
    e.n_scales = (size_t)(e.period * e.blocks);
    QY_NEW(e.amax, arena, e.n_scales, err);
    QY_NEW(e.scale, arena, e.n_scales, err);
    QY_NEW(e.gain, arena, e.channels, err);
    QY_NEW(e.bias, arena, e.channels, err);
    *out = e;
    return QY_OK;
}

qy_weight_layout qy_encoding_layout(const qy_encoding *e) {
    return (qy_weight_layout){
        .format = e->format,
        .channels = e->channels,
        .row = e->row,
        .run = e->run,
        .blocks = e->blocks,
        .period = e->period,
        .block_levels = e->block_levels,
        .scale_levels = e->scale_levels,
        .accumulator_bits = e->accumulator_bits,
        .epsilon = e->norm ? ((const qy_norm_attrs *)e->norm->attrs)->epsilon : 0,
    };
}

static const float *operand(const qy_node *node, int index) {
    return node && index < node->n_in && node->in[index] ? node->in[index]->data : NULL;
}

qy_weight_arrays qy_encoding_arrays(const qy_plan *plan, const qy_encoding *e) {
    return (qy_weight_arrays){
        .weight = weight_of(e->layer)->data,
        .fold = {operand(e->layer, 2), operand(e->norm, 1), operand(e->norm, 2),
                 operand(e->norm, 3), operand(e->norm, 4)},
        .input = e->input_group < 0 ? NULL : &plan->groups.at[e->input_group],
        .amax = e->amax,
        .gain = e->gain,
        .bias = e->bias,
        .scale = e->scale,
    };
}

void qy_encoding_update(const qy_plan *plan, qy_encoding *e) {
    const qy_weight_layout layout = qy_encoding_layout(e);
    const qy_weight_arrays arrays = qy_encoding_arrays(plan, e);
    qy_weight_scales_update(&layout, &arrays);
}

float qy_channel_scale(const qy_encoding *e, int64_t channel) {
    const qy_weight_layout layout = qy_encoding_layout(e);
    return qy_weight_channel_scale(&layout, e->scale, channel);
}

void qy_pin_scales(const qy_plan *plan, qy_encoding *e) {
    qy_encoding_update(plan, e);
    for (size_t i = 0; i < e->n_scales; i++)
        if (e->amax[i] == 0) e->amax[i] = e->scale[i] * (float)e->format.hi;
}
