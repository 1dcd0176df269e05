#include "observe/sweep.h"

#include "score/runner.h"

static qy_status sweep_all(qy_sweep *s, qy_arena *scratch, qy_error *err) {
    qy_run *run;
    s->config.samples = s->batches.size = qy_run_good_batch(s->config.graph, s->batches.count);
    QY_TRY(qy_run_open(&s->config, scratch, &run, err));
    qy_run_quantize_all(run, false);
    s->batches.inputs = qy_run_inputs(run);
    QY_TRY(qy_batches_open(&s->batches, scratch, err));
    while (qy_next_batch(&s->batches, err)) {
        if (s->before_batch) s->before_batch(s->config.hooks.context);
        QY_TRY(qy_run_forward(run, false, err));
    }
    QY_TRY(s->batches.status);
    return qy_run_sync(run, err);
}

qy_status qy_sweep_run(qy_sweep *sweep, qy_run_hooks observers, qy_error *err) {
    qy_arena scratch = qy_arena_make(sweep->config.graph->arena.allocator);
    sweep->config.hooks = observers;
    const qy_status status = sweep_all(sweep, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
