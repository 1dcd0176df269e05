// The part of YAML that target files and recipes use, as a tree that remembers its lines.
#pragma once

#include "base/buffer.h"

typedef enum { QY_YAML_TEXT, QY_YAML_LIST, QY_YAML_MAP } qy_yaml_kind;

typedef struct qy_yaml {
    qy_yaml_kind kind;
    int line;
    const char *text;                // "" unless it is text
    QY_LIST(struct qy_yaml *) items; // a map's keys and values take turns
} qy_yaml;

// An empty file gives an empty map. Messages start with the line.
qy_status qy_yaml_parse(qy_bytes bytes, qy_arena *arena, const qy_yaml **out, qy_error *err);

// Wherever a list is expected, a single item will do.
int qy_yaml_count(const qy_yaml *list);
const qy_yaml *qy_yaml_item(const qy_yaml *list, int index);

// On one line, with every text quoted.
void qy_yaml_print(const qy_yaml *yaml, qy_buffer *out);
void qy_yaml_quote(const char *text, qy_buffer *out);

// Fails with a message about the line of `yaml`.
#define qy_yaml_fail(err, yaml, ...)                                                               \
    qy_error_at(err, qy_fail(err, QY_INVALID_ARGUMENT, __VA_ARGS__), "line %d", (yaml)->line)
