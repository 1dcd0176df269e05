// Reads FlatBuffers with every offset checked, and writes them front to back.
#include "formats/tflite/flat.h"

#include <string.h>

// What kernels on a microcontroller may assume of a tensor's bytes.
#define DATA_ALIGNMENT 16

static bool holds(qy_flat *file, size_t at, size_t size) {
    if (at > file->bytes.size || size > file->bytes.size - at) file->broken = true;
    return !file->broken;
}

static uint64_t load(qy_flat *file, size_t at, size_t size) {
    uint64_t bits = 0;
    if (holds(file, at, size)) memcpy(&bits, file->bytes.data + at, size);
    return bits;
}

static size_t follow(qy_flat *file, size_t at) {
    const size_t target = at + load(file, at, 4);
    if (target == at) file->broken = true;
    return holds(file, target, 4) ? target : 0;
}

static size_t find_field(qy_flat_table table, int slot) {
    if (!table.at) return 0;
    const size_t slots = table.at - (size_t)(int32_t)load(table.file, table.at, 4);
    const size_t size = load(table.file, slots, 2), entry = 4 + 2 * (size_t)slot;
    if (!holds(table.file, slots, size) || entry + 2 > size) return 0;
    const size_t offset = load(table.file, slots + entry, 2);
    return offset ? table.at + offset : 0;
}

qy_flat_table qy_flat_root(qy_flat *file) { return (qy_flat_table){file, follow(file, 0)}; }

int64_t qy_flat_get(qy_flat_table table, int slot, size_t size, int64_t fallback) {
    const size_t at = find_field(table, slot);
    if (!at) return fallback;
    const uint64_t bits = load(table.file, at, size);
    return size == 1 ? (int8_t)bits : size == 4 ? (int32_t)bits : (int64_t)bits;
}

qy_flat_table qy_flat_get_table(qy_flat_table table, int slot) {
    const size_t at = find_field(table, slot);
    return (qy_flat_table){table.file, at ? follow(table.file, at) : 0};
}

qy_flat_vector qy_flat_get_vector(qy_flat_table table, int slot, size_t item_size) {
    qy_flat *file = table.file;
    const size_t at = qy_flat_get_table(table, slot).at;
    const size_t count = at ? load(file, at, 4) : 0;
    if (!at || !holds(file, at + 4, count * item_size))
        return (qy_flat_vector){file, .data = file->bytes.data};
    return (qy_flat_vector){file, at + 4, count, file->bytes.data + at + 4};
}

qy_flat_table qy_flat_item(qy_flat_vector tables, size_t index) {
    if (index >= tables.count) tables.file->broken = true;
    return (qy_flat_table){tables.file, follow(tables.file, tables.at + 4 * index)};
}

void qy_flat_set(qy_buffer *out, size_t place, int32_t word) {
    if (!out->failed) memcpy(out->data + place, &word, sizeof word);
}

// Pads so that what follows a first word is aligned, and points `from` at that word.
static void begin_object(qy_buffer *out, size_t from, size_t alignment, int32_t first_word) {
    qy_buffer_extend(out, (alignment - (out->size + 4) % alignment) % alignment);
    qy_flat_set(out, from, (int32_t)(out->size - from));
    qy_buffer_append(out, &first_word, sizeof first_word);
}

size_t qy_flat_begin(qy_buffer *out, const char *identifier) {
    qy_buffer_extend(out, 4);
    qy_buffer_append(out, identifier, 4);
    return 0;
}

size_t qy_flat_add_table(qy_buffer *out, size_t from, unsigned slots) {
    const int count = slots ? 32 - __builtin_clz(slots) : 0;
    uint16_t layout[2 + 32] = {4 + 2 * count, 4 + 4 * count};
    for (int i = 0; i < count; i++) layout[2 + i] = slots >> i & 1 ? 4 + 4 * i : 0;
    const size_t padded = (layout[0] + 3u) / 4 * 4;
    qy_buffer_extend(out, -out->size % 4);
    qy_buffer_append(out, layout, padded);
    begin_object(out, from, 4, (int32_t)padded);
    const size_t first = out->size;
    qy_buffer_extend(out, 4 * (size_t)count);
    return first;
}

size_t qy_flat_add_vector(qy_buffer *out, size_t from, const void *data, size_t count,
                          size_t item_size) {
    begin_object(out, from, item_size == 1 ? DATA_ALIGNMENT : item_size, (int32_t)count);
    const size_t first = out->size;
    void *items = qy_buffer_extend(out, count * item_size);
    if (items && data) memcpy(items, data, count * item_size);
    return first;
}

void qy_flat_add_string(qy_buffer *out, size_t from, const char *text) {
    begin_object(out, from, 4, (int32_t)strlen(text));
    qy_buffer_append(out, text, strlen(text) + 1);
}
