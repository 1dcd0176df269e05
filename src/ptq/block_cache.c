#include "ptq/block_cache.h"

#include <string.h>

#define MOST_BYTES ((size_t)2 << 30)
#define MOST_BYTES_BY_LAYER ((size_t)384 << 20)
#define GROWTH 8
#define CROWDING 4
#define CROWDING_BYTES ((size_t)16 << 20) // of one sample

static void release_all(void *thing) {
    const qy_block_cache *s = thing;
    for (int i = 0; i < s->fit->original->values.count; i++) qy_arena_destroy(&s->of[i].arena);
}

// Of one sample, at the block that needs most, from `first` on.
static size_t peak_bytes(const qy_block_cache *s, int first) {
    const qy_graph *graph = s->fit->graph;
    size_t inputs = 0, peak = 1;
    for (int i = 0; i < graph->inputs.count; i++)
        inputs += qy_sample_size(graph->inputs.at[i].value);
    size_t live = inputs;
    for (int b = 0; b < s->n_cached; b++) {
        const qy_block *block = &s->cut.blocks.at[b];
        for (int i = 0; i < block->to.count; i++) live += qy_sample_size(block->to.at[i]);
        if (b >= first) peak = QY_MAX(peak, 2 * live + (first ? inputs : 0));
        for (int i = 0; i < block->from.count; i++)
            if (s->cut.last_reader[block->from.at[i]->id] < block->end)
                live -= qy_sample_size(block->from.at[i]);
    }
    return peak;
}

static int room_from(const qy_block_cache *s, int first) {
    const size_t most = s->by_layer ? MOST_BYTES_BY_LAYER : MOST_BYTES;
    return (int)QY_MIN((size_t)s->wanted, QY_MAX(most / peak_bytes(s, first), 2));
}

static qy_status reserve(qy_block_cache *s, const qy_value *value, bool exact, uint8_t **out,
                         qy_error *err) {
    qy_cached_value *cached = &s->of[value->id];
    cached->arena.allocator = s->fit->arena.allocator;
    QY_NEW(*out, &cached->arena, (size_t)s->count * qy_sample_size(value), err);
    *(exact ? &cached->exact : &cached->noisy) = (qy_cached_input){*out, qy_sample_size(value)};
    return QY_OK;
}

static qy_status read_inputs(qy_block_cache *out, qy_arena *arena, qy_error *err) {
    const qy_fit *fit = out->fit;
    const qy_graph *graph = fit->graph;
    uint8_t **inputs;
    QY_NEW(inputs, arena, graph->inputs.count, err);
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_value *value = graph->inputs.at[i].value;
        QY_TRY(reserve(out, value, true, &inputs[i], err));
        out->of[value->id].noisy = out->of[value->id].exact;
    }
    return qy_source_read(&fit->samples.source, fit->samples.order, out->count, (void **)inputs,
                          err);
}

qy_status qy_block_cache_open(qy_block_cache *out, qy_arena *arena, qy_error *err) {
    QY_TRY(qy_blocks_cut(out->fit->plan, out->by_layer, arena, &out->cut, err));
    // Results such as a vocabulary's logits would crowd out all samples for the last block's sake.
    out->n_cached = QY_MAX(out->cut.blocks.count - 1, 0);
    const size_t crowded = QY_MAX(CROWDING * peak_bytes(out, 0), CROWDING_BYTES);
    if (!out->by_layer) out->n_cached = out->cut.blocks.count;
    if (out->n_cached > 1 && peak_bytes(out, 0) > crowded) out->n_cached--;
    out->count = room_from(out, 0);
    QY_NEW(out->of, arena, out->fit->graph->values.count, err);
    QY_TRY(qy_arena_defer(arena, release_all, out, err));
    return read_inputs(out, arena, err);
}

