// The ptq and qat commands, and the way from a finished fit to a result: freeze, score, write.
#include "api/quantize.h"

#include "api/further.h"
#include "api/holdout.h"
#include "api/outputs.h"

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
    QY_TRY(qy_fit_further_graphs(job, fit, result, err));
    result->writing.missing = qy_rules_missing_kernels(job->rules);
    result->writing.dialect = qy_rules_dialect(job->rules);
    QY_TRY(qy_list_formats(job->task, &result->arena, &result->formats, err));
    report->has_goal = qy_job_has_goal(job);
    for (int i = 0; i < job->n_choices; i++)
        report->widened |= job->choices[i].widths.activations != 0; // 0 is a float end
    report->goal_met = job->goal_met;
    if (job->options.train) {
        report->figures[QY_RANKS] = QY_MAX(job->ranks.count, 1);
        QY_TRY(qy_report_history(report, history, err));
    }
    qy_diagnosis diagnosis = {0};
    if (job->task->no_diagnosis) return QY_OK;
    if (!job->task->report && !qy_diagnosis_is_small(job->model))
        QY_PUSH(diagnosis.advice, job->arena, err,
                "--report also finds the costliest tensors, which takes more memory at this size");
    else
        QY_TRY(qy_fit_diagnose(fit, job->arena, &diagnosis, err));
    return qy_report_diagnosis(report, &diagnosis, err);
}

// With fewer samples, later inputs often fall outside the ranges.
#define FEWEST_SAMPLES 8

static qy_status check_calibration_data(const qy_job *job, qy_error *err) {
    int64_t rows = qy_feed_rows(job->feed);
    if (job->options.samples)
        rows = QY_MIN(rows, job->options.samples * qy_feed_rows_per_sample(job->feed));
    if (rows < FEWEST_SAMPLES)
        QY_TRY(qy_warn(job->warnings, err,
                       "%s: calibrated on only %" PRId64 " sample%s, so other inputs may fall "
                       "outside the ranges; a few hundred are usual",
                       job->task->data.name, rows, rows == 1 ? "" : "s"));
    return qy_feed_finish_audit(job->feed, job->arena, job->warnings, err);
}

qy_status qy_job_deliver(const qy_job *job, qy_measurement m, qy_result *result, qy_error *err) {
    QY_TRY(qy_resize_for_scoring(job, result->model, &result->arena, &m.model, err));
    QY_TRY(qy_measure_layers(job, &m, &result->report, err));
    if (result->report.cross_validated) QY_TRY(qy_fit_without_scored(job, &m, err));
    QY_TRY(qy_as_written(job, m.model, job->arena, &m.model, err));
    QY_TRY(qy_measure_scores(job, &m, &result->report, err));
    QY_TRY(check_calibration_data(job, err));
    QY_TRY(qy_report_verdict(&result->report, job, m.follows_float, err));
    return qy_deliver(job, result, err);
}

qy_status qy_do_quantize(qy_job *job, qy_result *result, qy_error *err) {
    const bool delivers = job->ranks.rank == 0;
    qy_fit *fit;
    qy_history history;
    qy_measurement scored;
    qy_status status = qy_job_start(job, &fit, err);
    if (status == QY_OK)
        status = job->options.train ? qy_train(fit, &history, err) : qy_fit_calibrate(fit, err);
    if (status == QY_OK && delivers) status = qy_job_conclude(job, fit, &history, result, err);
    if (status == QY_OK && delivers)
        status = qy_choose_scored(job, fit, &scored, &result->report, err);
    qy_fit_destroy(fit);
    return status == QY_OK && delivers ? qy_job_deliver(job, scored, result, err) : status;
}
