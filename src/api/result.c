// The result handle: a report to ask and to render, and a model to write.
#include <math.h>
#include <string.h>

#include "api/inputs.h"
#include "api/outputs.h"
#include "base/file.h"
#include "report/harmless.h"

static qy_status describe_task(const qy_task *task, qy_report *report, qy_error *err) {
    if (!qy_origin_given(&task->model)) return QY_OK;
    report->model = qy_strdup(report->arena, task->model.name);
    if (task->title) report->title = qy_strdup(report->arena, task->title);
    if (!report->model || (task->title && !report->title)) return qy_no_memory(err);
    report->target_by_default = !task->rules.target;
    for (int i = 0; i < task->call.count; i++) {
        qy_option_row row = task->call.at[i];
        row.value = qy_strdup(report->arena, row.value);
        if (!row.value) return qy_no_memory(err);
        QY_PUSH(report->call, report->arena, err, row);
    }
    return QY_OK;
}

qy_status qy_result_create(const qy_task *task, qy_result **out, qy_error *err) {
    qy_result *result = qy_owner_create(task->arena.allocator, sizeof *result);
    if (!result) return qy_no_memory(err);
    result->rendered = qy_buffer_make(task->arena.allocator);
    result->report = qy_report_make(task->command->info.name, &result->arena);
    result->writing.ports = task->io;
    return qy_result_hand_over(result, describe_task(task, &result->report, err), out);
}

void qy_result_destroy(qy_result *result) {
    if (result) qy_buffer_destroy(&result->rendered);
    qy_owner_destroy(result);
}

// Makes each warning safe to print. They can be changed in place, since the result owns them.
static void sanitize_warnings(qy_result *result) {
    const qy_warnings *warnings = &result->report.warnings;
    for (int i = 0; i < warnings->lines.count; i++) qy_mend_line((char *)warnings->lines.at[i]);
}

qy_status qy_result_hand_over(qy_result *result, qy_status status, qy_result **out) {
    *out = status == QY_OK ? result : NULL;
    if (status == QY_OK)
        sanitize_warnings(result);
    else
        qy_result_destroy(result);
    return status;
}

double qy_result_figure(const qy_result *result, const char *key) {
    for (int i = 0; i < QY_N_FIGURES; i++)
        if (strcmp(qy_figure_keys[i], key) == 0) return result->report.figures[i];
    const qy_metric_row *metric = &result->report.metric;
    if (!metric->name) return NAN;
    if (strcmp(key, "metric.value") == 0) return metric->score.value;
    if (strcmp(key, "metric.float_value") == 0) return metric->score.float_value;
    if (strcmp(key, "metric.drop") == 0) return metric->score.drop;
    return strcmp(key, "metric.kl_divergence") == 0 ? metric->score.kl_divergence : NAN;
}

const char *qy_result_warning(const qy_result *result, int index) {
    const qy_warnings *warnings = &result->report.warnings;
    return index >= 0 && index < warnings->lines.count ? warnings->lines.at[index] : NULL;
}

const qy_node_info *qy_result_node(const qy_result *result, int index) {
    const qy_report *report = &result->report;
    return index >= 0 && index < report->nodes.count ? &report->nodes.at[index].info : NULL;
}

static qy_buffer *fresh_buffer(qy_result *result) {
    qy_buffer_destroy(&result->rendered);
    result->rendered = qy_buffer_make(result->arena.allocator);
    return &result->rendered;
}

static qy_status render(const qy_report *report, qy_rendering as, qy_buffer *out, qy_error *err) {
    switch (as) {
    case QY_AS_TEXT: return qy_render_text(report, out, err);
    case QY_AS_JSON: return qy_render_json(report, false, out, err);
    case QY_AS_HTML: return qy_render_html(report, out, err);
    }
    return qy_fail(err, QY_INVALID_ARGUMENT, "%d is no rendering", (int)as);
}

