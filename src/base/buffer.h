// Growing bytes or text. Appending never reports failure; ask once, when all is written.
#pragma once

#include "base/arena.h"

typedef struct {
    qy_allocator allocator;
    uint8_t *data; // followed by a NUL, unless nothing was appended yet
    size_t size, capacity;
    bool failed;
} qy_buffer;

qy_buffer qy_buffer_make(qy_allocator allocator);
void qy_buffer_destroy(qy_buffer *buffer);

// Adds `size` zero bytes and returns them, or NULL.
void *qy_buffer_extend(qy_buffer *buffer, size_t size);
void qy_buffer_append(qy_buffer *buffer, const void *data, size_t size);
void qy_buffer_printf(qy_buffer *buffer, const char *format, ...) QY_PRINTF(2);

qy_status qy_buffer_status(const qy_buffer *buffer, qy_error *err);
qy_bytes qy_buffer_bytes(const qy_buffer *buffer);
const char *qy_buffer_text(const qy_buffer *buffer);
