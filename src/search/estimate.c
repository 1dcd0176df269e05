#include "search/estimate.h"

#include <stdlib.h>

#include "observe/channel_stats.h"
#include "score/columns.h"

// The backward pass keeps most tensors of a batch, so batches have at most so many elements.
enum { MOST_ELEMENTS = 1 << 22, MOST_BATCH = 8 };

// An output, and how far its gradient reaches in each column.
typedef struct {
    qy_columns columns;
    float *reach;
    bool is_joined;
} probe;

typedef struct {
    const qy_plan *plan;
    qy_costs costs;
    qy_qparams *narrow;               // by group
    qy_channel_stats *inputs, *grads; // of layers, by the ids of their outputs
    qy_judged judged;
    probe *probes;
    qy_run *run;
    qy_batches batches;
} estimator;

// Launches.

static void add_tensor(void *context, qy_program *program, const qy_value *value, qy_slot data,
                       const qy_slot terms[2]) {
    const estimator *e = context;
    const int index = e->plan->group_of[value->id];
    const size_t count =
        qy_value_count(value) * (size_t)(value->source == QY_SAMPLED ? e->batches.size : 1);
    const bool is_wide = e->plan->groups.at[index].format.bits > 8;
    QY_EMIT(program, SENSITIVITY, &count, data, terms[0], terms[1],
            qy_slot_part(program, qy_groups_slot(program, e->plan, QY_READ),
                         index * sizeof(qy_group), sizeof(qy_group)),
            is_wide ? QY_MIRROR(program, &e->narrow[index], 1, QY_READ) : QY_NO_SLOT,
            QY_MIRROR(program, &e->costs.tensors[value->id], 1, QY_UPDATED));
}

static void add_channels(estimator *e, qy_program *program, const qy_channel_stats *stats,
                         const qy_node *layer, const qy_value *value, qy_slot data) {
    if (stats->channels)
        qy_emit_channel_stats(program, stats, value, data, qy_has_trait(layer, QY_SLIDES),
                              QY_MIRROR(program, &e->batches.valid, 1, QY_FED));
}

static void add_input(void *context, qy_program *program, const qy_node *layer, qy_slot input,
                      qy_slot product) {
    (void)product;
    estimator *e = context;
    add_channels(e, program, &e->inputs[layer->out[0]->id], layer, layer->in[0], input);
}

static void add_layer_grad(void *context, qy_program *program, const qy_node *layer, qy_slot grad) {
    estimator *e = context;
    add_channels(e, program, &e->grads[layer->out[0]->id], layer, layer->out[0], grad);
}

// A wide range that was observed has room to spare, which a narrow one would not keep.
static qy_qparams narrow_qparams(const qy_group *group) {
    const float lo =
        group->fixed || group->lo == group->floor ? group->lo : group->lo / QY_HEADROOM;
    const float hi =
        group->fixed || group->hi == group->ceiling ? group->hi : group->hi / QY_HEADROOM;
    return qy_choose_qparams(&(qy_format){8, 0, 255}, lo, hi);
}

static qy_status open_run(estimator *e, const qy_fit *fit, int64_t samples, qy_arena *scratch,
                          qy_error *err) {
    const qy_graph *graph = fit->graph;
    size_t elements = 1;
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i]->source == QY_SAMPLED)
            elements += qy_value_count(graph->values.at[i]);
    const int batch =
        (int)QY_CLAMP((int64_t)(MOST_ELEMENTS / elements), 1, QY_MIN(samples, MOST_BATCH));
    samples -= samples % batch;
    e->batches = qy_samples_batches(&fit->samples, fit->samples.n_calibration - samples, samples,
                                    batch, NULL);
    e->batches.phase = "weighing tensors";
    QY_NEW(e->narrow, scratch, e->plan->groups.count, err);
    QY_NEW(e->inputs, scratch, graph->values.count, err);
    QY_NEW(e->grads, scratch, graph->values.count, err);
    for (int i = 0; i < e->plan->groups.count; i++)
        e->narrow[i] = narrow_qparams(&e->plan->groups.at[i]);
    for (int i = 0; i < e->plan->encodings.count; i++) {
        const qy_node *layer = e->plan->encodings.at[i].layer;
        const int id = layer->out[0]->id, axis = qy_channel_axis(layer);
        QY_TRY(qy_channel_stats_enlist(&e->inputs[id], layer->in[0], axis, scratch, err));
        QY_TRY(qy_channel_stats_enlist(&e->grads[id], layer->out[0], axis, scratch, err));
    }
    qy_run_config config = qy_fit_config(fit, batch);
    config.to = e->judged.values.at;
    config.n_to = e->judged.values.count;
    config.train = config.only_f32 = config.fixed_parameters = true;
    config.original = fit->original;
    config.hooks = (qy_run_hooks){
        .layer = add_input, .gradient = add_tensor, .layer_gradient = add_layer_grad, .context = e};
    QY_TRY(qy_run_open(&config, scratch, &e->run, err));
    qy_run_quantize_all(e->run, false);
    e->batches.inputs = qy_run_inputs(e->run);
    return qy_batches_open(&e->batches, scratch, err);
}

// Probes.

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

