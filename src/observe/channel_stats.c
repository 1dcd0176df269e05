#include "observe/channel_stats.h"

#include "ops/ops.h"

typedef struct {
    qy_sweep *sweep;
    qy_layer_stats *out;
    qy_random random; // draws the Hessians' patches
    bool *observed;   // by value id
} gatherer;

static qy_status enlist(qy_layer_stats *all, const qy_value *value, int axis, qy_arena *arena,
                        qy_error *err) {
    qy_channel_stats *stats = &all->channels[value->id];
    if (stats->channels || value->source != QY_SAMPLED || qy_value_count(value) == 0) return QY_OK;
    *stats = (qy_channel_stats){axis, value->shape.dim[axis]};
    QY_NEW(stats->power, arena, stats->channels, err);
    QY_NEW(stats->lo, arena, stats->channels, err);
    QY_NEW(stats->hi, arena, stats->channels, err);
    return QY_OK;
}

static qy_status enlist_all(qy_layer_stats *all, const qy_plan *plan, qy_arena *arena,
                            qy_error *err) {
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_node *layer = plan->encodings.at[i].layer;
        QY_TRY(enlist(all, layer->in[0], qy_channel_axis(layer), arena, err));
        QY_TRY(qy_hessian_create(&plan->encodings.at[i], arena, &all->hessians[i], err));
    }
    for (int i = 0; i < plan->units.count; i++) {
        const qy_unit *unit = &plan->units.at[i];
        const qy_node *first = unit->nodes[0];
        const qy_value *result = unit->nodes[unit->n_nodes - 1]->out[0];
        if (plan->group_of[result->id] < 0 || result->shape.rank < 2) continue;
        if (qy_is_layer(first) && result->shape.rank == first->out[0]->shape.rank)
            QY_TRY(enlist(all, result, qy_channel_axis(first), arena, err));
        else if (first->op == &qy_op_add)
            QY_TRY(enlist(all, result, 1, arena, err));
    }
    return QY_OK;
}

// A value may be met several times in a pass, and counts once.
static void observe(gatherer *g, qy_program *program, const qy_value *value, qy_slot data,
                    bool channels_last) {
    const qy_channel_stats *stats = &g->out->channels[value->id];
    if (!stats->channels || g->observed[value->id]) return;
    g->observed[value->id] = true;
    size_t inner = qy_shape_span(&value->shape, stats->axis + 1, value->shape.rank);
    if (channels_last) inner = stats->axis == 1 ? 1 : inner * (size_t)value->shape.dim[1];
    const qy_channel_stats_descriptor descriptor = {qy_value_count(value), stats->channels, inner};
    QY_EMIT(program, CHANNEL_STATS, &descriptor, data, qy_sweep_valid(g->sweep, program),
            QY_MIRROR(program, stats->power, stats->channels, QY_UPDATED),
            QY_MIRROR(program, stats->lo, stats->channels, QY_UPDATED),
            QY_MIRROR(program, stats->hi, stats->channels, QY_UPDATED));
}

static void observe_tensor(void *context, qy_program *program, const qy_observation *tensor) {
    observe(context, program, tensor->value, tensor->data, tensor->channels_last);
}

static void add_to_hessian(void *context, const qy_node *layer, void *const *arguments) {
    gatherer *g = context;
    const float *input = arguments[0];
    qy_hessian *h = &g->out->hessians[g->sweep->config.plan->encoding_of[layer->id]];
    for (int k = 0; k < g->sweep->batches.valid; k++, input += qy_value_count(layer->in[0]))
        qy_hessian_add(h, input, g->sweep->batches.count, &g->random);
}

static void observe_layer(void *context, qy_program *program, const qy_node *layer, qy_slot input,
                          qy_slot product) {
    (void)product;
    gatherer *g = context;
    const int encoding = g->sweep->config.plan->encoding_of[layer->id];
    if (encoding < 0) return;
    observe(g, program, layer->in[0], input, layer->op != &qy_op_linear);
    QY_EMIT(program, HOST_CALL, (&(qy_host_call){add_to_hessian, g}), input);
}

static void average(const gatherer *g, const qy_value *value) {
    qy_channel_stats *stats = &g->out->channels[value->id];
    const double elements = (double)g->sweep->batches.count * (double)qy_value_count(value);
    if (!g->observed[value->id]) stats->channels = 0;
    for (int64_t c = 0; c < stats->channels; c++)
        stats->power[c] *= (float)((double)stats->channels / elements);
}

qy_status qy_gather_layer_stats(qy_sweep *sweep, uint64_t seed, qy_arena *arena,
                                qy_layer_stats *out, qy_error *err) {
    const qy_plan *plan = sweep->config.plan;
    gatherer g = {sweep, out, qy_random_make(seed, 0)};
    QY_NEW(out->channels, arena, plan->graph->values.count, err);
    QY_NEW(out->hessians, arena, plan->encodings.count, err);
    if (plan->encodings.count == 0) return QY_OK;
    QY_NEW(g.observed, arena, plan->graph->values.count, err);
    QY_TRY(enlist_all(out, plan, arena, err));
    QY_TRY(qy_sweep_run(sweep, (qy_run_hooks){observe_tensor, observe_layer, .context = &g}, err));
    for (int i = 0; i < plan->graph->values.count; i++) average(&g, plan->graph->values.at[i]);
    for (int i = 0; i < plan->encodings.count; i++) qy_hessian_finish(&out->hessians[i]);
    return QY_OK;
}
