// The training handle: a fit that the caller steps. What its job opens goes into the task's arena,
// so that copies of the handle can share it without counting references.
#include "api/holdout.h"
#include "api/quantize.h"
#include "data/tap.h"
#include "train/trainer.h"

typedef enum { IDLE, AFTER_FORWARD, AFTER_BACKWARD } stage;

struct qy_training {
    qy_arena arena;
    const qy_task *task;
    qy_fit *fit;
    qy_trainer *trainer;
    stage stage;
    qy_arena batch; // all that belongs to the last forward pass
    int samples;
    qy_ndarray *outputs;
};

void qy_training_destroy(qy_training *training) {
    if (!training) return;
    qy_fit_destroy(training->fit);
    qy_arena_destroy(&training->batch);
    qy_owner_destroy(training);
}

static qy_status create(const qy_task *task, qy_training **out, qy_error *err) {
    *out = qy_owner_create(task->arena.allocator, sizeof **out);
    if (!*out) return qy_no_memory(err);
    (*out)->task = task;
    (*out)->batch = qy_arena_make(task->arena.allocator);
    return QY_OK;
}

static qy_status hand_over(qy_training **out, qy_status status) {
    if (status == QY_OK) return QY_OK;
    qy_training_destroy(*out);
    *out = NULL;
    return status;
}

static qy_status check_suits_a_loop(const qy_task *task, qy_error *err) {
    static const char *const loop_options[] = {"epochs",     "batch", "loss",  "keep",
                                               "no-shuffle", "flip",  "shift", "checkpoint"};
    if (task->command->bit != QY_FOR_QAT)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "step-wise training needs a \"qat\" task, not \"%s\"",
                       task->command->info.name);
    if (task->ranks.count > 1)
        return qy_fail(err, QY_UNSUPPORTED, "step-wise training runs on one rank");
    for (size_t i = 0; i < QY_COUNT(loop_options); i++)
        if (qy_task_has(task, loop_options[i]))
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "--%s belongs to Quantry's training loop, and here the loop is yours",
                           loop_options[i]);
    return qy_task_check(task, err);
}

static qy_status prepare(qy_task *task, qy_training *training, qy_error *err) {
    QY_TRY(check_suits_a_loop(task, err));
    qy_warnings *warnings;
    QY_NEW(warnings, &task->arena, 1, err);
    warnings->arena = &task->arena;
    qy_job job;
    QY_TRY(qy_job_make(task, &task->arena, warnings, &job, err));
    QY_TRY(qy_job_start(&job, &training->fit, err));
    QY_TRY(qy_fit_calibrate(training->fit, err));
    return qy_trainer_create(training->fit, &training->fit->arena, &training->trainer, err);
}

qy_status qy_training_create(qy_task *task, qy_training **out, qy_error *err) {
    QY_TRY(create(task, out, err));
    const locale_t callers = qy_enter();
    return qy_leave_as(callers, hand_over(out, prepare(task, *out, err)), err);
}

static qy_status copy(const qy_training *from, qy_training *to, qy_error *err) {
    QY_TRY(qy_trainer_sync(from->trainer, err));
    QY_TRY(qy_fit_copy(from->fit, &to->fit, err));
    return qy_trainer_copy(from->trainer, to->fit, &to->fit->arena, &to->trainer, err);
}

qy_status qy_training_copy(const qy_training *training, qy_training **out, qy_error *err) {
    QY_TRY(create(training->task, out, err));
    return qy_leave(hand_over(out, copy(training, *out, err)), err);
}

// Reads none of the elements.
static qy_status open_batch(qy_training *training, const qy_ndarray *arrays, int count,
                            qy_feed **out, qy_error *err) {
    qy_job job = training->fit->job;
    job.arena = &training->batch;
    qy_origin origin = {.name = "the batch", .n_arrays = count};
    QY_TRY(qy_arrays_from(arrays, count, job.arena, &origin.arrays, err));
    qy_dataset set;
    QY_TRY(qy_dataset_open(&job, &origin, NULL, &set, err));
    QY_TRY(qy_dataset_feed(&job, &set, job.model, err));
    if (qy_feed_samples(set.feed) > INT32_MAX)
        return qy_fail(err, QY_OVER_LIMIT, "that is too many samples for one batch");
    training->samples = (int)qy_feed_samples(set.feed);
    *out = set.feed;
    return QY_OK;
}

