// Finds large tensors in a file's wire format, and writes them as external data.
#include "formats/onnx/large.h"

#include <string.h>

#include "base/file.h"

enum { LARGE = 1024, PAGE = 4096, PLACE_FIELD = 1000, PADDED = 5 };
enum { VARINT, FIXED64, DELIMITED, FIXED32 = 5 }; // protobuf's wire types

// The messages that lead to a tensor's data, by their numbers in onnx.proto.
typedef enum { OTHER, MODEL, GRAPH, NODE, ATTRIBUTE, TENSOR, RAW_DATA } part;
static const part parts[RAW_DATA][10] = {
    [MODEL][7] = GRAPH,    [GRAPH][1] = NODE,       [GRAPH][5] = TENSOR,
    [NODE][5] = ATTRIBUTE, [ATTRIBUTE][5] = TENSOR, [TENSOR][9] = RAW_DATA,
};

static bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *out) {
    *out = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        *out |= (uint64_t)(**at & 127) << shift;
        if (*(*at)++ < 128) return true;
    }
    return false;
}

// A varint of a fixed length, so that a size can be set after what it measures.
static void set_padded(uint8_t *at, size_t number) {
    for (int i = 0; i < PADDED; i++) at[i] = (number >> 7 * i & 127) | (i < PADDED - 1) << 7;
}

// Copies a message, with places for its large tensors. What is damaged is copied as it is, for
// protobuf-c to refuse.
static void thin(const uint8_t *file, const uint8_t *at, const uint8_t *end, part message,
                 qy_buffer *out) {
    const uint8_t *copied = at;
    for (uint64_t tag, size; take_varint(&at, end, &tag); at += size) {
        const uint8_t *field = at;
        const int wire = tag & 7;
        size = wire == FIXED64 ? 8 : 4;
        if ((wire == VARINT || wire == DELIMITED) && !take_varint(&at, end, &size)) break;
        if (wire == VARINT) size = 0;
        if (size > (size_t)(end - at)) break;
        const part inner = tag >> 3 < QY_COUNT(*parts) ? parts[message][tag >> 3] : OTHER;
        if (size < LARGE || inner == OTHER) continue;

        qy_buffer_append(out, copied, (size_t)(field - copied));
        const size_t start = out->size + PADDED;
        qy_buffer_extend(out, PADDED);
        if (inner != RAW_DATA) thin(file, at, at + size, inner, out);
        if (!out->failed) set_padded(out->data + start - PADDED, out->size - start);
        if (inner == RAW_DATA) {
            const uint64_t place[] = {(uint64_t)(at - file), size};
            uint8_t head[PADDED + 1] = {[PADDED] = sizeof place};
            set_padded(head, PLACE_FIELD << 3 | DELIMITED);
            qy_buffer_append(out, head, sizeof head);
            qy_buffer_append(out, place, sizeof place);
        }
        copied = at + size;
    }
    qy_buffer_append(out, copied, (size_t)(end - copied));
}

pb_model *qy_onnx_unpack_model(qy_pb *pb, qy_bytes bytes) {
    if (bytes.size > INT32_MAX) return QY_PB_UNPACK(pb, model, bytes); // which refuses it
    qy_buffer thinned = qy_buffer_make(pb->arena->allocator);
    thin(bytes.data, bytes.data, bytes.data + bytes.size, MODEL, &thinned);
    qy_pb_note(pb, qy_buffer_status(&thinned, pb->err));
    pb_model *model = QY_PB_UNPACK(pb, model, qy_buffer_bytes(&thinned));
    qy_buffer_destroy(&thinned);
    return model;
}

static void add_entry(qy_pb *pb, pb_tensor *tensor, const char *key, char *value) {
    pb_entry *entry = QY_PB_NEW(pb, entry);
    if (!value) qy_pb_note(pb, qy_no_memory(pb->err));
    if (!entry) return;
    entry->key = (char *)key;
    entry->value = value;
    QY_PB_APPEND(pb, tensor, external_data, entry);
}

// Offsets are whole pages, so that a runtime can map the tensors.
static void move_out(qy_pb *pb, pb_tensor *tensor, const char *path, qy_buffer *beside) {
    const char *slash = strrchr(path, '/');
    qy_buffer_extend(beside, -beside->size % PAGE);
    add_entry(pb, tensor, "location",
              qy_sprintf(pb->arena, "%s" QY_ATTACHED_SUFFIX, slash ? slash + 1 : path));
    add_entry(pb, tensor, "offset", qy_sprintf(pb->arena, "%zu", beside->size));
    add_entry(pb, tensor, "length", qy_sprintf(pb->arena, "%zu", tensor->raw_data.len));
    qy_buffer_append(beside, tensor->raw_data.data, tensor->raw_data.len);
    tensor->has_raw_data = false;
    tensor->has_data_location = true;
    tensor->data_location = 1; // EXTERNAL
}

qy_status qy_onnx_pack_model(qy_pb *pb, pb_model *model, const qy_write_options *options,
                             qy_buffer *out) {
    const size_t largest = options->largest_file ? options->largest_file : INT32_MAX;
    if (options->beside && qy__pb__model__get_packed_size(model) > largest) {
        for (size_t i = 0; i < model->graph->n_initializer; i++)
            if (model->graph->initializer[i]->raw_data.len >= LARGE)
                move_out(pb, model->graph->initializer[i], options->path, options->beside);
        QY_TRY(pb->status);
        QY_TRY(qy_buffer_status(options->beside, pb->err));
    }
    const size_t size = qy__pb__model__get_packed_size(model);
    if (size > INT32_MAX)
        return qy_fail(pb->err, QY_OVER_LIMIT, "an ONNX file cannot be larger than 2 GiB%s",
                       options->beside ? ""
                                       : "; save it to a path, which puts the weights beside it");
    uint8_t *bytes = qy_buffer_extend(out, size);
    if (bytes) qy__pb__model__pack(model, bytes);
    return qy_buffer_status(out, pb->err);
}
