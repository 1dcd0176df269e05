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
    out->source = (qy_sample_source){job->feed, NULL, job->model->inputs.count};
    QY_NEW(out->order, arena, out->count, err);
    for (int64_t i = 0; i < out->count; i++) out->order[i] = i;
    qy_random random = qy_random_make(job->options.seed, 0);
    // Neighbours in a stream are alike, so its end is held out in one piece.
    const int64_t mixed = job->n_feedback ? out->count - out->n_held : out->count;
    if (job->options.no_shuffle) return QY_OK;
    qy_shuffle(&random, out->order, mixed);
    qy_shuffle(&random, out->order + mixed, out->count - mixed);
    return QY_OK;
}

static qy_status stream_states(qy_samples *s, qy_arena *scratch, qy_error *err) {
    const qy_job *job = s->job;
    const qy_trial trial = {.feed = job->feed,
                            .count = s->count,
                            .feedback = job->feedback,
                            .n_feedback = job->n_feedback,
                            .threads = job->options.threads,
                            .backend = job->options.backend,
                            .progress = job->progress};
    qy_cached_input *cached;
    uint8_t **states;
    QY_NEW(cached, s->arena, job->model->inputs.count, err);
    QY_NEW(states, scratch, job->n_feedback, err);
    for (int i = 0; i < job->n_feedback; i++) {
        QY_NEW(states[i], s->arena, (size_t)s->count * state_size(job, i), err);
        cached[job->feedback[i].input] = (qy_cached_input){states[i], state_size(job, i)};
    }
    qy_runner runner = {job->model, &trial, .batches.phase = "streaming"};
    QY_TRY(qy_runner_open(&runner, scratch, err));
    while (qy_runner_next(&runner, err))
        for (int i = 0; i < job->n_feedback; i++)
            memcpy(states[i] + (size_t)runner.batches.done * state_size(job, i),
                   runner.batches.inputs[job->feedback[i].input], state_size(job, i));
    QY_TRY(runner.batches.status);
    s->source.cached = cached;
    return QY_OK;
}

qy_status qy_samples_prepare(qy_samples *s, qy_error *err) {
    if (!s->job->n_feedback || s->source.cached) return QY_OK;
    qy_arena scratch = qy_arena_make(s->arena->allocator);
    const qy_status status = stream_states(s, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

qy_batches qy_samples_batches(const qy_samples *s, int64_t first, int64_t count, int size,
                              qy_run *run) {
    return (qy_batches){
        s->source,        s->order + first, count, size, run ? qy_run_inputs(run) : NULL,
        &s->job->progress};
}

qy_status qy_samples_cache(const qy_samples *s, int64_t first, int count, qy_arena *arena,
                           qy_cached_input **out, qy_error *err) {
    void **inputs;
    QY_NEW(inputs, arena, s->source.n_inputs, err);
    QY_NEW(*out, arena, s->source.n_inputs, err);
    for (int i = 0; i < s->source.n_inputs; i++) {
        const size_t size = qy_sample_size(s->job->model->inputs.at[i].value);
        inputs[i] = qy_alloc(arena, (size_t)count, size);
        if (!inputs[i]) return qy_no_memory(err);
        (*out)[i] = (qy_cached_input){inputs[i], size};
    }
    return qy_source_read(&s->source, s->order + first, count, inputs, err);
}
