// As much of FlatBuffers as a TFLite file needs: tables, vectors and strings, little endian.
#pragma once

#include "base/buffer.h"

// Reading. Whatever points outside the bytes marks the file as broken and reads as absent, so a
// whole walk needs one check at its end.
typedef struct {
    qy_bytes bytes;
    bool broken;
} qy_flat;

typedef struct {
    qy_flat *file;
    size_t at; // 0 if absent
} qy_flat_table;

typedef struct {
    qy_flat *file;
    size_t at, count;
    const uint8_t *data;
} qy_flat_vector;

qy_flat_table qy_flat_root(qy_flat *file);
// A signed field of 1, 4 or 8 bytes.
int64_t qy_flat_get(qy_flat_table table, int slot, size_t size, int64_t fallback);
qy_flat_table qy_flat_get_table(qy_flat_table table, int slot);
// Strings are vectors of bytes, and tables in a vector take 4 bytes each.
qy_flat_vector qy_flat_get_vector(qy_flat_table table, int slot, size_t item_size);
qy_flat_table qy_flat_item(qy_flat_vector tables, size_t index);

// Writing. Offsets point forward, so a parent goes first, and each child is given the place of the
// word that is to point to it. Failure is the buffer's.

// Starts an empty buffer, and returns the place of the root.
size_t qy_flat_begin(qy_buffer *out, const char *identifier);
// Adds a table with the slots whose bits are set, each a zeroed word, and returns the place of
// slot 0. Slot i lies 4 * i bytes further on.
size_t qy_flat_add_table(qy_buffer *out, size_t from, unsigned slots);
// Returns the place of the first item. NULL `data` gives zeros.
size_t qy_flat_add_vector(qy_buffer *out, size_t from, const void *data, size_t count,
                          size_t item_size);
void qy_flat_add_string(qy_buffer *out, size_t from, const char *text);
void qy_flat_set(qy_buffer *out, size_t place, int32_t word);
