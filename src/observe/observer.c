#include "observe/observer.h"

#include <math.h>

#define PERCENTILE_TAIL 1e-5
#define TIGHT_HEADROOM 1.25F
enum { COARSE_BINS = 256, FINE_BINS = 4096 };

static qy_calibrator calibrator_of(const qy_range_observer *o, const qy_group *group) {
    return group->calibrator ? group->calibrator : o->calibrator;
}

static bool keeps_extremes(const qy_range_observer *o, const qy_group *group) {
    const qy_calibrator chosen = calibrator_of(o, group);
    if (chosen) return chosen == QY_CALIBRATE_MINMAX;
    return o->extremes_only || group->format.bits >= QY_WIDE_BITS ||
           qy_holds_fine_input(o->sweep.config.plan, group);
}

// Half a million values give a histogram its shape; the extremes come from all. A prime that
// divides no axis visits every channel and position in turn.
static size_t stride_for(const qy_range_observer *o, const qy_value *value) {
    static const size_t primes[] = {397, 251, 157, 97, 59, 37, 23, 19, 17, 13, 11, 7, 5, 3};
    const size_t count = qy_value_count(value);
    const size_t surplus = count * (size_t)o->sweep.batches.count >> 19;
    for (size_t i = 0; i < QY_COUNT(primes); i++)
        if (primes[i] <= surplus && count % primes[i] != 0) return primes[i];
    return 1;
}

static void observe(void *context, qy_program *program, const qy_observation *tensor) {
    qy_range_observer *o = context;
    const qy_value *value = tensor->value;
    const int index = o->sweep.config.plan->group_of[value->id];
    const qy_group *group = &o->sweep.config.plan->groups.at[index];
    if (value->source == QY_CONSTANT) return;
    const qy_histogram *h = group->fixed ? NULL : &o->histograms[index];
    const qy_histogram_descriptor descriptor = {qy_value_count(value),
                                                (size_t)tensor->samples,
                                                stride_for(o, value),
                                                {group->floor, group->ceiling}};
    QY_EMIT(program, HISTOGRAM, &descriptor, tensor->data, tensor->extremes,
            qy_sweep_valid(&o->sweep, program),
            QY_MIRROR(program, &o->extremes[value->id], 1, QY_UPDATED),
            QY_MIRROR(program, h, 1, QY_UPDATED),
            h ? QY_MIRROR(program, h->counts, h->n_bins + QY_SPARE_BINS, QY_UPDATED) : QY_NO_SLOT);
}

static void draw_patches(void *context) {
    qy_range_observer *o = context;
    for (int i = 0; o->hessians && i < o->sweep.config.plan->encodings.count; i++)
        qy_hessian_draw(&o->hessians[i], o->sweep.batches.done, o->sweep.batches.valid, &o->random);
}

static void observe_layer(void *context, qy_program *program, const qy_node *layer, qy_slot input,
                          qy_slot product) {
    (void)product;
    qy_range_observer *o = context;
    const int index = o->sweep.config.plan->encoding_of[layer->id];
    if (o->hessians && index >= 0)
        qy_emit_hessian(&o->hessians[index], program, input, o->sweep.config.samples);
}

qy_status qy_observe_ranges(qy_range_observer *o, qy_arena *arena, qy_error *err) {
    const qy_plan *plan = o->sweep.config.plan;
    QY_NEW(o->extremes, arena, plan->graph->values.count, err);
    QY_NEW(o->histograms, arena, plan->groups.count, err);
    QY_NEW(o->sums, arena, 3 * (FINE_BINS + 1), err);
    for (int i = 0; i < plan->groups.count; i++) {
        if (plan->groups.at[i].fixed || keeps_extremes(o, &plan->groups.at[i])) continue;
        // Coarse histograms take at most 64 MiB for up to 32,000 groups. Entropy needs fine ones
        // whatever they take, since it compares the bins within each step.
        const bool entropy = calibrator_of(o, &plan->groups.at[i]) == QY_CALIBRATE_ENTROPY;
        const int bins = entropy || plan->groups.count <= 2048 ? FINE_BINS : COARSE_BINS;
        o->histograms[i].n_bins = bins;
        QY_NEW(o->histograms[i].counts, arena, bins + QY_SPARE_BINS, err);
    }
    o->sweep.before_batch = draw_patches;
    return qy_sweep_run(&o->sweep, (qy_run_hooks){observe, observe_layer, .context = o}, err);
}

static qy_range choose(const qy_range_observer *o, int index, double clip_weight) {
    const qy_group *group = &o->sweep.config.plan->groups.at[index];
    const qy_histogram *h = &o->histograms[index];
    const qy_range extremes = {h->lo, h->hi};
    switch (calibrator_of(o, group)) {
    case QY_CALIBRATE_MINMAX: return extremes;
    case QY_CALIBRATE_PERCENTILE: return qy_percentile_range(h, PERCENTILE_TAIL);
    case QY_CALIBRATE_MSE: return qy_least_error_range(h, &group->format, 1, o->sums);
    case QY_CALIBRATE_ENTROPY: return qy_entropy_range(h, &group->format);
    case QY_CALIBRATE_DEFAULT: break;
    }
    const float room = o->tight ? TIGHT_HEADROOM : QY_HEADROOM;
    if (group->format.bits >= QY_WIDE_BITS) return (qy_range){room * h->lo, room * h->hi};
    if (h->n_bins == 0 || isinf(clip_weight)) return extremes;
    return qy_least_error_range(h, &group->format, clip_weight, o->sums);
}

void qy_choose_ranges(const qy_range_observer *o, double clip_weight) {
    qy_plan *plan = o->sweep.config.plan;
    for (int i = 0; i < plan->groups.count; i++) {
        if (plan->groups.at[i].fixed) continue;
        const qy_range range = choose(o, i, clip_weight);
        qy_group_set_range(&plan->groups.at[i], range.lo, range.hi);
    }
}
