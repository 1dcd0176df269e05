// Sets a fit up from the settings, and turns it into a result. Everything that can be refused is
// refused before the first sample is fitted, and no file changes before all is known to be well.
#include "api/session.h"

#include <math.h>

#include "api/measure.h"
#include "api/outputs.h"
#include "passes/passes.h"

// How many of the fitted samples are scored when there is no --eval. An SQNR settles sooner than
// an accuracy does.
enum { FEWEST_SCORED = 8, SCORED_FOR_SQNR = 128, SCORED_FOR_ACCURACY = 512 };

static bool has_goal(const qy_session *s) {
    const qy_goal *goal = &s->work.settings->goal;
    return !isnan(goal->min_sqnr_db) || !isnan(goal->max_drop) || goal->max_size > 0;
}

// `ptq --effort fast` is for those who want a file at once, and spends nothing that it need not.
static bool in_haste(const qy_session *s) {
    const qy_fit_options *options = &s->job.options;
    return options->effort == QY_EFFORT_FAST && !options->train && !has_goal(s) &&
           !s->work.settings->report;
}

static qy_status open_data(qy_session *s, qy_error *err) {
    const qy_task_options *settings = s->work.settings;
    if (qy_origin_given(&settings->data))
        QY_TRY(qy_dataset_open(&s->work, &settings->data, &settings->labels, &s->data, err));
    if (qy_origin_given(&settings->eval) && s->work.ranks.rank == 0)
        QY_TRY(qy_dataset_open(&s->work, &settings->eval, &settings->eval_labels, &s->eval, err));
    return QY_OK;
}

static qy_status complete_job(qy_session *s, bool train, qy_error *err) {
    const qy_task_options *settings = s->work.settings;
    QY_TRY_AT(qy_simplify(s->model, err), err, "%s", settings->model.name);
    const bool label_values = settings->fit.loss == QY_LOSS_MSE;
    if (s->data.samples) QY_TRY(qy_dataset_tie(&s->work, &s->data, s->model, label_values, err));
    s->scored = s->model;
    if (s->eval.samples && settings->shapes.count == 0)
        QY_TRY(qy_resize_model(s->model, s->eval.samples, s->work.arena, &s->scored, err));
    if (s->eval.samples) QY_TRY(qy_dataset_tie(&s->work, &s->eval, s->scored, label_values, err));
    qy_job *job = &s->job;
    job->model = s->model;
    job->feed = s->data.feed;
    job->labels = s->data.labels;
    job->n_feedback = settings->states.count;
    job->options = settings->fit;
    job->options.train = train;
    job->ranks = s->work.ranks;
    job->progress = s->work.progress;
    job->warnings = s->work.warnings;
    return qy_find_feedback(&s->work, s->model, &job->feedback, err);
}

qy_status qy_session_open(const qy_work *work, bool train, qy_session **out, qy_error *err) {
    const qy_task_options *settings = work->settings;
    qy_session *s;
    QY_NEW(s, work->arena, 1, err);
    *out = s;
    s->work = *work;
    QY_TRY(qy_list_formats(settings, work->arena, &s->formats, err));
    if (work->ranks.rank == 0) QY_TRY(qy_check_destinations(work, err));
    QY_TRY(qy_open_rules(settings->rules, &s->formats, work->arena, &s->job.rules, err));
    s->writing.float_io = settings->io == QY_IO_FLOAT;
    s->writing.dialect = qy_rules_dialect(s->job.rules);
    QY_TRY(open_data(s, err));
    QY_TRY(qy_open_model(work, &settings->model, s->data.samples, work->arena, &s->model, err));
    return qy_graph_is_frozen(s->model) ? QY_OK : complete_job(s, train, err);
}

qy_status qy_session_plan(const qy_session *session, qy_fit **out, qy_error *err) {
    if (session->job.model) return qy_fit_create(&session->job, out, err);
    return qy_fail(err, QY_INVALID_MODEL,
                   "%s is quantized already; give its float model, or use `quantry convert` to "
                   "change its format",
                   session->work.settings->model.name);
}

// A picture that does not decode, or a NaN, is only found by reading it.
static qy_status check_eval_data(const qy_session *s, qy_error *err) {
    const bool is_long =
        s->job.options.train || s->job.options.effort == QY_EFFORT_BEST || has_goal(s);
    if (!is_long || !s->eval.samples) return QY_OK;
    void **inputs;
    QY_TRY(qy_make_batch(s->scored, 1, s->work.arena, &inputs, err));
    const int64_t count = qy_feed_samples(s->eval.feed);
    for (int64_t sample = 0; sample < count; sample++) {
        QY_TRY(qy_feed_read(s->eval.feed, &sample, 1, inputs, err));
        QY_TRY(qy_progress_report(&s->work.progress, "checking", sample + 1, count, err));
    }
    return QY_OK;
}

