// Builds the tree from libyaml's events, so that nesting is limited before it costs anything.
#include "target/yaml.h"

#include <string.h>
#include <yaml.h>

typedef struct {
    qy_arena *arena;
    qy_yaml *root;
    qy_yaml *open[QY_MAX_NESTING];
    int depth;
} tree;

static const char quote_advice[] = "put a pattern in quotes if it starts with * or holds [ ] or :";

static qy_status add(tree *t, qy_yaml_kind kind, const yaml_event_t *event, qy_error *err) {
    qy_yaml *yaml;
    QY_NEW(yaml, t->arena, 1, err);
    *yaml = (qy_yaml){.kind = kind, .line = (int)event->start_mark.line + 1, .text = ""};
    if (kind == QY_YAML_TEXT) {
        yaml->text = qy_strdup(t->arena, (const char *)event->data.scalar.value);
        if (!yaml->text) return qy_no_memory(err);
    }
    if (t->depth > 0) {
        QY_PUSH(t->open[t->depth - 1]->items, t->arena, err, yaml);
    } else if (!t->root) {
        t->root = yaml;
    } else if (kind != QY_YAML_TEXT || *yaml->text) {
        return qy_yaml_fail(err, yaml, "a second document starts here; keep one to a file");
    }
    if (kind == QY_YAML_TEXT) return QY_OK;
    if (t->depth == QY_MAX_NESTING)
        return qy_fail(err, QY_OVER_LIMIT, "line %d: nested more than %d deep", yaml->line,
                       QY_MAX_NESTING);
    t->open[t->depth++] = yaml;
    return QY_OK;
}

static qy_status take(tree *t, const yaml_event_t *event, qy_error *err) {
    switch (event->type) {
    case YAML_SCALAR_EVENT: return add(t, QY_YAML_TEXT, event, err);
    case YAML_SEQUENCE_START_EVENT: return add(t, QY_YAML_LIST, event, err);
    case YAML_MAPPING_START_EVENT: return add(t, QY_YAML_MAP, event, err);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT: t->depth--; return QY_OK;
    case YAML_ALIAS_EVENT:
        return qy_fail(err, QY_INVALID_ARGUMENT, "line %zu: YAML aliases are not read; %s",
                       event->start_mark.line + 1, quote_advice);
    default: return QY_OK;
    }
}

static qy_status explain(const yaml_parser_t *parser, qy_error *err) {
    if (parser->error == YAML_MEMORY_ERROR) return qy_no_memory(err);
    if (parser->error == YAML_READER_ERROR)
        return qy_fail(err, QY_INVALID_ARGUMENT, "byte %zu: %s; save the file as UTF-8 text",
                       parser->problem_offset, parser->problem);
    return qy_fail(
        err, QY_INVALID_ARGUMENT,
        "line %zu: not valid YAML (%s); use plain spaces, not tabs or no-break spaces, and %s",
        parser->problem_mark.line + 1, parser->problem, quote_advice);
}

static qy_status take_all(tree *t, yaml_parser_t *parser, qy_error *err) {
    for (bool ended = false; !ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event)) return explain(parser, err);
        const qy_status status = take(t, &event, err);
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        QY_TRY(status);
    }
    return QY_OK;
}

qy_status qy_yaml_parse(qy_bytes bytes, qy_arena *arena, const qy_yaml **out, qy_error *err) {
    static const qy_yaml empty = {.kind = QY_YAML_MAP, .line = 1, .text = ""};
    *out = &empty;
    if (bytes.size == 0) return QY_OK;
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) return qy_no_memory(err);
    yaml_parser_set_input_string(&parser, bytes.data, bytes.size);
    tree t = {.arena = arena};
    const qy_status status = take_all(&t, &parser, err);
    yaml_parser_delete(&parser);
    if (t.root) *out = t.root;
    return status;
}

int qy_yaml_count(const qy_yaml *list) {
    if (list->kind == QY_YAML_LIST) return list->items.count;
    return list->kind == QY_YAML_MAP || *list->text;
}

const qy_yaml *qy_yaml_item(const qy_yaml *list, int index) {
    return list->kind == QY_YAML_LIST ? list->items.at[index] : list;
}

void qy_yaml_quote(const char *text, qy_buffer *out) {
    qy_buffer_printf(out, "\"");
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == 0x7f)
            qy_buffer_printf(out, "\\x%02x", *c);
        else
            qy_buffer_printf(out, "%s%c", strchr("\"\\", *c) ? "\\" : "", *c);
    }
    qy_buffer_printf(out, "\"");
}

void qy_yaml_print(const qy_yaml *yaml, qy_buffer *out) {
    if (yaml->kind == QY_YAML_TEXT) {
        qy_yaml_quote(yaml->text, out);
        return;
    }
    const bool map = yaml->kind == QY_YAML_MAP;
    qy_buffer_printf(out, map ? "{" : "[");
    for (int i = 0; i < yaml->items.count; i++) {
        if (i > 0) qy_buffer_printf(out, map && i % 2 ? ": " : ", ");
        qy_yaml_print(yaml->items.at[i], out);
    }
    qy_buffer_printf(out, map ? "}" : "]");
}
