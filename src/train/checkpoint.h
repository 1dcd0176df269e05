// A checkpoint's bytes: a zip of named arrays and a manifest, as docs/training.md describes it.
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "graph/store.h"

#define QY_CHECKPOINT_VERSION 2

typedef struct {
    const char *key;
    uint64_t origin;
    qy_bytes bytes;
    bool loaded;
} qy_saved_array;

// All of it lives in `arena`.
typedef struct {
    qy_arena *arena;
    json_t *identity;     // texts by name: all that a resumed run must share with the saved one
    const char *rewrites; // those that made the float graph, as qy_simplify_with takes them
    QY_LIST(qy_saved_array) arrays;
    qy_bytes version_1; // the whole file, if it is of that version; it has no arrays yet
    bool replanned;     // it is known to be of another plan, so its losses do not compare with ours
} qy_checkpoint;

// `bytes` must outlast the arena.
qy_status qy_checkpoint_read(qy_bytes bytes, qy_arena *arena, qy_checkpoint *out, qy_error *err);
qy_status qy_checkpoint_write(const qy_checkpoint *checkpoint, qy_buffer *out, qy_error *err);

// Adds a store's arrays under keys that start with `prefix`: as they are, or as `snapshot` has
// them.
qy_status qy_checkpoint_add(qy_checkpoint *checkpoint, const char *prefix, const qy_store *store,
                            const uint8_t *snapshot, qy_error *err);

// Fills each of a store's arrays from the one that has its kind, origin and size, by preference
// under the same name. Those that have none stay as they are, and set `replanned`.
qy_status qy_checkpoint_load(qy_checkpoint *checkpoint, const char *prefix, const qy_store *store,
                             qy_error *err);

// Has the arena release `json`, which is NULL if it could not be made.
qy_status qy_keep_json(qy_arena *arena, json_t *json, qy_error *err);
