// ONNX's element types and stored tensors.
#include "formats/onnx/tensors.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static const qy_onnx_type types[] = {
    {ONNX_FLOAT, QY_F32, 32, true},     {ONNX_FLOAT16, QY_F16, 16, true},
    {ONNX_BFLOAT16, QY_BF16, 16, true}, {ONNX_DOUBLE, QY_F64, 64, true},
    {ONNX_INT64, QY_I64, 64, true},     {ONNX_UINT64, QY_U64, 64, false},
    {ONNX_INT32, QY_I32, 32, true},     {ONNX_UINT32, QY_U32, 32, false},
    {ONNX_INT16, QY_I16, 16, true},     {ONNX_UINT16, QY_U16, 16, false},
    {ONNX_INT8, QY_I8, 8, true},        {ONNX_UINT8, QY_U8, 8, false},
    {ONNX_INT4, QY_I8, 4, true},        {ONNX_UINT4, QY_U8, 4, false},
    {ONNX_INT2, QY_I8, 2, true},        {ONNX_UINT2, QY_U8, 2, false},
    {ONNX_BOOL, QY_BOOL, 8, false},
};

qy_status qy_onnx_type_of(int64_t code, const qy_onnx_type **out, qy_error *err) {
    for (size_t i = 0; i < QY_COUNT(types); i++) {
        *out = &types[i];
        if (types[i].code == code) return QY_OK;
    }
    if (code <= 0) return qy_fail(err, QY_INVALID_MODEL, "the element type is missing");
    return qy_fail(err, QY_UNSUPPORTED,
                   "ONNX element type %" PRId64 " is not an integer, a boolean or a float of 16 "
                   "bits or more",
                   code);
}

int qy_onnx_code(qy_dtype dtype) {
    size_t i = 0;
    while (types[i].dtype != dtype) i++;
    return types[i].code;
}

// Resolves links on both sides, so that neither ".." nor a symbolic link leads out of the folder.
static qy_status map_beside(qy_pb *pb, const qy_onnx_folder *from, const char *location,
                            qy_bytes *out) {
    const char *model = from->model;
    qy_error *err = pb->err;
    if (!model)
        return qy_fail(err, QY_INVALID_MODEL, "a model in memory has no folder; pass its path");
    char folder[PATH_MAX], file[PATH_MAX];
    char *copy = qy_strdup(pb->arena, model);
    const char *parent = copy ? dirname(copy) : NULL;
    const char *path = parent ? qy_sprintf(pb->arena, "%s/%s", parent, location) : NULL;
    if (!path) return qy_no_memory(err);
    bool inside = location[0] != '/';
    if (inside) {
        if (!realpath(parent, folder) || !realpath(path, file))
            return qy_fail(err, QY_INVALID_MODEL, "%s; keep that file beside the model",
                           strerror(errno));
        const size_t length = strlen(folder);
        inside = strncmp(file, folder, length) == 0 && (file[length] == '/' || length == 1);
    }
    if (!inside)
        return qy_fail(err, QY_INVALID_MODEL,
                       "that file lies outside the model's folder; copy it beside the model");
    qy_blob *blob;
    QY_TRY(qy_file_share(file, pb->arena, out, &blob, err));
    return qy_graph_add_file(from->graph, blob, err);
}

// Leaves `out` alone if the key is absent.
static bool parse_size(const pb_tensor *tensor, const char *key, size_t limit, size_t *out) {
    const char *text = qy_pb_lookup(tensor->external_data, tensor->n_external_data, key);
    if (!text) return true;
    char *end = NULL;
    *out = strtoull(text, &end, 10);
    return end != text && !*end && *out <= limit;
}

// What a tensor of this type and shape takes, or `limit` if that is less or cannot be told.
static size_t expected_size(const pb_tensor *tensor, size_t limit) {
    const qy_onnx_type *type = NULL;
    qy_error ignored;
    if (qy_onnx_type_of(tensor->data_type, &type, &ignored) != QY_OK) return limit;
    int64_t bits = type->bits;
    for (size_t i = 0; i < tensor->n_dims; i++)
        if (tensor->dims[i] < 0 || !qy_checked_mul(bits, tensor->dims[i], &bits)) return limit;
    return QY_MIN((size_t)qy_ceil_div(bits, 8), limit);
}

