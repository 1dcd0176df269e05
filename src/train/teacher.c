#include "train/teacher.h"

#include <string.h>

#define MOST_KEPT_BYTES ((size_t)256 << 20)

qy_status qy_teacher_open(const qy_fit *fit, const qy_judged *results, int batch, qy_arena *arena,
                          qy_teacher *out, qy_error *err) {
    *out = (qy_teacher){fit->job.model, results};
    const int n_results = results->values.count;
    size_t bytes = 0;
    QY_NEW(out->outputs, arena, n_results, err);
    for (int i = 0; i < n_results; i++) {
        QY_NEW(out->outputs[i], arena, (size_t)batch * qy_value_count(results->values.at[i]), err);
        bytes += qy_sample_size(results->values.at[i]);
    }
    if (bytes <= MOST_KEPT_BYTES / (size_t)fit->samples.count) {
        QY_NEW(out->is_kept, arena, fit->samples.count, err);
        QY_NEW(out->kept, arena, n_results, err);
        for (int i = 0; i < n_results; i++)
            QY_NEW(out->kept[i], arena,
                   (size_t)fit->samples.count * qy_value_count(results->values.at[i]), err);
    }
    const qy_run_config config = {.graph = out->model,
                                  .samples = qy_run_good_batch(out->model, batch),
                                  .threads = fit->job.options.threads,
                                  .backend = fit->job.options.backend,
                                  .loose = true,
                                  .to = results->values.at,
                                  .n_to = n_results};
    QY_TRY(qy_run_open(&config, arena, &out->run, err));
    QY_NEW(out->inputs, arena, out->model->inputs.count, err);
    out->chunks = (qy_batches){{NULL, out->inputs, out->model->inputs.count},
                               .size = config.samples,
                               .inputs = qy_run_inputs(out->run)};
    return qy_batches_open(&out->chunks, arena, err);
}

static qy_status run_chunk(qy_teacher *t, qy_error *err) {
    QY_TRY(qy_run_forward(t->run, false, err));
    for (int i = 0; i < t->results->values.count; i++) {
        const size_t elements = qy_value_count(t->results->values.at[i]);
        memcpy(t->outputs[i] + t->chunks.done * elements, qy_run_output(t->run, i),
               t->chunks.valid * elements * sizeof(float));
    }
    return QY_OK;
}

static void keep_or_recall(qy_teacher *t, int position, int64_t sample) {
    for (int i = 0; i < t->results->values.count; i++) {
        const size_t elements = qy_value_count(t->results->values.at[i]);
        float *kept = t->kept[i] + (size_t)sample * elements,
              *output = t->outputs[i] + (size_t)position * elements;
        if (t->is_kept[sample])
            memcpy(output, kept, elements * sizeof *kept);
        else
            memcpy(kept, output, elements * sizeof *kept);
    }
    t->is_kept[sample] = true;
}

qy_status qy_teacher_run(qy_teacher *t, qy_run *student, const int64_t *samples, int count,
                         qy_error *err) {
    const bool keeps = t->kept && samples;
    for (int i = 0; i < t->model->inputs.count; i++)
        t->inputs[i] = (qy_cached_input){qy_run_input(student, i),
                                         qy_sample_size(t->model->inputs.at[i].value)};
    t->chunks.count = count;
    while (qy_next_batch(&t->chunks, err)) {
        const int start = (int)t->chunks.done, end = start + t->chunks.valid;
        bool known = keeps;
        for (int i = start; known && i < end; i++) known = t->is_kept[samples[i]];
        if (!known) QY_TRY(run_chunk(t, err));
        for (int i = start; keeps && i < end; i++) keep_or_recall(t, i, samples[i]);
    }
    return t->chunks.status;
}
