// Calibration: the methods of each effort, in order.
//
//   fast    ranges, from one pass of the float model
//   normal  equalization before that pass; after it, the weights' ranges and compensated rounding,
//           as much clipping of the activations as helps the outputs, and bias and gain correction
//   best    then learned rounding, block by block
#include <math.h>

#include "observe/observer.h"
#include "ptq/bias_correction.h"
#include "ptq/brecq.h"
#include "ptq/equalization.h"
#include "ptq/gptq.h"
#include "ptq/weight_clipping.h"

#define FEWEST_GAUGED 32
#define MOST_GAUGED 128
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
static qy_status choose_clipping(qy_observations *seen, qy_gauge *gauge, double *least,
                                 qy_error *err) {
    static const double clip_weights[] = {INFINITY, 16, 4, 1};
    const bool clips = !seen->fit->job.options.calibrator && qy_uses(seen->fit, QY_CLIPPING);
    double best = INFINITY;
    *least = INFINITY;
    qy_run_refresh(gauge->run);
    for (size_t i = 0; i < (clips ? QY_COUNT(clip_weights) : 1); i++) {
        qy_reading reading;
        qy_choose_ranges(seen, clip_weights[i]);
        QY_TRY(qy_gauge_read(gauge, QY_NO_HOOK, &reading, err));
        if (reading.mean > CLEARLY_WORSE * *least) break;
        if (reading.mean >= *least) continue;
        *least = reading.mean;
        best = clip_weights[i];
    }
    qy_choose_ranges(seen, best);
    return QY_OK;
}

// It takes one sample to learn from and one to judge by.
static bool reconstructs(const qy_fit *fit) {
    return fit->job.options.effort == QY_EFFORT_BEST && fit->samples.n_calibration > 1;
}

// What the float model gives, taken while the graph still computes its function.
typedef struct {
    qy_gauge gauge; // the first samples, which clipping and the corrections are fitted to
    qy_drift drift;
    qy_gauge judge; // the last, for reconstruction
} references;

static qy_status take_references(qy_fit *fit, qy_arena *scratch, references *out, qy_error *err) {
    const int64_t all = fit->samples.n_calibration;
    const int64_t judged = reconstructs(fit) ? qy_held_from_reconstruction(all) : 0;
    const int64_t unreserved = QY_MIN(all - judged, qy_samples_fittable(&fit->samples));
    const int64_t gauged = QY_MIN(QY_CLAMP(all / 8, FEWEST_GAUGED, MOST_GAUGED), unreserved);
    qy_layer_hook recorder;
    QY_TRY(qy_graph_copy_into(fit->graph, &fit->arena, &fit->original, err));
    QY_TRY(qy_gauge_open(fit, 0, gauged, true, scratch, &out->gauge, err));
    QY_TRY(qy_drift_open(&out->gauge, scratch, &out->drift, &recorder, err));
    QY_TRY(qy_gauge_set(&out->gauge, recorder, err));
    if (judged == 0) return QY_OK;
    const int64_t count = QY_MIN(judged, MOST_GAUGED);
    QY_TRY(qy_gauge_open(fit, all - count, count, true, scratch, &out->judge, err));
    return qy_gauge_set(&out->judge, QY_NO_HOOK, err);
}

static qy_status refine(qy_fit *fit, const qy_survey *survey, qy_observations *seen,
                        qy_arena *scratch, qy_error *err) {
    references r;
    qy_switch_off(fit->plan, true);
    const qy_status status = take_references(fit, scratch, &r, err);
    qy_switch_off(fit->plan, false);
    QY_TRY(status);

    double error;
    for (int i = 0; i < fit->plan->encodings.count; i++)
        QY_TRY(round_weight(fit, &fit->plan->encodings.at[i], &survey->inputs[i], scratch, err));
    QY_TRY(choose_clipping(seen, &r.gauge, &error, err));
    if (qy_uses(fit, QY_BIAS_CORRECTION) || qy_uses(fit, QY_GAIN_CORRECTION))
        QY_TRY(qy_drift_correct(&r.drift, error, err));
    return reconstructs(fit) ? qy_brecq(fit, &r.judge, scratch, err) : QY_OK;
}

static qy_status calibrate(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const bool thorough = fit->job.options.effort != QY_EFFORT_FAST;
    qy_survey survey;
    if (thorough) QY_TRY(qy_survey_take(fit, scratch, &survey, err));
    if (thorough && qy_uses(fit, QY_EQUALIZATION)) QY_TRY(qy_equalize(fit, &survey, scratch, err));

    qy_observations seen;
    QY_TRY(qy_observe(fit, scratch, &seen, err));
    qy_choose_ranges(&seen, INFINITY);
    QY_TRY(qy_check_concat_ranges(fit->plan, seen.lo, seen.hi, fit->job.warnings, err));
    return thorough ? refine(fit, &survey, &seen, scratch, err) : QY_OK;
}

qy_status qy_fit_calibrate(qy_fit *fit, qy_error *err) {
    if (fit->samples.count == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT, "calibration needs samples; give --data");
    return qy_with_scratch(calibrate, fit, err);
}
