// Opens data: tells from its bytes what a file is, and hands it to that reader.
#include <string.h>
#include <sys/stat.h>

#include "data/series.h"

// Files that people mistake for data, by how they start.
static const struct {
    const char *magic, *advice;
} strangers[] = {
    {"version https://git-lfs", "is a Git LFS pointer; fetch the file with git lfs pull"},
    {"\x89HDF", "is an HDF5 file; save its arrays with np.savez"},
    {"\x80\x02", "is a pickle, which is never loaded; save its arrays with np.savez"},
    {"\x80\x03", "is a pickle, which is never loaded; save its arrays with np.savez"},
    {"\x80\x04", "is a pickle, which is never loaded; save its arrays with np.savez"},
    {"\x80\x05", "is a pickle, which is never loaded; save its arrays with np.savez"},
    {"\xD0\xCF\x11\xE0", "is an Excel workbook; save the sheet as CSV"},
    {"{", "is JSON; COCO's boxes are labels for --metric map"},
    {"\xFF\xFE", "is UTF-16 text; save it as UTF-8"},
    {"\xFE\xFF", "is UTF-16 text; save it as UTF-8"},
};

static qy_status check_is_text(const qy_storage *store, qy_error *err) {
    if (store->size == 0) return qy_fail(err, QY_INVALID_DATA, "is empty");
    for (size_t i = 0; i < QY_COUNT(strangers); i++)
        if (qy_storage_starts_with(store, strangers[i].magic, strlen(strangers[i].magic)))
            return qy_fail(err, QY_INVALID_DATA, "%s", strangers[i].advice);
    char head[QY_MAX_ARRAY_HEADER];
    const size_t size = (size_t)QY_MIN(store->size, (int64_t)sizeof head);
    QY_TRY(qy_storage_read(store, 0, size, head, err));
    if (!memchr(head, '\0', size)) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "is not .npy, .npz, idx, CSV, a list of files or a folder of pictures or sound");
}

static bool is_zip(const qy_storage *store) {
    return qy_storage_starts_with(store, "PK\3\4", 4) || qy_storage_starts_with(store, "PK\5\6", 4);
}

static qy_status too_large(qy_error *err) {
    return qy_fail(err, QY_OVER_LIMIT, "unpacks to more than %d GiB; gunzip it first",
                   (int)(QY_MAX_UNPACKED >> 30));
}

// Looks at the start first, so that what will be refused is not inflated.
static qy_status gunzip(qy_storage *store, qy_arena *arena, qy_error *err) {
    const qy_storage packed = *store;
    int64_t most = QY_MAX_UNPACKED;
    QY_TRY(qy_storage_gunzip(&packed, QY_MAX_ARRAY_HEADER, arena, store, err));
    if (qy_is_array_file(store)) {
        qy_array_header header;
        QY_TRY(qy_read_array_header(store, &header, err));
        if (header.size > QY_MAX_UNPACKED - header.start) return too_large(err);
        most = header.start + header.size;
    } else if (!is_zip(store)) {
        QY_TRY(check_is_text(store, err));
    }
    QY_TRY(qy_storage_gunzip(&packed, most + 1, arena, store, err));
    return store->size > QY_MAX_UNPACKED ? too_large(err) : QY_OK;
}

// A small file is read once, which spares a system call for each label.
static qy_status load_if_small(qy_storage *store, qy_arena *arena, qy_error *err) {
    if (store->size > QY_SMALL_STORAGE) return QY_OK;
    uint8_t *bytes;
    QY_NEW(bytes, arena, store->size, err);
    QY_TRY(qy_storage_read(store, 0, (size_t)store->size, bytes, err));
    store->memory = bytes;
    return QY_OK;
}

static qy_status read_file(qy_data *data, qy_error *err) {
    qy_storage store;
    QY_TRY(qy_storage_open(data->name, &data->arena, &store, err));
    QY_TRY(load_if_small(&store, &data->arena, err));
    if (qy_storage_starts_with(&store, "\x1F\x8B", 2)) QY_TRY(gunzip(&store, &data->arena, err));
    if (is_zip(&store)) return qy_read_npz(&store, data, err);
    if (qy_is_array_file(&store)) {
        QY_PUSH(data->series, &data->arena, err, (qy_series){0});
        return qy_read_array(&store, &data->arena, data->series.at, err);
    }
    const qy_series_kind kind = qy_kind_of_file(data->name);
    if (kind != QY_STORED && kind != QY_NPY_FILES)
        return qy_add_files(data, NULL, &data->name, 1, err);
    QY_TRY(check_is_text(&store, err));
    QY_TRY(qy_read_list(&store, data, err));
    return data->series.count > 0 ? QY_OK : qy_read_table(&store, data, err);
}

static qy_status read_path(qy_data *data, qy_error *err) {
    struct stat about;
    const bool is_folder = stat(data->name, &about) == 0 && S_ISDIR(about.st_mode);
    return is_folder ? qy_read_folder(data, err) : read_file(data, err);
}

static qy_status add_array(qy_data *data, const qy_array *array, qy_error *err) {
    qy_series series = {.store = {.memory = array->data, .size = INT64_MAX}};
    QY_TRY(qy_series_describe(array, &series, err));
    if (!array->data) return qy_fail(err, QY_INVALID_ARGUMENT, "has no elements");
    if (array->name) series.name = qy_strdup(&data->arena, array->name);
    if (array->name && !series.name) return qy_no_memory(err);
    QY_PUSH(data->series, &data->arena, err, series);
    return QY_OK;
}

static qy_status add_arrays(qy_data *data, const qy_array *arrays, int count, qy_error *err) {
    if (count < 1) return qy_fail(err, QY_INVALID_DATA, "there are none");
    for (int i = 0; i < count; i++) QY_TRY_AT(add_array(data, &arrays[i], err), err, "array %d", i);
    return QY_OK;
}

static qy_status create(const char *name, const qy_preprocess *preprocess, qy_allocator allocator,
                        qy_data **out, qy_error *err) {
    qy_data *data = *out = qy_owner_create(allocator, sizeof *data);
    if (!data) return qy_no_memory(err);
    if (preprocess) data->preprocess = *preprocess;
    data->notes.arena = &data->arena;
    data->name = qy_strdup(&data->arena, name);
    return data->name ? QY_OK : qy_no_memory(err);
}

static qy_status hand_over(qy_status status, qy_data *data, qy_data **out) {
    if (status != QY_OK) qy_data_destroy(data);
    *out = status == QY_OK ? data : NULL;
    return status == QY_UNSUPPORTED ? QY_INVALID_DATA : status;
}

qy_status qy_data_open(const char *path, const qy_preprocess *preprocess, qy_allocator allocator,
                       qy_data **out, qy_error *err) {
    qy_data *data;
    qy_status status = create(path, preprocess, allocator, &data, err);
    if (status == QY_OK) status = read_path(data, err);
    return qy_error_at(err, hand_over(status, data, out), "%s", path);
}

qy_status qy_data_wrap(const char *name, const qy_array *arrays, int count,
                       const qy_preprocess *preprocess, qy_allocator allocator, qy_data **out,
                       qy_error *err) {
    qy_data *data;
    qy_status status = create(name, preprocess, allocator, &data, err);
    if (status == QY_OK) status = add_arrays(data, arrays, count, err);
    return qy_error_at(err, hand_over(status, data, out), "%s", name);
}

void qy_data_destroy(qy_data *data) { qy_owner_destroy(data); }

bool qy_data_has_classes(const qy_data *data) { return data->has_classes; }
