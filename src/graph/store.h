// A fit's state is a list of flat arrays, so copying, saving and restoring it are all memcpy.
#pragma once

#include "base/arena.h"

typedef struct {
    void *data;
    size_t size;
} qy_span;

typedef struct {
    QY_LIST(qy_span) spans;
    size_t size; // of all together
} qy_store;

qy_status qy_store_add(qy_store *state, qy_arena *arena, void *data, size_t size, qy_error *err);
// Allocates `count` zeroed floats as part of the state.
qy_status qy_store_floats(qy_store *state, qy_arena *arena, size_t count, float **out,
                          qy_error *err);

// To and from `state->size` bytes.
void qy_store_save(const qy_store *state, uint8_t *bytes);
void qy_store_load(const qy_store *state, const uint8_t *bytes);
// Between two states that were laid out alike.
void qy_store_copy(const qy_store *from, const qy_store *to);
