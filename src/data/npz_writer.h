// Writes an .npz file whose arrays arrive a few rows at a time, in memory that does not grow.
#pragma once

#include "data/data.h"

typedef struct qy_npz_writer qy_npz_writer;

// `arrays` gives each name, type and final shape; their `data` is not read. The arena owns the
// writer, and nothing appears at `path` before the commit.
qy_status qy_npz_begin(const char *path, const qy_array *arrays, int count, qy_arena *arena,
                       qy_npz_writer **out, qy_error *err);
// Takes floats for a float array, stored as float32, and int64_t for any other, stored in its type.
// Elements past the array's end are dropped.
qy_status qy_npz_append(qy_npz_writer *writer, int array, const void *elements, size_t count,
                        qy_error *err);
qy_status qy_npz_commit(qy_npz_writer *writer, qy_error *err);
