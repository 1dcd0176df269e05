#include "ptq/region.h"

#include "passes/passes.h"

// Whether scaling a channel on axis 1 of the node's operands scales that channel of its output.
static bool carries_channels(const qy_node *node) {
    if (!qy_has_trait(node, QY_HOMOGENEOUS)) return false;
    if (qy_has_trait(node, QY_ELEMENTWISE | QY_SLIDES)) return true;
    if (qy_has_trait(node, QY_REDUCES)) return !(((const qy_reduce_attrs *)node->attrs)->axes & 3);
    if (qy_has_trait(node, QY_CROPS)) return !(((const qy_slice_attrs *)node->attrs)->axes & 2);
    if (qy_has_trait(node, QY_REORDERS) && !qy_has_trait(node, QY_VIEW)) return false;
    // A view or a resize. The caller checks that the channels are as many.
    const qy_shape *in = &node->in[0]->shape, *out = &node->out[0]->shape;
    return in->rank >= 2 && out->rank >= 2 && in->dim[0] == out->dim[0];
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
    for (int i = 0; i < qy_scaled_operands(node); i++) {
        if (node->op->traits & QY_ELEMENTWISE)
            g->region->sound &= node->in[i]->shape.rank == node->out[0]->shape.rank;
        QY_TRY(take(g, node->in[i]));
    }
    return take(g, node->out[0]);
}

// The encoding of a layer that can be rescaled along axis 1, or NULL.
static qy_encoding *adjustable(const grower *g, const qy_node *layer) {
    const int index = g->plan->encoding_of[layer->id];
    if (index < 0 || qy_channel_axis(layer) != 1 || !qy_is_private(layer->in[1])) return NULL;
    if (layer->in[2] && !qy_is_private(layer->in[2])) return NULL;
    return &g->plan->encodings.at[index];
}

static qy_status follow_producer(grower *g, const qy_node *node) {
    const qy_node *layer = qy_fold_target(node);
    qy_encoding *writer = adjustable(g, layer ? layer : node);
    if (writer)
        QY_PUSH(g->region->writers, g->arena, g->err, writer);
    else if (carries_channels(node))
        QY_TRY(take_around(g, node));
    else
        g->region->sound = false;
    return QY_OK;
}

static qy_status follow_use(grower *g, const qy_use *use) {
    if (!qy_reads_elements(use)) return QY_OK;
    qy_encoding *reader = use->operand == 0 ? adjustable(g, use->node) : NULL;
    if (reader)
        QY_PUSH(g->region->readers, g->arena, g->err, reader);
    else if (use->operand < qy_scaled_operands(use->node) && carries_channels(use->node))
        QY_TRY(take_around(g, use->node));
    else
        g->region->sound = false;
    return QY_OK;
}

// A region that cannot be scaled is still grown to its end, so that no later search mistakes a part
// of it for a whole region.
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
