// What the reader and the writer both know of torch/_export/serde/schema.py.
#pragma once

#include <jansson.h>

#include "graph/builder.h"

// The minor version is that of torch 2.9. Later ones only add to it.
enum { PT2_SCHEMA_MAJOR = 8, PT2_SCHEMA_MINOR = 14 };

// The metadata that holds the call signature, as JSON with these members:
//   call, namedtuples   the trees of arguments and results, as the file had them
//   inputs, outputs     their leaves: a port's name, or the record of a literal
//   sizes, ranges       the expression of each port symbol, and the limits on them
//   channels_last       has a member for each input that came in that memory format
#define PT2_METADATA "pt2.signature"

// Names that are no Python identifiers are kept under this key of the "custom" metadata.
#define PT2_CUSTOM_KEY "quantry"

int pt2_dtype_code(qy_dtype dtype);
bool pt2_dtype_of(const json_t *code, qy_dtype *out);

// The member at a path such as "graph_module.graph.nodes", or NULL.
json_t *pt2_at(const json_t *object, const char *path);
const char *pt2_text(const json_t *object, const char *path); // "" if absent

// Hands a new reference to the arena.
qy_status pt2_own(json_t *json, qy_arena *arena, qy_error *err);
qy_status pt2_parse(qy_bytes text, qy_arena *arena, json_t **out, qy_error *err);
qy_status pt2_print(const json_t *json, qy_arena *arena, qy_bytes *out, qy_error *err);

// Both keep the builder's first error, and yield NULL. The first is for what is valid but beyond
// Quantry or ATen, the second for a damaged file.
#define pt2_refuse(b, ...) qy_builder_fail(b, QY_UNSUPPORTED, __VA_ARGS__)
#define pt2_reject(b, ...) qy_builder_fail(b, QY_INVALID_MODEL, __VA_ARGS__)

// Passes on what an allocation gave, and records a NULL as the builder's error.
void *pt2_got(qy_builder *b, void *memory);
