// Counted arrays, on the heap or mapped from a file.
#include "base/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_LINE = 64 };

static qy_blob *in_memory(qy_allocator own, size_t size) {
    const size_t total = sizeof(qy_blob) + CACHE_LINE + size;
    qy_blob *blob = own.allocate ? own.allocate(own.context, total) : calloc(1, total);
    if (!blob) return NULL;
    if (own.allocate) memset(blob, 0, total);
    uint8_t *end = (uint8_t *)(blob + 1);
    *blob = (qy_blob){end + -(uintptr_t)end % CACHE_LINE, size, QY_IN_MEMORY, 1, own};
    return blob;
}

qy_blob *qy_blob_map(qy_allocator allocator, int file, size_t size, qy_blob_kind kind) {
    void *start = kind == QY_IN_USERS_FILE
                      ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0)
                      : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (start == MAP_FAILED) return NULL;
    qy_blob *blob = in_memory(allocator, 0);
    if (blob) {
        *blob = (qy_blob){start, size, kind, 1, allocator};
    } else {
        munmap(start, size);
        errno = ENOMEM;
    }
    return blob;
}

// Not /tmp, which many systems keep in memory. The disk's room is taken now, since a mapped page
// that finds none is a crash.
static qy_blob *in_temporary_file(qy_allocator allocator, size_t size) {
    const char *folder = getenv("TMPDIR");
    char name[PATH_MAX];
    (void)snprintf(name, sizeof name, "%s/quantry-XXXXXX", folder && *folder ? folder : "/var/tmp");
    const int file = mkstemp(name);
    if (file < 0) return NULL;
    unlink(name);
    const bool has_room = posix_fallocate(file, 0, (off_t)size) == 0;
    qy_blob *blob = has_room ? qy_blob_map(allocator, file, size, QY_IN_TEMPORARY_FILE) : NULL;
    close(file);
    return blob;
}

qy_blob *qy_blob_create(qy_allocator allocator, size_t size, qy_blob_kind kind) {
    qy_blob *blob = kind == QY_IN_MEMORY ? NULL : in_temporary_file(allocator, size);
    return blob ? blob : in_memory(allocator, size);
}

qy_blob *qy_blob_hold(qy_blob *blob) {
    blob->holders++;
    return blob;
}

void qy_blob_release(void *held) {
    qy_blob *blob = held;
    if (!blob || --blob->holders > 0) return;
    if (blob->kind != QY_IN_MEMORY) munmap(blob->data, blob->size);
    if (blob->allocator.allocate)
        blob->allocator.release(blob->allocator.context, blob);
    else
        free(blob);
}

void qy_blob_page_out(const qy_blob *blob, const void *start, size_t size) {
    if (!blob || blob->kind == QY_IN_MEMORY) return;
    const size_t before = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    madvise((uint8_t *)start - before, before + size, MADV_DONTNEED);
}
