#include "train/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"

typedef struct {
    char magic[8];
    uint32_t version, identity_size;
    uint64_t section_sizes[QY_CHECKPOINT_SECTIONS];
} header;

static const char magic[8] = {'Q', 'U', 'A', 'N', 'T', 'R', 'Y', 'C'};

static qy_status make_folders(const char *folder, qy_arena *arena, qy_error *err) {
    char *path = qy_sprintf(arena, "%s/", folder);
    if (!path) return qy_no_memory(err);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777); // whether all went well shows when the folder is opened
        *slash = '/';
    }
    DIR *entries = opendir(folder);
    if (!entries)
        return qy_fail(err, QY_INVALID_ARGUMENT, "%s: cannot keep checkpoints there: %s", folder,
                       strerror(errno));
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
        if (strncmp(entry->d_name, QY_DRAFT_PREFIX, strlen(QY_DRAFT_PREFIX)) == 0)
            unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
    return QY_OK;
}

qy_status qy_checkpoint_open(qy_checkpoint *c, const char *folder, bool resume, qy_arena *arena,
                             qy_warnings *warnings, bool *found, qy_error *err) {
    QY_TRY(make_folders(folder, arena, err));
    c->allocator = arena->allocator;
    c->path = qy_sprintf(arena, "%s/checkpoint", folder);
    const char *aside = qy_sprintf(arena, "%s/checkpoint.previous", folder);
    if (!c->path || !aside) return qy_no_memory(err);
    *found = access(c->path, F_OK) == 0;
    if (!*found || resume) return QY_OK;
    *found = false;
    if (rename(c->path, aside) != 0)
        return qy_fail(err, QY_IO_ERROR, "%s: cannot set it aside: %s", c->path, strerror(errno));
    return qy_warn(warnings, err, "starting afresh without --resume; the old checkpoint is now %s",
                   aside);
}

static void put(FILE *stream, uLong *crc, const void *data, size_t size) {
    fwrite(data, 1, size, stream);
    *crc = crc32_z(*crc, data, size);
}

static qy_status save(const qy_checkpoint *c, qy_arena *scratch, qy_error *err) {
    header head = {.version = QY_CHECKPOINT_VERSION,
                   .identity_size = (uint32_t)strlen(c->identity)};
    memcpy(head.magic, magic, sizeof magic);
    for (int i = 0; i < QY_CHECKPOINT_SECTIONS; i++) head.section_sizes[i] = c->sections[i]->size;
    qy_draft *draft;
    QY_TRY(qy_draft_open(c->path, scratch, &draft, err));
    uLong crc = 0;
    put(draft->stream, &crc, &head, sizeof head);
    put(draft->stream, &crc, c->identity, head.identity_size);
    for (int i = 0; i < QY_CHECKPOINT_SECTIONS; i++) {
        const qy_store *state = c->sections[i];
        for (int k = 0; k < state->spans.count; k++)
            put(draft->stream, &crc, state->spans.at[k].data, state->spans.at[k].size);
    }
    fwrite(&(uint32_t){(uint32_t)crc}, sizeof(uint32_t), 1, draft->stream);
    return qy_draft_commit(draft, err);
}

qy_status qy_checkpoint_save(const qy_checkpoint *c, qy_error *err) {
    qy_arena scratch = qy_arena_make(c->allocator);
    const qy_status status = save(c, &scratch, err);
    qy_arena_destroy(&scratch);
    return qy_error_at(err, status, "%s", c->path);
}

static int line_length(qy_bytes text) {
    const uint8_t *end = memchr(text.data, '\n', text.size);
    return (int)QY_MIN(end ? (size_t)(end - text.data) : text.size, 200);
}

// Lines that a later release adds at the end are not asked of older files.
static qy_status check_identity(qy_bytes saved, const char *identity, qy_error *err) {
    qy_bytes ours = {(const uint8_t *)identity, strlen(identity)};
    while (saved.size > 0) {
        const int theirs = line_length(saved), length = line_length(ours);
        if (theirs != length || memcmp(saved.data, ours.data, (size_t)length) != 0)
            return qy_fail(err, QY_INVALID_DATA,
                           "is of another run: it has %.*s where this one has %.*s; repeat that "
                           "run's command, or choose another folder",
                           theirs, (const char *)saved.data, length, (const char *)ours.data);
        const size_t taken = QY_MIN((size_t)length + 1, QY_MIN(saved.size, ours.size));
        if (taken == 0) return qy_fail(err, QY_INVALID_DATA, "is of another run");
        saved = (qy_bytes){saved.data + taken, saved.size - taken};
        ours = (qy_bytes){ours.data + taken, ours.size - taken};
    }
    return QY_OK;
}

qy_status qy_checkpoint_read(const qy_checkpoint *c, qy_bytes bytes, qy_error *err) {
    header head;
    uint32_t crc;
    if (bytes.size < sizeof head + sizeof crc || memcmp(bytes.data, magic, sizeof magic) != 0)
        return qy_fail(err, QY_INVALID_DATA,
                       "is cut or is not a checkpoint; remove it to start afresh");
    bytes.size -= sizeof crc;
    memcpy(&head, bytes.data, sizeof head);
    memcpy(&crc, bytes.data + bytes.size, sizeof crc);
    if (crc != crc32_z(0, bytes.data, bytes.size) || head.identity_size > bytes.size - sizeof head)
        return qy_fail(err, QY_INVALID_DATA,
                       "is damaged (its checksum is wrong); remove it to start afresh");
    if (head.version != QY_CHECKPOINT_VERSION)
        return qy_fail(err, QY_INVALID_DATA,
                       "has version %u, and this Quantry reads up to %d; upgrade Quantry",
                       head.version, QY_CHECKPOINT_VERSION);
    QY_TRY(
        check_identity((qy_bytes){bytes.data + sizeof head, head.identity_size}, c->identity, err));

    size_t at = sizeof head + head.identity_size, expected = at;
    bool alike = true;
    for (int i = 0; i < QY_CHECKPOINT_SECTIONS; expected += c->sections[i++]->size)
        alike &= head.section_sizes[i] == c->sections[i]->size;
    if (!alike || expected != bytes.size)
        return qy_fail(err, QY_INVALID_DATA,
                       "holds the state of another model; choose another folder");
    for (int i = 0; i < QY_CHECKPOINT_SECTIONS; at += c->sections[i++]->size)
        qy_store_load(c->sections[i], bytes.data + at);
    return QY_OK;
}

qy_status qy_checkpoint_load(const qy_checkpoint *c, qy_error *err) {
    qy_arena scratch = qy_arena_make(c->allocator);
    qy_bytes bytes;
    qy_status status = qy_file_map(c->path, &scratch, &bytes, err);
    if (status == QY_OK) status = qy_checkpoint_read(c, bytes, err);
    qy_arena_destroy(&scratch);
    return qy_error_at(err, status, "%s", c->path);
}
