#include "observe/sweep.h"

static qy_status run_batches(qy_fit *fit, qy_sweep *s, qy_arena *scratch, qy_error *err) {
    const int batch = qy_run_good_batch(fit->graph, s->count);
    const qy_run_config config = qy_fit_config(fit, batch);
    qy_run *run;
    QY_TRY(qy_run_open(&config, scratch, &run, err));
    for (s->done = 0; s->done < s->count;) {
        const int64_t *samples = fit->samples.order + s->done;
        s->valid = (int)QY_MIN(batch, s->count - s->done);
        QY_TRY(qy_samples_load(&fit->samples, samples, s->valid, batch, run, err));
        if (s->done + 2 * batch <= s->count) qy_feed_expect(fit->job.feed, samples + batch, batch);
        QY_TRY(qy_run_forward(run, &s->onlookers, err));
        s->done += s->valid;
        QY_TRY(qy_progress_report(&fit->job.progress, s->phase, s->done, s->count, err));
    }
    return QY_OK;
}

qy_status qy_sweep_run(qy_fit *fit, qy_sweep *sweep, qy_error *err) {
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    qy_switch_off(fit->plan, true);
    const qy_status status = run_batches(fit, sweep, &scratch, err);
    qy_switch_off(fit->plan, false);
    qy_arena_destroy(&scratch);
    return status;
}
