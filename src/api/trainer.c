// The trainer handle: a fit that the caller steps. Its session belongs to the task, so that copies
// can share it without counting references.
#include <string.h>

#include "api/session.h"

typedef enum { IDLE, AFTER_FORWARD, AFTER_BACKWARD } stage;

struct qy_trainer {
    qy_arena arena;
    const qy_task *task;
    const qy_session *session;
    qy_fit *fit;
    stage stage;
    qy_arena batch; // all that belongs to the last forward pass
    int samples;
    qy_ndarray *outputs;
};

void qy_trainer_destroy(qy_trainer *trainer) {
    if (!trainer) return;
    qy_fit_destroy(trainer->fit);
    qy_arena_destroy(&trainer->batch);
    qy_owner_destroy(trainer);
}

static qy_status create(const qy_task *task, qy_trainer **out, qy_error *err) {
    *out = qy_owner_create(task->arena.allocator, sizeof **out);
    if (!*out) return qy_no_memory(err);
    (*out)->task = task;
    (*out)->batch = qy_arena_make(task->arena.allocator);
    return QY_OK;
}

static qy_status hand_over(qy_trainer **out, qy_status status, qy_error *err) {
    if (status == QY_OK) return QY_OK;
    qy_trainer_destroy(*out);
    *out = NULL;
    return qy_leave(status, err);
}

static qy_status check_suits_a_trainer(const qy_task *task, qy_error *err) {
    static const char *const loop_options[] = {"epochs",     "batch", "loss",  "keep",
                                               "no-shuffle", "flip",  "shift", "checkpoint"};
    if (task->command->bit != QY_FOR_QAT)
        return qy_fail(err, QY_INVALID_ARGUMENT, "a trainer needs a \"qat\" task, not \"%s\"",
                       task->command->info.name);
    for (size_t i = 0; i < QY_COUNT(loop_options); i++)
        if (qy_task_has(task, loop_options[i]))
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "--%s belongs to Quantry's training loop, and here the loop is yours",
                           loop_options[i]);
    return qy_task_check(task, err);
}

static qy_status prepare(qy_task *task, qy_trainer *trainer, qy_error *err) {
    QY_TRY(check_suits_a_trainer(task, err));
    qy_work work = {
        .settings = &task->settings, .arena = &task->arena, .progress = qy_task_progress(task)};
    QY_NEW(work.warnings, work.arena, 1, err);
    work.warnings->arena = work.arena;
    qy_session *session;
    QY_TRY(qy_session_open(&work, true, &session, err));
    trainer->session = session;
    QY_TRY(qy_session_start(session, &trainer->fit, err));
    return qy_fit_calibrate(trainer->fit, err);
}

qy_status qy_trainer_create(qy_task *task, qy_trainer **out, qy_error *err) {
    QY_TRY(create(task, out, err));
    return hand_over(out, prepare(task, *out, err), err);
}

qy_status qy_trainer_copy(const qy_trainer *trainer, qy_trainer **out, qy_error *err) {
    QY_TRY(create(trainer->task, out, err));
    (*out)->session = trainer->session;
    return hand_over(out, qy_fit_copy(trainer->fit, &(*out)->fit, err), err);
}

// The session's work, with memory that lasts only as long as `arena`.
static qy_work work_in(const qy_trainer *trainer, qy_arena *arena) {
    qy_work work = trainer->session->work;
    work.arena = arena;
    return work;
}

static qy_status read_batch(qy_trainer *trainer, const qy_feed **feed, const qy_ndarray *arrays,
                            int count, void ***inputs, qy_error *err) {
    const qy_graph *model = trainer->session->model;
    const qy_work work = work_in(trainer, &trainer->batch);
    qy_origin origin = {.n_arrays = count};
    QY_TRY(qy_arrays_from(arrays, count, work.arena, &origin.arrays, err));
    qy_dataset set;
    QY_TRY(qy_dataset_open(&work, &origin, NULL, &set, err));
    QY_TRY(qy_dataset_feed(&work, &set, model, err));
    *feed = set.feed;
    if (qy_feed_samples(set.feed) > INT32_MAX)
        return qy_fail(err, QY_OVER_LIMIT, "that is too many samples for one batch");
    trainer->samples = (int)qy_feed_samples(set.feed);
    int64_t *all;
    QY_NEW(all, work.arena, trainer->samples, err);
    for (int i = 0; i < trainer->samples; i++) all[i] = i;
    QY_TRY(qy_make_batch(model, trainer->samples, work.arena, inputs, err));
    return qy_feed_read(set.feed, all, trainer->samples, *inputs, err);
}

