// Calibration: the methods of each effort, in order.
//
//   fast    ranges, from one pass of the float model
//   normal  equalization before that pass; after it, the weights' clipping and GPTQ,
//           as much clipping of the activations as helps the outputs, and bias and gain correction
//   best    then GPTQ again with a wider search of scales, AdaRound and LSQ block by block
//           (BRECQ), and the corrections again
//
// A judge tries these on samples that none of them is fitted to.
#include <math.h>
#include <omp.h>
#include <string.h>

#include "observe/observer.h"
#include "ptq/bias_correction.h"
#include "ptq/brecq.h"
#include "ptq/equalization.h"
#include "ptq/gptq.h"
#include "ptq/judge.h"
#include "ptq/states.h"

enum {
    FEWEST_MEASURED = 32,
    FEWEST_FOR_STATS = 64,
    MOST_MEASURED = 128,
    FEWEST_LARGE = 8
};                         // samples
#define CLEARLY_WORSE 1.25 // times the error; clipping still more is then not tried
#define AMPLE_DB 40.0      // above this, safety from clipping is worth more than a finer step

// Below 8 bits the weights' errors dominate, and repay two more passes and large Hessians.
static bool rounds_in_turn(const qy_fit *fit) {
    for (int i = 0; i < fit->plan->encodings.count; i++)
        if (fit->plan->encodings.at[i].format.bits < 8) return qy_uses(fit, QY_GPTQ);
    return false;
}

typedef struct {
    qy_fit *fit;
    qy_regions regions;
    qy_range_observer observer;
    qy_bias_correction correction;
} calibration;

static qy_status round_weights(void *context, qy_arena *scratch, qy_error *err) {
    const calibration *c = context;
    qy_fit *fit = c->fit;
    qy_hessian *hessians = c->observer.hessians;
    for (int i = 0; hessians && i < fit->plan->encodings.count; i++) {
        qy_hessian_finish(&hessians[i]);
        QY_TRY(qy_round_weight(fit, &fit->plan->encodings.at[i], &hessians[i], err));
        QY_TRY(qy_progress_report(&fit->job.progress, "rounding", i + 1, fit->plan->encodings.count,
                                  err));
    }
    return hessians ? QY_OK : qy_round_weights_in_turn(fit, false, scratch, err);
}

static bool has_groups(const qy_plan *plan, bool wide) {
    for (const qy_group *g = plan->groups.at; g != QY_END(plan->groups); g++)
        if (!g->fixed && (g->format.bits >= QY_WIDE_BITS) == wide) return true;
    return false;
}

// The least error in each tensor is not the least at the outputs, and how much outliers matter
// differs from model to model, so a few weights on clipping are tried. Each is measured with its
// own corrections, since the shifts that those remove would decide by chance. Wide formats give up
// most of their headroom, but only where it clearly costs.
static qy_status clip_and_correct(void *context, qy_arena *scratch, qy_error *err) {
    (void)scratch;
    static const double clip_weights[] = {INFINITY, 8, 1};
    calibration *c = context;
    qy_range_observer *observer = &c->observer;
    const bool clips = !observer->calibrator && qy_uses(c->fit, QY_CLIPPING);
    const size_t trials = clips && has_groups(c->fit->plan, false) ? QY_COUNT(clip_weights) : 1;
    double best = INFINITY, least = INFINITY, error = 0;
    for (size_t i = 0; i < trials && error <= CLEARLY_WORSE * least; i++) {
        qy_choose_ranges(observer, clip_weights[i]);
        QY_TRY(qy_bias_correction_fit(&c->correction, &error, err));
        if (error >= least) continue;
        least = error;
        best = clip_weights[i];
        qy_bias_correction_keep(&c->correction);
    }
    if (clips && has_groups(c->fit->plan, true) && qy_decibels(least) < AMPLE_DB) {
        observer->tight = true;
        qy_choose_ranges(observer, best);
        QY_TRY(qy_bias_correction_fit(&c->correction, &error, err));
        observer->tight = CLEARLY_WORSE * error < least;
        if (observer->tight) qy_bias_correction_keep(&c->correction);
    }
    qy_choose_ranges(observer, best);
    qy_bias_correction_apply(&c->correction);
    return QY_OK;
}

static void restore_operand(const qy_fit *fit, const qy_node *node, int operand) {
    const qy_value *now = node ? node->in[operand] : NULL;
    if (!now || !qy_is_private(now)) return;
    const qy_value *then = fit->original->values.at[now->id];
    memcpy(now->data, then->data, qy_sample_size(now));
    qy_page_out(now);
    qy_page_out(then);
}

