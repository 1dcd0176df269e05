// Calibration: the methods of each effort, in order.
//
//   fast    ranges, from one pass of the float model
//   normal  equalization before that pass; weight ranges, compensated rounding and bias correction
//   after it; and as much
//           clipping of the activations as measurably helps the outputs
//   best    then learned rounding, block by block
#include <math.h>

#include "fit/corrections.h"
#include "fit/equalize.h"
#include "fit/gauge.h"
#include "fit/observe.h"
#include "fit/reconstruct.h"

static qy_status correct_layer(qy_fit *fit, qy_encoding *e, const qy_moments *input,
                               qy_arena *scratch, qy_error *err) {
    if (input->seen == 0 || e->row == 0) return QY_OK;
    if (qy_uses(fit, QY_WEIGHT_RANGES))
        QY_TRY(qy_fit_weight_ranges(fit->plan, e, input, scratch, err));
    if (qy_uses(fit, QY_COMPENSATION))
        QY_TRY(qy_compensate_rounding(fit->plan, e, input, scratch, err));
    if (qy_uses(fit, QY_BIAS_CORRECTION))
        qy_correct_bias(fit->plan, e, input, fit->original->values.at[e->layer->in[1]->id]->data);
    return QY_OK;
}

// The least error in each tensor is not the least at the outputs, and how much outliers matter
// differs from model to model, so a few weights on clipping are tried.
static qy_status choose_clipping(qy_observations *seen, qy_gauge *gauge, qy_error *err) {
    static const double clip_weights[] = {INFINITY, 16, 4, 1};
    double least = INFINITY, best = INFINITY;
    for (size_t i = 0; i < QY_COUNT(clip_weights); i++) {
        qy_reading reading;
        qy_choose_ranges(seen, clip_weights[i]);
        qy_run_refresh(gauge->run);
        QY_TRY(qy_gauge_read(gauge, &reading, err));
        if (reading.mean >= least) continue;
        least = reading.mean;
        best = clip_weights[i];
    }
    qy_choose_ranges(seen, best);
    return QY_OK;
}

static qy_status calibrate(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const qy_fit_options *options = &fit->job.options;
    const bool thorough = options->effort != QY_EFFORT_FAST;
    qy_survey survey;
    if (thorough) QY_TRY(qy_survey_take(fit, scratch, &survey, err));
    if (thorough && qy_uses(fit, QY_EQUALIZATION)) QY_TRY(qy_equalize(fit, &survey, scratch, err));

    qy_observations seen;
    QY_TRY(qy_observe(fit, scratch, &seen, err));
    qy_choose_ranges(&seen, INFINITY);
    QY_TRY(qy_warn_of_drowning(fit->plan, seen.lo, seen.hi, fit->job.warnings, err));
    if (!thorough) return QY_OK;

    // Up to here the graph computes the float model's function, so the references are taken now.
    qy_gauge gauge;
    const int64_t all = fit->samples.n_calibration;
    QY_TRY(qy_gauge_open(fit, QY_CLAMP(all / 8, 32, 128), true, scratch, &gauge, err));
    QY_TRY(qy_graph_copy_into(fit->graph, &fit->arena, &fit->original, err));

    for (int i = 0; i < fit->plan->encodings.count; i++)
        QY_TRY(correct_layer(fit, &fit->plan->encodings.at[i], &survey.inputs[i], scratch, err));
    if (!options->calibrator && qy_uses(fit, QY_CLIPPING))
        QY_TRY(choose_clipping(&seen, &gauge, err));
    return options->effort == QY_EFFORT_BEST ? qy_reconstruct(fit, &gauge, scratch, err) : QY_OK;
}

qy_status qy_fit_calibrate(qy_fit *fit, qy_error *err) {
    if (fit->samples.count == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT, "calibration needs samples; give --data");
    return qy_with_scratch(calibrate, fit, err);
}
