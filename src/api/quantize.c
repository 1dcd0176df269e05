// The ptq and qat commands, and the way from a finished fit to a result: freeze, score, write.
#include "api/quantize.h"

#include "api/measure.h"
#include "api/outputs.h"

// How many of the fitted samples are scored when there is no --eval. An SQNR needs fewer samples
// than an accuracy does.
enum { FEWEST_SCORED = 8, SCORED_FOR_SQNR = 128, SCORED_FOR_ACCURACY = 512 };

qy_status qy_freeze_and_report(qy_fit *fit, bool fitted, qy_arena *home, qy_report *report,
                               qy_graph **out, qy_error *err) {
    const qy_job *job = &fit->job;
    QY_TRY(qy_fit_freeze(fit, out, err));
    QY_TRY(qy_keep_graph(home, *out, err));
    const qy_widths widths = qy_rules_widths(job->rules);
    report->bits = qy_sprintf(report->arena, "w%da%d", widths.weights, widths.activations);
    if (!report->bits) return qy_no_memory(err);
    report->quantized = fitted;
    report->figures[QY_FLOAT_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(job->model);
    report->figures[QY_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(*out);
    QY_TRY(qy_report_ports(report, *out, err));
    const qy_report_source source = {.frozen = *out,
                                     .rules = job->rules,
                                     .source = job->model,
                                     .unfitted = fitted ? NULL : fit->plan};
    return qy_report_graph(report, &source, err);
}

qy_status qy_job_conclude(const qy_job *job, qy_fit *fit, const qy_history *history,
                          qy_result *result, qy_error *err) {
    qy_report *report = &result->report;
    QY_TRY(qy_freeze_and_report(fit, true, &result->arena, report, &result->model, err));
    result->writing.dialect = qy_rules_dialect(job->rules);
    QY_TRY(qy_list_formats(job->task, &result->arena, &result->formats, err));
    report->has_goal = qy_job_has_goal(job);
    report->goal_met = job->goal_met;
    if (job->options.train) {
        report->figures[QY_RANKS] = QY_MAX(job->ranks.count, 1);
        QY_TRY(qy_report_history(report, history, err));
    }
    qy_diagnosis diagnosis = {0};
    QY_TRY(qy_fit_diagnose(fit, job->arena, &diagnosis, err));
    return qy_report_diagnosis(report, &diagnosis, err);
}

// Where a format defines its own arithmetic, the scores are those of the file.
static qy_status as_written(const qy_job *job, const qy_result *result, const qy_graph **model,
                            qy_error *err) {
    const qy_strings *files = &job->task->files;
    for (int i = 0; i < result->formats.count; i++) {
        const qy_file_format *format = result->formats.at[i];
        if (!format->as_written) continue;
        qy_write_options options = result->writing;
        options.path = format->name;
        qy_graph *written;
        QY_TRY_AT(format->as_written(*model, &options, &written, err), err, "%s",
                  i < files->count ? files->at[i] : format->name);
        *model = written;
        return qy_keep_graph(job->arena, written, err);
    }
    return QY_OK;
}

// All of --eval; otherwise so few that scoring costs less than calibrating did.
static int64_t samples_to_score(const qy_job *job) {
    if (job->scored->feed != job->feed) return 0;
    const int64_t asked = job->options.samples ? job->options.samples : QY_USUAL_SAMPLES;
    const int64_t calibrated = QY_MIN(asked, qy_feed_samples(job->feed));
    if (qy_job_is_quick(job)) return QY_CLAMP(calibrated / 16, FEWEST_SCORED, SCORED_FOR_SQNR);
    if (job->labels || qy_job_has_goal(job)) return QY_CLAMP(asked, 32, SCORED_FOR_ACCURACY);
    return QY_CLAMP(calibrated / 4, 32, SCORED_FOR_SQNR);
}

qy_status qy_job_deliver(const qy_job *job, qy_result *result, qy_error *err) {
    const qy_dataset *set = job->scored;
    result->report.scored_on_fitted = set->feed == job->feed;
    qy_measurement m = {.model = result->model,
                        .reference = set->model,
                        .set = set,
                        .most_samples = samples_to_score(job)};
    if (set->model != job->model)
        QY_TRY(qy_resize_model(result->model, set->samples, &result->arena, &m.model, err));
    QY_TRY(qy_measure_layers(job, &m, &result->report, err));
    QY_TRY(as_written(job, result, &m.model, err));
    QY_TRY(qy_measure_scores(job, &m, &result->report, err));
    return qy_deliver(job, result, err);
}

qy_status qy_do_quantize(qy_job *job, qy_result *result, qy_error *err) {
    const bool delivers = job->ranks.rank == 0;
    qy_fit *fit;
    qy_history history;
    qy_status status = qy_job_start(job, &fit, err);
    if (status == QY_OK)
        status = job->options.train ? qy_train(fit, &history, err) : qy_fit_calibrate(fit, err);
    if (status == QY_OK && delivers) status = qy_job_conclude(job, fit, &history, result, err);
    qy_fit_destroy(fit);
    return status == QY_OK && delivers ? qy_job_deliver(job, result, err) : status;
}
