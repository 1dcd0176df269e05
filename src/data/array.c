// Files of one array: NumPy's .npy, and the idx format of MNIST and its kin.
#include <stdlib.h>
#include <string.h>

#include "data/series.h"

#define NPY_MAGIC "\x93NUMPY"

static const struct {
    const char *npy; // without the byte order
    uint8_t idx;     // 0 if that format lacks the type
    qy_dtype dtype;
} types[] = {
    {"f2", 0, QY_F16},    {"f4", 0x0D, QY_F32}, {"f8", 0x0E, QY_F64}, {"i1", 0x09, QY_I8},
    {"i2", 0x0B, QY_I16}, {"i4", 0x0C, QY_I32}, {"i8", 0, QY_I64},    {"u1", 0x08, QY_U8},
    {"u2", 0, QY_U16},    {"u4", 0, QY_U32},    {"u8", 0, QY_U64},    {"b1", 0, QY_BOOL},
};

static qy_status damaged(qy_error *err) {
    return qy_fail(err, QY_INVALID_DATA, "has a damaged header; save the array again");
}

static qy_status too_many_axes(qy_error *err) {
    return qy_fail(err, QY_OVER_LIMIT, "has more than %d axes", QY_MAX_RANK + 1);
}

// The text after "'key':" in a Python dictionary, or NULL.
static const char *value_of(const char *dictionary, const char *key) {
    const char *at = strstr(dictionary, key);
    if (at) at = strchr(at, ':');
    return at ? at + 1 + strspn(at + 1, " ") : NULL;
}

static qy_status parse_type(const char *text, qy_array_header *out, qy_error *err) {
    const bool quoted = text[0] == '\'' || text[0] == '"';
    if (quoted && text[1] != '\0') {
        out->big_endian = text[1] == '>';
        for (size_t i = 0; i < QY_COUNT(types); i++) {
            if (strncmp(text + 2, types[i].npy, 2) != 0 || text[4] != text[0]) continue;
            out->array.dtype = types[i].dtype;
            return QY_OK;
        }
    }
    const char kind = quoted && text[1] != '\0' ? text[2] : 'V';
    const char *what = "elements that are not plain numbers";
    if (kind == 'O') what = "pickled Python objects, which are never loaded";
    if (kind == 'U' || kind == 'S') what = "text";
    return qy_fail(err, QY_UNSUPPORTED, "holds %s; save a numeric array, with astype(np.float32)",
                   what);
}

static qy_status parse_shape(const char *text, qy_array *array, qy_error *err) {
    if (*text++ != '(') return damaged(err);
    for (text += strspn(text, " "); *text != ')'; text += strspn(text, "L, ")) {
        if (*text < '0' || *text > '9') return damaged(err);
        if (array->rank > QY_MAX_RANK) return too_many_axes(err);
        char *end;
        array->dim[array->rank++] = strtoll(text, &end, 10);
        text = end;
    }
    return QY_OK;
}

static qy_status read_npy_header(const qy_storage *store, qy_array_header *out, qy_error *err) {
    uint8_t head[12];
    QY_TRY(qy_storage_read(store, 0, sizeof head, head, err));
    const int prefix = head[6] == 1 ? 10 : 12;
    int64_t length;
    qy_load_ints(head[6] == 1 ? QY_U16 : QY_U32, head + 8, 1, &length);
    out->start = prefix + length;
    if (out->start > QY_MAX_ARRAY_HEADER) return damaged(err);

    char text[QY_MAX_ARRAY_HEADER] = {0};
    QY_TRY(qy_storage_read(store, prefix, (size_t)length, text, err));
    const char *type = value_of(text, "descr"), *order = value_of(text, "fortran_order");
    const char *shape = value_of(text, "shape");
    if (!type || !order || !shape) return damaged(err);
    out->column_major = order[0] == 'T';
    QY_TRY(parse_type(type, out, err));
    return parse_shape(shape, &out->array, err);
}

// An idx file starts with two zeros, a type and a rank.
static bool is_idx(const qy_storage *store, qy_array *array) {
    uint8_t head[4];
    qy_error ignored;
    if (qy_storage_read(store, 0, sizeof head, head, &ignored) != QY_OK) return false;
    if (head[0] != 0 || head[1] != 0 || head[2] == 0) return false;
    for (size_t i = 0; i < QY_COUNT(types); i++) {
        if (types[i].idx != head[2]) continue;
        *array = (qy_array){.dtype = types[i].dtype, .rank = head[3]};
        return true;
    }
    return false;
}

