// Each array gathers in a spool, and the commit zips the spools.
#include "data/npz_writer.h"

#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "base/zip.h"
#include "data/series.h"
#include "data/zip_source.h"

enum { CHUNK = 4096 };

typedef struct {
    const char *file_name;
    qy_dtype dtype;
    size_t missing; // elements
    qy_spool *spool;
    qy_zip_cursor cursor;
} member;

struct qy_npz_writer {
    const char *path;
    qy_draft *draft;
    member *members;
    int count;
};

static qy_status begin_member(qy_array array, const char *name, qy_arena *arena, member *out,
                              qy_error *err) {
    if (qy_is_float(array.dtype)) array.dtype = QY_F32;
    *out = (member){.file_name = qy_sprintf(arena, "%s.npy", name), array.dtype, .missing = 1};
    if (!out->file_name) return qy_no_memory(err);
    for (int axis = 0; axis < array.rank; axis++) out->missing *= (size_t)array.dim[axis];
    QY_TRY(qy_spool_create(arena, &out->spool, err));

    qy_buffer header = qy_buffer_make(arena->allocator);
    qy_write_npy_header(&array, &header);
    qy_status status = qy_buffer_status(&header, err);
    if (status == QY_OK) status = qy_spool_append(out->spool, header.data, header.size, err);
    qy_buffer_destroy(&header);
    return status;
}

qy_status qy_npz_begin(const char *path, const qy_array *arrays, int count, qy_arena *arena,
                       qy_npz_writer **out, qy_error *err) {
    qy_npz_writer *writer;
    QY_NEW(writer, arena, 1, err);
    QY_NEW(writer->members, arena, count, err);
    writer->count = count;
    writer->path = qy_strdup(arena, path);
    if (!writer->path) return qy_no_memory(err);
    QY_TRY_AT(qy_draft_open(path, arena, &writer->draft, err), err, "%s", path);
    qy_map names = {0};
    for (int i = 0; i < count; i++) {
        const char *name = arrays[i].name && *arrays[i].name ? arrays[i].name : "output";
        QY_TRY(qy_map_claim(&names, arena, name, &name, err));
        QY_TRY(begin_member(arrays[i], name, arena, &writer->members[i], err));
    }
    *out = writer;
    return QY_OK;
}

static qy_status append_integers(member *m, const int64_t *integers, size_t count, qy_error *err) {
    const size_t size = qy_stored_size(m->dtype);
    uint8_t chunk[CHUNK * sizeof *integers];
    for (size_t done = 0; done < count; done += CHUNK) {
        const size_t n = QY_MIN(CHUNK, count - done);
        for (size_t i = 0; i < n; i++) memcpy(chunk + i * size, &integers[done + i], size);
        QY_TRY(qy_spool_append(m->spool, chunk, n * size, err));
    }
    return QY_OK;
}

qy_status qy_npz_append(qy_npz_writer *writer, int array, const void *elements, size_t count,
                        qy_error *err) {
    member *m = &writer->members[array];
    count = QY_MIN(count, m->missing);
    m->missing -= count;
    if (m->dtype == QY_F32) return qy_spool_append(m->spool, elements, count * sizeof(float), err);
    return append_integers(m, elements, count, err);
}

static bool add_member(zip_t *zip, member *m) {
    m->cursor.store = qy_spool_storage(m->spool);
    return qy_zip_add(zip, m->file_name, qy_zip_source(&m->cursor));
}

static qy_status commit(qy_npz_writer *writer, qy_error *err) {
    qy_draft *draft = writer->draft;
    zip_t *zip = zip_open(draft->temporary, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    if (!zip) return qy_fail(err, QY_IO_ERROR, "cannot write it: %s", strerror(errno));
    bool good = true;
    for (int i = 0; good && i < writer->count; i++) good = add_member(zip, &writer->members[i]);
    if (!good || zip_close(zip) != 0) {
        qy_error_set(err, "cannot write it: %s", zip_strerror(zip));
        zip_discard(zip);
        return QY_IO_ERROR;
    }
    // libzip has put a new file in the draft's place, and that is the one to bring to the disk.
    FILE *written = fopen(draft->temporary, "ab");
    if (!written) return qy_fail(err, QY_IO_ERROR, "cannot write it: %s", strerror(errno));
    fclose(draft->stream);
    draft->stream = written;
    return qy_draft_commit(draft, err);
}

qy_status qy_npz_commit(qy_npz_writer *writer, qy_error *err) {
    return qy_error_at(err, commit(writer, err), "%s", writer->path);
}
