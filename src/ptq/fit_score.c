#include "ptq/fit_score.h"

static qy_status score(qy_fit *fit, int64_t count, qy_arena *scratch, qy_score *out,
                       qy_error *err) {
    const qy_job *job = &fit->job;
    const qy_trial trial = {
        .feed = job->feed,
        .labels = job->labels,
        .samples = job->n_feedback ? NULL : fit->samples.order + fit->samples.count - count,
        .count = count,
        .feedback = job->feedback,
        .n_feedback = job->n_feedback,
        .threads = job->options.threads,
        .backend = job->options.backend,
        // Training is stopped between two steps, where it can save itself.
        .progress = job->options.train ? (qy_progress){0} : job->progress,
        .metric = job->metric,
    };
    qy_graph *frozen;
    QY_TRY(qy_fit_freeze(fit, &frozen, err));
    QY_TRY(qy_arena_defer(scratch, qy_owner_destroy, frozen, err));
    return qy_score_model(frozen, job->model, NULL, &trial, scratch, out, err);
}

qy_status qy_fit_score(qy_fit *fit, int64_t count, qy_score *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = score(fit, QY_MIN(count, fit->samples.count), &scratch, out, err);
    qy_arena_destroy(&scratch);
    out->output_sqnr_db = NULL;
    return status;
}