qy_status qy_block_cache_source(const qy_block_cache *cache, const qy_values *values, bool exact,
                                qy_arena *arena, qy_sample_source *out, qy_error *err) {
    qy_cached_input *inputs;
    QY_NEW(inputs, arena, values->count, err);
    for (int i = 0; i < values->count; i++) {
        const qy_cached_value *cached = &cache->of[values->at[i]->id];
        inputs[i] = exact ? cached->exact : cached->noisy;
    }
    *out = (qy_sample_source){NULL, inputs, values->count};
    return QY_OK;
}

static qy_status in_original(const qy_block_cache *s, const qy_values *values, qy_arena *scratch,
                             qy_value *const **out, qy_error *err) {
    qy_value **twins;
    QY_NEW(twins, scratch, values->count, err);
    for (int i = 0; i < values->count; i++)
        twins[i] = s->fit->original->values.at[values->at[i]->id];
    *out = twins;
    return QY_OK;
}

static qy_status advance(qy_block_cache *s, const qy_block *block, bool exact, qy_arena *scratch,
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
    for (int i = 0; !exact && s->by_layer && i < config.plan->groups.count; i++)
        qy_run_quantize_group(run, i, false);
    QY_NEW(results, scratch, block->to.count, err);
    for (int i = 0; i < block->to.count; i++)
        QY_TRY(reserve(s, block->to.at[i], exact, &results[i], err));

    qy_batches batches = {.count = s->count, .size = config.samples, .inputs = qy_run_inputs(run)};
    QY_TRY(qy_block_cache_source(s, &block->from, exact, scratch, &batches.source, err));
    QY_TRY(qy_batches_open(&batches, scratch, err));
    while (qy_next_batch(&batches, err)) {
        QY_TRY(qy_run_forward(run, false, err));
        for (int i = 0; i < block->to.count; i++) {
            const size_t size = qy_sample_size(block->to.at[i]);
            memcpy(results[i] + batches.done * size, qy_run_output(run, i), batches.valid * size);
        }
    }
    return batches.status;
}

qy_status qy_block_cache_advance(qy_block_cache *cache, const qy_block *block, bool exact,
                                 qy_error *err) {
    qy_arena scratch = qy_arena_make(cache->fit->arena.allocator);
    const qy_status status = advance(cache, block, exact, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

static qy_status refill(qy_block_cache *s, int end, qy_arena *scratch, qy_error *err) {
    const qy_graph *graph = s->fit->graph;
    qy_block before = {.end = end};
    for (int i = 0; i < graph->values.count; i++) {
        qy_value *value = graph->values.at[i];
        if (value->producer && s->of[i].exact.data && s->cut.last_reader[i] >= end)
            QY_PUSH(before.to, scratch, err, value);
    }
    for (int i = 0; i < graph->inputs.count; i++)
        QY_PUSH(before.from, scratch, err, graph->inputs.at[i].value);
    release_all(s);
    QY_TRY(read_inputs(s, scratch, err));
    for (int exact = 0; exact < 2 && before.to.count; exact++)
        QY_TRY(qy_block_cache_advance(s, &before, exact, err));
    qy_block_cache_release(s, &before);
    return QY_OK;
}

// Refilling starts from the inputs, which must fit too.
qy_status qy_block_cache_grow(qy_block_cache *cache, int block, qy_error *err) {
    const int room = room_from(cache, block);
    if (room < QY_MIN(GROWTH * cache->count, cache->wanted) || 2 * room < 3 * cache->count)
        return QY_OK;
    cache->count = room;
    qy_arena scratch = qy_arena_make(cache->fit->arena.allocator);
    const qy_status status = refill(cache, cache->cut.blocks.at[block].first, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

void qy_block_cache_release(qy_block_cache *cache, const qy_block *block) {
    for (int i = 0; i < block->from.count; i++) {
        const int id = block->from.at[i]->id;
        if (cache->cut.last_reader[id] < block->end) qy_arena_destroy(&cache->of[id].arena);
    }
}
