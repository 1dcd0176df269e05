// Zip archives in memory, through libzip: the container of .npz and .pt2 files.
#pragma once

#include "base/buffer.h"

typedef struct qy_zip qy_zip;

// `bytes` must outlast the arena, which owns the archive and all that is read from it.
qy_status qy_zip_open(qy_bytes bytes, qy_arena *arena, qy_zip **out, qy_error *err);
int64_t qy_zip_count(const qy_zip *zip);
const char *qy_zip_name(const qy_zip *zip, int64_t index);
int64_t qy_zip_find(const qy_zip *zip, const char *name); // -1 if absent
// A large member that is not compressed stays in the archive's bytes, at any alignment.
qy_status qy_zip_read(qy_zip *zip, int64_t index, qy_bytes *out, qy_error *err);

// Adds a member, stored uncompressed and undated, so that the same members give the same bytes.
// Takes over `source`; NULL stands for a failure to make it.
struct zip;
struct zip_source;
bool qy_zip_add(struct zip *archive, const char *name, struct zip_source *source);

typedef struct {
    const char *name;
    qy_bytes bytes;
} qy_zip_member;

qy_status qy_zip_write(const qy_zip_member *members, int count, qy_buffer *out, qy_error *err);
