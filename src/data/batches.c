#include "data/batches.h"

#include <string.h>

qy_status qy_source_read(const qy_sample_source *source, const int64_t *samples, int count,
                         void *const *inputs, qy_error *err) {
    if (source->feed) QY_TRY(qy_feed_read(source->feed, samples, count, inputs, err));
    for (int i = 0; source->cached && i < source->n_inputs; i++) {
        const qy_cached_input *cached = &source->cached[i];
        for (size_t k = 0; cached->data && k < (size_t)count; k++)
            memcpy((uint8_t *)inputs[i] + k * cached->size,
                   cached->data + (size_t)samples[k] * cached->size, cached->size);
    }
    return QY_OK;
}

qy_status qy_batches_open(qy_batches *batches, qy_arena *arena, qy_error *err) {
    QY_NEW(batches->current, arena, 2 * batches->size, err); // this batch and the next
    return QY_OK;
}

static void list_batch(const qy_batches *b, int64_t start, int64_t *samples) {
    for (int i = 0; i < b->size; i++) {
        const int64_t at = QY_MIN(start + i, b->count - 1);
        samples[i] = b->samples ? b->samples[at] : at;
    }
}

bool qy_next_batch(qy_batches *b, qy_error *err) {
    const int64_t stride = (int64_t)b->size * QY_MAX(b->ranks, 1);
    b->status = b->valid && b->phase
                    ? qy_progress_report(b->progress, b->phase, b->done + b->valid, b->count, err)
                    : QY_OK;
    b->done = b->valid ? b->done + stride : (int64_t)b->rank * b->size;
    b->valid = b->status == QY_OK ? (int)QY_CLAMP(b->count - b->done, 0, b->size) : 0;
    if (b->valid == 0) return false;
    list_batch(b, b->done, b->current);
    b->status = qy_source_read(&b->source, b->current, b->size, b->inputs, err);
    if (b->status == QY_OK && b->source.feed && b->done + stride < b->count) {
        list_batch(b, b->done + stride, b->current + b->size);
        qy_feed_expect(b->source.feed, b->current + b->size, b->size);
    }
    return b->status == QY_OK;
}
