// The arrays that a run owns, each under a key such as param/fc1.weight or range/relu3. A store
// only points to them, so copying, saving and restoring a run are all memcpy.
#pragma once

#include "base/arena.h"

// What an array belongs to.
typedef struct {
    const char *name; // from the source model; NULL for an array that follows from others
    uint64_t origin;  // a hash of what the name stands for, the same under any plan; or 0
} qy_label;

// Its key is kind/name. Spans with one key are, in their order, the pieces of one array.
typedef struct {
    const char *kind;
    qy_label label;
    void *data;
    size_t size;
} qy_span;

typedef struct {
    QY_LIST(qy_span) spans;
    size_t size; // of all together
} qy_store;

qy_status qy_store_add(qy_store *store, qy_arena *arena, qy_span span, qy_error *err);
// Allocates `count` zeroed floats as part of the store.
qy_status qy_store_floats(qy_store *store, qy_arena *arena, const char *kind, qy_label label,
                          size_t count, float **out, qy_error *err);

// To and from a snapshot of `store->size` bytes.
void qy_store_save(const qy_store *store, uint8_t *bytes);
void qy_store_load(const qy_store *store, const uint8_t *bytes);
// Between two stores that were laid out alike.
void qy_store_copy(const qy_store *from, const qy_store *to);
