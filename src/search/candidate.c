#include "search/candidate.h"

enum { FEWEST_WEIGHED = 4, MOST_WEIGHED = 32 };

static void destroy_fit(void *fit) { qy_fit_destroy(fit); }

qy_status qy_add_choices(qy_job *job, const qy_search_result *more, qy_arena *arena,
                         qy_error *err) {
    QY_LIST(qy_choice) all = {0};
    for (int i = 0; i < more->choices.count; i++) QY_PUSH(all, arena, err, more->choices.at[i]);
    for (int i = 0; i < job->n_choices; i++) QY_PUSH(all, arena, err, job->choices[i]);
    job->choices = all.at;
    job->n_choices = all.count;
    return QY_OK;
}

qy_status qy_candidate_fit(const qy_job *job, const qy_search_result *choices, qy_arena *arena,
                           qy_fit **out, qy_error *err) {
    qy_job trial = *job;
    QY_TRY(qy_add_choices(&trial, choices, arena, err));
    trial.warnings = NULL; // the fit that is kept will give its own
    trial.options.train = false;
    if (trial.options.effort == QY_EFFORT_BEST) trial.options.effort = QY_EFFORT_NORMAL;
    QY_TRY(qy_fit_create(&trial, out, err));
    QY_TRY(qy_arena_defer(arena, destroy_fit, *out, err));
    return qy_fit_calibrate(*out, err);
}

qy_status qy_candidate_sketch(const qy_job *job, const qy_search_result *choices, int64_t most,
                              qy_arena *arena, qy_fit **out, qy_error *err) {
    qy_job brief = *job;
    brief.options.sketch = true;
    brief.options.samples = QY_CLAMP(qy_affordable(job->model) * most / 128, most / 8, most);
    if (job->options.samples)
        brief.options.samples = QY_MIN(brief.options.samples, job->options.samples);
    return qy_candidate_fit(&brief, choices, arena, out, err);
}

qy_status qy_sketch_error(const qy_fit *fit, bool on_logits, qy_arena *arena, qy_error_ratios *out,
                          qy_error *err) {
    qy_output_error error = {.on_logits = on_logits};
    QY_TRY(qy_output_error_open(&error, fit, 0, fit->samples.n_calibration, arena, err));
    return qy_output_error_measure(&error, out, err);
}

int64_t qy_samples_to_weigh(const qy_fit *fit) {
    return QY_CLAMP(qy_affordable(fit->graph) / 4, FEWEST_WEIGHED, MOST_WEIGHED);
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