static qy_status forward(qy_trainer *trainer, const qy_ndarray *arrays, int count, qy_error *err) {
    const qy_graph *model = trainer->session->model;
    const qy_feed *feed;
    void **inputs;
    QY_TRY(read_batch(trainer, &feed, arrays, count, &inputs, err));
    const void **results;
    qy_array *joined;
    QY_NEW(results, &trainer->batch, model->outputs.count, err);
    QY_NEW(joined, &trainer->batch, model->outputs.count, err);
    QY_NEW(trainer->outputs, &trainer->batch, model->outputs.count, err);
    QY_TRY(
        qy_fit_forward(trainer->fit, (const void *const *)inputs, trainer->samples, results, err));
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_port *port = &model->outputs.at[i];
        const size_t size = qy_value_count(port->value) * qy_element_size(port->value->dtype);
        joined[i] = qy_joined_array(port->value, feed, qy_feed_rows(feed));
        trainer->outputs[i] = (qy_ndarray){
            .name = port->name,
            .type = (qy_element_type)joined[i].dtype,
            .rank = joined[i].rank,
            .shape = joined[i].dim,
            .data = qy_duplicate(&trainer->batch, results[i], (size_t)trainer->samples * size),
        };
        if (!trainer->outputs[i].data) return qy_no_memory(err);
    }
    return QY_OK;
}

qy_status qy_trainer_forward(qy_trainer *trainer, const qy_ndarray *inputs, int n_inputs,
                             const qy_ndarray **outputs, int *n_outputs, qy_error *err) {
    // The last pass's outputs may be this one's inputs, as a streaming model's state is.
    qy_arena last_batch = trainer->batch;
    trainer->batch = qy_arena_make(last_batch.allocator);
    const qy_status status = forward(trainer, inputs, n_inputs, err);
    qy_arena_destroy(&last_batch);
    trainer->stage = status == QY_OK ? AFTER_FORWARD : IDLE;
    *outputs = status == QY_OK ? trainer->outputs : NULL;
    *n_outputs = status == QY_OK ? trainer->session->model->outputs.count : 0;
    return qy_leave(status, err);
}

// Rows that only filled up the last sample get a gradient of zero.
static qy_status backward(qy_trainer *trainer, const float *const *gradients, qy_error *err) {
    const qy_graph *model = trainer->session->model;
    float **padded;
    QY_NEW(padded, &trainer->batch, model->outputs.count, err);
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_ndarray *output = &trainer->outputs[i];
        if (!gradients[i] || output->type != QY_FLOAT32) continue;
        size_t given = 1;
        for (int axis = 0; axis < output->rank; axis++) given *= (size_t)output->shape[axis];
        const size_t each = qy_value_count(model->outputs.at[i].value);
        QY_NEW(padded[i], &trainer->batch, (size_t)trainer->samples * each, err);
        memcpy(padded[i], gradients[i], given * sizeof(float));
    }
    return qy_fit_backward(trainer->fit, (const float *const *)padded, err);
}

qy_status qy_trainer_backward(qy_trainer *trainer, const float *const *gradients, qy_error *err) {
    if (trainer->stage != AFTER_FORWARD)
        return qy_fail(err, QY_INVALID_ARGUMENT, "each backward pass needs a forward pass first");
    const qy_status status = backward(trainer, gradients, err);
    trainer->stage = status == QY_OK ? AFTER_BACKWARD : IDLE;
    return qy_leave(status, err);
}

qy_status qy_trainer_step(qy_trainer *trainer, qy_error *err) {
    if (trainer->stage != AFTER_BACKWARD)
        return qy_fail(err, QY_INVALID_ARGUMENT, "each step needs a backward pass first");
    trainer->stage = IDLE;
    return qy_leave(qy_fit_step(trainer->fit, err), err);
}

void qy_trainer_freeze_ranges(qy_trainer *trainer, bool frozen) {
    qy_fit_hold_ranges(trainer->fit, frozen);
}

void qy_trainer_freeze_batch_norm(qy_trainer *trainer, bool frozen) {
    qy_fit_hold_norms(trainer->fit, frozen);
}

static qy_status convert(qy_trainer *trainer, qy_arena *scratch, qy_result *result, qy_error *err) {
    qy_session session = *trainer->session;
    session.work = work_in(trainer, scratch);
    session.work.warnings = &result->report.warnings;
    QY_TRY(qy_session_conclude(&session, trainer->fit, result, err));
    const qy_warnings *so_far = trainer->session->work.warnings;
    for (int i = 0; i < so_far->lines.count; i++)
        QY_TRY(qy_warn(session.work.warnings, err, "%s", so_far->lines.at[i]));
    return qy_session_deliver(&session, result, err);
}

qy_status qy_trainer_convert(qy_trainer *trainer, qy_result **out, qy_error *err) {
    *out = NULL;
    trainer->stage = IDLE;
    qy_result *result;
    QY_TRY(qy_result_create(trainer->task, &result, err));
    qy_arena scratch = qy_arena_make(trainer->arena.allocator);
    const qy_status status = convert(trainer, &scratch, result, err);
    qy_arena_destroy(&scratch);
    return qy_result_hand_over(result, status, out, err);
}
