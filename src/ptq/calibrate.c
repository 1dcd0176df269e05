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
#include "ptq/weight_clipping.h"

enum { FEWEST_MEASURED = 32, FEWEST_FOR_STATS = 64, MOST_MEASURED = 128 }; // samples
#define CLEARLY_WORSE 1.25 // times the error; clipping still more is then not tried

static qy_status round_weight(qy_fit *fit, qy_encoding *e, const qy_hessian *input,
                              qy_arena *scratch, qy_error *err) {
    if (input->seen == 0 || e->row == 0) return QY_OK;
    if (qy_uses(fit, QY_WEIGHT_CLIPPING))
        QY_TRY(qy_clip_weights(fit->plan, e, input, scratch, err));
    if (!qy_uses(fit, QY_GPTQ)) return QY_OK;
    if (qy_uses(fit, QY_SCALE_SEARCH))
        QY_TRY(qy_gptq_search_scales(fit->plan, e, input, scratch, err));
    return qy_gptq(fit->plan, e, input, scratch, err);
}

// The least error in each tensor is not the least at the outputs, and how much outliers matter
// differs from model to model, so a few weights on clipping are tried. Gives the error that is
// left.
static qy_status choose_clipping(const qy_fit *fit, const qy_range_observer *observer,
                                 qy_output_error *error, double *least, qy_error *err) {
    static const double clip_weights[] = {INFINITY, 16, 4, 1};
    const bool clips = !observer->calibrator && qy_uses(fit, QY_CLIPPING);
    double best = INFINITY;
    *least = INFINITY;
    qy_run_refresh(error->run);
    for (size_t i = 0; i < (clips ? QY_COUNT(clip_weights) : 1); i++) {
        qy_error_ratios ratios;
        qy_choose_ranges(observer, clip_weights[i]);
        QY_TRY(qy_output_error_measure(error, &ratios, err));
        if (ratios.mean > CLEARLY_WORSE * *least) break;
        if (ratios.mean >= *least) continue;
        *least = ratios.mean;
        best = clip_weights[i];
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
    uint8_t *start;
    double before, uncorrected, after;
    QY_NEW(start, scratch, fit->fitted.size, err);
    qy_store_save(&fit->fitted, start);
    QY_TRY(measure(judge, &before, err));
    QY_TRY(qy_brecq(fit, scratch, err));
    QY_TRY(measure(&correction->error, &uncorrected, err));
    QY_TRY(qy_correct_biases(correction, uncorrected, err));
    QY_TRY(measure(judge, &after, err));
    if (!(after < before)) qy_store_load(&fit->fitted, start);
    return QY_OK;
}

// Clipping and the corrections are fitted to the first samples, and BRECQ is judged by the last.
// What the float model gives for both is taken while the graph still computes its function.
static qy_status refine(qy_fit *fit, const qy_layer_stats *stats, const qy_range_observer *observer,
                        qy_arena *scratch, qy_error *err) {
    const int64_t all = fit->samples.n_calibration;
    const int64_t held = reconstructs(fit) ? qy_held_from_reconstruction(all) : 0;
    const int64_t fittable = QY_MIN(all - held, qy_samples_fittable(&fit->samples));
    const int64_t fitted = QY_MIN(QY_CLAMP(all / 8, FEWEST_MEASURED, MOST_MEASURED), fittable);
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
    for (int i = 0; i < fit->plan->encodings.count; i++)
        QY_TRY(round_weight(fit, &fit->plan->encodings.at[i], &stats->hessians[i], scratch, err));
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

static qy_status gather_and_equalize(qy_fit *fit, qy_arena *scratch, qy_layer_stats *stats,
                                     qy_error *err) {
    const int64_t all = qy_samples_fittable(&fit->samples);
    const int64_t count = QY_MIN(all, QY_CLAMP(all / 4, FEWEST_FOR_STATS, MOST_MEASURED));
    qy_sweep sweep = sweep_of(fit, count, "surveying");
    QY_TRY(qy_gather_layer_stats(&sweep, fit->job.options.seed, scratch, stats, err));
    if (!qy_uses(fit, QY_EQUALIZATION)) return QY_OK;
    return qy_equalize(fit->plan, stats, fit->samples.n_calibration, fit->rescaled, scratch, err);
}

qy_status qy_fit_observe_ranges(const qy_fit *fit, qy_arena *arena, qy_range_observer *out,
                                qy_error *err) {
    const qy_fit_options *options = &fit->job.options;
    *out = (qy_range_observer){sweep_of(fit, fit->samples.n_calibration, "calibrating"),
                               options->calibrator, options->effort == QY_EFFORT_FAST};
    return qy_observe_ranges(out, arena, err);
}

static qy_status calibrate(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const bool fast = fit->job.options.effort == QY_EFFORT_FAST;
    qy_layer_stats stats;
    QY_TRY(qy_samples_prepare(&fit->samples, err));
    if (!fast) QY_TRY(gather_and_equalize(fit, scratch, &stats, err));

    qy_range_observer observer;
    QY_TRY(qy_fit_observe_ranges(fit, scratch, &observer, err));
    qy_choose_ranges(&observer, INFINITY);
    QY_TRY(qy_check_concat_ranges(fit->plan, observer.extremes, fit->job.warnings, err));
    return fast ? QY_OK : refine(fit, &stats, &observer, scratch, err);
}

qy_status qy_fit_calibrate(qy_fit *fit, qy_error *err) {
    if (fit->samples.count == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT, "calibration needs samples; give --data");
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = calibrate(fit, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