qy_status qy_result_render(qy_result *result, qy_rendering as, const char **text, qy_error *err) {
    const locale_t callers = qy_enter();
    const qy_status status = render(&result->report, as, fresh_buffer(result), err);
    *text = status == QY_OK ? qy_buffer_text(&result->rendered) : NULL;
    return qy_leave_as(callers, status, err);
}

static qy_status encode(qy_result *result, const qy_file_format *format, const char *name,
                        qy_arena *scratch, qy_buffer *out, qy_buffer *beside, qy_error *err) {
    qy_graph *model = result->model;
    if (qy_graph_is_frozen(model) && !qy_includes_format(&result->formats, format)) {
        QY_TRY(qy_graph_copy(result->model, &model, err));
        QY_TRY(qy_keep_graph(scratch, model, err));
        const qy_file_formats only = {.at = &format, .count = 1};
        const qy_rules *rules;
        QY_TRY(qy_open_format_rules(NULL, &only, scratch, &rules, err));
        QY_TRY(qy_conform(model, rules, &result->report.warnings, err));
    }
    return qy_write_as(format, model, result, name, out, beside, err);
}

static qy_status choose_format(const qy_result *result, const char *name,
                               const qy_file_format **out, qy_error *err) {
    if (result->model) return qy_format_for_output(name, out, err);
    return qy_fail(err, QY_INVALID_ARGUMENT, "%s gives no model to write", result->report.command);
}

static qy_status export(qy_result *result, const qy_file_format *format, const char *name,
                        qy_buffer *out, qy_buffer *beside, qy_error *err) {
    qy_arena scratch = qy_arena_make(result->arena.allocator);
    const qy_status status = encode(result, format, name, &scratch, out, beside, err);
    qy_arena_destroy(&scratch);
    sanitize_warnings(result);
    return status;
}

qy_status qy_result_export(qy_result *result, const char *file_name, const void **bytes,
                           size_t *size, qy_error *err) {
    const locale_t callers = qy_enter();
    const qy_file_format *format = NULL;
    qy_status status = choose_format(result, file_name, &format, err);
    if (status == QY_OK)
        status = export(result, format, file_name, fresh_buffer(result), NULL, err);
    *bytes = status == QY_OK ? result->rendered.data : NULL;
    *size = status == QY_OK ? result->rendered.size : 0;
    return qy_leave_as(callers, qy_error_at(err, status, "%s", file_name), err);
}

// Without a format, the file is the report's page.
static qy_status save(qy_result *result, const qy_file_format *format, const char *path,
                      qy_error *err) {
    const locale_t callers = qy_enter();
    qy_arena scratch = qy_arena_make(result->arena.allocator);
    qy_buffer file = qy_buffer_make(scratch.allocator), beside = file;
    qy_draft *draft = NULL;
    qy_status status = format ? export(result, format, path, &file, &beside, err)
                              : qy_render_html(&result->report, &file, err);
    if (status == QY_OK) status = qy_draft_open(path, &scratch, &draft, err);
    if (status == QY_OK) (void)fwrite(file.data, 1, file.size, draft->stream);
    if (status == QY_OK)
        status = qy_draft_attach(draft, path, qy_buffer_bytes(&beside), &scratch, err);
    if (status == QY_OK) status = qy_draft_commit(draft, err);
    qy_buffer_destroy(&file);
    qy_buffer_destroy(&beside);
    qy_arena_destroy(&scratch);
    return qy_leave_as(callers, qy_error_at(err, status, "%s", path), err);
}

qy_status qy_result_save(qy_result *result, const char *path, qy_error *err) {
    const qy_file_format *format = NULL;
    const locale_t callers = qy_enter();
    const qy_status known = choose_format(result, path, &format, err);
    QY_TRY(qy_leave_as(callers, qy_error_at(err, known, "%s", path), err));
    QY_TRY(save(result, format, path, err));
    if (!format || !format->companion) return QY_OK;
    QY_TRY(qy_companion_path(path, &result->arena, &path, err));
    return save(result, format->companion, path, err);
}

qy_status qy_result_save_report(qy_result *result, const char *path, qy_error *err) {
    return save(result, NULL, path, err);
}