static qy_status fetch_from(qy_pb *pb, qy_onnx_folder *folder, const char *location,
                            pb_tensor *tensor) {
    qy_bytes *file = qy_map_get(&folder->mapped, location);
    if (!file) {
        QY_NEW(file, pb->arena, 1, pb->err);
        QY_TRY(map_beside(pb, folder, location, file));
        QY_TRY(qy_map_put(&folder->mapped, pb->arena, location, file, pb->err));
    }
    size_t offset = 0;
    const bool starts_inside = parse_size(tensor, "offset", file->size, &offset);
    size_t length = expected_size(tensor, file->size - offset);
    if (!starts_inside || !parse_size(tensor, "length", file->size - offset, &length))
        return qy_fail(pb->err, QY_INVALID_MODEL,
                       "that file is cut short, or belongs to another model");
    tensor->has_raw_data = true;
    tensor->raw_data =
        (ProtobufCBinaryData){length, length ? (uint8_t *)file->data + offset : NULL};
    tensor->has_data_location = false;
    tensor->data_location = 0;
    tensor->n_external_data = 0;
    return QY_OK;
}

qy_status qy_onnx_fetch(qy_pb *pb, qy_onnx_folder *folder, pb_tensor *tensor) {
    uint64_t place[2]; // offset and length
    if (tensor->has_place && tensor->place.len == sizeof place) {
        memcpy(place, tensor->place.data, sizeof place);
        if (place[0] > folder->bytes.size || place[1] > folder->bytes.size - place[0])
            return qy_fail(pb->err, QY_INVALID_MODEL, "it is damaged; export the model again");
        tensor->raw_data =
            (ProtobufCBinaryData){place[1], (uint8_t *)folder->bytes.data + place[0]};
        tensor->has_place = false;
    }
    if (tensor->data_location == 0) return QY_OK;
    const char *location = qy_pb_lookup(tensor->external_data, tensor->n_external_data, "location");
    if (!location) return qy_fail(pb->err, QY_INVALID_MODEL, "its external data has no location");
    return qy_error_at(pb->err, fetch_from(pb, folder, location, tensor), "its data is in '%s'",
                       location);
}

static size_t packed_size(const qy_onnx_type *type, size_t count) {
    return (count * (size_t)type->bits + 7) / 8;
}

static bool is_filled(const pb_tensor *tensor, const qy_onnx_type *type, size_t count) {
    if (tensor->raw_data.len > 0) return tensor->raw_data.len == packed_size(type, count);
    switch (type->code) {
    case ONNX_FLOAT: return tensor->n_float_data == count;
    case ONNX_DOUBLE: return tensor->n_double_data == count;
    case ONNX_INT64: return tensor->n_int64_data == count;
    case ONNX_UINT32:
    case ONNX_UINT64: return tensor->n_uint64_data == count;
    default: return tensor->n_int32_data == (type->bits < 8 ? packed_size(type, count) : count);
    }
}

qy_status qy_onnx_describe(const pb_tensor *tensor, const qy_onnx_type **type, qy_shape *shape,
                           qy_error *err) {
    QY_TRY(qy_onnx_type_of(tensor->data_type, type, err));
    if (tensor->n_dims > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "it has %zu axes, and the limit is %d", tensor->n_dims,
                       QY_MAX_RANK);
    *shape = (qy_shape){(int)tensor->n_dims};
    for (int i = 0; i < shape->rank; i++) shape->dim[i] = tensor->dims[i];
    QY_TRY(qy_shape_check(shape, err));
    if (is_filled(tensor, *type, qy_shape_count(shape))) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "its data does not match its shape %s",
                   qy_shape_text(shape).text);
}

// Several elements share a byte, the first in the lowest bits.
static void decode_narrow(const pb_tensor *tensor, const qy_onnx_type *type, size_t count,
                          int64_t *out) {
    const size_t per_byte = 8 / (size_t)type->bits;
    const int span = 1 << type->bits;
    for (size_t i = 0; i < count; i++) {
        const uint8_t byte = tensor->raw_data.len > 0 ? tensor->raw_data.data[i / per_byte]
                                                      : (uint8_t)tensor->int32_data[i / per_byte];
        const int item = byte >> (i % per_byte * (size_t)type->bits) & (span - 1);
        out[i] = type->is_signed && item >= span / 2 ? item - span : item;
    }
}

