// A training run on disk: the file `checkpoint` in a folder, laid out as docs/training.md says.
#pragma once

#include "base/warnings.h"
#include "graph/store.h"

#define QY_CHECKPOINT_VERSION 1
enum { QY_CHECKPOINT_SECTIONS = 3 };

typedef struct {
    const char *path;
    // Lines of "name=value", for all that a resumed run must have in common with the saved one.
    const char *identity;
    const qy_store *sections[QY_CHECKPOINT_SECTIONS];
    qy_allocator allocator;
} qy_checkpoint;

// Makes the folder, sets `path`, and clears away what killed runs left half written. A checkpoint
// that is there, unless it is to be resumed, is set aside with a warning.
qy_status qy_checkpoint_open(qy_checkpoint *checkpoint, const char *folder, bool resume,
                             qy_arena *arena, qy_warnings *warnings, bool *found, qy_error *err);

qy_status qy_checkpoint_save(const qy_checkpoint *checkpoint, qy_error *err);
// Changes nothing unless the whole file is sound and is of this run.
qy_status qy_checkpoint_load(const qy_checkpoint *checkpoint, qy_error *err);
qy_status qy_checkpoint_read(const qy_checkpoint *checkpoint, qy_bytes bytes, qy_error *err);
