// Fills the parts of a report that need no walk over the nodes.
#include "report/report.h"

#include <math.h>
#include <stdio.h>

const char *const qy_figure_keys[QY_N_FIGURES] = {
    [QY_FLOAT_ACCURACY] = "float_accuracy",
    [QY_ACCURACY] = "accuracy",
    [QY_AGREEMENT] = "agreement",
    [QY_SQNR_DB] = "sqnr_db",
    [QY_SAMPLES] = "samples",
    [QY_FLOAT_WEIGHT_BYTES] = "float_weight_bytes",
    [QY_WEIGHT_BYTES] = "weight_bytes",
    [QY_MACS] = "macs",
    [QY_NPU_MACS] = "npu_macs",
    [QY_STEPS] = "steps",
    [QY_KEPT_STEP] = "kept_step",
    [QY_STEP_MS] = "step_ms",
    [QY_RANKS] = "ranks",
};

qy_report qy_report_make(const char *command, qy_arena *arena) {
    qy_report report = {.arena = arena, .command = command, .warnings = {.arena = arena}};
    for (int i = 0; i < QY_N_FIGURES; i++) report.figures[i] = NAN;
    return report;
}

static qy_status describe_port(const qy_report *report, const qy_port *port, qy_port_row *out,
                               qy_error *err) {
    const qy_shape *shape = port->shape.rank >= 0 ? &port->shape : &port->value->shape;
    *out = (qy_port_row){.name = qy_strdup(report->arena, port->name),
                         .shape = qy_strdup(report->arena, qy_shape_text(shape).text),
                         .sqnr_db = NAN,
                         .variable = port->variable != 0};
    if (!out->name || !out->shape) return qy_no_memory(err);
    const qy_grid *grid = port->value->grid;
    if (!report->quantized || !grid || grid->axis >= 0) return QY_OK;
    out->step = grid->qparams[0];
    out->type = qy_strdup(report->arena, qy_type_text(&grid->format).text);
    return out->type ? QY_OK : qy_no_memory(err);
}

qy_status qy_report_ports(qy_report *report, const qy_graph *model, qy_error *err) {
    qy_port_row row;
    for (int i = 0; i < model->inputs.count; i++) {
        QY_TRY(describe_port(report, &model->inputs.at[i], &row, err));
        QY_PUSH(report->inputs, report->arena, err, row);
    }
    for (int i = 0; i < model->outputs.count; i++) {
        QY_TRY(describe_port(report, &model->outputs.at[i], &row, err));
        QY_PUSH(report->outputs, report->arena, err, row);
    }
    return QY_OK;
}

qy_status qy_report_metric(qy_report *report, const qy_metric *metric, const qy_metric_score *score,
                           qy_error *err) {
    const qy_metric_kind *kind = metric->kind;
    const char *name = qy_strdup(report->arena, metric->name);
    report->metric = (qy_metric_row){
        name,  kind->title ? kind->title : name, kind->unit, kind->points, kind->lower_is_better,
        *score};
    return name ? QY_OK : qy_no_memory(err);
}

qy_status qy_report_history(qy_report *report, const qy_history *history, qy_error *err) {
    report->figures[QY_STEPS] = (double)history->steps;
    report->figures[QY_KEPT_STEP] = (double)history->kept_step;
    if (history->step_ms > 0) report->figures[QY_STEP_MS] = history->step_ms;
    for (int i = 0; i < history->curve.count; i++)
        QY_PUSH(report->curve, report->arena, err, history->curve.at[i]);
    return QY_OK;
}

qy_status qy_report_diagnosis(qy_report *report, const qy_diagnosis *diagnosis, qy_error *err) {
    for (int i = 0; i < diagnosis->costliest.count; i++) {
        qy_costly_tensor costly = diagnosis->costliest.at[i];
        costly.name = qy_strdup(report->arena, costly.name);
        costly.node = qy_strdup(report->arena, costly.node ? costly.node : "");
        if (!costly.name || !costly.node) return qy_no_memory(err);
        QY_PUSH(report->diagnosis.costliest, report->arena, err, costly);
    }
    for (int i = 0; i < diagnosis->advice.count; i++) {
        const char *advice = qy_strdup(report->arena, diagnosis->advice.at[i]);
        if (!advice) return qy_no_memory(err);
        QY_PUSH(report->diagnosis.advice, report->arena, err, advice);
    }
    return QY_OK;
}

qy_type_string qy_type_text(const qy_format *format) {
    qy_type_string type;
    snprintf(type.text, sizeof type.text, "%sint%d", format->lo < 0 ? "" : "u", format->bits);
    return type;
}
