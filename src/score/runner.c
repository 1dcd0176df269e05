#include "score/runner.h"

#include <string.h>

static void destroy_simulated(void *run) { qy_run_destroy(run); }
static void destroy_exact(void *run) { qy_integer_destroy(run); }

qy_status qy_run_open(const qy_run_config *config, qy_arena *arena, qy_run **out, qy_error *err) {
    QY_TRY(qy_run_create(config, out, err));
    return qy_arena_defer(arena, destroy_simulated, *out, err);
}

size_t qy_sample_size(const qy_value *value) {
    return qy_value_count(value) * qy_element_size(value->dtype);
}

static qy_status open_executor(qy_runner *r, qy_arena *arena, qy_error *err) {
    const int n_outputs = r->model->outputs.count;
    if (r->model->bit_exact && !r->n_watched) {
        QY_TRY(qy_integer_create(r->model, r->batches.size, r->trial->threads, &r->exact, err));
        return qy_arena_defer(arena, destroy_exact, r->exact, err);
    }
    qy_value **shown;
    QY_NEW(shown, arena, n_outputs + r->n_watched, err);
    for (int i = 0; i < n_outputs + r->n_watched; i++)
        shown[i] = i < n_outputs ? r->model->outputs.at[i].value : r->watched[i - n_outputs];
    const qy_run_config config = {r->model,
                                  .samples = r->batches.size,
                                  .threads = r->trial->threads,
                                  .backend = r->trial->backend,
                                  .to = shown,
                                  .n_to = n_outputs + r->n_watched};
    return qy_run_open(&config, arena, &r->simulated, err);
}

static size_t state_size(const qy_runner *r, int feedback) {
    return qy_sample_size(r->model->inputs.at[r->trial->feedback[feedback].input].value);
}

qy_status qy_runner_open(qy_runner *r, qy_arena *arena, qy_error *err) {
    const qy_trial *trial = r->trial;
    int size = trial->n_feedback ? 1 : r->batches.size;
    if (size == 0) size = qy_run_good_batch(r->model, QY_MAX(trial->count, 1));
    void **inputs;
    QY_NEW(inputs, arena, r->model->inputs.count, err);
    QY_NEW(r->outputs, arena, r->model->outputs.count + r->n_watched, err);
    QY_NEW(r->states, arena, trial->n_feedback, err);
    for (int i = 0; i < trial->n_feedback; i++) {
        r->states[i] = qy_alloc(arena, state_size(r, i), 1);
        if (!r->states[i]) return qy_no_memory(err);
    }
    r->batches = (qy_batches){{trial->feed}, trial->samples,   trial->count,    size,
                              inputs,        &trial->progress, r->batches.phase};
    QY_TRY(open_executor(r, arena, err));
    for (int i = 0; i < r->model->inputs.count; i++)
        inputs[i] = r->exact ? qy_integer_input(r->exact, i) : qy_run_input(r->simulated, i);
    return qy_batches_open(&r->batches, arena, err);
}

static qy_status run_batch(qy_runner *r, qy_error *err) {
    const qy_feedback *feedback = r->trial->feedback;
    for (int i = 0; r->batches.done > 0 && i < r->trial->n_feedback; i++)
        memcpy(r->batches.inputs[feedback[i].input], r->states[i], state_size(r, i));
    if (r->exact)
        QY_TRY(qy_integer_forward(r->exact, r->code_observer.see ? &r->code_observer : NULL, err));
    else
        QY_TRY(qy_run_forward(r->simulated, false, err));
    for (int i = 0; i < r->model->outputs.count + r->n_watched; i++)
        r->outputs[i] = r->exact ? qy_integer_output(r->exact, i) : qy_run_output(r->simulated, i);
    for (int i = 0; i < r->trial->n_feedback; i++)
        memcpy(r->states[i], r->outputs[feedback[i].output], state_size(r, i));
    return QY_OK;
}

bool qy_runner_next(qy_runner *r, qy_error *err) {
    if (!qy_next_batch(&r->batches, err)) return false;
    r->batches.status = run_batch(r, err);
    return r->batches.status == QY_OK;
}

static qy_status predict(const qy_graph *model, const qy_trial *trial, const qy_sink *sink,
                         qy_arena *scratch, qy_error *err) {
    qy_runner r = {model, trial, .code_observer = sink->codes,
                   .batches = {.size = sink->codes.see ? 1 : 0, .phase = "running"}};
    QY_TRY(qy_runner_open(&r, scratch, err));
    while (qy_runner_next(&r, err))
        QY_TRY(sink->take(sink->context, r.outputs, r.batches.valid, err));
    return r.batches.status;
}

qy_status qy_predict(const qy_graph *model, const qy_trial *trial, const qy_sink *sink,
                     qy_error *err) {
    qy_arena scratch = qy_arena_make(model->arena.allocator);
    const qy_status status = predict(model, trial, sink, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
