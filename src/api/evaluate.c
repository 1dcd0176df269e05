// The eval command.
#include "api/measure.h"
#include "api/outputs.h"
#include "score/runner.h"

// Both models run on the first one's pairs of ports, so those must lie at the same places.
static qy_status check_same_state(const qy_dataset *set, const qy_graph *reference, qy_error *err) {
    for (int i = 0; i < set->n_feedback; i++) {
        const qy_feedback pair = set->feedback[i];
        const qy_port *state = &set->model->inputs.at[pair.input];
        const size_t size = qy_sample_size(state->value);
        if (pair.input >= reference->inputs.count || pair.output >= reference->outputs.count ||
            qy_sample_size(reference->inputs.at[pair.input].value) != size ||
            qy_sample_size(reference->outputs.at[pair.output].value) != size)
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "the float model has no state like '%s' as input %d and output %d",
                           state->name, pair.input, pair.output);
    }
    return QY_OK;
}

static qy_status open_reference(const qy_job *job, qy_measurement *m, qy_error *err) {
    qy_graph *reference;
    QY_TRY(qy_open_model(job, &job->task->against, m->set->samples, job->arena, &reference, err));
    m->reference = reference;
    QY_TRY(check_same_state(m->set, reference, err));
    for (int i = 0; i < m->set->n_feedback; i++) { // so the data need not have them
        const qy_feedback pair = m->set->feedback[i];
        reference->inputs.at[pair.input].variable = reference->outputs.at[pair.output].variable =
            m->model->inputs.at[pair.input].variable;
    }
    if (qy_same_input_shapes(m->model, reference)) return QY_OK;
    qy_dataset own = {.origin = m->set->origin, .samples = m->set->samples};
    QY_TRY(qy_dataset_feed(job, &own, reference, err));
    m->reference_feed = own.feed;
    return QY_OK;
}

static qy_status check_there_is_a_score(const qy_job *job, const qy_dataset *set, qy_error *err) {
    if (qy_origin_given(&job->task->against) || set->metric) return QY_OK;
    if (!set->labels)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "eval needs --labels, or a float model to compare with, as --against");
    if (qy_labels_classes(set->labels)) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "%s holds values, not classes, so there is no accuracy; compare with the float "
                   "model, as --against",
                   job->task->labels.name);
}

static qy_status place(const qy_job *job, const qy_graph *model, qy_report *report, qy_error *err) {
    const qy_task *task = job->task;
    if (!task->rules.target && !task->report) return QY_OK;
    const qy_rules *rules;
    QY_TRY(qy_open_placement_rules(job, model, &rules, err));
    return qy_report_graph(report, &(qy_report_source){.frozen = model, .rules = rules}, err);
}

qy_status qy_do_eval(qy_job *job, qy_result *result, qy_error *err) {
    const qy_task *task = job->task;
    qy_report *report = &result->report;
    QY_TRY(qy_check_destinations(job, err));
    qy_dataset set;
    QY_TRY(qy_dataset_open(job, &task->data, &task->labels, &set, err));
    qy_graph *model;
    QY_TRY(qy_open_model(job, &task->model, set.samples, &result->arena, &model, err));
    QY_TRY(qy_dataset_tie(job, &set, model, false, err));
    QY_TRY(check_there_is_a_score(job, &set, err));
    report->quantized = qy_graph_is_frozen(model);
    report->figures[QY_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(model);
    QY_TRY(qy_report_ports(report, model, err));
    QY_TRY(place(job, model, report, err));
    if (model->carried.count > 0)
        QY_TRY(qy_warn(job->warnings, err,
                       "the scores are those of the tensors before node '%s', "
                       "which Quantry cannot run",
                       model->carried.at[0].name));

    qy_measurement m = {.model = model, .set = &set, .most_samples = task->fit.samples};
    if (qy_origin_given(&task->against)) {
        QY_TRY(open_reference(job, &m, err));
        report->figures[QY_FLOAT_WEIGHT_BYTES] = (double)qy_graph_weight_bytes(m.reference);
    }
    QY_TRY(qy_measure_scores(job, &m, report, err));
    if (m.reference) QY_TRY(qy_measure_layers(job, &m, report, err));
    return qy_deliver(job, result, err);
}
