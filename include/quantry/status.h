// How Quantry reports failure and where it gets memory. Included by quantry.h.
#ifndef QUANTRY_STATUS_H
#define QUANTRY_STATUS_H

#include <stddef.h>

typedef enum {
    QY_OK = 0,
    // The caller can mend these five; the command exits with 2.
    QY_INVALID_ARGUMENT = 1, // an option, a path, a target file or a recipe
    QY_INVALID_MODEL = 2,
    QY_INVALID_DATA = 3, // samples, labels or a checkpoint
    QY_UNSUPPORTED = 4,  // valid, but beyond Quantry, the target or the output format
    QY_OVER_LIMIT = 5,   // past a documented limit of size or nesting
    // The command exits with 1 on the rest.
    QY_OUT_OF_MEMORY = 6,
    QY_IO_ERROR = 7,
    QY_INTERRUPTED = 8,
    QY_INTERNAL_ERROR = 9,
} qy_status;

// Owned by the caller, so that reporting a failure never allocates.
typedef struct {
    char message[1024];
} qy_error;

// All zeros stands for the C library's allocator. `allocate` returns NULL on failure.
typedef struct {
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *memory);
    void *context;
} qy_allocator;

#endif
