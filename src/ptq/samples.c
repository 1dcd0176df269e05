#include "ptq/samples.h"

#include <string.h>

#include "base/random.h"
#include "score/runner.h"

#define MOST_HELD 1024
#define MOST_STATE_BYTES ((size_t)1 << 30)

static size_t state_size(const qy_job *job, int feedback) {
    return qy_sample_size(job->model->inputs.at[job->feedback[feedback].input].value);
}

// Each sample of a streaming model needs the state that its predecessors left, so only the start of
// a long recording is used.
static qy_status limit_to_states(const qy_job *job, int64_t *count, qy_error *err) {
    size_t bytes = 0;
    for (int i = 0; i < job->n_feedback; i++) bytes += state_size(job, i);
    if (bytes == 0) return QY_OK;
    if (!job->options.train) *count = QY_MIN(*count, 8 * job->options.samples);
    const int64_t fitting = (int64_t)QY_MAX(MOST_STATE_BYTES / bytes, 1);
    if (*count <= fitting) return QY_OK;
    *count = fitting;
    return qy_warn(job->warnings, err,
                   "only the first %" PRId64 " samples are used, since their states fill 1 GiB",
                   fitting);
}

qy_status qy_samples_order(const qy_job *job, qy_arena *arena, qy_samples *out, qy_error *err) {
    *out = (qy_samples){job, arena, .count = job->feed ? qy_feed_samples(job->feed) : 0};
    QY_TRY(limit_to_states(job, &out->count, err));
    out->n_calibration = QY_MIN(out->count, job->options.samples);
    if (job->options.train && job->options.keep == QY_KEEP_BEST && out->count > 1)
        out->n_held = QY_MIN(qy_ceil_div(out->count, 10), MOST_HELD);
    QY_NEW(out->inputs, arena, job->model->inputs.count, err);
    QY_NEW(out->order, arena, out->count, err);
    for (int64_t i = 0; i < out->count; i++) out->order[i] = i;
    qy_random random = qy_random_make(job->options.seed, 0);
    if (!job->options.no_shuffle) qy_shuffle(&random, out->order, out->count);
    return QY_OK;
}

static qy_status stream_states(qy_samples *s, qy_arena *scratch, qy_error *err) {
    const qy_job *job = s->job;
    const qy_trial trial = {.feed = job->feed,
                            .count = s->count,
                            .feedback = job->feedback,
                            .n_feedback = job->n_feedback,
                            .threads = job->options.threads};
    uint8_t **states;
    QY_NEW(states, s->arena, job->n_feedback, err);
    for (int i = 0; i < job->n_feedback; i++)
        QY_NEW(states[i], s->arena, (size_t)s->count * state_size(job, i), err);
    qy_runner runner;
    QY_TRY(qy_runner_open(job->model, &trial, 1, scratch, &runner, err));
    for (int64_t sample = 0; sample < s->count; sample++) {
        QY_TRY(qy_runner_advance(&runner, err));
        for (int i = 0; i < job->n_feedback; i++)
            memcpy(states[i] + (size_t)sample * state_size(job, i),
                   runner.inputs[job->feedback[i].input], state_size(job, i));
        QY_TRY(qy_progress_report(&job->progress, "streaming", sample + 1, s->count, err));
    }
    s->states = states;
    return QY_OK;
}

static qy_status recall_states(qy_samples *s, int batch, void *const *inputs, qy_error *err) {
    if (!s->states) {
        qy_arena scratch = qy_arena_make(s->arena->allocator);
        const qy_status status = stream_states(s, &scratch, err);
        qy_arena_destroy(&scratch);
        QY_TRY(status);
    }
    for (int i = 0; i < s->job->n_feedback; i++) {
        const size_t size = state_size(s->job, i);
        uint8_t *input = inputs[s->job->feedback[i].input];
        for (int k = 0; k < batch; k++)
            memcpy(input + (size_t)k * size, s->states[i] + (size_t)s->padded[k] * size, size);
    }
    return QY_OK;
}

qy_status qy_samples_read(qy_samples *s, const int64_t *which, int count, int batch,
                          void *const *inputs, qy_error *err) {
    if (s->n_padded < batch) {
        QY_NEW(s->padded, s->arena, batch, err);
        s->n_padded = batch;
    }
    for (int i = 0; i < batch; i++) s->padded[i] = which[QY_MIN(i, count - 1)];
    QY_TRY(qy_feed_read(s->job->feed, s->padded, batch, inputs, err));
    return s->job->n_feedback ? recall_states(s, batch, inputs, err) : QY_OK;
}

qy_status qy_samples_load(qy_samples *s, const int64_t *which, int count, int batch, qy_run *run,
                          qy_error *err) {
    for (int i = 0; i < s->job->model->inputs.count; i++) s->inputs[i] = qy_run_input(run, i);
    return qy_samples_read(s, which, count, batch, s->inputs, err);
}
