#include "graph/store.h"

#include <assert.h>
#include <string.h>

qy_status qy_store_add(qy_store *store, qy_arena *arena, qy_span span, qy_error *err) {
    QY_PUSH(store->spans, arena, err, span);
    store->size += span.size;
    return QY_OK;
}

qy_status qy_store_floats(qy_store *store, qy_arena *arena, const char *kind, qy_label label,
                          size_t count, float **out, qy_error *err) {
    QY_NEW(*out, arena, count, err);
    return qy_store_add(store, arena, (qy_span){kind, label, *out, count * sizeof(float)}, err);
}

void qy_store_save(const qy_store *store, uint8_t *bytes) {
    for (int i = 0; i < store->spans.count; i++) {
        memcpy(bytes, store->spans.at[i].data, store->spans.at[i].size);
        bytes += store->spans.at[i].size;
    }
}

void qy_store_load(const qy_store *store, const uint8_t *bytes) {
    for (int i = 0; i < store->spans.count; i++) {
        memcpy(store->spans.at[i].data, bytes, store->spans.at[i].size);
        bytes += store->spans.at[i].size;
    }
}

void qy_store_copy(const qy_store *from, const qy_store *to) {
    assert(from->size == to->size && from->spans.count == to->spans.count);
    for (int i = 0; i < from->spans.count; i++)
        memcpy(to->spans.at[i].data, from->spans.at[i].data, from->spans.at[i].size);
}
