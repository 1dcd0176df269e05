// A buffer that doubles as it grows, on the C library's heap or a caller's allocator.
#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

qy_buffer qy_buffer_make(qy_allocator allocator) { return (qy_buffer){.allocator = allocator}; }

void qy_buffer_destroy(qy_buffer *buffer) {
    const qy_allocator own = buffer->allocator;
    if (!own.allocate)
        free(buffer->data);
    else if (buffer->data)
        own.release(own.context, buffer->data);
    *buffer = qy_buffer_make(own);
}

static uint8_t *moved(const qy_buffer *buffer, size_t capacity) {
    const qy_allocator *own = &buffer->allocator;
    if (!own->allocate) return realloc(buffer->data, capacity);
    uint8_t *data = own->allocate(own->context, capacity);
    if (data && buffer->data) {
        memcpy(data, buffer->data, buffer->size);
        own->release(own->context, buffer->data);
    }
    return data;
}

void *qy_buffer_extend(qy_buffer *buffer, size_t size) {
    buffer->failed |= size > SIZE_MAX / 4 - buffer->size;
    if (buffer->failed) return NULL;
    const size_t needed = buffer->size + size + 1;
    if (needed > buffer->capacity) {
        const size_t capacity = QY_MAX(needed, 2 * buffer->capacity + 256);
        uint8_t *data = moved(buffer, capacity);
        buffer->failed = !data;
        if (!data) return NULL;
        buffer->data = data;
        buffer->capacity = capacity;
    }
    uint8_t *start = buffer->data + buffer->size;
    buffer->size += size;
    return memset(start, 0, size + 1);
}

void qy_buffer_append(qy_buffer *buffer, const void *data, size_t size) {
    void *room = qy_buffer_extend(buffer, size);
    if (room && size) memcpy(room, data, size);
}

void qy_buffer_printf(qy_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *room = qy_buffer_extend(buffer, length);
    if (!room) return;
    va_start(args, format);
    vsnprintf(room, length + 1, format, args);
    va_end(args);
}

qy_status qy_buffer_status(const qy_buffer *buffer, qy_error *err) {
    return buffer->failed ? qy_no_memory(err) : QY_OK;
}

qy_bytes qy_buffer_bytes(const qy_buffer *buffer) { return (qy_bytes){buffer->data, buffer->size}; }

const char *qy_buffer_text(const qy_buffer *buffer) {
    return buffer->data ? (const char *)buffer->data : "";
}
