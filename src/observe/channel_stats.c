#include "observe/channel_stats.h"

#include <math.h>

#include "observe/sweep.h"

enum { MOST_SAMPLES = 128, FEWEST_SAMPLES = 64 };

typedef struct {
    const qy_plan *plan;
    qy_survey *out;
    qy_sweep sweep;
    qy_random random;
    int64_t *counted; // by value id: the samples in its statistics
} surveyor;

static qy_status enlist(qy_survey *survey, const qy_value *value, int axis, qy_arena *arena,
                        qy_error *err) {
    qy_channel_stats *stats = &survey->channels[value->id];
    if (stats->channels || value->source != QY_SAMPLED || qy_value_count(value) == 0) return QY_OK;
    *stats = (qy_channel_stats){axis, value->shape.dim[axis]};
    QY_NEW(stats->power, arena, stats->channels, err);
    QY_NEW(stats->lo, arena, stats->channels, err);
    QY_NEW(stats->hi, arena, stats->channels, err);
    return QY_OK;
}

static qy_status enlist_all(qy_survey *survey, const qy_plan *plan, qy_arena *arena,
                            qy_error *err) {
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_node *layer = plan->encodings.at[i].layer;
        QY_TRY(enlist(survey, layer->in[0], qy_channel_axis(layer), arena, err));
        QY_TRY(qy_hessian_create(&plan->encodings.at[i], arena, &survey->inputs[i], err));
    }
    for (int i = 0; i < plan->units.count; i++) {
        const qy_unit *unit = &plan->units.at[i];
        const qy_node *first = unit->nodes[0];
        const qy_value *result = unit->nodes[unit->n_nodes - 1]->out[0];
        if (plan->group_of[result->id] < 0 || result->shape.rank < 2) continue;
        if (qy_is_layer(first) && result->shape.rank == first->out[0]->shape.rank)
            QY_TRY(enlist(survey, result, qy_channel_axis(first), arena, err));
        else if (first->op == &qy_op_add)
            QY_TRY(enlist(survey, result, 1, arena, err));
    }
    return QY_OK;
}

// Adds x[i * stride] to channel i's statistics.
static inline void add_row(qy_channel_stats *stats, const float *x, size_t stride) {
    float *power = stats->power, *lo = stats->lo, *hi = stats->hi;
#pragma omp simd
    for (size_t c = 0; c < (size_t)stats->channels; c++) {
        const float value = x[c * stride], usable = fabsf(value) < 1e12f ? value : 0;
        power[c] += usable * usable;
        lo[c] = usable < lo[c] ? usable : lo[c];
        hi[c] = usable > hi[c] ? usable : hi[c];
    }
}

// A value may be met several times in a pass, and counts once.
static void add_batch(surveyor *s, const qy_value *value, const float *x, bool channels_last) {
    qy_channel_stats *stats = &s->out->channels[value->id];
    if (!stats->channels || s->counted[value->id] > s->sweep.done) return;
    s->counted[value->id] += s->sweep.valid;
    size_t inner = qy_shape_span(&value->shape, stats->axis + 1, value->shape.rank);
    if (channels_last) inner = stats->axis == 1 ? 1 : inner * (size_t)value->shape.dim[1];
    const float *end = x + (size_t)s->sweep.valid * qy_value_count(value);
    for (; x < end; x += inner * (size_t)stats->channels) {
        if (inner == 1) add_row(stats, x, 1); // apart, so that the compiler knows the stride
        for (size_t i = 0; inner > 1 && i < inner; i++) add_row(stats, x + i, inner);
    }
}

static void see_value(void *context, const qy_observation *sight) {
    add_batch(context, sight->value, sight->data, sight->channels_last);
}

static void see_layer(void *context, const qy_node *layer, const float *input, float *product) {
    (void)product;
    surveyor *s = context;
    const int encoding = s->plan->encoding_of[layer->id];
    if (encoding < 0) return;
    add_batch(s, layer->in[0], input, layer->op != &qy_op_linear);
    for (int k = 0; k < s->sweep.valid; k++, input += qy_value_count(layer->in[0]))
        qy_hessian_add(&s->out->inputs[encoding], input, s->sweep.count, &s->random);
}

static void average(const surveyor *s, const qy_value *value) {
    qy_channel_stats *stats = &s->out->channels[value->id];
    const double elements = (double)s->counted[value->id] * (double)qy_value_count(value);
    if (elements == 0) stats->channels = 0;
    for (int64_t c = 0; c < stats->channels; c++)
        stats->power[c] *= (float)((double)stats->channels / elements);
}

qy_status qy_survey_take(qy_fit *fit, qy_arena *arena, qy_survey *out, qy_error *err) {
    const qy_graph *graph = fit->graph;
    surveyor s = {fit->plan, out, .random = qy_random_make(fit->job.options.seed, 0)};
    QY_NEW(out->channels, arena, graph->values.count, err);
    QY_NEW(out->inputs, arena, fit->plan->encodings.count, err);
    if (fit->plan->encodings.count == 0) return QY_OK;
    QY_NEW(s.counted, arena, graph->values.count, err);
    QY_TRY(enlist_all(out, fit->plan, arena, err));

    const int64_t all = qy_samples_fittable(&fit->samples);
    s.sweep = (qy_sweep){"surveying",
                         QY_MIN(all, QY_CLAMP(all / 4, FEWEST_SAMPLES, MOST_SAMPLES)),
                         {.observer = {see_value, &s}, .tap = {see_layer, &s}}};
    QY_TRY(qy_sweep_run(fit, &s.sweep, err));
    for (int i = 0; i < graph->values.count; i++) average(&s, graph->values.at[i]);
    for (int i = 0; i < fit->plan->encodings.count; i++) qy_hessian_finish(&out->inputs[i]);
    return QY_OK;
}
