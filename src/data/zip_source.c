// The callback through which libzip reads a store.
#include "data/zip_source.h"

#include <errno.h>

static zip_int64_t read_on(qy_zip_cursor *cursor, void *into, zip_uint64_t most) {
    const size_t size = QY_MIN(most, (zip_uint64_t)(cursor->store.size - cursor->position));
    qy_error ignored;
    if (qy_storage_read(&cursor->store, cursor->position, size, into, &ignored) != QY_OK) {
        zip_error_set(&cursor->error, ZIP_ER_READ, EIO);
        return -1;
    }
    cursor->last_read = cursor->position;
    cursor->position += (int64_t)size;
    return (zip_int64_t)size;
}

static zip_int64_t seek(qy_zip_cursor *cursor, void *arguments, zip_uint64_t size) {
    const zip_int64_t to = zip_source_seek_compute_offset(cursor->position, cursor->store.size,
                                                          arguments, size, &cursor->error);
    if (to < 0) return -1;
    cursor->position = to;
    return 0;
}

static zip_int64_t describe(const qy_zip_cursor *cursor, zip_stat_t *about) {
    zip_stat_init(about);
    about->valid = ZIP_STAT_SIZE;
    about->size = (zip_uint64_t)cursor->store.size;
    return sizeof *about;
}

static zip_int64_t serve(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    qy_zip_cursor *cursor = context;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN: cursor->position = 0; return 0;
    case ZIP_SOURCE_READ: return read_on(cursor, data, size);
    case ZIP_SOURCE_SEEK: return seek(cursor, data, size);
    case ZIP_SOURCE_TELL: return cursor->position;
    case ZIP_SOURCE_STAT: return describe(cursor, data);
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&cursor->error, data, size);
    default: return 0; // closing and freeing take no work
    }
}

zip_source_t *qy_zip_source(qy_zip_cursor *cursor) {
    return zip_source_function_create(serve, cursor, &cursor->error);
}
