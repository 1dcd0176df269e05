// Stores over files, spools, and the two rewrites of a whole store: inflating and transposing.
#include "data/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { CHUNK = 256 << 10, TILE = 1024 };

struct qy_spool {
    qy_arena *arena;
    qy_buffer memory;
    int file; // -1 until the bytes move there
    int64_t size;
};

static void close_spool(void *thing) {
    qy_spool *spool = thing;
    qy_buffer_destroy(&spool->memory);
    if (spool->file >= 0) close(spool->file);
}

qy_status qy_spool_create(qy_arena *arena, qy_spool **out, qy_error *err) {
    QY_NEW(*out, arena, 1, err);
    **out = (qy_spool){.arena = arena, .memory = qy_buffer_make(arena->allocator), .file = -1};
    return qy_arena_defer(arena, close_spool, *out, err);
}

qy_storage qy_spool_storage(const qy_spool *spool) {
    const char *memory = spool->file < 0 ? qy_buffer_text(&spool->memory) : NULL;
    return (qy_storage){
        .memory = (const uint8_t *)memory, .file = spool->file, .size = spool->size};
}

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : P_tmpdir;
}

static qy_status cannot_spill(qy_error *err) {
    return qy_fail(err, QY_IO_ERROR,
                   "cannot write a temporary file in %s: %s; set TMPDIR to a folder with room",
                   temporary_folder(), strerror(errno));
}

static qy_status write_file(int file, int64_t at, const uint8_t *data, size_t size, qy_error *err) {
    for (size_t done = 0; done < size;) {
        const ssize_t n = pwrite(file, data + done, size - done, at + (int64_t)done);
        if (n < 0 && errno != EINTR) return cannot_spill(err);
        if (n > 0) done += (size_t)n;
    }
    return QY_OK;
}

static qy_status spill(qy_spool *spool, qy_error *err) {
    char *name = qy_sprintf(spool->arena, "%s/quantry-XXXXXX", temporary_folder());
    if (!name) return qy_no_memory(err);
    spool->file = mkstemp(name);
    if (spool->file < 0) return cannot_spill(err);
    unlink(name);
    fcntl(spool->file, F_SETFD, FD_CLOEXEC);
    QY_TRY(write_file(spool->file, 0, spool->memory.data, spool->memory.size, err));
    qy_buffer_destroy(&spool->memory);
    return QY_OK;
}

static qy_status spool_write(qy_spool *spool, int64_t at, const void *data, size_t size,
                             qy_error *err) {
    if (size == 0) return QY_OK;
    spool->size = QY_MAX(spool->size, at + (int64_t)size);
    if (spool->file < 0 && spool->size > QY_SMALL_STORAGE) QY_TRY(spill(spool, err));
    if (spool->file >= 0) return write_file(spool->file, at, data, size, err);
    qy_buffer_extend(&spool->memory, (size_t)spool->size - spool->memory.size);
    QY_TRY(qy_buffer_status(&spool->memory, err));
    memcpy(spool->memory.data + at, data, size);
    return QY_OK;
}

qy_status qy_spool_append(qy_spool *spool, const void *data, size_t size, qy_error *err) {
    return spool_write(spool, spool->size, data, size, err);
}

static void close_file(void *file) {
    if (*(int *)file >= 0) close(*(int *)file);
}

qy_status qy_storage_open(const char *path, qy_arena *arena, qy_storage *out, qy_error *err) {
    int *file;
    QY_NEW(file, arena, 1, err);
    *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a pipe must not hang
    if (*file < 0) return qy_fail(err, QY_INVALID_DATA, "cannot open: %s", strerror(errno));
    QY_TRY(qy_arena_defer(arena, close_file, file, err));
    struct stat about;
    if (fstat(*file, &about) != 0 || !S_ISREG(about.st_mode))
        return qy_fail(err, QY_INVALID_DATA,
                       "is not a plain file; samples are read in any order, so save them to one");
    *out = (qy_storage){.file = *file, .size = about.st_size};
    return QY_OK;
}

qy_storage qy_storage_part(const qy_storage *store, int64_t at, int64_t size) {
    return (qy_storage){store->memory, store->file, store->offset + at, size};
}

static qy_status cut_short(qy_error *err) {
    return qy_fail(err, QY_INVALID_DATA, "is cut short; copy or save it again");
}

qy_status qy_storage_read(const qy_storage *store, int64_t at, size_t size, void *into,
                          qy_error *err) {
    if (at > store->size || size > (uint64_t)(store->size - at)) return cut_short(err);
    at += store->offset;
    if (store->memory) {
        memcpy(into, store->memory + at, size);
        return QY_OK;
    }
    for (size_t done = 0; done < size;) {
        const ssize_t n = pread(store->file, (char *)into + done, size - done, at + (int64_t)done);
        if (n == 0) return cut_short(err);
        if (n < 0 && errno != EINTR)
            return qy_fail(err, QY_IO_ERROR, "cannot read: %s", strerror(errno));
        if (n > 0) done += (size_t)n;
    }
    return QY_OK;
}