static qy_status read_batch(qy_training *training, qy_feed *feed, void ***inputs, qy_error *err) {
    int64_t *all;
    QY_NEW(all, &training->batch, training->samples, err);
    for (int i = 0; i < training->samples; i++) all[i] = i;
    QY_TRY(
        qy_make_batch(training->fit->job.model, training->samples, &training->batch, inputs, err));
    return qy_feed_read(feed, all, training->samples, *inputs, err);
}

static qy_status borrow_batch(qy_training *training, const qy_feed *feed, void ***inputs,
                              qy_error *err) {
    const qy_graph *model = training->fit->job.model;
    QY_NEW(*inputs, &training->batch, model->inputs.count, err);
    for (int i = 0; i < model->inputs.count; i++) {
        (*inputs)[i] = (void *)qy_feed_verbatim(feed, i);
        if (!(*inputs)[i])
            return qy_fail(err, QY_UNSUPPORTED,
                           "the batch: input '%s' needs converting, preprocessing or filling up, "
                           "which is done on the host; give it to qy_training_forward",
                           model->inputs.at[i].name);
    }
    return QY_OK;
}

static qy_status list_outputs(qy_training *training, const qy_feed *feed, qy_error *err) {
    const qy_graph *model = training->fit->job.model;
    qy_array *joined;
    QY_NEW(joined, &training->batch, model->outputs.count, err);
    QY_NEW(training->outputs, &training->batch, model->outputs.count, err);
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_port *port = &model->outputs.at[i];
        joined[i] = qy_joined_array(port->value, feed, qy_feed_rows(feed));
        training->outputs[i] = (qy_ndarray){port->name, (qy_element_type)joined[i].dtype,
                                            joined[i].rank, joined[i].dim};
    }
    return QY_OK;
}

static size_t size_of(const qy_ndarray *output) {
    size_t size = output->type == QY_FLOAT32 ? sizeof(float) : sizeof(int64_t);
    for (int axis = 0; axis < output->rank; axis++) size *= (size_t)output->shape[axis];
    return size;
}

static qy_status forward(qy_training *training, const qy_ndarray *arrays, int count, bool on_device,
                         qy_error *err) {
    qy_feed *feed;
    void **inputs;
    QY_TRY(open_batch(training, arrays, count, &feed, err));
    QY_TRY(on_device ? borrow_batch(training, feed, &inputs, err)
                     : read_batch(training, feed, &inputs, err));
    QY_TRY(
        qy_trainer_predict(training->trainer, (const void *const *)inputs, training->samples, err));
    QY_TRY(list_outputs(training, feed, err));
    for (int i = 0; !on_device && i < training->fit->job.model->outputs.count; i++) {
        uint8_t *elements;
        const size_t size = size_of(&training->outputs[i]);
        QY_NEW(elements, &training->batch, size, err);
        QY_TRY(qy_run_read_output(training->trainer->run, i, elements, size, err));
        training->outputs[i].data = elements;
    }
    return QY_OK;
}

static qy_status forward_stage(qy_training *training, const qy_ndarray *inputs, int n_inputs,
                               bool on_device, const qy_ndarray **outputs, int *n_outputs,
                               qy_error *err) {
    // The last pass's outputs may be this one's inputs, as a streaming model's state is.
    qy_arena last_batch = training->batch;
    training->batch = qy_arena_make(last_batch.allocator);
    const qy_status status = forward(training, inputs, n_inputs, on_device, err);
    qy_arena_destroy(&last_batch);
    training->stage = status == QY_OK ? AFTER_FORWARD : IDLE;
    *outputs = status == QY_OK ? training->outputs : NULL;
    *n_outputs = status == QY_OK ? training->fit->job.model->outputs.count : 0;
    return qy_leave(status, err);
}

qy_status qy_training_forward(qy_training *training, const qy_ndarray *inputs, int n_inputs,
                              const qy_ndarray **outputs, int *n_outputs, qy_error *err) {
    return forward_stage(training, inputs, n_inputs, false, outputs, n_outputs, err);
}

qy_status qy_training_forward_on_device(qy_training *training, const qy_ndarray *inputs,
                                        int n_inputs, const qy_ndarray **outputs, int *n_outputs,
                                        qy_error *err) {
    return forward_stage(training, inputs, n_inputs, true, outputs, n_outputs, err);
}

