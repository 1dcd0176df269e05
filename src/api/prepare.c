// From a task to a fit that is ready to calibrate. Everything that can be refused is refused here,
// before the first sample is fitted.
#include <math.h>

#include "api/further.h"
#include "api/holdout.h"
#include "api/outputs.h"
#include "api/quantize.h"
#include "passes/passes.h"
#include "search/ends.h"
#include "search/transforms.h"

bool qy_job_has_goal(const qy_job *job) { return qy_goal_is_set(&job->task->goal); }

bool qy_job_is_quick(const qy_job *job) {
    return job->options.effort == QY_EFFORT_FAST && !job->options.train && !qy_job_has_goal(job) &&
           !job->task->report;
}

// The --eval data may have other sizes than --data, and then gets a resized copy of the model.
static qy_status tie_data(qy_job *job, qy_dataset *data, qy_dataset *eval, qy_error *err) {
    const bool label_values = job->options.loss == QY_LOSS_MSE;
    if (data->samples) QY_TRY(qy_dataset_tie(job, data, job->model, label_values, err));
    job->feed = data->feed;
    job->labels = data->labels;
    job->metric = data->metric;
    job->scored = eval->samples ? eval : data;
    if (!eval->samples) return QY_OK;
    const qy_graph *model = job->model;
    if (job->task->shapes.count == 0)
        QY_TRY(qy_resize_model(job->model, eval->samples, job->arena, &model, err));
    return qy_dataset_tie(job, eval, model, label_values, err);
}

qy_status qy_job_open(qy_job *job, qy_error *err) {
    const qy_task *task = job->task;
    qy_file_formats formats;
    QY_TRY(qy_list_formats(task, job->arena, &formats, err));
    if (job->ranks.rank == 0) QY_TRY(qy_check_destinations(job, err));
    QY_TRY(qy_open_rules(task->rules, &formats, job->arena, &job->rules, err));
    qy_dataset *data, *eval;
    QY_NEW(data, job->arena, 1, err);
    QY_NEW(eval, job->arena, 1, err);
    if (qy_origin_given(&task->data))
        QY_TRY(qy_dataset_open(job, &task->data, &task->labels, data, err));
    if (qy_origin_given(&task->eval) && job->ranks.rank == 0)
        QY_TRY(qy_dataset_open(job, &task->eval, &task->eval_labels, eval, err));
    qy_graph *model;
    QY_TRY(qy_open_model(job, &task->model, data->samples, job->arena, &model, err));
    job->model = model;
    if (qy_graph_is_frozen(model)) return QY_OK;
    QY_TRY_AT(qy_simplify(model, err), err, "%s", task->model.name);
    QY_TRY(tie_data(job, data, eval, err));
    return qy_find_feedback(job, model, &job->feedback, &job->n_feedback, err);
}

// The metric scores the result, and --data too if it steers a search or a training.
static qy_status check_metric(const qy_job *job, qy_error *err) {
    if (!job->metric) return QY_OK;
    const qy_dataset *scored = job->scored;
    qy_trial trial;
    QY_TRY(qy_plan_trial(job, scored, scored->feed == job->feed ? 1 : 0, &trial, err));
    QY_TRY(qy_check_metric(scored->model, &trial, err));
    const qy_dataset data = {.feed = job->feed,
                             .labels = job->labels,
                             .metric = job->metric,
                             .feedback = job->feedback,
                             .n_feedback = job->n_feedback};
    QY_TRY(qy_plan_trial(job, &data, 1, &trial, err));
    QY_TRY(qy_check_metric(job->model, &trial, err));
    if (isnan(job->task->goal.max_drop) || job->labels || job->metric->kind != &qy_si_sdr)
        return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "--max-drop in SI-SDR needs the clean signal as --labels; or use --min-sqnr");
}

// Before a long fit, reads all of --eval: only that finds a NaN, or a picture that does not decode.
static qy_status check_eval_data(const qy_job *job, qy_error *err) {
    const bool is_long =
        job->options.train || job->options.effort == QY_EFFORT_BEST || qy_job_has_goal(job);
    const qy_dataset *eval = job->scored;
    if (!is_long || eval->feed == job->feed) return QY_OK;
    void **inputs;
    QY_TRY(qy_make_batch(eval->model, 1, job->arena, &inputs, err));
    const int64_t count = qy_feed_samples(eval->feed);
    for (int64_t sample = 0; sample < count; sample++) {
        QY_TRY(qy_feed_read(eval->feed, &sample, 1, inputs, err));
        QY_TRY(qy_progress_report(&job->progress, "checking", sample + 1, count, err));
    }
    return QY_OK;
}

qy_status qy_resize_for_scoring(const qy_job *job, const qy_graph *frozen, qy_arena *home,
                                const qy_graph **out, qy_error *err) {
    *out = frozen;
    if (job->scored->model == job->model) return QY_OK;
    return qy_resize_model(frozen, job->scored->samples, home, out, err);
}

