// The container: finds the program and the stored tensors in the zip.
#pragma once

#include "base/map.h"
#include "base/zip.h"
#include "formats/pt2/schema.h"

typedef struct {
    qy_arena *arena;
    qy_zip *zip;
    const char *folder; // the one top folder, with its slash
    json_t *program;
    json_t *catalogues[2]; // of weights, and of constants
    qy_map payloads;       // by member; several tensors may be views of one
    qy_map tensors;        // by member and layout, so that tied weights are one constant
} pt2_archive;

qy_status pt2_archive_open(qy_bytes bytes, qy_arena *arena, pt2_archive *archive, qy_error *err);

// The parameter, buffer or tensor constant of that qualified name, as a constant.
qy_value *pt2_archive_tensor(pt2_archive *archive, qy_builder *b, const char *name);

// Where a tensor's elements lie in its storage.
typedef struct {
    qy_shape shape;
    int64_t stride[QY_MAX_RANK], offset;
} pt2_layout;

// False if anything in the tensor's record is symbolic, or beyond the limits.
bool pt2_layout_of(const json_t *record, pt2_layout *out);
// Of the element with this row-major index.
int64_t pt2_position(const pt2_layout *layout, size_t element);
