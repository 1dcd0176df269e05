#include "ptq/samples.h"

#include "base/random.h"
#include "score/runner.h"

#define MOST_HELD 1024
#define MOST_STATE_BYTES ((size_t)1 << 30)

size_t qy_state_size(const qy_job *job, int feedback) {
    return qy_sample_size(job->model->inputs.at[job->feedback[feedback].input].value);
}

// Each sample of a streaming model needs the state that its predecessors left, so only the start of
// a long recording is used.
static qy_status limit_to_states(const qy_job *job, int64_t *count, qy_error *err) {
    size_t bytes = 0;
    for (int i = 0; i < job->n_feedback; i++) bytes += qy_state_size(job, i);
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
    *out = (qy_samples){job, .count = job->feed ? qy_feed_samples(job->feed) : 0};
    QY_TRY(limit_to_states(job, &out->count, err));
    out->n_calibration = QY_MIN(out->count, job->options.samples);
    if (job->options.train && job->options.keep == QY_KEEP_BEST && out->count > 1)
        out->n_held = QY_MIN(qy_ceil_div(out->count, 10), MOST_HELD);
    out->source = (qy_sample_source){job->feed, NULL, job->model->inputs.count};
    QY_NEW(out->order, arena, out->count, err);
    for (int64_t i = 0; i < out->count; i++) out->order[i] = i;
    qy_random random = qy_random_make(job->options.seed, 0);
    // Neighbours in a stream are alike, so its end is held out in one piece, and in order.
    const int64_t mixed = job->n_feedback ? out->count - out->n_held : out->count;
    if (!job->options.no_shuffle) qy_shuffle(&random, out->order, mixed);
    return QY_OK;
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
