#include "ptq/region.h"

#include "passes/passes.h"

// Whether axis 1 of a node's float operands passes to axis 1 of its output, scale and all.
static bool carries_channels(const qy_node *node) {
    static const qy_op *const homogeneous[] = {
        &qy_op_identity, &qy_op_requantize, &qy_op_relu,     &qy_op_leaky_relu, &qy_op_prelu,
        &qy_op_add,      &qy_op_sub,        &qy_op_max_pool, &qy_op_avg_pool,
    };
    const qy_op *op = node->op;
    for (size_t i = 0; i < QY_COUNT(homogeneous); i++)
        if (op == homogeneous[i]) return true;
    if (op == &qy_op_reduce_mean) return !(((const qy_reduce_attrs *)node->attrs)->axes & 3);
    if (op == &qy_op_slice) return !(((const qy_slice_attrs *)node->attrs)->axes & 2);
    const qy_shape *in = &node->in[0]->shape, *out = &node->out[0]->shape;
    if (in->rank < 2 || out->rank < 2 || in->dim[0] != out->dim[0]) return false;
    if (op == &qy_op_resize) return ((const qy_resize_attrs *)node->attrs)->extrapolation == 0;
    return op->traits & QY_VIEW; // the caller checks that the channels are as many
}

static int scaled_operands(const qy_node *node) {
    return node->op == &qy_op_add || node->op == &qy_op_sub ? 2 : 1;
}

typedef struct {
    const qy_plan *plan;
    bool *taken;
    qy_arena *arena;
    qy_region *region;
    qy_error *err;
} grower;

static qy_status take(grower *g, qy_value *value) {
    if (g->taken[value->id]) return QY_OK;
    const int group = g->plan->group_of[value->id];
    g->taken[value->id] = true;
    g->region->sound &= value->source == QY_SAMPLED && value->producer && !value->n_ports &&
                        value->shape.rank >= 2 && value->shape.dim[1] == g->region->channels &&
                        !(group >= 0 && g->plan->groups.at[group].fixed);
    QY_PUSH(g->region->values, g->arena, g->err, value);
    return QY_OK;
}

// Elementwise operators line axes up from the end, so their operands need one rank.
static qy_status take_around(grower *g, const qy_node *node) {
    for (int i = 0; i < scaled_operands(node); i++) {
        if (node->op->traits & QY_ELEMENTWISE)
            g->region->sound &= node->in[i]->shape.rank == node->out[0]->shape.rank;
        QY_TRY(take(g, node->in[i]));
    }
    return take(g, node->out[0]);
}

// The encoding of a layer that can be rescaled along axis 1, or NULL.
static qy_encoding *adjustable(const grower *g, const qy_node *layer) {
    const int index = layer ? g->plan->encoding_of[layer->id] : -1;
    if (index < 0 || qy_channel_axis(layer) != 1 || !qy_is_private(layer->in[1])) return NULL;
    if (layer->in[2] && !qy_is_private(layer->in[2])) return NULL;
    return &g->plan->encodings.at[index];
}

static qy_status follow_producer(grower *g, const qy_node *node) {
    qy_encoding *writer =
        adjustable(g, node->op == &qy_op_batch_norm ? qy_fold_target(node) : node);
    if (writer)
        QY_PUSH(g->region->writers, g->arena, g->err, writer);
    else if (carries_channels(node))
        QY_TRY(take_around(g, node));
    else
        g->region->sound = false;
    return QY_OK;
}

static qy_status follow_use(grower *g, const qy_use *use) {
    if (qy_operand_role(use->node, use->operand) == QY_SHAPE_ONLY) return QY_OK;
    qy_encoding *reader = use->operand == 0 ? adjustable(g, use->node) : NULL;
    if (reader)
        QY_PUSH(g->region->readers, g->arena, g->err, reader);
    else if (use->operand < scaled_operands(use->node) && carries_channels(use->node))
        QY_TRY(take_around(g, use->node));
    else
        g->region->sound = false;
    return QY_OK;
}

// An unsound region is still grown whole, so that no later one takes a part of it for all.
qy_status qy_region_find(const qy_plan *plan, const qy_encoding *writer, bool *taken,
                         qy_arena *arena, qy_region *out, qy_error *err) {
    qy_value *seed = (writer->norm ? writer->norm : writer->layer)->out[0];
    *out = (qy_region){.channels = writer->channels, .sound = !taken[seed->id]};
    grower g = {plan, taken, arena, out, err};
    QY_TRY(take(&g, seed));
    for (int i = 0; i < out->values.count; i++) {
        const qy_value *value = out->values.at[i];
        if (value->producer) QY_TRY(follow_producer(&g, value->producer));
        for (const qy_use *use = value->uses; use; use = use->next) QY_TRY(follow_use(&g, use));
    }
    return QY_OK;
}

static void divide_rows(const qy_value *value, const float *scales, int64_t channels) {
    if (!value) return;
    float *x = value->data;
    const size_t row = qy_value_count(value) / (size_t)channels;
    for (int64_t c = 0; c < channels; c++)
        for (size_t i = 0; i < row; i++) x[(size_t)c * row + i] /= scales[c];
}

static void multiply_columns(const qy_encoding *e, const float *scales) {
    float *w = e->layer->in[1]->data;
    const int64_t inputs = e->layer->in[1]->shape.dim[1], taps = e->row / inputs;
    const int64_t per_group = e->channels / qy_layer_groups(e->layer);
    for (int64_t c = 0; c < e->channels; c++)
        for (int64_t i = 0; i < inputs; i++)
            for (int64_t tap = 0; tap < taps; tap++) *w++ *= scales[c / per_group * inputs + i];
}

// Operands 1 and 2 are gamma and beta of a BatchNorm, and weight and bias of a layer.
void qy_region_scale(const qy_region *region, const float *scales) {
    for (int i = 0; i < region->writers.count; i++) {
        const qy_encoding *e = region->writers.at[i];
        const qy_node *last = e->norm ? e->norm : e->layer;
        divide_rows(last->in[1], scales, region->channels);
        divide_rows(last->in[2], scales, region->channels);
    }
    for (int i = 0; i < region->readers.count; i++) multiply_columns(region->readers.at[i], scales);
}
