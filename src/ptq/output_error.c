#include "ptq/output_error.h"

#include <math.h>
#include <string.h>

qy_status qy_gauge_open(qy_fit *fit, int64_t first, int64_t count, bool on_logits, qy_arena *arena,
                        qy_gauge *g, qy_error *err) {
    const qy_graph *graph = fit->graph;
    *g = (qy_gauge){.fit = fit, .batch = qy_run_good_batch(graph, count)};
    g->count = (int)count / g->batch * g->batch;
    QY_TRY(qy_find_judged(graph, arena, &g->judged, err));
    for (int i = 0; on_logits && i < g->judged.values.count; i++)
        g->judged.values.at[i] = qy_input_behind(g->judged.values.at[i], &qy_op_softmax);
    QY_NEW(g->inputs, arena, graph->inputs.count, err);
    QY_NEW(g->wanted, arena, g->judged.values.count, err);
    QY_NEW(g->noise, arena, g->judged.values.count, err);
    for (int i = 0; i < graph->inputs.count; i++)
        QY_NEW(g->inputs[i], arena, (size_t)g->count * qy_sample_size(graph->inputs.at[i].value),
               err);
    for (int i = 0; i < g->judged.values.count; i++)
        QY_NEW(g->wanted[i], arena, (size_t)g->count * qy_value_count(g->judged.values.at[i]), err);
    QY_TRY(qy_samples_read(&fit->samples, fit->samples.order + first, g->count, g->count,
                           (void **)g->inputs, err));

    qy_run_config config = qy_fit_config(fit, g->batch);
    config.to = g->judged.values.at;
    config.n_to = g->judged.values.count;
    return qy_run_open(&config, arena, &g->run, err);
}

static qy_status run_batch(const qy_gauge *g, qy_layer_hook tap, qy_error *err) {
    const qy_graph *graph = g->fit->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        const size_t size = qy_sample_size(graph->inputs.at[i].value);
        memcpy(qy_run_input(g->run, i), g->inputs[i] + (size_t)g->done * size,
               (size_t)g->batch * size);
    }
    return qy_run_forward(g->run, &(qy_forward_options){.tap = tap}, err);
}

qy_status qy_gauge_set(qy_gauge *g, qy_layer_hook tap, qy_error *err) {
    for (g->done = 0; g->done < g->count; g->done += g->batch) {
        QY_TRY(run_batch(g, tap, err));
        for (int i = 0; i < g->judged.values.count; i++) {
            const size_t elements = qy_value_count(g->judged.values.at[i]);
            memcpy(g->wanted[i] + (size_t)g->done * elements, qy_run_output(g->run, i),
                   (size_t)g->batch * elements * sizeof(float));
        }
    }
    return QY_OK;
}

qy_status qy_gauge_read(qy_gauge *g, qy_layer_hook tap, qy_reading *out, qy_error *err) {
    const int outputs = g->judged.values.count;
    memset(g->noise, 0, (size_t)outputs * sizeof *g->noise);
    for (g->done = 0; g->done < g->count; g->done += g->batch) {
        QY_TRY(run_batch(g, tap, err));
        for (int i = 0; i < outputs; i++) {
            const size_t elements = qy_value_count(g->judged.values.at[i]);
            qy_noise_add(&g->noise[i], g->wanted[i] + (size_t)g->done * elements,
                         qy_run_output(g->run, i), (size_t)g->batch * elements);
        }
    }
    *out = (qy_reading){0};
    for (int i = 0; i < outputs; i++) {
        const double ratio = qy_noise_ratio(&g->noise[i]);
        out->mean += ratio / outputs;
        out->worst = fmax(out->worst, ratio);
    }
    return QY_OK;
}