// Weighs the output's errors by the power of what has been seen of it. A faint column may simply be
// of no use, so it counts as no quieter than most, and then only by half, in decibels. That does
// not hold for a detector's scores beside its boxes.
static void aim(probe *p, bool by_column, int outputs) {
    const int64_t count = p->columns.count;
    double total = 0;
    for (int64_t c = 0; c < count; c++)
        total += p->reach[c] = (float)qy_column_power(&p->columns, c);
    if (by_column) qsort(p->reach, (size_t)count, sizeof *p->reach, ascending);
    const double mean = total / (double)count;
    const double quiet = fmax(p->reach[count / (p->is_joined ? 8 : 2)], mean * 1e-12);
    for (int64_t c = 0; c < count; c++) {
        const double own = by_column ? fmax(qy_column_power(&p->columns, c), quiet) : mean;
        const double power = p->is_joined ? own : sqrt(own * mean);
        p->reach[c] = power > 0 && isfinite(power) ? (float)(1 / sqrt(power * outputs)) : 0;
    }
}

static void send_probe(const estimator *e, int output, bool by_column, qy_random *random) {
    probe *p = &e->probes[output];
    const size_t each = qy_value_count(e->judged.values.at[output]),
                 count = each * (size_t)e->batches.size;
    float *grad = qy_run_output_grad(e->run, output);
    if (!grad || count == 0) return;
    qy_columns_add(&p->columns, qy_run_output(e->run, output), count);
    aim(p, by_column, e->judged.values.count);
    const float share = 1 / sqrtf((float)each * (float)e->batches.count);
    uint64_t signs = 0;
    for (size_t i = 0; i < count;) {
        for (int64_t c = 0; c < p->columns.count; c++) {
            for (int64_t k = 0; k < p->columns.inner; k++, i++, signs >>= 1) {
                if (i % 64 == 0) signs = qy_random_bits(random);
                grad[i] = (signs & 1 ? share : -share) * p->reach[c];
            }
        }
    }
}

// Weights.

// Takes the inputs of a row to be uncorrelated.
static double weight_cost(const estimator *est, qy_encoding *e) {
    const qy_channel_stats *x = &est->inputs[e->layer->out[0]->id],
                           *dy = &est->grads[e->layer->out[0]->id];
    if (!x->channels || !dy->channels) return 0;
    const float *w = e->layer->in[1]->data;
    const int64_t inputs = e->layer->in[1]->shape.dim[1], taps = e->row / inputs;
    const int64_t per_group = e->channels / qy_layer_groups(e->layer);
    const qy_weight_layout layout = qy_encoding_layout(e);
    double cost = 0;
    qy_encoding_update(est->plan, e);
    for (int64_t index = 0; index < qy_weight_runs(&layout); index++) {
        const qy_weight_run run = qy_weight_run_at(&layout, index);
        const float step = qy_weight_step(e->gain, e->scale, run);
        const float *power =
            x->power + run.channel / per_group * inputs + (int64_t)run.start % e->row / taps;
        float sum = 0;
        for (int64_t tap = 0; step != 0 && tap < taps; tap++) {
            const float *at = w + run.start + tap;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = 0; i < (int64_t)run.count / taps; i++) {
                const float error =
                    qy_nearest_weight(at[i * taps], step, &layout.format) - at[i * taps];
                sum += power[i] * error * error;
            }
        }
        cost += (double)sum * dy->power[run.channel];
    }
    qy_page_out(e->layer->in[1]);
    return cost * (double)x->channels / (double)qy_value_count(e->layer->in[0]) /
           (double)est->batches.count;
}

static qy_status estimate(estimator *e, const qy_fit *fit, int64_t samples, bool by_column,
                          qy_arena *scratch, qy_error *err) {
    qy_random random = qy_random_make(fit->job.options.seed, 1);
    QY_TRY(qy_find_judged(fit->graph, scratch, &e->judged, err));
    if (e->judged.values.count == 0) return QY_OK;
    QY_NEW(e->probes, scratch, e->judged.values.count, err);
    for (int i = 0; i < e->judged.values.count; i++) {
        QY_TRY(qy_columns_open(e->judged.values.at[i], scratch, &e->probes[i].columns, err));
        e->probes[i].is_joined = qy_is_joined(e->judged.values.at[i]);
        QY_NEW(e->probes[i].reach, scratch, e->probes[i].columns.count, err);
    }
    QY_TRY(open_run(e, fit, QY_MIN(samples, fit->samples.n_calibration), scratch, err));
    while (qy_next_batch(&e->batches, err)) {
        QY_TRY(qy_run_forward(e->run, false, err));
        for (int i = 0; i < e->judged.values.count; i++) send_probe(e, i, by_column, &random);
        QY_TRY(qy_run_backward(e->run, err));
    }
    QY_TRY(e->batches.status);
    QY_TRY(qy_run_sync(e->run, err));
    for (int i = 0; i < e->plan->encodings.count; i++)
        e->costs.weights[i] = weight_cost(e, &e->plan->encodings.at[i]);
    return QY_OK;
}

qy_status qy_estimate_costs(const qy_fit *fit, int64_t samples, bool by_column, qy_arena *arena,
                            qy_costs *out, qy_error *err) {
    QY_NEW(out->tensors, arena, fit->graph->values.count, err);
    QY_NEW(out->weights, arena, fit->plan->encodings.count, err);
    qy_arena scratch = qy_arena_make(arena->allocator);
    const qy_status status =
        estimate(&(estimator){fit->plan, *out}, fit, samples, by_column, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