qy_status qy_training_read_output(qy_training *training, int index, void *to, qy_error *err) {
    if (training->stage != AFTER_FORWARD || index < 0 ||
        index >= training->fit->job.model->outputs.count)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "the last call was no forward pass with an output %d", index);
    return qy_leave(qy_run_read_output(training->trainer->run, index, to,
                                       size_of(&training->outputs[index]), err),
                    err);
}

static qy_status backward(qy_training *training, const float *const *gradients, bool on_device,
                          qy_error *err) {
    for (int i = 0; i < training->fit->job.model->outputs.count; i++) {
        const qy_ndarray *output = &training->outputs[i];
        if (output->type != QY_FLOAT32) continue;
        const size_t size = gradients[i] ? size_of(output) : 0;
        if (!on_device && qy_check_finite(gradients[i], size / sizeof(float), err) != QY_OK)
            return qy_fail(err, QY_INVALID_DATA,
                           "the gradient of output '%s' is not finite; check the loss",
                           output->name);
        QY_TRY(qy_run_write_output_grad(training->trainer->run, i, gradients[i], size, err));
    }
    return qy_run_backward(training->trainer->run, err);
}

static qy_status backward_stage(qy_training *training, const float *const *gradients,
                                bool on_device, qy_error *err) {
    if (training->stage != AFTER_FORWARD)
        return qy_fail(err, QY_INVALID_ARGUMENT, "each backward pass needs a forward pass first");
    const qy_status status = backward(training, gradients, on_device, err);
    training->stage = status == QY_OK ? AFTER_BACKWARD : IDLE;
    return qy_leave(status, err);
}

qy_status qy_training_backward(qy_training *training, const float *const *gradients,
                               qy_error *err) {
    return backward_stage(training, gradients, false, err);
}

qy_status qy_training_backward_on_device(qy_training *training, const float *const *gradients,
                                         qy_error *err) {
    return backward_stage(training, gradients, true, err);
}

qy_status qy_training_step(qy_training *training, qy_error *err) {
    if (training->stage != AFTER_BACKWARD)
        return qy_fail(err, QY_INVALID_ARGUMENT, "each step needs a backward pass first");
    training->stage = IDLE;
    return qy_leave(qy_trainer_update(training->trainer, err), err);
}

void qy_training_freeze_ranges(qy_training *training, bool frozen) {
    qy_error ignored; // a device that has failed says so again on the next call
    qy_trainer_hold_ranges(training->trainer, frozen, &ignored);
}

void qy_training_freeze_batch_norm(qy_training *training, bool frozen) {
    training->trainer->norms_held = frozen;
}

static qy_status convert(qy_training *training, qy_arena *scratch, qy_result *result,
                         qy_error *err) {
    qy_job job = training->fit->job;
    job.arena = scratch;
    job.warnings = &result->report.warnings;
    const qy_trainer *trainer = training->trainer;
    QY_TRY(qy_trainer_sync(trainer, err));
    if (!qy_trainer_is_finite(trainer))
        return qy_fail(err, QY_INVALID_DATA,
                       "training has diverged, and left numbers that are not finite; go back to a "
                       "copy, and lower --lr");
    const qy_history history = {.steps = trainer->step, .kept_step = trainer->step};
    QY_TRY(qy_job_conclude(&job, training->fit, &history, result, err));
    const qy_warnings *so_far = training->fit->job.warnings;
    for (int i = 0; i < so_far->lines.count; i++)
        QY_TRY(qy_warn(job.warnings, err, "%s", so_far->lines.at[i]));
    qy_measurement scored;
    QY_TRY(qy_choose_scored(&job, NULL, &scored, &result->report, err));
    return qy_job_deliver(&job, scored, result, err);
}

qy_status qy_training_convert(qy_training *training, qy_result **out, qy_error *err) {
    *out = NULL;
    training->stage = IDLE;
    qy_result *result;
    QY_TRY(qy_result_create(training->task, &result, err));
    qy_arena scratch = qy_arena_make(training->arena.allocator);
    const locale_t callers = qy_enter();
    const qy_status status = convert(training, &scratch, result, err);
    qy_arena_destroy(&scratch);
    return qy_leave_as(callers, qy_result_hand_over(result, status, out), err);
}
