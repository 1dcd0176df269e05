#include "graph/store.h"

#include <assert.h>
#include <string.h>

qy_status qy_store_add(qy_store *state, qy_arena *arena, void *data, size_t size, qy_error *err) {
    QY_PUSH(state->spans, arena, err, (qy_span){data, size});
    state->size += size;
    return QY_OK;
}

qy_status qy_store_floats(qy_store *state, qy_arena *arena, size_t count, float **out,
                          qy_error *err) {
    QY_NEW(*out, arena, count, err);
    return qy_store_add(state, arena, *out, count * sizeof(float), err);
}

void qy_store_save(const qy_store *state, uint8_t *bytes) {
    for (int i = 0; i < state->spans.count; i++) {
        memcpy(bytes, state->spans.at[i].data, state->spans.at[i].size);
        bytes += state->spans.at[i].size;
    }
}

void qy_store_load(const qy_store *state, const uint8_t *bytes) {
    for (int i = 0; i < state->spans.count; i++) {
        memcpy(state->spans.at[i].data, bytes, state->spans.at[i].size);
        bytes += state->spans.at[i].size;
    }
}

void qy_store_copy(const qy_store *from, const qy_store *to) {
    assert(from->size == to->size && from->spans.count == to->spans.count);
    for (int i = 0; i < from->spans.count; i++)
        memcpy(to->spans.at[i].data, from->spans.at[i].data, from->spans.at[i].size);
}
