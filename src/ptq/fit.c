// A fit's life: the graph that it plans, the defaults of its options, and its copies.
#include "ptq/fit.h"

#include <omp.h>

#include "base/file.h"
#include "passes/decompose.h"
#include "passes/passes.h"
#include "ptq/rotation.h"
#include "target/source.h"

static void fill_defaults(qy_job *job) {
    qy_fit_options *o = &job->options;
    if (!o->samples) o->samples = QY_USUAL_SAMPLES;
    if (!o->effort) o->effort = QY_EFFORT_NORMAL;
    if (!o->optimizer) o->optimizer = QY_OPTIMIZER_ADAMW;
    if (!o->ranges) o->ranges = QY_RANGES_LEARN;
    if (!o->norm) o->norm = QY_NORM_FREEZE;
    if (!o->train) o->norm = QY_NORM_FOLD;
    job->rotates |= qy_rules_source_of(job->rules).rotates;
    job->ranks.count = QY_MAX(job->ranks.count, 1);
}

qy_run_config qy_fit_config(const qy_fit *fit, int batch) {
    return (qy_run_config){
        .graph = fit->graph,
        .plan = fit->plan,
        .samples = batch,
        .threads = fit->job.options.threads,
        .backend = fit->job.options.backend,
        .warnings = fit->job.warnings,
        .only_f32 = fit->job.options.only_f32,
    };
}

int qy_fit_threads(const qy_fit *fit) {
    return fit->job.options.threads > 0 ? fit->job.options.threads : omp_get_max_threads();
}

int64_t qy_affordable(const qy_graph *graph) {
    const double work = 2e11;     // multiply-accumulates: a few seconds of one core
    const double by_element = 40; // as many take as long as a trip through memory
    double each = 1;
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (node->op->macs) each += (double)node->op->macs(node);
        if (!qy_has_trait(node, QY_VIEW)) each += by_element * (double)qy_value_count(node->out[0]);
    }
    return (int64_t)(work / each);
}

int64_t qy_affordable_samples(const qy_fit *fit, int64_t wanted, int64_t fewest) {
    return QY_MIN(QY_MIN(wanted, fit->samples.n_calibration),
                  QY_MAX(qy_affordable(fit->graph), fewest));
}

bool qy_is_private(const qy_value *value) { return qy_is_constant(value) && qy_sole_use(value); }

// Bias correction needs a bias, unless a BatchNorm follows.
static bool gains_a_bias(const qy_node *layer) {
    const qy_use *next = qy_sole_use(layer->out[0]);
    return !layer->in[2] && !(next && next->node->op == &qy_op_batch_norm);
}

// Exporters merge equal constants, but one layer's bias or statistics must not move with another's.
// Weights stay shared: those are tied on purpose.
static qy_status own_parameters(qy_graph *graph, bool add_biases, qy_error *err) {
    qy_builder b = qy_builder_make(graph, err);
    for (qy_node *node = graph->first; node && b.status == QY_OK; node = node->next) {
        const bool is_layer = qy_is_layer(node);
        for (int i = is_layer ? 2 : 1; i < qy_end_of_parameters(node); i++) {
            const qy_value *shared = node->in[i];
            if (!qy_is_constant(shared) || qy_is_private(shared)) continue;
            qy_value *own = qy_constant(&b, shared->dtype, shared->shape, shared->data);
            qy_set_name(&b, own, shared->name);
            qy_set_operand(node, i, own);
        }
        if (add_biases && is_layer && gains_a_bias(node))
            qy_set_operand(node, 2,
                           qy_constant(&b, QY_F32, QY_SHAPE(node->in[1]->shape.dim[0]), NULL));
    }
    QY_TRY(b.status);
    return qy_graph_tidy(graph, err);
}

static bool is_recurrent(const void *context, const qy_node *node) {
    (void)context;
    return node->op == &qy_op_lstm || node->op == &qy_op_gru;
}