static qy_status plan_and_rehearse(const qy_session *s, qy_fit **fit, qy_error *err) {
    QY_TRY(qy_session_plan(s, fit, err));
    if (in_haste(s)) return QY_OK;
    qy_graph *unfitted;
    QY_TRY(qy_fit_freeze(*fit, &unfitted, err));
    const qy_status status = qy_rehearse_writing(&s->work, unfitted, &s->formats, s->writing, err);
    qy_graph_destroy(unfitted);
    return status;
}

qy_status qy_session_start(qy_session *session, qy_fit **fit, qy_error *err) {
    *fit = NULL;
    QY_TRY(plan_and_rehearse(session, fit, err));
    QY_TRY(check_eval_data(session, err));
    if (!has_goal(session)) return QY_OK;
    qy_fit_destroy(*fit);
    *fit = NULL;
    qy_job *job = &session->job;
    qy_search_result found = {0};
    QY_TRY(qy_search(job, &session->work.settings->goal, session->work.arena, &found, err));
    job->choices = found.choices.at;
    job->n_choices = found.choices.count;
    session->goal_met = found.met;
    return plan_and_rehearse(session, fit, err);
}

qy_status qy_session_freeze(const qy_session *session, qy_fit *fit, bool fitted, qy_arena *home,
                            qy_report *report, qy_graph **out, qy_error *err) {
    QY_TRY(qy_fit_freeze(fit, out, err));
    QY_TRY(qy_keep_graph(home, *out, err));
    const qy_widths widths = qy_rules_widths(session->job.rules);
    report->bits = qy_sprintf(report->arena, "w%da%d", widths.weights, widths.activations);
    if (!report->bits) return qy_no_memory(err);
    report->quantized = fitted;
    report->figures[QY_FLOAT_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(session->model);
    report->figures[QY_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(*out);
    QY_TRY(qy_report_ports(report, *out, err));
    const qy_report_source subject = {.frozen = *out,
                                      .rules = session->job.rules,
                                      .source = session->model,
                                      .unfitted = fitted ? NULL : fit->plan};
    return qy_report_graph(report, &subject, err);
}

qy_status qy_session_conclude(const qy_session *session, qy_fit *fit, const qy_history *history,
                              qy_result *result, qy_error *err) {
    qy_report *report = &result->report;
    QY_TRY(qy_session_freeze(session, fit, true, &result->arena, report, &result->model, err));
    result->writing = session->writing;
    for (int i = 0; i < session->formats.count; i++)
        QY_PUSH(result->formats, &result->arena, err, session->formats.at[i]);
    report->has_goal = has_goal(session);
    report->goal_met = session->goal_met;
    if (session->job.options.train) {
        report->figures[QY_RANKS] = QY_MAX(session->work.ranks.count, 1);
        QY_TRY(qy_report_history(report, history, err));
    }
    qy_diagnosis diagnosis = {0};
    QY_TRY(qy_fit_diagnose(fit, session->work.arena, &diagnosis, err));
    return qy_report_diagnosis(report, &diagnosis, err);
}

// Where a format defines its own arithmetic, the scores are those of the file.
static qy_status as_written(const qy_session *s, const qy_graph **model, qy_error *err) {
    for (int i = 0; i < s->formats.count; i++) {
        const qy_file_format *format = s->formats.at[i];
        if (!format->as_written) continue;
        qy_write_options options = s->writing;
        options.path = format->name;
        qy_graph *written;
        QY_TRY_AT(format->as_written(*model, &options, &written, err), err, "%s",
                  i < s->work.settings->files.count ? s->work.settings->files.at[i] : format->name);
        *model = written;
        return qy_keep_graph(s->work.arena, written, err);
    }
    return QY_OK;
}

// All of --eval; otherwise so few that scoring costs less than calibrating did.
static int64_t samples_to_score(const qy_session *s) {
    if (s->eval.samples) return 0;
    const int64_t asked = s->job.options.samples ? s->job.options.samples : QY_USUAL_SAMPLES;
    const int64_t calibrated = QY_MIN(asked, qy_feed_samples(s->data.feed));
    if (in_haste(s)) return QY_CLAMP(calibrated / 16, FEWEST_SCORED, SCORED_FOR_SQNR);
    if (s->data.labels || has_goal(s)) return QY_CLAMP(asked, 32, SCORED_FOR_ACCURACY);
    return QY_CLAMP(calibrated / 4, 32, SCORED_FOR_SQNR);
}

qy_status qy_session_deliver(const qy_session *session, qy_result *result, qy_error *err) {
    qy_report *report = &result->report;
    report->scored_on_fitted = !session->eval.samples;
    qy_measurement m = {.model = result->model,
                        .reference = session->scored,
                        .set = session->eval.samples ? &session->eval : &session->data,
                        .most_samples = samples_to_score(session)};
    if (session->scored != session->model)
        QY_TRY(
            qy_resize_model(result->model, session->eval.samples, &result->arena, &m.model, err));
    QY_TRY(qy_measure_layers(&session->work, &m, report, err));
    QY_TRY(as_written(session, &m.model, err));
    QY_TRY(qy_measure_scores(&session->work, &m, report, err));
    return qy_deliver(&session->work, result, &session->job, err);
}
