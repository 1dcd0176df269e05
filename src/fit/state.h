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
} qy_state;

qy_status qy_state_add(qy_state *state, qy_arena *arena, void *data, size_t size, qy_error *err);
// Allocates `count` zeroed floats as part of the state.
qy_status qy_state_floats(qy_state *state, qy_arena *arena, size_t count, float **out,
                          qy_error *err);

// To and from `state->size` bytes.
void qy_state_save(const qy_state *state, uint8_t *bytes);
void qy_state_load(const qy_state *state, const uint8_t *bytes);
// Between two states that were laid out alike.
void qy_state_copy(const qy_state *from, const qy_state *to);