qy_status qy_fit_plan(qy_fit *fit, bool unrolled, qy_error *err) {
    const qy_job *job = &fit->job;
    QY_TRY(qy_graph_copy_into(job->model, &fit->arena, &fit->graph, err));
    if (job->options.norm == QY_NORM_FOLD) QY_TRY(qy_fold_batch_norms(fit->graph, err));
    QY_TRY(qy_host_batch_norms(fit->graph, err));
    if (job->options.norm == QY_NORM_FOLD) QY_TRY(qy_fold_batch_norms(fit->graph, err));
    fit->heads = job->heads;
    if (job->rotates) QY_TRY(qy_rotate(fit->graph, &fit->heads, err));
    QY_TRY(own_parameters(fit->graph, job->options.effort != QY_EFFORT_FAST, err));
    if (unrolled) QY_TRY(qy_decompose(fit->graph, is_recurrent, NULL, err));
    fit->keys = (qy_labeller){&fit->arena,
                              .hashes = job->options.checkpoint || job->options.has_further_graphs};
    QY_TRY(qy_label_parameters(&fit->keys, fit->graph, err));
    const qy_plan_request request = {
        .rules = job->rules,
        .choices = job->choices,
        .n_choices = job->n_choices,
        .feedback = job->feedback,
        .n_feedback = job->n_feedback,
        .trains = job->options.train,
        .warnings = job->warnings,
        .cache_bits = job->options.cache_bits,
        .borrows_recipe = job->is_further_graph,
    };
    QY_TRY(qy_plan_make(fit->graph, &request, &fit->plan, err));
    if (job->options.train) QY_TRY(qy_graph_own_constants(fit->graph, true, err));
    QY_NEW(fit->rescaled, &fit->arena, fit->graph->values.count, err);
    return qy_list_fitted(&fit->keys, job->model, fit->plan, fit->rescaled, &fit->fitted, err);
}

// They are run about ten times.
static int64_t count_judging(const qy_fit *fit) {
    enum { FEWEST = 4, MOST = 64, RUNS = 12 };
    const int64_t all = fit->samples.n_calibration;
    if (fit->job.options.sketch || fit->job.options.effort == QY_EFFORT_FAST) return 0;
    const int64_t wanted = QY_MIN(all / 8, qy_affordable(fit->graph) / RUNS);
    return QY_MIN(QY_CLAMP(wanted, FEWEST, MOST), (all + 2) / 4);
}

static qy_status set_up(qy_fit *fit, qy_error *err) {
    fill_defaults(&fit->job);
    QY_TRY(qy_fit_plan(fit, false, err));
    QY_TRY(qy_samples_order(&fit->job, &fit->arena, &fit->samples, err));
    fit->samples.n_judging = count_judging(fit);
    return QY_OK;
}

static qy_status keep_if_ok(qy_status status, qy_fit *fit, qy_fit **out) {
    if (status != QY_OK) qy_fit_destroy(fit);
    *out = status == QY_OK ? fit : NULL;
    return status;
}

qy_status qy_fit_create(const qy_job *job, qy_fit **out, qy_error *err) {
    qy_fit *fit = qy_owner_create(job->model->arena.allocator, sizeof *fit);
    if (!fit) return keep_if_ok(qy_no_memory(err), NULL, out);
    fit->job = *job;
    return keep_if_ok(set_up(fit, err), fit, out);
}

void qy_fit_destroy(qy_fit *fit) { qy_owner_destroy(fit); }

// Planning is deterministic, so the same job lays its state out in the same way.
qy_status qy_fit_copy(const qy_fit *fit, qy_fit **out, qy_error *err) {
    QY_TRY(qy_fit_create(&fit->job, out, err));
    qy_store_copy(&fit->fitted, &(*out)->fitted);
    return QY_OK;
}

// A tensor that was equalized must not pass for the float model's.
static qy_status rename_rescaled(qy_fit *fit, qy_error *err) {
    for (int i = 0; i < fit->graph->values.count; i++) {
        qy_value *value = fit->graph->values.at[i];
        if (!fit->rescaled[i] || qy_has_extension(value->name, ".equalized")) continue;
        const char *name = qy_sprintf(&fit->graph->arena, "%s.equalized", value->name);
        if (!name) return qy_no_memory(err);
        value->name = name;
    }
    return QY_OK;
}

qy_status qy_fit_freeze(qy_fit *fit, qy_graph **out, qy_error *err) {
    QY_TRY(rename_rescaled(fit, err));
    return qy_freeze(fit->plan, out, err);
}
