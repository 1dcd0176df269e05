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
    if (r->model->bit_exact) {
        QY_TRY(qy_integer_create(r->model, r->batch, r->trial.threads, &r->exact, err));
        return qy_arena_defer(arena, destroy_exact, r->exact, err);
    }
    const qy_run_config config = {
        .graph = r->model, .samples = r->batch, .threads = r->trial.threads};
    return qy_run_open(&config, arena, &r->simulated, err);
}

qy_status qy_runner_open(const qy_graph *model, const qy_trial *trial, int batch, qy_arena *arena,
                         qy_runner *out, qy_error *err) {
    if (trial->n_feedback) batch = 1;
    if (batch == 0) batch = qy_run_good_batch(model, QY_MAX(trial->count, 1));
    *out = (qy_runner){.model = model, .trial = *trial, .batch = batch};
    QY_NEW(out->inputs, arena, model->inputs.count, err);
    QY_NEW(out->outputs, arena, model->outputs.count, err);
    QY_NEW(out->states, arena, trial->n_feedback, err);
    QY_NEW(out->samples, arena, 2 * batch, err); // this batch and the next
    for (int i = 0; i < trial->n_feedback; i++) {
        out->states[i] =
            qy_alloc(arena, qy_sample_size(model->inputs.at[trial->feedback[i].input].value), 1);
        if (!out->states[i]) return qy_no_memory(err);
    }
    QY_TRY(open_executor(out, arena, err));
    for (int i = 0; i < model->inputs.count; i++)
        out->inputs[i] =
            out->exact ? qy_integer_input(out->exact, i) : qy_run_input(out->simulated, i);
    return QY_OK;
}

bool qy_runner_has_more(const qy_runner *runner) { return runner->done < runner->trial.count; }

static void list_batch(const qy_runner *r, int64_t start, int64_t *samples) {
    for (int i = 0; i < r->batch; i++) {
        const int64_t at = QY_MIN(start + i, r->trial.count - 1);
        samples[i] = r->trial.samples ? r->trial.samples[at] : at;
    }
}

static qy_status fetch(qy_runner *r, qy_error *err) {
    list_batch(r, r->done, r->samples);
    QY_TRY(qy_feed_read(r->trial.feed, r->samples, r->batch, r->inputs, err));
    if (r->done + r->batch < r->trial.count) {
        list_batch(r, r->done + r->batch, r->samples + r->batch);
        qy_feed_expect(r->trial.feed, r->samples + r->batch, r->batch);
    }
    for (int i = 0; r->done > 0 && i < r->trial.n_feedback; i++) {
        const int input = r->trial.feedback[i].input;
        memcpy(r->inputs[input], r->states[i], qy_sample_size(r->model->inputs.at[input].value));
    }
    return QY_OK;
}

qy_status qy_runner_advance(qy_runner *r, qy_error *err) {
    r->count = (int)QY_MIN(r->batch, r->trial.count - r->done);
    QY_TRY(fetch(r, err));
    if (r->exact)
        QY_TRY(qy_integer_forward(r->exact, r->code_observer.see ? &r->code_observer : NULL, err));
    else
        QY_TRY(qy_run_forward(r->simulated, &(qy_forward_options){.observer = r->observer}, err));
    for (int i = 0; i < r->model->outputs.count; i++)
        r->outputs[i] = r->exact ? qy_integer_output(r->exact, i) : qy_run_output(r->simulated, i);
    for (int i = 0; i < r->trial.n_feedback; i++) {
        const qy_feedback loop = r->trial.feedback[i];
        memcpy(r->states[i], r->outputs[loop.output],
               qy_sample_size(r->model->inputs.at[loop.input].value));
    }
    r->done += r->count;
    return QY_OK;
}

static qy_status predict(const qy_graph *model, const qy_trial *trial, const qy_sink *sink,
                         qy_arena *scratch, qy_error *err) {
    qy_runner r;
    QY_TRY(qy_runner_open(model, trial, sink->codes.see ? 1 : 0, scratch, &r, err));
    r.code_observer = sink->codes;
    while (qy_runner_has_more(&r)) {
        QY_TRY(qy_runner_advance(&r, err));
        QY_TRY(sink->take(sink->context, r.outputs, r.count, err));
        QY_TRY(qy_progress_report(&trial->progress, "running", r.done, trial->count, err));
    }
    return QY_OK;
}

qy_status qy_predict(const qy_graph *model, const qy_trial *trial, const qy_sink *sink,
                     qy_error *err) {
    qy_arena scratch = qy_arena_make(model->arena.allocator);
    const qy_status status = predict(model, trial, sink, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
