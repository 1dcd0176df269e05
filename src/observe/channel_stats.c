#include "observe/channel_stats.h"

#include "ops/ops.h"

typedef struct {
    qy_sweep *sweep;
    qy_channel_stats *all;
    bool *observed; // by value id
} gatherer;

qy_status qy_channel_stats_enlist(qy_channel_stats *stats, const qy_value *value, int axis,
                                  qy_arena *arena, qy_error *err) {
    if (stats->channels || value->source != QY_SAMPLED || qy_value_count(value) == 0) return QY_OK;
    *stats = (qy_channel_stats){axis, value->shape.dim[axis]};
    QY_NEW(stats->mean, arena, stats->channels, err);
    QY_NEW(stats->power, arena, stats->channels, err);
    QY_NEW(stats->lo, arena, stats->channels, err);
    QY_NEW(stats->hi, arena, stats->channels, err);
    for (int64_t c = 0; c < stats->channels; c++) stats->hi[c] = -(stats->lo[c] = INFINITY);
    return QY_OK;
}

void qy_emit_channel_stats(qy_program *program, const qy_channel_stats *stats,
                           const qy_value *value, qy_slot data, bool channels_last, qy_slot valid) {
    size_t inner = qy_shape_span(&value->shape, stats->axis + 1, value->shape.rank);
    if (channels_last && stats->axis > 0)
        inner = stats->axis == 1 ? 1 : inner * (size_t)value->shape.dim[1];
    const qy_channel_stats_descriptor descriptor = {qy_value_count(value), stats->channels, inner};
    QY_EMIT(program, CHANNEL_STATS, &descriptor, data, valid,
            QY_MIRROR(program, stats->mean, stats->channels, QY_UPDATED),
            QY_MIRROR(program, stats->power, stats->channels, QY_UPDATED),
            QY_MIRROR(program, stats->lo, stats->channels, QY_UPDATED),
            QY_MIRROR(program, stats->hi, stats->channels, QY_UPDATED));
}

// A value may be met several times in a pass, and counts once.
static void observe(gatherer *g, qy_program *program, const qy_value *value, qy_slot data,
                    bool channels_last) {
    if (!g->all[value->id].channels || g->observed[value->id]) return;
    g->observed[value->id] = true;
    qy_emit_channel_stats(program, &g->all[value->id], value, data, channels_last,
                          qy_sweep_valid(g->sweep, program));
}

static void observe_tensor(void *context, qy_program *program, const qy_observation *tensor) {
    observe(context, program, tensor->value, tensor->data, tensor->channels_last);
}

static void observe_layer(void *context, qy_program *program, const qy_node *layer, qy_slot input,
                          qy_slot product) {
    (void)product;
    observe(context, program, layer->in[0], input, qy_has_trait(layer, QY_SLIDES));
}

static void average(const gatherer *g, const qy_value *value) {
    qy_channel_stats *stats = &g->all[value->id];
    const double elements = (double)g->sweep->batches.count * (double)qy_value_count(value);
    if (!g->observed[value->id]) stats->channels = 0;
    for (int64_t c = 0; c < stats->channels; c++) {
        stats->mean[c] *= (float)((double)stats->channels / elements);
        stats->power[c] *= (float)((double)stats->channels / elements);
    }
}

qy_status qy_gather_channel_stats(qy_sweep *sweep, qy_channel_stats *all, qy_arena *scratch,
                                  qy_error *err) {
    const qy_graph *graph = sweep->config.graph;
    gatherer g = {sweep, all};
    QY_NEW(g.observed, scratch, graph->values.count, err);
    QY_TRY(qy_sweep_run(sweep, (qy_run_hooks){observe_tensor, observe_layer, .context = &g}, err));
    for (int i = 0; i < graph->values.count; i++) average(&g, graph->values.at[i]);
    return QY_OK;
}
