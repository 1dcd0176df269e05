// Reads and writes zip archives in memory, and holds their members to the limits.
#include "base/zip.h"

#include <zip.h>

// Deflate cannot shrink by more than this, so a larger claim is refused before it costs memory.
enum { BEST_RATIO = 1100 };
enum { CHUNK = 16 << 10 };

struct qy_zip {
    zip_t *archive;
    zip_source_t *source; // which the archive owns
    qy_arena *arena;
    qy_bytes bytes;
    uint64_t unpacked;
};

static qy_status refuse(zip_error_t *cause, qy_error *err) {
    if (zip_error_code_zip(cause) == ZIP_ER_MEMORY) return qy_no_memory(err);
    return qy_fail(err, QY_INVALID_DATA, "the zip archive is cut or damaged (%s); save it again",
                   zip_error_strerror(cause));
}

// The archive takes over the source, even if it cannot be opened.
static qy_status open_source(zip_source_t *source, int flags, zip_t **out, qy_error *err) {
    if (!source) return qy_no_memory(err);
    zip_error_t cause;
    zip_error_init(&cause);
    *out = zip_open_from_source(source, flags, &cause);
    qy_status status = QY_OK;
    if (!*out) {
        status = refuse(&cause, err);
        zip_source_free(source);
    }
    zip_error_fini(&cause);
    return status;
}

static void discard(void *archive) { zip_discard(archive); }

qy_status qy_zip_open(qy_bytes bytes, qy_arena *arena, qy_zip **out, qy_error *err) {
    qy_zip *zip;
    QY_NEW(zip, arena, 1, err);
    *zip = (qy_zip){.arena = arena, .bytes = bytes};
    zip->source = zip_source_buffer_create(bytes.data, bytes.size, 0, NULL);
    QY_TRY(open_source(zip->source, ZIP_RDONLY, &zip->archive, err));
    *out = zip;
    return qy_arena_defer(arena, discard, zip->archive, err);
}

int64_t qy_zip_count(const qy_zip *zip) { return zip_get_num_entries(zip->archive, 0); }

const char *qy_zip_name(const qy_zip *zip, int64_t index) {
    const char *name = zip_get_name(zip->archive, (zip_uint64_t)index, ZIP_FL_ENC_RAW);
    return name ? name : "";
}

int64_t qy_zip_find(const qy_zip *zip, const char *name) {
    return zip_name_locate(zip->archive, name, ZIP_FL_ENC_RAW);
}

// Asks for one byte more than `size`, because the checksum is tested at the end of the stream.
static qy_status unpack(zip_file_t *file, uint8_t *data, uint64_t size, qy_error *err) {
    uint64_t done = 0;
    for (zip_int64_t got = 1; got > 0 && done <= size; done += (uint64_t)got) {
        got = zip_fread(file, data + done, size + 1 - done);
        if (got < 0) return refuse(zip_file_get_error(file), err);
    }
    if (done == size) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA, "has another size than the archive says; save it again");
}

// libzip does not tell where a member lies, so see where reading it through, for its checksum,
// ends.
static qy_status locate(qy_zip *zip, zip_file_t *file, uint64_t size, qy_bytes *out,
                        qy_error *err) {
    uint8_t chunk[CHUNK];
    uint64_t done = 0;
    zip_int64_t end = 0;
    for (zip_int64_t got; (got = zip_fread(file, chunk, sizeof chunk)) != 0;
         done += (uint64_t)got) {
        if (got < 0) return refuse(zip_file_get_error(file), err);
        end = zip_source_tell(zip->source);
    }
    if (done != size || end < (zip_int64_t)size)
        return qy_fail(err, QY_INVALID_DATA,
                       "has another size than the archive says; save it again");
    *out = (qy_bytes){zip->bytes.data + end - size, size};
    return QY_OK;
}

static qy_status read_member(qy_zip *zip, zip_uint64_t index, qy_bytes *out, qy_error *err) {
    zip_stat_t info;
    if (zip_stat_index(zip->archive, index, 0, &info) != 0)
        return refuse(zip_get_error(zip->archive), err);
    if (info.size / BEST_RATIO > zip->bytes.size)
        return qy_fail(err, QY_INVALID_DATA, "claims more bytes than the archive can hold");
    const bool in_place = info.comp_method == ZIP_CM_STORE && info.size > CHUNK;
    if (!in_place) zip->unpacked += info.size;
    if (zip->unpacked > QY_MAX_UNPACKED)
        return qy_fail(err, QY_OVER_LIMIT, "the archive unpacks to over the limit of %d GiB",
                       (int)(QY_MAX_UNPACKED >> 30));
    uint8_t *data;
    QY_NEW(data, zip->arena, in_place ? 0 : info.size + 1, err);
    zip_file_t *file = zip_fopen_index(zip->archive, index, 0);
    if (!file) return refuse(zip_get_error(zip->archive), err);
    *out = (qy_bytes){data, info.size};
    const qy_status status =
        in_place ? locate(zip, file, info.size, out, err) : unpack(file, data, info.size, err);
    zip_fclose(file);
    return status;
}

qy_status qy_zip_read(qy_zip *zip, int64_t index, qy_bytes *out, qy_error *err) {
    return qy_error_at(err, read_member(zip, (zip_uint64_t)index, out, err), "member '%s'",
                       qy_zip_name(zip, index));
}

bool qy_zip_add(zip_t *archive, const char *name, zip_source_t *source) {
    enum { JANUARY_1980 = 1 << 5 | 1 };
    const zip_int64_t at = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (at < 0) {
        zip_source_free(source);
        return false;
    }
    return zip_set_file_compression(archive, (zip_uint64_t)at, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(archive, (zip_uint64_t)at, 0, JANUARY_1980, 0) == 0;
}

static bool add_member(zip_t *archive, const qy_zip_member *member) {
    const qy_bytes bytes = member->bytes;
    return qy_zip_add(archive, member->name, zip_source_buffer(archive, bytes.data, bytes.size, 0));
}

static qy_status pack(zip_source_t *memory, const qy_zip_member *members, int count, qy_buffer *out,
                      qy_error *err) {
    zip_t *archive;
    zip_source_keep(memory);
    QY_TRY(open_source(memory, ZIP_TRUNCATE, &archive, err));
    bool ok = true;
    for (int i = 0; i < count && ok; i++) ok = add_member(archive, &members[i]);
    if (!ok || zip_close(archive) != 0) {
        qy_error_set(err, "cannot make the zip archive: %s", zip_strerror(archive));
        zip_discard(archive);
        return QY_INTERNAL_ERROR;
    }
    zip_stat_t info;
    if (zip_source_stat(memory, &info) != 0 || zip_source_open(memory) != 0)
        return qy_no_memory(err);
    void *room = qy_buffer_extend(out, info.size);
    ok = room && zip_source_read(memory, room, info.size) == (zip_int64_t)info.size;
    zip_source_close(memory);
    return ok ? QY_OK : qy_no_memory(err);
}

qy_status qy_zip_write(const qy_zip_member *members, int count, qy_buffer *out, qy_error *err) {
    zip_source_t *memory = zip_source_buffer_create(NULL, 0, 0, NULL);
    if (!memory) return qy_no_memory(err);
    const qy_status status = pack(memory, members, count, out, err);
    zip_source_free(memory);
    return status;
}
