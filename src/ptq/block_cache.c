#include "ptq/block_cache.h"

#include <string.h>

#define MOST_BYTES ((size_t)2 << 30)

static void release_all(void *thing) {
    const qy_streams *s = thing;
    for (int i = 0; i < s->fit->original->values.count; i++) qy_arena_destroy(&s->of[i].arena);
}

// Of one sample, at the block that needs most.
static size_t peak_bytes(const qy_streams *s) {
    const qy_graph *graph = s->fit->graph;
    size_t live = 0, peak = 1;
    for (int i = 0; i < graph->inputs.count; i++) live += qy_sample_size(graph->inputs.at[i].value);
    for (int b = 0; b < s->cut.blocks.count; b++) {
        const qy_block *block = &s->cut.blocks.at[b];
        for (int i = 0; i < block->to.count; i++) live += qy_sample_size(block->to.at[i]);
        peak = QY_MAX(peak, 2 * live);
        for (int i = 0; i < block->from.count; i++)
            if (s->cut.last_reader[block->from.at[i]->id] < block->end)
                live -= qy_sample_size(block->from.at[i]);
    }
    return peak;
}

static qy_status reserve(qy_streams *s, const qy_value *value, bool exact, uint8_t **out,
                         qy_error *err) {
    qy_stream *stream = &s->of[value->id];
    stream->arena.allocator = s->fit->arena.allocator;
    QY_NEW(*out, &stream->arena, (size_t)s->count * qy_sample_size(value), err);
    *(exact ? &stream->exact : &stream->noisy) = *out;
    return QY_OK;
}

qy_status qy_streams_open(qy_fit *fit, qy_arena *arena, qy_streams *out, qy_error *err) {
    const qy_graph *graph = fit->graph;
    *out = (qy_streams){fit};
    QY_TRY(qy_blocks_cut(fit->plan, arena, &out->cut, err));
    out->count =
        (int)QY_MIN((size_t)fit->samples.n_calibration, QY_MAX(MOST_BYTES / peak_bytes(out), 2));
    QY_NEW(out->of, arena, graph->values.count, err);
    QY_TRY(qy_arena_defer(arena, release_all, out, err));
    uint8_t **inputs;
    QY_NEW(inputs, arena, graph->inputs.count, err);
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_value *value = graph->inputs.at[i].value;
        QY_TRY(reserve(out, value, true, &inputs[i], err));
        out->of[value->id].noisy = inputs[i];
    }
    return qy_samples_read(&fit->samples, fit->samples.order, out->count, out->count,
                           (void **)inputs, err);
}

static qy_status in_original(const qy_streams *s, const qy_values *values, qy_arena *scratch,
                             qy_value *const **out, qy_error *err) {
    qy_value **twins;
    QY_NEW(twins, scratch, values->count, err);
    for (int i = 0; i < values->count; i++)
        twins[i] = s->fit->original->values.at[values->at[i]->id];
    *out = twins;
    return QY_OK;
}

static qy_status advance(qy_streams *s, const qy_block *block, bool exact, qy_arena *scratch,
                         qy_error *err) {
    qy_run_config config =
        qy_block_config(s->fit, block, qy_run_good_batch(s->fit->original, s->count));
    if (exact) {
        config.graph = s->fit->original;
        config.plan = NULL;
        QY_TRY(in_original(s, &block->from, scratch, &config.from, err));
        QY_TRY(in_original(s, &block->to, scratch, &config.to, err));
    }
    qy_run *run;
    uint8_t **results;
    QY_TRY(qy_run_open(&config, scratch, &run, err));
    QY_NEW(results, scratch, block->to.count, err);
    for (int i = 0; i < block->to.count; i++)
        QY_TRY(reserve(s, block->to.at[i], exact, &results[i], err));

    for (int start = 0; start < s->count; start += config.samples) {
        const size_t count = (size_t)QY_MIN(config.samples, s->count - start);
        for (int i = 0; i < block->from.count; i++) {
            const qy_stream *stream = &s->of[block->from.at[i]->id];
            const size_t size = qy_sample_size(block->from.at[i]);
            memcpy(qy_run_input(run, i),
                   (exact ? stream->exact : stream->noisy) + (size_t)start * size, count * size);
        }
        QY_TRY(qy_run_forward(run, NULL, err));
        for (int i = 0; i < block->to.count; i++) {
            const size_t size = qy_sample_size(block->to.at[i]);
            memcpy(results[i] + (size_t)start * size, qy_run_output(run, i), count * size);
        }
    }
    return QY_OK;
}

qy_status qy_streams_advance(qy_streams *streams, const qy_block *block, bool exact,
                             qy_error *err) {
    qy_arena scratch = qy_arena_make(streams->fit->arena.allocator);
    const qy_status status = advance(streams, block, exact, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

void qy_streams_release(qy_streams *streams, const qy_block *block) {
    for (int i = 0; i < block->from.count; i++) {
        const int id = block->from.at[i]->id;
        if (streams->cut.last_reader[id] < block->end) qy_arena_destroy(&streams->of[id].arena);
    }
}
