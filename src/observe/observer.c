#include "observe/observer.h"

#include <math.h>

#define PERCENTILE_TAIL 1e-5
// A wide format has steps to spare, and samples to come may go further than those seen.
#define HEADROOM 2

static qy_calibrator calibrator_of(const qy_fit *fit, const qy_group *group) {
    return group->calibrator ? group->calibrator : fit->job.options.calibrator;
}

static bool keeps_extremes(const qy_fit *fit, const qy_group *group) {
    const qy_calibrator chosen = calibrator_of(fit, group);
    if (chosen) return chosen == QY_CALIBRATE_MINMAX;
    return fit->job.options.effort == QY_EFFORT_FAST || group->format.bits >= QY_WIDE_BITS ||
           qy_holds_fine_input(fit, group);
}

// Half a million values give a histogram its shape; the extremes come from all. A prime that
// divides no axis visits every channel and position in turn.
static size_t stride_for(const qy_fit *fit, const qy_value *value) {
    static const size_t primes[] = {397, 251, 157, 97, 59, 37, 23, 19, 17, 13, 11, 7, 5, 3};
    const size_t count = qy_value_count(value);
    const size_t surplus = count * (size_t)fit->samples.n_calibration >> 19;
    for (size_t i = 0; i < QY_COUNT(primes); i++)
        if (primes[i] <= surplus && count % primes[i] != 0) return primes[i];
    return 1;
}

static void see(void *context, const qy_observation *sight) {
    qy_observations *seen = context;
    const qy_value *value = sight->value;
    const int index = seen->fit->plan->group_of[value->id];
    if (index < 0 || value->source == QY_CONSTANT) return;
    seen->lo[value->id] = fminf(seen->lo[value->id], sight->lo);
    seen->hi[value->id] = fmaxf(seen->hi[value->id], sight->hi);

    const qy_group *group = &seen->fit->plan->groups.at[index];
    qy_histogram *h = &seen->histograms[index];
    if (group->fixed) return;
    const size_t count = (size_t)QY_MIN(sight->samples, seen->sweep.valid) * qy_value_count(value);
    const bool finite = isfinite(sight->lo) && isfinite(sight->hi);
    qy_histogram_cover(
        h, finite ? (qy_range){sight->lo, sight->hi} : qy_finite_extremes(sight->data, count),
        (qy_range){group->floor, group->ceiling});
    if (h->n_bins) qy_histogram_count(h, sight->data, count, stride_for(seen->fit, value));
}

static qy_status make_histograms(qy_observations *seen, qy_arena *arena, qy_error *err) {
    const qy_plan *plan = seen->fit->plan;
    const int bins = plan->groups.count > 2048 ? 256 : 4096; // at most 64 MiB for up to 32,000
    QY_NEW(seen->histograms, arena, plan->groups.count, err);
    QY_NEW(seen->sums, arena, 3 * (bins + 1), err);
    for (int i = 0; i < plan->groups.count; i++) {
        if (plan->groups.at[i].fixed || keeps_extremes(seen->fit, &plan->groups.at[i])) continue;
        seen->histograms[i].n_bins = bins;
        QY_NEW(seen->histograms[i].counts, arena, bins + QY_SPARE_BINS, err);
    }
    return QY_OK;
}

qy_status qy_observe(qy_fit *fit, qy_arena *arena, qy_observations *out, qy_error *err) {
    *out = (qy_observations){.fit = fit};
    QY_NEW(out->lo, arena, fit->graph->values.count, err);
    QY_NEW(out->hi, arena, fit->graph->values.count, err);
    QY_TRY(make_histograms(out, arena, err));
    out->sweep = (qy_sweep){"calibrating", fit->samples.n_calibration, {.observer = {see, out}}};
    return qy_sweep_run(fit, &out->sweep, err);
}

static qy_range choose(const qy_observations *seen, int index, double clip_weight) {
    const qy_group *group = &seen->fit->plan->groups.at[index];
    const qy_histogram *h = &seen->histograms[index];
    const qy_range extremes = {h->lo, h->hi};
    switch (calibrator_of(seen->fit, group)) {
    case QY_CALIBRATE_MINMAX: return extremes;
    case QY_CALIBRATE_PERCENTILE: return qy_percentile_range(h, PERCENTILE_TAIL);
    case QY_CALIBRATE_MSE: return qy_least_error_range(h, &group->format, 1, seen->sums);
    case QY_CALIBRATE_ENTROPY: return qy_entropy_range(h, &group->format);
    case QY_CALIBRATE_DEFAULT: break;
    }
    if (group->format.bits >= QY_WIDE_BITS) return (qy_range){HEADROOM * h->lo, HEADROOM * h->hi};
    if (h->n_bins == 0 || isinf(clip_weight)) return extremes;
    return qy_least_error_range(h, &group->format, clip_weight, seen->sums);
}

void qy_choose_ranges(qy_observations *seen, double clip_weight) {
    qy_plan *plan = seen->fit->plan;
    for (int i = 0; i < plan->groups.count; i++) {
        if (plan->groups.at[i].fixed) continue;
        const qy_range range = choose(seen, i, clip_weight);
        qy_group_set_range(&plan->groups.at[i], range.lo, range.hi);
    }
}
