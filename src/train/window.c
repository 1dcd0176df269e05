#include "train/window.h"

#include <string.h>

#include "ops/rows.h"

enum { LONGEST = 16 };

static int count_windows(const qy_windows *w) { return (int)qy_ceil_div(w->batch, w->length); }

qy_status qy_windows_open(const qy_loss *loss, qy_arena *arena, qy_windows *out, qy_error *err) {
    const qy_fit *fit = loss->fit;
    const qy_judged *results = &loss->results;
    *out = (qy_windows){fit, loss->batch, .results = results};
    QY_NEW(out->result_of, arena, fit->job.n_feedback, err);
    for (int i = 0; i < fit->job.n_feedback; i++) {
        const qy_value *state = fit->graph->outputs.at[fit->job.feedback[i].output].value;
        out->result_of[i] = -1;
        for (int k = 0; k < results->values.count; k++)
            if (results->values.at[k] == state) out->result_of[i] = k;
        if (out->result_of[i] >= 0 && out->batch > 1) out->length = QY_MIN(out->batch, LONGEST);
    }
    if (!out->length) return QY_OK;
    QY_NEW(out->samples, arena, out->batch, err);
    QY_NEW(out->grads, arena, results->values.count, err);
    qy_run_config config = qy_fit_config(fit, count_windows(out));
    config.train = config.fixed_scales = config.fixed_parameters = config.input_grads = true;
    config.to = results->values.at;
    config.n_to = results->values.count;
    return qy_run_open(&config, arena, &out->stepper, err);
}

void qy_windows_attach(const qy_windows *w, qy_program *program, const qy_slot *grads) {
    for (int i = 0; i < w->results->values.count; i++)
        w->grads[i] = qy_slot_expose(program, grads[i], QY_RETURNED | QY_FED);
}

const int64_t *qy_windows_choose(const qy_windows *w, const int64_t *drawn, int64_t end) {
    for (int i = 0; i < w->batch; i++) {
        const int step = i % w->length;
        const int64_t start = QY_CLAMP(drawn[i - step], 0, QY_MAX(end - w->length, 0));
        w->samples[i] = QY_MIN(start + step, end - 1);
    }
    return w->samples;
}

// Copies what each window has at a step, from the batch's array to the stepper's.
static void gather(const qy_windows *w, int step, void *to, const void *from, size_t size) {
    for (int i = 0; i < count_windows(w); i++) {
        const int sample = i * w->length + step;
        if (sample < w->batch)
            memcpy((uint8_t *)to + i * size, (const uint8_t *)from + sample * size, size);
        else
            memset((uint8_t *)to + i * size, 0, size);
    }
}

static qy_status step_forward(const qy_windows *w, qy_run *run, int step, qy_error *err) {
    const qy_graph *graph = w->fit->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        gather(w, step, qy_run_input(w->stepper, i), qy_run_input(run, i),
               qy_sample_size(graph->inputs.at[i].value));
    return qy_run_forward(w->stepper, false, err);
}

qy_status qy_windows_stream(const qy_windows *w, qy_run *run, qy_error *err) {
    const qy_job *job = &w->fit->job;
    QY_TRY(qy_run_sync(run, err));
    qy_run_refresh(w->stepper);
    for (int step = 0; step + 1 < w->length; step++) {
        QY_TRY(step_forward(w, run, step, err));
        for (int i = 0; i < job->n_feedback; i++) {
            if (w->result_of[i] < 0) continue;
            const size_t size = qy_sample_size(w->results->values.at[w->result_of[i]]);
            const uint8_t *state = qy_run_output(w->stepper, w->result_of[i]);
            uint8_t *inputs = qy_run_input(run, job->feedback[i].input);
            for (int next = step + 1; next < w->batch; next += w->length, state += size)
                memcpy(inputs + next * size, state, size);
        }
    }
    return QY_OK;
}

qy_status qy_windows_backpropagate(const qy_windows *w, qy_run *run, qy_error *err) {
    const qy_job *job = &w->fit->job;
    for (int step = w->length - 1; step > 0; step--) {
        QY_TRY(step_forward(w, run, step, err));
        for (int i = 0; i < w->results->values.count; i++)
            if (w->grads[i] && qy_run_output_grad(w->stepper, i))
                gather(w, step, qy_run_output_grad(w->stepper, i), w->grads[i],
                       qy_sample_size(w->results->values.at[i]));
        QY_TRY(qy_run_backward(w->stepper, err));
        for (int i = 0; i < job->n_feedback; i++) {
            const int result = w->result_of[i];
            const float *grad = qy_run_input_grad(w->stepper, job->feedback[i].input);
            if (result < 0 || !grad || !w->grads[result]) continue;
            const int64_t count = (int64_t)qy_value_count(w->results->values.at[result]);
            for (int sample = step; sample < w->batch; sample += w->length, grad += count)
                qy_add_scaled(w->grads[result] + (sample - 1) * count, 1, grad, count);
        }
    }
    return QY_OK;
}