// Starts again from the equalized weights.
static qy_status round_thoroughly(void *context, qy_arena *scratch, qy_error *err) {
    enum { WEIGHT = 1, BIAS = 2, RUNNING_MEAN = 3 };
    calibration *c = context;
    const qy_plan *plan = c->fit->plan;
    for (const qy_encoding *e = plan->encodings.at; e != QY_END(plan->encodings); e++) {
        restore_operand(c->fit, e->layer, WEIGHT);
        restore_operand(c->fit, e->layer, BIAS);
        restore_operand(c->fit, e->norm, RUNNING_MEAN);
        memset(e->amax, 0, e->n_scales * sizeof *e->amax);
    }
    QY_TRY(qy_round_weights_in_turn(c->fit, true, scratch, err));
    c->observer.tight = false;
    c->correction.paused = true;
    return clip_and_correct(c, scratch, err);
}

static qy_status correct(void *context, qy_arena *scratch, qy_error *err) {
    (void)scratch;
    calibration *c = context;
    double error;
    c->correction.paused = false;
    QY_TRY(qy_bias_correction_fit(&c->correction, &error, err));
    qy_bias_correction_keep(&c->correction);
    qy_bias_correction_apply(&c->correction);
    return QY_OK;
}

static qy_status reconstruct(void *context, qy_arena *scratch, qy_error *err) {
    return qy_brecq(((calibration *)context)->fit, scratch, err);
}

// What the float model gives is taken while the graph still computes its function.
static qy_status refine(calibration *c, qy_arena *scratch, qy_error *err) {
    qy_fit *fit = c->fit;
    const int64_t all = fit->samples.n_calibration, fittable = qy_samples_fittable(&fit->samples);
    const int64_t usual = QY_MIN(QY_CLAMP(all / 8, FEWEST_MEASURED, MOST_MEASURED), fittable);
    qy_judge judge = {fit};
    c->correction = (qy_bias_correction){fit->plan, qy_uses(fit, QY_BIAS_CORRECTION),
                                         qy_uses(fit, QY_GAIN_CORRECTION)};
    QY_TRY(qy_graph_copy_into(fit->graph, &fit->arena, &fit->original, err));
    QY_TRY(qy_bias_correction_open(&c->correction, fit,
                                   qy_affordable_samples(fit, usual, FEWEST_LARGE), scratch, err));
    QY_TRY(qy_judge_open(&judge, &c->correction.error, scratch, err));
    QY_TRY(qy_judge_try(&judge, (qy_attempt){round_weights}, c, err));
    // Rounding in turn leaves the corrections little to find, and from their fewer samples they may
    // add more than they take away, as on EfficientNet-Lite0 and SmolLM2. So they are judged apart.
    c->correction.paused = rounds_in_turn(fit);
    QY_TRY(qy_judge_try(&judge, (qy_attempt){clip_and_correct}, c, err));
    if (c->correction.paused)
        QY_TRY(qy_judge_try(&judge, (qy_attempt){correct, .must_gain = true}, c, err));
    if (fit->job.options.effort != QY_EFFORT_BEST) return QY_OK;
    if (rounds_in_turn(fit) && qy_could_round_further(fit))
        QY_TRY(qy_judge_try(&judge, (qy_attempt){round_thoroughly, .must_gain = true}, c, err));
    if (fittable < 2) return QY_OK; // BRECQ takes one to learn from, and one to judge a block by
    QY_TRY(qy_judge_try(&judge, (qy_attempt){reconstruct, .must_gain = true}, c, err));
    return qy_judge_try(&judge, (qy_attempt){correct, .must_gain = true}, c, err);
}

// Over the first samples.
static qy_sweep sweep_of(const qy_fit *fit, int64_t count, const char *phase) {
    const qy_samples *samples = &fit->samples;
    return (qy_sweep){
        qy_fit_config(fit, 0),
        {samples->source, samples->order, count, .progress = &fit->job.progress, .phase = phase}};
}

// Below 8 bits a judge of equalization mostly sees the error of nearest rounding, which GPTQ will
// remove, and which any rescaling changes by chance. So it is asked only where samples are few.
static bool trusts_equalization(const qy_fit *fit) {
    return rounds_in_turn(fit) && fit->samples.n_calibration >= FEWEST_FOR_STATS;
}

