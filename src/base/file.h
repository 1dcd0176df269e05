// Files read by mapping and written atomically. Messages give the cause; callers add the path.
#pragma once

#include <stdio.h>

#include "base/blob.h"

// The mapping lasts as long as the arena. Refuses folders, pipes and Git LFS pointers.
qy_status qy_file_map(const char *path, qy_arena *arena, qy_bytes *out, qy_error *err);
// The same, with a blob that can be held for longer. It is NULL for an empty file.
qy_status qy_file_share(const char *path, qy_arena *arena, qy_bytes *out, qy_blob **blob,
                        qy_error *err);

#define QY_DRAFT_PREFIX ".quantry-draft-"
#define QY_ATTACHED_SUFFIX ".data"

// A file under a temporary name beside its path. Unless it is committed, destroying the arena
// removes it, and whatever stood at the path stays as it was.
typedef struct qy_draft {
    FILE *stream; // write errors surface at the commit
    const char *path;
    char *temporary;
    struct qy_draft *attached;
} qy_draft;

qy_status qy_draft_open(const char *path, qy_arena *arena, qy_draft **out, qy_error *err);
// Unless `bytes` is empty, drafts a second file, whose name is `path` and the suffix above. The
// commit removes the old first file before it replaces the second, so no mismatched pair is seen.
qy_status qy_draft_attach(qy_draft *draft, const char *path, qy_bytes bytes, qy_arena *arena,
                          qy_error *err);
// Puts the bytes on the disk. Finishing all of several drafts first makes their commits safe.
qy_status qy_draft_finish(qy_draft *draft, qy_error *err);
qy_status qy_draft_commit(qy_draft *draft, qy_error *err);

qy_status qy_file_write(const char *path, qy_bytes bytes, qy_allocator allocator, qy_error *err);

// Ignores letter case. `extension` includes its dot.
bool qy_has_extension(const char *path, const char *extension);