// Takes the model, frozen before any fitting, through all that follows the fit and could refuse it.
static qy_status rehearse(const qy_job *job, qy_fit *fit, qy_arena *scratch, qy_error *err) {
    qy_graph *unfitted;
    QY_TRY(qy_fit_freeze(fit, &unfitted, err));
    QY_TRY(qy_keep_graph(scratch, unfitted, err));
    QY_TRY(qy_rehearse_writing(job, unfitted, err));
    const qy_graph *scored;
    QY_TRY(qy_resize_for_scoring(job, unfitted, scratch, &scored, err));
    QY_TRY(qy_as_written(job, scored, scratch, &scored, err));
    if (!scored->bit_exact) return QY_OK;
    const qy_trial no_samples = {.feed = job->scored->feed, .threads = job->options.threads};
    return qy_predict(scored, &no_samples, &(qy_sink){0}, err);
}

// It needs two bins of a histogram for each step.
#define MOST_ENTROPY_BITS 8

static qy_status check_entropy_calibrator(const qy_job *job, const qy_plan *plan, qy_error *err) {
    for (int i = 0; i < plan->groups.count; i++) {
        const qy_group *group = &plan->groups.at[i];
        const qy_calibrator used = group->calibrator ? group->calibrator : job->options.calibrator;
        if (used == QY_CALIBRATE_ENTROPY && !group->fixed && group->format.bits > MOST_ENTROPY_BITS)
            return qy_warn(job->warnings, err,
                           "the entropy calibrator works up to %d bits, so %d-bit tensors keep "
                           "their extremes; mse and percentile clip at any width",
                           MOST_ENTROPY_BITS, group->format.bits);
    }
    return QY_OK;
}

static qy_status plan_and_rehearse(const qy_job *job, qy_fit **fit, qy_error *err) {
    QY_TRY(qy_fit_create(job, fit, err));
    QY_TRY(check_entropy_calibrator(job, (*fit)->plan, err));
    qy_arena scratch = qy_arena_make(job->arena->allocator);
    const qy_status status = rehearse(job, *fit, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

static qy_status name_goal(qy_job *job, qy_error *err) {
    const qy_goal *goal = &job->task->goal;
    job->goal = goal->widen ? "widen auto"
                            : qy_sprintf(job->arena, "min-sqnr %g max-drop %g max-size %" PRId64,
                                         goal->min_sqnr_db, goal->max_drop, goal->max_size);
    return job->goal ? QY_OK : qy_no_memory(err);
}

static qy_status choose_float_ends(qy_job *job, bool searches, qy_error *err) {
    qy_search_result ends = {0};
    qy_file_formats formats;
    QY_TRY(qy_list_formats(job->task, job->arena, &formats, err));
    const bool has_float_ports =
        job->task->io == QY_PORTS_FLOAT || !qy_includes_format(&formats, &qy_tflite_format);
    QY_TRY(qy_choose_float_ends(job, has_float_ports, searches, &ends, err));
    return qy_add_choices(job, &ends, job->arena, err);
}

// Float ends, rotation and widths are chosen by measurement, and any of them needs a new plan.
static qy_status revise_plan(qy_job *job, qy_fit **fit, qy_error *err) {
    const bool searches = qy_job_has_goal(job) || job->task->goal.widen;
    if (searches) QY_TRY(name_goal(job, err));
    QY_TRY(choose_float_ends(job, searches, err));
    QY_TRY(qy_choose_rotation(job, &job->task->goal, err));
    if (!searches && !job->rotates && !job->n_choices) return QY_OK;
    qy_fit_destroy(*fit);
    *fit = NULL;
    qy_search_result found = {0};
    if (searches) QY_TRY(qy_search(job, &job->task->goal, job->arena, &found, err));
    QY_TRY(qy_add_choices(job, &found, job->arena, err));
    job->goal_met = found.met;
    return plan_and_rehearse(job, fit, err);
}

qy_status qy_job_start(qy_job *job, qy_fit **fit, qy_error *err) {
    *fit = NULL;
    QY_TRY(qy_job_open(job, err));
    if (qy_graph_is_frozen(job->model))
        return qy_fail(err, QY_INVALID_MODEL,
                       "%s is quantized already; give its float model, or use `quantry convert` to "
                       "change its format",
                       job->task->model.name);
    QY_TRY(check_metric(job, err));
    qy_hold_samples_back(job);
    QY_TRY(qy_feed_start_audit(job->feed, job->model, err));
    QY_TRY(plan_and_rehearse(job, fit, err));
    QY_TRY(qy_fit_further_graphs(job, *fit, NULL, err));
    QY_TRY(check_eval_data(job, err));
    return revise_plan(job, fit, err);
}
