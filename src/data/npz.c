// Reads .npz: a zip archive of .npy files. A large member that is not compressed stays where it is.
#include <string.h>

#include "base/file.h"
#include "data/series.h"
#include "data/zip_source.h"

enum { CHUNK = 256 << 10 };

typedef struct {
    qy_data *data;
    qy_zip_cursor cursor;
    zip_t *zip;
    uint8_t *chunk;
    int64_t unpacked; // bytes so far, of all members
} npz_reader;

static qy_status damaged(zip_error_t *cause, qy_error *err) {
    if (zip_error_code_zip(cause) == ZIP_ER_MEMORY) return qy_no_memory(err);
    return qy_fail(err, QY_INVALID_DATA, "is cut short or damaged (%s); copy or save it again",
                   zip_error_strerror(cause));
}

// libzip does not tell where a member's bytes lie, so watch where it goes to fetch the first.
static qy_status locate(npz_reader *r, zip_file_t *file, int64_t size, qy_storage *out,
                        qy_error *err) {
    if (zip_fread(file, r->chunk, 1) != 1) return damaged(zip_file_get_error(file), err);
    const int64_t at = r->cursor.last_read;
    *out = qy_storage_part(&r->cursor.store, at, QY_MIN(size, r->cursor.store.size - at));
    return QY_OK;
}

static qy_status unpack(npz_reader *r, zip_file_t *file, int64_t size, qy_storage *out,
                        qy_error *err) {
    if (size > QY_MAX_UNPACKED - r->unpacked)
        return qy_fail(err, QY_OVER_LIMIT,
                       "unpacks to more than %d GiB; save it with np.savez, without compression",
                       (int)(QY_MAX_UNPACKED >> 30));
    r->unpacked += size;
    qy_spool *spool;
    QY_TRY(qy_spool_create(&r->data->arena, &spool, err));
    for (int64_t done = 0, n = 1; n > 0 && done <= size; done += n) {
        n = zip_fread(file, r->chunk, CHUNK);
        if (n < 0) return damaged(zip_file_get_error(file), err);
        QY_TRY(qy_spool_append(spool, r->chunk, (size_t)n, err));
    }
    *out = qy_spool_storage(spool);
    return QY_OK;
}

static qy_status read_member(npz_reader *r, const zip_stat_t *about, qy_series *out,
                             qy_error *err) {
    zip_file_t *file = zip_fopen_index(r->zip, about->index, 0);
    if (!file) return damaged(zip_get_error(r->zip), err);
    const int64_t size = (int64_t)QY_MIN(about->size, INT64_MAX);
    const bool in_place = about->comp_method == ZIP_CM_STORE && size > QY_SMALL_STORAGE;
    qy_storage store;
    const qy_status status = (in_place ? locate : unpack)(r, file, size, &store, err);
    zip_fclose(file);
    QY_TRY(status);
    return qy_read_array(&store, &r->data->arena, out, err);
}

// An array that cannot be samples (class names, a version number) is set aside with a note.
static qy_status add_member(npz_reader *r, const zip_stat_t *about, qy_error *err) {
    qy_data *data = r->data;
    const char *name = qy_strndup(&data->arena, about->name, strlen(about->name) - strlen(".npy"));
    if (!name) return qy_no_memory(err);
    qy_series series;
    const qy_status status = qy_error_at(err, read_member(r, about, &series, err), "'%s'", name);
    if (status == QY_UNSUPPORTED) {
        const qy_error cause = *err;
        return qy_warn(&data->notes, err, "%s", cause.message);
    }
    QY_TRY(status);
    series.name = name;
    QY_PUSH(data->series, &data->arena, err, series);
    return QY_OK;
}

static qy_status read_members(npz_reader *r, qy_arena *scratch, qy_error *err) {
    QY_NEW(r->chunk, scratch, CHUNK, err);
    const int64_t count = zip_get_num_entries(r->zip, 0);
    if (count > QY_MAX_ARRAYS)
        return qy_fail(err, QY_OVER_LIMIT,
                       "holds more than %d files; stack the samples into one array for each input",
                       QY_MAX_ARRAYS);
    for (int64_t i = 0; i < count; i++) {
        zip_stat_t about;
        if (zip_stat_index(r->zip, i, 0, &about) != 0) return damaged(zip_get_error(r->zip), err);
        if (qy_has_extension(about.name, ".npy") && !strstr(about.name, "__MACOSX/"))
            QY_TRY(add_member(r, &about, err));
    }
    if (r->data->series.count > 0) return QY_OK;
    if (r->data->notes.lines.count > 0)
        return qy_fail(err, QY_INVALID_DATA, "%s", r->data->notes.lines.at[0]);
    return qy_fail(err, QY_INVALID_DATA,
                   "is a zip archive without .npy arrays; save tensors with np.savez, a workbook "
                   "as CSV, and unpack pictures into a folder");
}

qy_status qy_read_npz(const qy_storage *store, qy_data *data, qy_error *err) {
    npz_reader r = {.data = data, .cursor = {.store = *store}};
    zip_source_t *source = qy_zip_source(&r.cursor);
    if (!source) return qy_no_memory(err);
    zip_error_t cause;
    zip_error_init(&cause);
    r.zip = zip_open_from_source(source, ZIP_RDONLY, &cause);
    qy_arena scratch = qy_arena_make(data->arena.allocator);
    const qy_status status = r.zip ? read_members(&r, &scratch, err) : damaged(&cause, err);
    qy_arena_destroy(&scratch);
    zip_error_fini(&cause);
    if (r.zip)
        zip_discard(r.zip);
    else
        zip_source_free(source);
    return status;
}
