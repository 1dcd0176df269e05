#include "search/candidate.h"

enum { MEASURED_SAMPLES = 32 };

static void destroy_fit(void *fit) { qy_fit_destroy(fit); }

qy_status qy_candidate_fit(const qy_job *job, const qy_search_result *choices, qy_arena *arena,
                           qy_fit **out, qy_error *err) {
    qy_job trial = *job;
    trial.choices = choices->choices.at;
    trial.n_choices = choices->choices.count;
    trial.warnings = NULL; // the fit that is kept will give its own
    trial.options.train = false;
    if (trial.options.effort == QY_EFFORT_BEST) trial.options.effort = QY_EFFORT_NORMAL;
    QY_TRY(qy_fit_create(&trial, out, err));
    QY_TRY(qy_arena_defer(arena, destroy_fit, *out, err));
    return qy_fit_calibrate(*out, err);
}

qy_status qy_candidate_sensitivities(qy_fit *fit, bool only_weights, qy_arena *arena,
                                     qy_quantizers *out, qy_error *err) {
    qy_sensitivity sensitivity;
    const int64_t samples = QY_CLAMP(fit->samples.n_calibration / 16, 4, MEASURED_SAMPLES);
    QY_TRY(qy_sensitivity_open(fit, samples, arena, &sensitivity, err));
    *out = sensitivity.all;
    if (only_weights && out->count) {
        out->at += fit->plan->groups.count;
        out->count = out->capacity = fit->plan->encodings.count;
    }
    for (int i = 0; i < out->count; i++) {
        QY_TRY(qy_sensitivity_measure(&sensitivity, &out->at[i], 1, &out->at[i].alone, err));
        QY_TRY(qy_progress_report(&fit->job.progress, "weighing tensors", i + 1, out->count, err));
    }
    return QY_OK;
}

qy_status qy_choose_for_unit(const qy_unit *unit, qy_widths widths, qy_arena *arena,
                             qy_search_result *choices, qy_error *err) {
    if (widths.weights == unit->widths.weights && widths.activations == unit->widths.activations)
        return QY_OK;
    for (int i = 0; i < unit->n_nodes; i++) {
        if (unit->nodes[i]->op == &qy_op_requantize) continue;
        const qy_choice choice = {qy_strdup(arena, unit->nodes[i]->name), widths};
        if (!choice.node) return qy_no_memory(err);
        QY_PUSH(choices->choices, arena, err, choice);
    }
    return QY_OK;
}