static qy_status equalize_regions(void *context, qy_arena *scratch, qy_error *err) {
    const calibration *c = context;
    const int64_t all = qy_samples_fittable(&c->fit->samples);
    const int64_t usual = QY_MIN(all, QY_CLAMP(all / 4, FEWEST_FOR_STATS, MOST_MEASURED));
    qy_sweep sweep = sweep_of(
        c->fit, qy_affordable_samples(c->fit, usual, (int64_t)2 * FEWEST_LARGE), "surveying");
    return qy_equalize(c->fit, c->regions, trusts_equalization(c->fit), &sweep, scratch, err);
}

// Equalization comes before the ranges, so it is judged with the extremes of the judge's samples.
static qy_status cover_judging_samples(const qy_fit *fit, qy_error *err) {
    qy_range_observer observer = {sweep_of(fit, fit->samples.n_judging, "measuring"),
                                  QY_CALIBRATE_MINMAX};
    observer.sweep.batches.samples += fit->samples.n_calibration - fit->samples.n_judging;
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = qy_observe_ranges(&observer, &scratch, err);
    if (status == QY_OK) qy_choose_ranges(&observer, INFINITY);
    qy_arena_destroy(&scratch);
    return status;
}

static qy_status try_equalizing(calibration *c, qy_arena *scratch, qy_error *err) {
    qy_judge judge = {c->fit, .prepare = cover_judging_samples};
    QY_TRY(qy_find_regions(c->fit->plan, scratch, &c->regions, err));
    if (c->regions.count == 0) return QY_OK;
    if (!trusts_equalization(c->fit)) QY_TRY(qy_judge_open(&judge, NULL, scratch, err));
    return qy_judge_try(&judge, (qy_attempt){equalize_regions}, c, err);
}

static qy_status equalize(calibration *c, qy_error *err) {
    qy_arena scratch = qy_arena_make(c->fit->arena.allocator);
    const qy_status status = try_equalizing(c, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

static qy_range_observer observer_of(const qy_fit *fit) {
    const qy_fit_options *options = &fit->job.options;
    return (qy_range_observer){sweep_of(fit, fit->samples.n_calibration, "calibrating"),
                               options->calibrator, options->effort == QY_EFFORT_FAST,
                               .random = qy_random_make(options->seed, 0)};
}

qy_status qy_fit_observe_ranges(const qy_fit *fit, qy_arena *arena, qy_range_observer *out,
                                qy_error *err) {
    *out = observer_of(fit);
    return qy_observe_ranges(out, arena, err);
}

static qy_status open_hessians(const qy_fit *fit, qy_arena *arena, qy_hessian **out,
                               qy_error *err) {
    QY_NEW(*out, arena, fit->plan->encodings.count, err);
    for (int i = 0; i < fit->plan->encodings.count; i++)
        QY_TRY(qy_hessian_create(&fit->plan->encodings.at[i], qy_samples_fittable(&fit->samples),
                                 qy_fit_threads(fit), arena, &(*out)[i], err));
    return QY_OK;
}

static qy_status calibrate(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const bool fast = fit->job.options.effort == QY_EFFORT_FAST;
    const bool refines = !fast && !fit->job.options.sketch;
    QY_TRY(qy_prepare_states(fit, err));
    calibration c = {fit, .observer = observer_of(fit)};
    if (!fast && qy_uses(fit, QY_EQUALIZATION)) QY_TRY(equalize(&c, err));
    if (refines && !rounds_in_turn(fit))
        QY_TRY(open_hessians(fit, scratch, &c.observer.hessians, err));
    QY_TRY(qy_observe_ranges(&c.observer, scratch, err));
    qy_choose_ranges(&c.observer, INFINITY);
    QY_TRY(qy_check_concat_ranges(fit->plan, c.observer.extremes, fit->job.warnings, err));
    if (!refines) return QY_OK;
    QY_TRY(refine(&c, scratch, err));
    if (fit->job.options.train) qy_centre_weights(fit);
    return QY_OK;
}

qy_status qy_fit_calibrate(qy_fit *fit, qy_error *err) {
    if (fit->samples.count == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT, "calibration needs samples; give --data");
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const double start = omp_get_wtime();
    const qy_status status = calibrate(fit, &scratch, err);
    fit->seconds = omp_get_wtime() - start;
    qy_arena_destroy(&scratch);
    return status;
}
