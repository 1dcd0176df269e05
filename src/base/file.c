// Mapping files, and drafts that a rename turns into files.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

// A path that is wrong is the caller's to mend; a disk that is full or failing is not.
static qy_status fail_by_errno(const char *doing, qy_error *err) {
    const int cause = errno;
    const bool bad_path = cause == ENOENT || cause == ENOTDIR || cause == EISDIR ||
                          cause == EACCES || cause == ELOOP || cause == ENAMETOOLONG ||
                          cause == EROFS;
    qy_error_set(err, "cannot %s: %s", doing, strerror(cause));
    if (cause == ENOMEM) return QY_OUT_OF_MEMORY;
    return bad_path ? QY_INVALID_ARGUMENT : QY_IO_ERROR;
}

static qy_status map_open_file(int fd, qy_arena *arena, qy_bytes *out, qy_blob **blob,
                               qy_error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0) return fail_by_errno("read it", err);
    if (!S_ISREG(info.st_mode))
        return qy_fail(err, QY_INVALID_ARGUMENT, "is %s; name a file",
                       S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    *out = (qy_bytes){(const uint8_t *)"", 0};
    if (info.st_size == 0) return QY_OK;

    *blob = qy_blob_map(arena->allocator, fd, (size_t)info.st_size, QY_IN_USERS_FILE);
    if (!*blob) return errno == ENOMEM ? qy_no_memory(err) : fail_by_errno("read it", err);
    *out = (qy_bytes){(*blob)->data, (*blob)->size};
    return qy_arena_defer(arena, qy_blob_release, *blob, err);
}

qy_status qy_file_map(const char *path, qy_arena *arena, qy_bytes *out, qy_error *err) {
    return qy_file_share(path, arena, out, &(qy_blob *){0}, err);
}

qy_status qy_file_share(const char *path, qy_arena *arena, qy_bytes *out, qy_blob **blob,
                        qy_error *err) {
    *blob = NULL;
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a pipe must not block us
    if (fd < 0) return fail_by_errno("open it", err);
    const qy_status status = map_open_file(fd, arena, out, blob, err);
    close(fd);
    QY_TRY(status);

    static const char lfs[] = "version https://git-lfs";
    if (out->size >= strlen(lfs) && memcmp(out->data, lfs, strlen(lfs)) == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "is a Git LFS pointer, not the file itself; run `git lfs pull`");
    return QY_OK;
}

static void discard(void *thing) {
    const qy_draft *draft = thing;
    if (draft->stream) fclose(draft->stream);
    if (draft->temporary) unlink(draft->temporary);
}

// Renaming over a link, a device or a folder would destroy it, so a link is followed and the others
// are refused.
static qy_status resolve(const char *path, qy_arena *arena, const char **out, qy_error *err) {
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return qy_fail(err, QY_INVALID_ARGUMENT, "is not a regular file; name another output");
    char real[PATH_MAX];
    *out = qy_strdup(arena, realpath(path, real) ? real : path);
    return *out ? QY_OK : qy_no_memory(err);
}

// Not mkstemp, whose files are private whatever the umask says.
static qy_status create_beside(qy_draft *draft, qy_arena *arena, qy_error *err) {
    const char *slash = strrchr(draft->path, '/');
    const int folder = slash ? (int)(slash + 1 - draft->path) : 0;
    for (int attempt = 0;; attempt++) {
        char *name = qy_sprintf(arena, "%.*s" QY_DRAFT_PREFIX "%ld-%d", folder, draft->path,
                                (long)getpid(), attempt);
        if (!name) return qy_no_memory(err);
        draft->stream = fopen(name, "w+xe");
        if (draft->stream) {
            draft->temporary = name;
            return QY_OK;
        }
        if (errno != EEXIST) return fail_by_errno("write there", err);
    }
}

qy_status qy_draft_open(const char *path, qy_arena *arena, qy_draft **out, qy_error *err) {
    qy_draft *draft;
    QY_NEW(draft, arena, 1, err);
    QY_TRY(resolve(path, arena, &draft->path, err));
    QY_TRY(qy_arena_defer(arena, discard, draft, err));
    QY_TRY(create_beside(draft, arena, err));
    struct stat old;
    if (stat(draft->path, &old) == 0) fchmod(fileno(draft->stream), old.st_mode & 0777);
    *out = draft;
    return QY_OK;
}

qy_status qy_draft_attach(qy_draft *draft, const char *path, qy_bytes bytes, qy_arena *arena,
                          qy_error *err) {
    if (bytes.size == 0) return QY_OK;
    const char *name = qy_sprintf(arena, "%s" QY_ATTACHED_SUFFIX, path);
    if (!name) return qy_no_memory(err);
    if (access(name, F_OK) == 0 && access(path, F_OK) != 0)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "its weights would replace %s, which may be another model's; move that",
                       name);
    QY_TRY_AT(qy_draft_open(name, arena, &draft->attached, err), err, "%s", name);
    (void)fwrite(bytes.data, 1, bytes.size, draft->attached->stream);
    return qy_draft_finish(draft->attached, err);
}

qy_status qy_draft_finish(qy_draft *draft, qy_error *err) {
    FILE *stream = draft->stream;
    if (!stream) return QY_OK;
    if (fflush(stream) != 0 || ferror(stream) || fsync(fileno(stream)) != 0)
        return qy_fail(err, QY_IO_ERROR, "cannot write it: %s", strerror(errno));
    draft->stream = NULL;
    return fclose(stream) == 0 ? QY_OK : fail_by_errno("write it", err);
}

qy_status qy_draft_commit(qy_draft *draft, qy_error *err) {
    QY_TRY(qy_draft_finish(draft, err));
    if (draft->attached) {
        unlink(draft->path);
        QY_TRY(qy_draft_commit(draft->attached, err));
    }
    if (rename(draft->temporary, draft->path) != 0) return fail_by_errno("replace it", err);
    draft->temporary = NULL;
    return QY_OK;
}

qy_status qy_file_write(const char *path, qy_bytes bytes, qy_allocator allocator, qy_error *err) {
    qy_arena arena = qy_arena_make(allocator);
    qy_draft *draft;
    qy_status status = qy_draft_open(path, &arena, &draft, err);
    if (status == QY_OK) {
        if (bytes.size) fwrite(bytes.data, 1, bytes.size, draft->stream);
        status = qy_draft_commit(draft, err);
    }
    qy_arena_destroy(&arena);
    return status;
}

bool qy_has_extension(const char *path, const char *extension) {
    const size_t length = strlen(path), tail = strlen(extension);
    return length >= tail && strcasecmp(path + length - tail, extension) == 0;
}
