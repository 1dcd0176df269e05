// The eval command.
#include "api/measure.h"
#include "api/outputs.h"

static qy_status open_reference(const qy_work *work, qy_measurement *m, qy_error *err) {
    qy_graph *reference;
    QY_TRY(qy_open_model(work, &work->settings->against, m->set->samples, work->arena, &reference,
                         err));
    m->reference = reference;
    if (qy_same_input_shapes(m->model, reference)) return QY_OK;
    qy_dataset own = {.origin = m->set->origin, .samples = m->set->samples};
    QY_TRY(qy_dataset_feed(work, &own, reference, err));
    m->reference_feed = own.feed;
    return QY_OK;
}

static qy_status check_there_is_a_score(const qy_work *work, const qy_dataset *set, qy_error *err) {
    if (qy_origin_given(&work->settings->against)) return QY_OK;
    if (!set->labels)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "eval needs --labels, or a float model to compare with, as --against");
    if (qy_labels_classes(set->labels)) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "%s holds values, not classes, so there is no accuracy; compare with the float "
                   "model, as --against",
                   work->settings->labels.name);
}

static qy_status place(const qy_work *work, const qy_graph *model, qy_report *report,
                       qy_error *err) {
    const qy_task_options *settings = work->settings;
    if (!settings->rules.target && !settings->report) return QY_OK;
    const qy_rules *rules;
    QY_TRY(qy_rules_load(&settings->rules, work->arena, &rules, err));
    return qy_report_graph(report, &(qy_report_source){.frozen = model, .rules = rules}, err);
}

qy_status qy_do_eval(const qy_work *work, qy_result *result, qy_error *err) {
    const qy_task_options *settings = work->settings;
    qy_report *report = &result->report;
    QY_TRY(qy_check_destinations(work, err));
    qy_dataset set;
    QY_TRY(qy_dataset_open(work, &settings->data, &settings->labels, &set, err));
    qy_graph *model;
    QY_TRY(qy_open_model(work, &settings->model, set.samples, &result->arena, &model, err));
    QY_TRY(qy_dataset_tie(work, &set, model, false, err));
    QY_TRY(check_there_is_a_score(work, &set, err));
    report->quantized = qy_graph_is_frozen(model);
    report->figures[QY_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(model);
    QY_TRY(qy_report_ports(report, model, err));
    QY_TRY(place(work, model, report, err));
    if (model->carried.count > 0)
        QY_TRY(qy_warn(work->warnings, err,
                       "the scores are those of the tensors before node '%s', "
                       "which Quantry cannot run",
                       model->carried.at[0].name));

    qy_measurement m = {.model = model, .set = &set, .most_samples = settings->fit.samples};
    if (qy_origin_given(&settings->against)) {
        QY_TRY(open_reference(work, &m, err));
        report->figures[QY_FLOAT_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(m.reference);
    }
    QY_TRY(qy_measure_scores(work, &m, report, err));
    if (m.reference) QY_TRY(qy_measure_layers(work, &m, report, err));
    return qy_deliver(work, result, NULL, err);
}
