#include "fit/survey.h"

#include <math.h>

enum { MOST_SAMPLES = 128, FEWEST_SAMPLES = 64 };

typedef struct {
    qy_channel_stats *stats;
    qy_moments *inputs;
    const qy_plan *plan;
    qy_random random;
    int64_t count;
    int *position; // by value id: in `values`
    QY_LIST(qy_value *) values;
    qy_run *run;
    int valid;
} surveyor;

static qy_status enlist(surveyor *s, qy_value *value, int axis, qy_arena *arena, qy_error *err) {
    qy_channel_stats *stats = &s->stats[value->id];
    if (stats->channels || value->source != QY_SAMPLED || qy_value_count(value) == 0) return QY_OK;
    *stats = (qy_channel_stats){axis, value->shape.dim[axis]};
    s->position[value->id] = s->values.count;
    QY_NEW(stats->power, arena, stats->channels, err);
    QY_NEW(stats->lo, arena, stats->channels, err);
    QY_NEW(stats->hi, arena, stats->channels, err);
    QY_PUSH(s->values, arena, err, value);
    return QY_OK;
}

static qy_status enlist_all(surveyor *s, const qy_plan *plan, qy_arena *arena, qy_error *err) {
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_node *layer = plan->encodings.at[i].layer;
        QY_TRY(enlist(s, layer->in[0], qy_channel_axis(layer), arena, err));
        QY_TRY(qy_moments_create(&plan->encodings.at[i], arena, &s->inputs[i], err));
    }
    for (int i = 0; i < plan->units.count; i++) {
        const qy_unit *unit = &plan->units.at[i];
        const qy_node *first = unit->nodes[0];
        qy_value *result = unit->nodes[unit->n_nodes - 1]->out[0];
        if (plan->group_of[result->id] < 0 || result->shape.rank < 2) continue;
        if (qy_is_layer(first) && result->shape.rank == first->out[0]->shape.rank)
            QY_TRY(enlist(s, result, qy_channel_axis(first), arena, err));
        else if (first->op == &qy_op_add && plan->encodings.count > 0)
            QY_TRY(enlist(s, result, 1, arena, err));
    }
    return QY_OK;
}

static void add_run(qy_channel_stats *stats, size_t channel, const float *x, size_t count) {
    float squares = 0, lo = stats->lo[channel], hi = stats->hi[channel];
#pragma omp simd reduction(+ : squares) reduction(min : lo) reduction(max : hi)
    for (size_t i = 0; i < count; i++) {
        const float value = x[i], usable = fabsf(value) < 1e15f ? value : 0;
        squares += usable * usable;
        lo = usable < lo ? usable : lo;
        hi = usable > hi ? usable : hi;
    }
    stats->power[channel] += squares;
    stats->lo[channel] = lo;
    stats->hi[channel] = hi;
}

static void add_batch(void *context) {
    surveyor *s = context;
    for (int i = 0; i < s->plan->encodings.count; i++) {
        const qy_value *input = s->plan->encodings.at[i].layer->in[0];
        if (!s->stats[input->id].channels) continue;
        const float *x = qy_run_output(s->run, s->position[input->id]);
        for (int k = 0; k < s->valid; k++)
            qy_moments_add(&s->inputs[i], x + (size_t)k * qy_value_count(input), s->count,
                           &s->random);
    }
    for (int i = 0; i < s->values.count; i++) {
        const qy_value *value = s->values.at[i];
        qy_channel_stats *stats = &s->stats[value->id];
        const size_t inner = qy_shape_span(&value->shape, stats->axis + 1, value->shape.rank);
        const size_t runs = (size_t)s->valid * qy_value_count(value) / inner;
        const float *x = qy_run_output(s->run, i);
        for (size_t run = 0; run < runs; run++)
            add_run(stats, run % (size_t)stats->channels, x + run * inner, inner);
    }
}

static qy_status sweep(surveyor *s, qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const int64_t all = fit->samples.n_calibration;
    const int64_t count = s->count = QY_MIN(all, QY_CLAMP(all / 4, FEWEST_SAMPLES, MOST_SAMPLES));
    // Every surveyed tensor is held at once, so batches are smaller than usual.
    const int batch = QY_MAX(qy_run_good_batch(fit->graph, count) / 4, 1);
    qy_run_config config = qy_fit_config(fit, batch);
    config.to = s->values.at;
    config.n_to = s->values.count;
    QY_TRY(qy_run_open(&config, scratch, &s->run, err));
    const qy_sweep some = {"surveying", s->run, batch, count, {NULL, s}, add_batch, &s->valid};
    QY_TRY(qy_samples_sweep(&fit->samples, &some, err));

    for (int i = 0; i < s->values.count; i++) {
        const qy_channel_stats *stats = &s->stats[s->values.at[i]->id];
        const double each =
            (double)count * (double)qy_value_count(s->values.at[i]) / (double)stats->channels;
        for (int64_t c = 0; c < stats->channels; c++) stats->power[c] /= each;
    }
    for (int i = 0; i < s->plan->encodings.count; i++) qy_moments_finish(&s->inputs[i]);
    return QY_OK;
}

qy_status qy_survey_take(qy_fit *fit, qy_arena *arena, qy_survey *out, qy_error *err) {
    surveyor s = {.plan = fit->plan, .random = qy_random_make(fit->job.options.seed, 0)};
    QY_NEW(s.stats, arena, fit->graph->values.count, err);
    QY_NEW(s.position, arena, fit->graph->values.count, err);
    QY_NEW(s.inputs, arena, fit->plan->encodings.count, err);
    *out = (qy_survey){s.stats, s.inputs};
    QY_TRY(enlist_all(&s, fit->plan, arena, err));
    if (s.values.count == 0) return QY_OK;

    qy_arena scratch = qy_arena_make(arena->allocator);
    qy_switch_off(fit->plan, true);
    const qy_status status = sweep(&s, fit, &scratch, err);
    qy_switch_off(fit->plan, false);
    qy_arena_destroy(&scratch);
    return status;
}