// Types of up to 32 bits may lie in the low bytes of int32_data.
static void decode_widened(const pb_tensor *tensor, qy_dtype dtype, size_t count, void *out) {
    for (size_t i = 0; i < count; i++) {
        if (qy_is_float(dtype))
            qy_load_floats(dtype, &tensor->int32_data[i], 1, (float *)out + i);
        else
            qy_load_ints(dtype, &tensor->int32_data[i], 1, (int64_t *)out + i);
    }
}

void qy_onnx_decode(const pb_tensor *tensor, const qy_onnx_type *type, size_t count, void *out) {
    const qy_dtype dtype = type->dtype;
    if (count == 0) return;
    if (type->bits < 8)
        decode_narrow(tensor, type, count, out);
    else if (tensor->raw_data.len > 0 && qy_is_float(dtype))
        qy_load_floats(dtype, tensor->raw_data.data, count, out);
    else if (tensor->raw_data.len > 0)
        qy_load_ints(dtype, tensor->raw_data.data, count, out);
    else if (dtype == QY_F32)
        qy_load_floats(dtype, tensor->float_data, count, out);
    else if (dtype == QY_F64)
        qy_load_floats(dtype, tensor->double_data, count, out);
    else if (dtype == QY_I64)
        qy_load_ints(dtype, tensor->int64_data, count, out);
    else if (dtype == QY_U64 || dtype == QY_U32)
        qy_load_ints(QY_U64, tensor->uint64_data, count, out);
    else
        decode_widened(tensor, dtype, count, out);
}

static pb_tensor *wrap(qy_pb *pb, int code, const qy_shape *shape, const void *data, size_t size) {
    pb_tensor *tensor = QY_PB_NEW(pb, tensor);
    if (!tensor) return NULL;
    for (int i = 0; i < shape->rank; i++) QY_PB_APPEND(pb, tensor, dims, shape->dim[i]);
    tensor->has_data_type = tensor->has_raw_data = true;
    tensor->data_type = code;
    tensor->raw_data = (ProtobufCBinaryData){size, (uint8_t *)data};
    return tensor;
}

pb_tensor *qy_onnx_floats(qy_pb *pb, const qy_shape *shape, const float *items) {
    return wrap(pb, ONNX_FLOAT, shape, items, qy_shape_count(shape) * sizeof *items);
}

pb_tensor *qy_onnx_integers(qy_pb *pb, int code, const qy_shape *shape, const void *items,
                            size_t size) {
    const qy_onnx_type *type = NULL;
    if (pb->status != QY_OK || !qy_pb_note(pb, qy_onnx_type_of(code, &type, pb->err))) return NULL;
    const size_t count = qy_shape_count(shape), bits = (size_t)type->bits;
    uint8_t *bytes = qy_pb_alloc(pb, packed_size(type, count), 1);
    for (size_t i = 0; bytes && i < count; i++) {
        const int64_t item = size == 1   ? ((const int8_t *)items)[i]
                             : size == 4 ? ((const int32_t *)items)[i]
                                         : ((const int64_t *)items)[i];
        if (bits < 8)
            bytes[i * bits / 8] |= (uint8_t)((item & ((1 << bits) - 1)) << (i * bits % 8));
        else
            memcpy(bytes + i * bits / 8, &item, bits / 8);
    }
    return wrap(pb, code, shape, bytes, packed_size(type, count));
}

pb_tensor *qy_onnx_encode(qy_pb *pb, const qy_value *value) {
    const void *elements = qy_elements(value, pb->arena);
    if (!elements) {
        qy_pb_note(pb, qy_no_memory(pb->err));
        return NULL;
    }
    if (qy_is_float(value->dtype)) return qy_onnx_floats(pb, &value->shape, elements);
    return qy_onnx_integers(pb, qy_onnx_code(value->dtype), &value->shape, elements,
                            sizeof(int64_t));
}

pb_tensor *qy_onnx_encode_codes(qy_pb *pb, const qy_onnx_type *type, const qy_value *value) {
    const void *codes = qy_codes_of_size(value, packed_size(type, 1), pb->arena);
    if (!codes) qy_pb_note(pb, qy_no_memory(pb->err));
    if (!codes) return NULL;
    if (type->bits < 8) return qy_onnx_integers(pb, type->code, &value->shape, codes, 1);
    return wrap(pb, type->code, &value->shape, codes, packed_size(type, qy_value_count(value)));
}
