// Bytes that are read in any order, from memory or from a file. Files are read with pread and never
// mapped, so that the pages of a large data set do not pile up in the process.
#pragma once

#include "base/buffer.h"

// Up to this many bytes are kept in memory, and more on disk.
#define QY_SMALL_STORAGE (4 << 20)

// A borrowed view. Any number of threads may read it.
typedef struct {
    const uint8_t *memory; // NULL for a file
    int file;
    int64_t offset, size;
} qy_storage;

// The arena keeps the file open.
qy_status qy_storage_open(const char *path, qy_arena *arena, qy_storage *out, qy_error *err);
qy_storage qy_storage_part(const qy_storage *store, int64_t at, int64_t size);
qy_status qy_storage_read(const qy_storage *store, int64_t at, size_t size, void *into,
                          qy_error *err);
bool qy_storage_starts_with(const qy_storage *store, const char *magic, size_t size);

// Inflates a gzip stream, and stops after `most` bytes.
qy_status qy_storage_gunzip(const qy_storage *packed, int64_t most, qy_arena *arena,
                            qy_storage *out, qy_error *err);

// Turns a matrix of `rows` by `columns` elements of `size` bytes into its transpose.
qy_status qy_storage_transpose(qy_storage *store, int64_t rows, int64_t columns, size_t size,
                               qy_arena *arena, qy_error *err);

// A store that is being written: in memory at first, then in a temporary file that has no name.
typedef struct qy_spool qy_spool;

qy_status qy_spool_create(qy_arena *arena, qy_spool **out, qy_error *err);
qy_status qy_spool_append(qy_spool *spool, const void *data, size_t size, qy_error *err);
qy_storage qy_spool_storage(const qy_spool *spool); // good until the next write
