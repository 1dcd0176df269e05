// Large arrays that have several holders, and go when the last of them lets go.
#pragma once

#include <stdatomic.h>

#include "base/arena.h"

typedef enum {
    QY_IN_MEMORY,
    QY_IN_TEMPORARY_FILE, // mapped; the file has no name, and goes with the blob
    QY_IN_USERS_FILE,     // mapped, and read-only
} qy_blob_kind;

typedef struct {
    uint8_t *data; // aligned to a cache line
    size_t size;
    qy_blob_kind kind;
    atomic_int holders;
    qy_allocator allocator;
} qy_blob;

// Zeroed, with one holder; NULL if memory runs out. Where no temporary file can be had, one that
// asks for it is in memory.
qy_blob *qy_blob_create(qy_allocator allocator, size_t size, qy_blob_kind kind);
// Maps an open file of this size, which is not 0. NULL sets errno.
qy_blob *qy_blob_map(qy_allocator allocator, int file, size_t size, qy_blob_kind kind);

qy_blob *qy_blob_hold(qy_blob *blob);
void qy_blob_release(void *held); // accepts NULL

// Gives back the pages of a mapped blob that hold these bytes. Reading them again brings them back.
void qy_blob_page_out(const qy_blob *blob, const void *start, size_t size);
