// The commands that read no data: inspect, convert and targets.
#include "api/outputs.h"
#include "api/session.h"
#include "passes/passes.h"

static qy_status inspect_float(const qy_session *session, qy_report *report, qy_error *err) {
    qy_fit *fit;
    QY_TRY(qy_session_plan(session, &fit, err));
    qy_graph *unfitted;
    const qy_status status =
        qy_session_freeze(session, fit, false, session->work.arena, report, &unfitted, err);
    qy_fit_destroy(fit);
    return status;
}

static qy_status inspect_quantized(const qy_session *session, qy_report *report, qy_error *err) {
    const qy_rules_request *request = &session->work.settings->rules;
    if (request->recipe || request->block_size)
        return qy_fail(err, QY_INVALID_ARGUMENT, "%s is quantized already, so %s cannot apply",
                       report->model, request->recipe ? "--recipe" : "--block-size");
    report->quantized = true;
    report->figures[QY_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(session->model);
    QY_TRY(qy_report_ports(report, session->model, err));
    const qy_report_source subject = {.frozen = session->model, .rules = session->job.rules};
    return qy_report_graph(report, &subject, err);
}

qy_status qy_do_inspect(const qy_work *work, qy_result *result, qy_error *err) {
    qy_session *session;
    QY_TRY(qy_session_open(work, false, &session, err));
    result->report.lists_nodes = true;
    if (qy_graph_is_frozen(session->model))
        QY_TRY(inspect_quantized(session, &result->report, err));
    else
        QY_TRY(inspect_float(session, &result->report, err));
    return qy_deliver(work, result, NULL, err);
}

static qy_status make_ready_to_write(const qy_work *work, qy_result *result, qy_error *err) {
    const char *target = work->settings->rules.target;
    if (result->report.quantized) {
        const qy_rules *rules;
        QY_TRY(qy_open_format_rules(target, &result->formats, work->arena, &rules, err));
        result->writing.dialect = qy_rules_dialect(rules);
        return qy_conform(result->model, rules, work->warnings, err);
    }
    if (target)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "is a float model, so --target cannot apply; `quantry ptq` quantizes it");
    QY_TRY(qy_simplify(result->model, err));
    return qy_fold_batch_norms(result->model, err);
}

qy_status qy_do_convert(const qy_work *work, qy_result *result, qy_error *err) {
    QY_TRY(qy_list_formats(work->settings, &result->arena, &result->formats, err));
    QY_TRY(qy_check_destinations(work, err));
    QY_TRY(qy_open_model(work, &work->settings->model, NULL, &result->arena, &result->model, err));
    result->report.quantized = qy_graph_is_frozen(result->model);
    QY_TRY_AT(make_ready_to_write(work, result, err), err, "%s", result->report.model);
    QY_TRY(qy_report_ports(&result->report, result->model, err));
    return qy_deliver(work, result, NULL, err);
}

static qy_status add_target(qy_report *report, const char *name, bool with_file, qy_error *err) {
    qy_target_row row = {.name = qy_strdup(report->arena, name)};
    if (!row.name) return qy_no_memory(err);
    QY_TRY(qy_target_describe(name, report->arena, &row.text, &row.summary, err));
    if (!with_file) row.text = NULL;
    QY_PUSH(report->targets, report->arena, err, row);
    return QY_OK;
}

qy_status qy_do_targets(const qy_work *work, qy_result *result, qy_error *err) {
    const char *name = work->settings->rules.target;
    if (name) return add_target(&result->report, name, true, err);
    for (int i = 0; (name = qy_target_name(i)); i++)
        QY_TRY(add_target(&result->report, name, false, err));
    return QY_OK;
}
