#include "ptq/output_error.h"

#include <math.h>
#include <string.h>

// Of a large output, such as a language model's, one run of elements in several is compared.
enum { RUN = 251, MOST_KEPT = 1 << 23 };

static size_t stride_of(const qy_value *value, int64_t samples) {
    return RUN * (qy_value_count(value) * (size_t)samples / MOST_KEPT + 1);
}

static size_t kept_of(const qy_value *value, int64_t samples) {
    const size_t count = qy_value_count(value), stride = stride_of(value, samples);
    return count / stride * RUN + QY_MIN(count % stride, RUN);
}

typedef struct qy_compared {
    float *wanted;   // for all samples; of a large value, only some runs of elements
    qy_noise *noise; // by sample
} compared;

static qy_status open_compared(const qy_output_error *e, qy_value *value, qy_arena *arena,
                               compared *c, qy_error *err) {
    QY_NEW(c->wanted, arena, (size_t)e->batches.count * kept_of(value, e->batches.count), err);
    QY_NEW(c->noise, arena, e->batches.count, err);
    return QY_OK;
}

// A joined output may hold pixels beside scores. On a scale that is logarithmic above 1, a few
// large boxes do not decide for all the rest.
static void visit_batch(qy_output_error *e, int output, bool records) {
    qy_value *value = e->judged.values.at[output];
    const bool is_joined = qy_is_joined(value);
    float compressed[RUN];
    compared *c = &e->compared[output];
    const size_t each = qy_value_count(value), stride = stride_of(value, e->batches.count);
    const float *got = qy_run_output(e->run, output);
    float *wanted = c->wanted + (size_t)e->batches.done * kept_of(value, e->batches.count);
    for (int sample = 0; sample < e->batches.valid; sample++, got += each) {
        qy_noise *noise = &c->noise[e->batches.done + sample];
        *noise = (qy_noise){0};
        for (size_t at = 0; at < each; at += stride) {
            const size_t count = QY_MIN(RUN, each - at);
            for (size_t i = 0; is_joined && i < count; i++) compressed[i] = asinhf(got[at + i]);
            const float *run = is_joined ? compressed : got + at;
            if (records)
                memcpy(wanted, run, count * sizeof *wanted);
            else
                qy_noise_add(noise, wanted, run, count);
            wanted += count;
        }
    }
}

static qy_status run_samples(qy_output_error *e, bool records, qy_error *err) {
    while (qy_next_batch(&e->batches, err)) {
        QY_TRY(qy_run_forward(e->run, false, err));
        for (int i = 0; i < e->judged.values.count; i++) visit_batch(e, i, records);
    }
    return e->batches.status;
}

static qy_status open_run(qy_output_error *e, const qy_fit *fit, bool stays_quantized,
                          qy_arena *arena, qy_error *err) {
    qy_run_config config = qy_fit_config(fit, e->batches.size);
    config.to = e->judged.values.at;
    config.n_to = e->judged.values.count;
    config.original = e->original;
    config.hooks = e->hooks;
    config.stays_quantized = stays_quantized;
    QY_TRY(qy_run_open(&config, arena, &e->run, err));
    e->batches.inputs = qy_run_inputs(e->run);
    return QY_OK;
}

static qy_status record(qy_output_error *e, const qy_fit *fit, qy_arena *arena, qy_error *err) {
    QY_TRY(open_run(e, fit, false, arena, err));
    qy_run_quantize_all(e->run, false);
    QY_TRY(run_samples(e, true, err));
    qy_run_quantize_all(e->run, true);
    return QY_OK;
}

qy_status qy_output_error_prepare(qy_output_error *e, const qy_fit *fit, int64_t first,
                                  int64_t count, qy_arena *arena, qy_error *err) {
    const int batch = e->lender ? e->lender->batches.size : qy_run_good_batch(fit->graph, count);
    if (!e->lender) count -= count % batch;
    QY_TRY(qy_find_judged(fit->graph, arena, &e->judged, err));
    qy_cached_input *inputs;
    QY_TRY(qy_samples_cache(&fit->samples, first, (int)count, arena, &inputs, err));
    e->batches = (qy_batches){{NULL, inputs, fit->graph->inputs.count},
                              NULL,
                              count,
                              batch,
                              .progress = &fit->job.progress,
                              .phase = "measuring"};
    QY_NEW(e->by_sample, arena, count, err);
    QY_NEW(e->compared, arena, e->judged.values.count, err);
    for (int i = 0; i < e->judged.values.count; i++) {
        qy_value **value = &e->judged.values.at[i];
        if (e->on_logits) *value = qy_input_behind(*value, &qy_op_softmax);
        QY_TRY(open_compared(e, *value, arena, &e->compared[i], err));
    }
    return qy_batches_open(&e->batches, arena, err);
}

// An executor that stays quantized cannot give the float model's outputs, so another does first.
qy_status qy_output_error_start(qy_output_error *e, const qy_fit *fit, qy_arena *arena,
                                qy_error *err) {
    if (!e->stays_quantized && !e->lender) return record(e, fit, arena, err);
    qy_arena scratch = qy_arena_make(arena->allocator);
    const qy_status status = record(e, fit, &scratch, err);
    qy_arena_destroy(&scratch);
    QY_TRY(status);
    if (!e->lender) return open_run(e, fit, true, arena, err);
    e->run = e->lender->run;
    e->batches.inputs = qy_run_inputs(e->run);
    return QY_OK;
}

qy_status qy_output_error_open(qy_output_error *e, const qy_fit *fit, int64_t first, int64_t count,
                               qy_arena *arena, qy_error *err) {
    QY_TRY(qy_output_error_prepare(e, fit, first, count, arena, err));
    return qy_output_error_start(e, fit, arena, err);
}

qy_status qy_output_error_measure(qy_output_error *e, qy_error_ratios *out, qy_error *err) {
    const int outputs = e->judged.values.count;
    QY_TRY(run_samples(e, false, err));
    *out = (qy_error_ratios){0};
    memset(e->by_sample, 0, (size_t)e->batches.count * sizeof *e->by_sample);
    for (const compared *c = e->compared; c < e->compared + outputs; c++) {
        qy_noise all = {0};
        for (int64_t i = 0; i < e->batches.count; i++)
            all = (qy_noise){all.signal + c->noise[i].signal, all.error + c->noise[i].error};
        for (int64_t i = 0; i < e->batches.count; i++)
            e->by_sample[i] += qy_noise_ratio(&(qy_noise){all.signal, c->noise[i].error}) / outputs;
        out->mean += qy_noise_ratio(&all) / outputs;
        out->worst = fmax(out->worst, qy_noise_ratio(&all));
    }
    return QY_OK;
}