static qy_status read_idx_sizes(const qy_storage *store, qy_array_header *out, qy_error *err) {
    if (out->array.rank > QY_MAX_RANK + 1) return too_many_axes(err);
    out->big_endian = true;
    out->start = 4 + 4 * out->array.rank;
    for (int axis = 0; axis < out->array.rank; axis++) {
        uint8_t size[4];
        QY_TRY(qy_storage_read(store, 4 + 4 * axis, sizeof size, size, err));
        for (int i = 0; i < 4; i++) out->array.dim[axis] = out->array.dim[axis] << 8 | size[i];
    }
    return QY_OK;
}

bool qy_is_array_file(const qy_storage *store) {
    return qy_storage_starts_with(store, NPY_MAGIC, 6) || is_idx(store, &(qy_array){0});
}

qy_status qy_read_array_header(const qy_storage *store, qy_array_header *out, qy_error *err) {
    *out = (qy_array_header){0};
    if (!qy_is_array_file(store)) return qy_fail(err, QY_INVALID_DATA, "is not an .npy file");
    QY_TRY(is_idx(store, &out->array) ? read_idx_sizes(store, out, err)
                                      : read_npy_header(store, out, err));
    out->size = (int64_t)qy_stored_size(out->array.dtype);
    for (int axis = 0; axis < out->array.rank; axis++)
        if (!qy_checked_mul(out->size, out->array.dim[axis], &out->size) ||
            out->size > INT64_MAX / 2)
            return damaged(err);
    return QY_OK;
}

qy_status qy_series_describe(const qy_array *array, qy_series *series, qy_error *err) {
    if (array->rank < 1)
        return qy_fail(err, QY_UNSUPPORTED, "is one number, with no axis for the samples");
    if (array->rank > QY_MAX_RANK + 1) return too_many_axes(err);
    series->dtype = array->dtype;
    series->rows = array->dim[0];
    series->row.rank = array->rank - 1;
    memcpy(series->row.dim, array->dim + 1, series->row.rank * sizeof *array->dim);
    QY_TRY(qy_shape_check(&series->row, err));
    if (series->rows <= 0 || qy_shape_count(&series->row) == 0)
        return qy_fail(err, QY_UNSUPPORTED, "holds no samples");
    return QY_OK;
}

qy_status qy_read_array(const qy_storage *store, qy_arena *arena, qy_series *out, qy_error *err) {
    qy_array_header header;
    QY_TRY(qy_read_array_header(store, &header, err));
    const int64_t present = store->size - header.start;
    if (present < header.size)
        return qy_fail(err, QY_INVALID_DATA,
                       "is cut short, at %" PRId64 " of %" PRId64 " bytes; copy or save it again",
                       store->size, header.start + header.size);
    if (present > header.size)
        return qy_fail(err, QY_INVALID_DATA,
                       "holds more than its header tells of; save all samples as one array");
    *out = (qy_series){.big_endian = header.big_endian,
                       .column_major = header.column_major,
                       .store = qy_storage_part(store, header.start, header.size)};
    QY_TRY(qy_series_describe(&header.array, out, err));
    if (!header.column_major) return QY_OK;
    // The sample axis is innermost, which would spread each row over the whole file.
    return qy_storage_transpose(&out->store, (int64_t)qy_shape_count(&out->row), out->rows,
                                qy_stored_size(out->dtype), arena, err);
}

void qy_write_npy_header(const qy_array *array, qy_buffer *out) {
    enum { PREFIX = 10, WHOLE = 320 }; // a multiple of 64 with room for any shape
    const char *type = "f4";
    for (size_t i = 0; i < QY_COUNT(types); i++)
        if (types[i].dtype == array->dtype) type = types[i].npy;
    const size_t start = out->size;
    qy_buffer_append(out, NPY_MAGIC, 6);
    qy_buffer_append(out, (uint8_t[]){1, 0, (WHOLE - PREFIX) % 256, (WHOLE - PREFIX) / 256}, 4);
    qy_buffer_printf(out, "{'descr': '<%s', 'fortran_order': False, 'shape': (", type);
    for (int axis = 0; axis < array->rank; axis++)
        qy_buffer_printf(out, "%" PRId64 ", ", array->dim[axis]);
    qy_buffer_printf(out, ")}");
    qy_buffer_printf(out, "%*s", WHOLE - (int)(out->size - start), "\n");
}
