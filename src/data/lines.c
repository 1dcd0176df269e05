// Splits a store into lines, a chunk at a time.
#include "data/lines.h"

#include <string.h>

#include "data/data.h"

static void close_lines(void *lines) { qy_buffer_destroy(&((qy_line_reader *)lines)->line); }

qy_status qy_lines_open(const qy_storage *store, qy_arena *arena, qy_line_reader **out,
                        qy_error *err) {
    qy_line_reader *lines;
    QY_NEW(lines, arena, 1, err);
    lines->store = *store;
    lines->line = qy_buffer_make(arena->allocator);
    qy_lines_rewind(lines);
    *out = lines;
    return qy_arena_defer(arena, close_lines, lines, err);
}

void qy_lines_rewind(qy_line_reader *lines) {
    lines->at = qy_storage_starts_with(&lines->store, "\xEF\xBB\xBF", 3) ? 3 : 0;
    lines->number = 0;
    lines->used = lines->filled = 0;
    lines->after_return = false;
}

static qy_status refill(qy_line_reader *lines, qy_error *err) {
    lines->used = 0;
    lines->filled = (size_t)QY_MIN((int64_t)sizeof lines->chunk - 1, lines->store.size - lines->at);
    QY_TRY(qy_storage_read(&lines->store, lines->at, lines->filled, lines->chunk, err));
    lines->at += (int64_t)lines->filled;
    lines->chunk[lines->filled] = '\0';
    if (strlen(lines->chunk) == lines->filled) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA, "is not UTF-8 text: it holds a zero byte");
}

// Moves what the chunk holds of the current line. Returns whether that reached its end.
static bool take_from_chunk(qy_line_reader *lines) {
    if (lines->after_return && lines->chunk[lines->used] == '\n') lines->used++;
    const char *start = lines->chunk + lines->used;
    const size_t length = strcspn(start, "\r\n");
    qy_buffer_append(&lines->line, start, length);
    const bool ended = start[length] != '\0';
    lines->after_return = start[length] == '\r';
    lines->used += length + ended;
    return ended;
}

qy_status qy_lines_next(qy_line_reader *lines, char **out, qy_error *err) {
    qy_buffer *line = &lines->line;
    line->size = 0;
    lines->number++;
    *out = NULL;
    bool ended = false;
    while (!ended) {
        if (lines->used == lines->filled) QY_TRY(refill(lines, err));
        if (lines->filled == 0) break;
        ended = take_from_chunk(lines);
        QY_TRY(qy_buffer_status(line, err));
        if (line->size > QY_MAX_LINE)
            return qy_fail(err, QY_OVER_LIMIT, "line %" PRId64 " is longer than %d MiB",
                           lines->number, QY_MAX_LINE >> 20);
    }
    if (!ended && line->size == 0) return QY_OK;
    qy_buffer_append(line, "", 1);
    *out = (char *)line->data;
    return qy_buffer_status(line, err);
}

char *qy_trim(char *text) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t", text[length - 1])) length--;
    text[length] = '\0';
    return text;
}
