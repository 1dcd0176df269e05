// Calibration: the methods of each effort, in order.
//
//   fast    ranges, from one pass of the float model
//   normal  equalization before that pass; after it, the weights' clipping and GPTQ,
//           as much clipping of the activations as helps the outputs, and bias and gain correction
//   best    then AdaRound and LSQ, block by block (BRECQ), and the corrections again
#include <math.h>

#include "observe/observer.h"
#include "ptq/bias_correction.h"
#include "ptq/brecq.h"
#include "ptq/equalization.h"
#include "ptq/gptq.h"
#include "ptq/undo.h"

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

static qy_status round_weights(qy_fit *fit, qy_hessian *hessians, qy_error *err) {
    for (int i = 0; hessians && i < fit->plan->encodings.count; i++) {
        qy_hessian_finish(&hessians[i]);
        QY_TRY(qy_round_weight(fit, &fit->plan->encodings.at[i], &hessians[i], err));
    }
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = hessians ? QY_OK : qy_round_weights_in_turn(fit, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

static bool has_groups(const qy_plan *plan, bool wide) {
    for (const qy_group *g = plan->groups.at; g != QY_END(plan->groups); g++)
        if (!g->fixed && (g->format.bits >= QY_WIDE_BITS) == wide) return true;
    return false;
}

// The least error in each tensor is not the least at the outputs, and how much outliers matter
// differs from model to model, so a few weights on clipping are tried. Wide formats give up most of
// their headroom, but only where it clearly costs. Gives the error that is left.
static qy_status choose_clipping(const qy_fit *fit, qy_range_observer *observer,
                                 qy_output_error *error, double *least, qy_error *err) {
    static const double clip_weights[] = {INFINITY, 16, 4, 1};
    const bool clips = !observer->calibrator && qy_uses(fit, QY_CLIPPING);
    double best = INFINITY;
    qy_error_ratios ratios;
    *least = INFINITY;
    qy_run_refresh(error->run);
    for (size_t i = 0; i < (clips && has_groups(fit->plan, false) ? QY_COUNT(clip_weights) : 1);
         i++) {
        qy_choose_ranges(observer, clip_weights[i]);
        QY_TRY(qy_output_error_measure(error, &ratios, err));
        if (ratios.mean > CLEARLY_WORSE * *least) break;
        if (ratios.mean >= *least) continue;
        *least = ratios.mean;
        best = clip_weights[i];
    }
    if (clips && has_groups(fit->plan, true)) {
        observer->tight = true;
        qy_choose_ranges(observer, best);
        QY_TRY(qy_output_error_measure(error, &ratios, err));
        observer->tight = CLEARLY_WORSE * ratios.mean < *least && qy_decibels(*least) < AMPLE_DB;
        if (observer->tight) *least = ratios.mean;
    }
    qy_choose_ranges(observer, best);
    return QY_OK;
}

// It takes one sample to learn from and one to judge by.
static bool reconstructs(const qy_fit *fit) {
    return fit->job.options.effort == QY_EFFORT_BEST && fit->samples.n_calibration > 1;
}

static qy_status measure(qy_output_error *error, double *mean, qy_error *err) {
    qy_error_ratios ratios;
    qy_run_refresh(error->run);
    QY_TRY(qy_output_error_measure(error, &ratios, err));
    *mean = ratios.mean;
    return QY_OK;
}

// AdaRound's last weights reach their codes when the biases have all but stopped learning, and
// leave each channel shifted and scaled anew. So the corrections run again before the result is
// judged.
static qy_status reconstruct(qy_fit *fit, qy_bias_correction *correction, qy_output_error *judge,
                             qy_arena *scratch, qy_error *err) {
    qy_undo start;
    double before, uncorrected, after;
    QY_TRY(qy_undo_open(fit, NULL, scratch, &start, err));
    QY_TRY(measure(judge, &before, err));
    QY_TRY(qy_brecq(fit, scratch, err));
    QY_TRY(measure(&correction->error, &uncorrected, err));
    QY_TRY(qy_correct_biases(correction, uncorrected, err));
    QY_TRY(measure(judge, &after, err));
    if (!(after < before)) qy_undo_apply(&start);
    return QY_OK;
}

// Clipping and the corrections are fitted to the first samples, and BRECQ is judged by the last.
// What the float model gives for both is taken while the graph still computes its function.
static qy_status refine(qy_fit *fit, qy_range_observer *observer, qy_arena *scratch,
                        qy_error *err) {
    const int64_t all = fit->samples.n_calibration;
    const int64_t held = reconstructs(fit) ? qy_held_from_reconstruction(all) : 0;
    const int64_t fittable = QY_MIN(all - held, qy_samples_fittable(&fit->samples));
    const int64_t usual = QY_MIN(QY_CLAMP(all / 8, FEWEST_MEASURED, MOST_MEASURED), fittable);
    const int64_t fitted = qy_affordable_samples(fit, usual, FEWEST_LARGE);
    const int64_t judged = QY_MIN(held, MOST_MEASURED);
    qy_bias_correction correction = {fit->plan, qy_uses(fit, QY_BIAS_CORRECTION),
                                     qy_uses(fit, QY_GAIN_CORRECTION)};
    qy_output_error judge = {.on_logits = true};
    QY_TRY(qy_graph_copy_into(fit->graph, &fit->arena, &fit->original, err));
    QY_TRY(qy_bias_correction_open(&correction, fit, fitted, scratch, err));
    if (judged) {
        QY_TRY(qy_output_error_open(&judge, fit, all - judged, judged, scratch, err));
        QY_TRY(qy_output_error_start(&judge, err));
    }

    double error;
    QY_TRY(round_weights(fit, observer->hessians, err));
    QY_TRY(choose_clipping(fit, observer, &correction.error, &error, err));
    QY_TRY(qy_correct_biases(&correction, error, err));
    return judged ? reconstruct(fit, &correction, &judge, scratch, err) : QY_OK;
}

// Over the first samples.
static qy_sweep sweep_of(const qy_fit *fit, int64_t count, const char *phase) {
    const qy_samples *samples = &fit->samples;
    return (qy_sweep){
        qy_fit_config(fit, 0),
        {samples->source, samples->order, count, .progress = &fit->job.progress, .phase = phase}};
}

static qy_status equalize(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const int64_t all = qy_samples_fittable(&fit->samples);
    const int64_t usual = QY_MIN(all, QY_CLAMP(all / 4, FEWEST_FOR_STATS, MOST_MEASURED));
    qy_sweep sweep =
        sweep_of(fit, qy_affordable_samples(fit, usual, (int64_t)2 * FEWEST_LARGE), "surveying");
    return qy_uses(fit, QY_EQUALIZATION) ? qy_equalize(fit, &sweep, scratch, err) : QY_OK;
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
        QY_TRY(qy_hessian_create(&fit->plan->encodings.at[i], false, qy_fit_threads(fit), arena,
                                 &(*out)[i], err));
    return QY_OK;
}

static qy_status calibrate(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const bool fast = fit->job.options.effort == QY_EFFORT_FAST;
    const bool refines = !fast && !fit->job.options.sketch;
    QY_TRY(qy_samples_prepare(&fit->samples, err));
    if (!fast) QY_TRY(equalize(fit, scratch, err));

    qy_range_observer observer = observer_of(fit);
    if (refines && !rounds_in_turn(fit))
        QY_TRY(open_hessians(fit, scratch, &observer.hessians, err));
    QY_TRY(qy_observe_ranges(&observer, scratch, err));
    qy_choose_ranges(&observer, INFINITY);
    QY_TRY(qy_check_concat_ranges(fit->plan, observer.extremes, fit->job.warnings, err));
    return refines ? refine(fit, &observer, scratch, err) : QY_OK;
}

qy_status qy_fit_calibrate(qy_fit *fit, qy_error *err) {
    if (fit->samples.count == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT, "calibration needs samples; give --data");
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = calibrate(fit, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