bool qy_storage_starts_with(const qy_storage *store, const char *magic, size_t size) {
    char head[64];
    qy_error ignored;
    return size <= sizeof head && qy_storage_read(store, 0, size, head, &ignored) == QY_OK &&
           memcmp(head, magic, size) == 0;
}

static void end_inflating(void *stream) { inflateEnd(stream); }

static qy_status inflate_into(const qy_storage *packed, int64_t most, qy_arena *scratch,
                              qy_spool *spool, qy_error *err) {
    uint8_t *in, *out;
    z_stream *z;
    QY_NEW(in, scratch, CHUNK, err);
    QY_NEW(out, scratch, CHUNK, err);
    QY_NEW(z, scratch, 1, err);
    if (inflateInit2(z, 16 + MAX_WBITS) != Z_OK) return qy_no_memory(err);
    QY_TRY(qy_arena_defer(scratch, end_inflating, z, err));

    for (int64_t at = 0; spool->size < most;) {
        if (z->avail_in == 0) {
            z->next_in = in;
            z->avail_in = (uInt)QY_MIN(CHUNK, packed->size - at);
            QY_TRY(qy_storage_read(packed, at, z->avail_in, in, err));
            at += z->avail_in;
        }
        z->next_out = out;
        z->avail_out = (uInt)QY_MIN(CHUNK, most - spool->size);
        const int result = inflate(z, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR) return qy_no_memory(err);
        if (result == Z_BUF_ERROR) return cut_short(err);
        if (result != Z_OK && result != Z_STREAM_END)
            return qy_fail(err, QY_INVALID_DATA, "is a damaged gzip file; copy or save it again");
        QY_TRY(qy_spool_append(spool, out, (size_t)(z->next_out - out), err));
        if (result != Z_STREAM_END) continue;
        if (z->avail_in == 0 && at == packed->size) break;
        inflateReset(z); // parallel compressors write several streams in a row
    }
    return QY_OK;
}

qy_status qy_storage_gunzip(const qy_storage *packed, int64_t most, qy_arena *arena,
                            qy_storage *out, qy_error *err) {
    qy_spool *spool;
    QY_TRY(qy_spool_create(arena, &spool, err));
    qy_arena scratch = qy_arena_make(arena->allocator);
    const qy_status status = inflate_into(packed, most, &scratch, spool, err);
    qy_arena_destroy(&scratch);
    *out = qy_spool_storage(spool);
    return status;
}

typedef struct {
    const qy_storage *from;
    qy_spool *to;
    int64_t rows, columns, size;
    uint8_t *tile, *line;
} transposer;

static qy_status transpose_tile(const transposer *t, int64_t top, int64_t left, qy_error *err) {
    const int64_t height = QY_MIN(TILE, t->rows - top), width = QY_MIN(TILE, t->columns - left);
    const int64_t size = t->size;
    for (int64_t r = 0; r < height; r++) {
        const int64_t at = ((top + r) * t->columns + left) * size;
        QY_TRY(qy_storage_read(t->from, at, width * size, t->tile + r * width * size, err));
    }
    for (int64_t c = 0; c < width; c++) {
        for (int64_t r = 0; r < height; r++)
            memcpy(t->line + r * size, t->tile + (r * width + c) * size, size);
        QY_TRY(
            spool_write(t->to, ((left + c) * t->rows + top) * size, t->line, height * size, err));
    }
    return QY_OK;
}

static qy_status transpose_tiles(transposer *t, qy_arena *scratch, qy_error *err) {
    QY_NEW(t->tile, scratch, QY_MIN(TILE, t->rows) * QY_MIN(TILE, t->columns) * t->size, err);
    QY_NEW(t->line, scratch, TILE * t->size, err);
    for (int64_t left = 0; left < t->columns; left += TILE)
        for (int64_t top = 0; top < t->rows; top += TILE) QY_TRY(transpose_tile(t, top, left, err));
    return QY_OK;
}

qy_status qy_storage_transpose(qy_storage *store, int64_t rows, int64_t columns, size_t size,
                               qy_arena *arena, qy_error *err) {
    if (rows <= 1 || columns <= 1) return QY_OK;
    transposer t = {.from = store, .rows = rows, .columns = columns, .size = (int64_t)size};
    QY_TRY(qy_spool_create(arena, &t.to, err));
    qy_arena scratch = qy_arena_make(arena->allocator);
    const qy_status status = transpose_tiles(&t, &scratch, err);
    qy_arena_destroy(&scratch);
    *store = qy_spool_storage(t.to);
    return status;
}
