// The commands that read no data: inspect, convert and targets.
#include "api/outputs.h"
#include "api/quantize.h"
#include "passes/passes.h"

static qy_status inspect_float(const qy_job *job, qy_report *report, qy_error *err) {
    qy_fit *fit;
    QY_TRY(qy_fit_create(job, &fit, err));
    qy_graph *unfitted;
    const qy_status status = qy_freeze_and_report(fit, false, job->arena, report, &unfitted, err);
    qy_fit_destroy(fit);
    return status;
}

static qy_status inspect_quantized(const qy_job *job, qy_report *report, qy_error *err) {
    const qy_rules_request *request = &job->task->rules;
    if (request->recipe || request->block_size)
        return qy_fail(err, QY_INVALID_ARGUMENT, "%s is quantized already, so %s cannot apply",
                       report->model, request->recipe ? "--recipe" : "--block-size");
    report->quantized = true;
    report->figures[QY_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(job->model);
    QY_TRY(qy_report_ports(report, job->model, err));
    qy_report_source source = {.frozen = job->model};
    QY_TRY(qy_open_placement_rules(job, job->model, &source.rules, err));
    return qy_report_graph(report, &source, err);
}

qy_status qy_do_inspect(qy_job *job, qy_result *result, qy_error *err) {
    QY_TRY(qy_job_open(job, err));
    result->report.lists_nodes = true;
    if (qy_graph_is_frozen(job->model))
        QY_TRY(inspect_quantized(job, &result->report, err));
    else
        QY_TRY(inspect_float(job, &result->report, err));
    return qy_deliver(job, result, err);
}

static qy_status make_ready_to_write(const qy_job *job, qy_result *result, qy_error *err) {
    const char *target = job->task->rules.target;
    if (result->report.quantized) {
        const qy_rules *rules;
        QY_TRY(qy_open_format_rules(target, &result->formats, job->arena, &rules, err));
        result->writing.missing = qy_rules_missing_kernels(rules);
        result->writing.dialect = target ? qy_rules_dialect(rules) : 0;
        return qy_conform(result->model, rules, job->warnings, err);
    }
    if (target)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "is a float model, so --target cannot apply; `quantry ptq` quantizes it");
    QY_TRY(qy_simplify(result->model, err));
    return qy_fold_batch_norms(result->model, err);
}

qy_status qy_do_convert(qy_job *job, qy_result *result, qy_error *err) {
    QY_TRY(qy_list_formats(job->task, &result->arena, &result->formats, err));
    QY_TRY(qy_check_destinations(job, err));
    QY_TRY(qy_open_model(job, &job->task->model, NULL, &result->arena, &result->model, err));
    result->report.quantized = qy_graph_is_frozen(result->model);
    QY_TRY_AT(make_ready_to_write(job, result, err), err, "%s", result->report.model);
    QY_TRY(qy_report_ports(&result->report, result->model, err));
    return qy_deliver(job, result, err);
}

static qy_status add_target(qy_report *report, const char *name, bool with_file, qy_error *err) {
    qy_target_row row = {.name = qy_strdup(report->arena, name)};
    if (!row.name) return qy_no_memory(err);
    QY_TRY(qy_target_describe(name, report->arena, &row.text, &row.summary, err));
    if (!with_file) row.text = NULL;
    QY_PUSH(report->targets, report->arena, err, row);
    return QY_OK;
}

qy_status qy_do_targets(qy_job *job, qy_result *result, qy_error *err) {
    const char *name = job->task->rules.target;
    if (name) return add_target(&result->report, name, true, err);
    for (int i = 0; (name = qy_target_name(i)); i++)
        QY_TRY(add_target(&result->report, name, false, err));
    return QY_OK;
}
