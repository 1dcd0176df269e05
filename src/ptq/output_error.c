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

qy_status qy_output_error_open(qy_output_error *e, const qy_fit *fit, int64_t first, int64_t count,
                               qy_arena *arena, qy_error *err) {
    const int batch = qy_run_good_batch(fit->graph, count);
    count -= count % batch;
    QY_TRY(qy_find_judged(fit->graph, arena, &e->judged, err));
    qy_value **judged = e->judged.values.at;
    QY_NEW(e->wanted, arena, e->judged.values.count, err);
    QY_NEW(e->noise, arena, e->judged.values.count, err);
    for (int i = 0; i < e->judged.values.count; i++) {
        if (e->on_logits) judged[i] = qy_input_behind(judged[i], &qy_op_softmax);
        QY_NEW(e->wanted[i], arena, (size_t)count * kept_of(judged[i], count), err);
    }
    qy_cached_input *inputs;
    QY_TRY(qy_samples_cache(&fit->samples, first, (int)count, arena, &inputs, err));

    qy_run_config config = qy_fit_config(fit, batch);
    config.to = judged;
    config.n_to = e->judged.values.count;
    config.original = e->original;
    config.hooks = e->hooks;
    QY_TRY(qy_run_open(&config, arena, &e->run, err));
    e->batches = (qy_batches){
        {NULL, inputs, fit->graph->inputs.count}, NULL, count, batch, qy_run_inputs(e->run)};
    return qy_batches_open(&e->batches, arena, err);
}

// An output that a concat joins may hold pixels beside scores. On a scale that is logarithmic above
// 1, a few large boxes do not decide for all the rest.
static void visit_batch(qy_output_error *e, int output, bool records) {
    qy_value *value = e->judged.values.at[output];
    const bool is_joined = qy_input_behind(value, &qy_op_concat) != value;
    float compressed[RUN];
    const size_t each = qy_value_count(value), stride = stride_of(value, e->batches.count);
    const float *got = qy_run_output(e->run, output);
    float *wanted = e->wanted[output] + (size_t)e->batches.done * kept_of(value, e->batches.count);
    for (int sample = 0; sample < e->batches.size; sample++, got += each) {
        for (size_t at = 0; at < each; at += stride) {
            const size_t count = QY_MIN(RUN, each - at);
            for (size_t i = 0; is_joined && i < count; i++) compressed[i] = asinhf(got[at + i]);
            const float *run = is_joined ? compressed : got + at;
            if (records)
                memcpy(wanted, run, count * sizeof *wanted);
            else
                qy_noise_add(&e->noise[output], wanted, run, count);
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

qy_status qy_output_error_start(qy_output_error *e, qy_error *err) {
    qy_run_quantize_all(e->run, false);
    QY_TRY(run_samples(e, true, err));
    qy_run_quantize_all(e->run, true);
    return QY_OK;
}

qy_status qy_output_error_measure(qy_output_error *e, qy_error_ratios *out, qy_error *err) {
    const int outputs = e->judged.values.count;
    memset(e->noise, 0, (size_t)outputs * sizeof *e->noise);
    QY_TRY(run_samples(e, false, err));
    *out = (qy_error_ratios){0};
    for (int i = 0; i < outputs; i++) {
        const double ratio = qy_noise_ratio(&e->noise[i]);
        out->mean += ratio / outputs;
        out->worst = fmax(out->worst, ratio);
    }
    return QY_OK;
}
