// The lines of a UTF-8 text, one at a time, however they end.
#pragma once

#include "data/storage.h"

typedef struct {
    qy_storage store;
    qy_buffer line;
    int64_t number; // of the latest line, from 1
    int64_t at;     // in the store, after what the chunk holds
    char chunk[64 << 10];
    size_t used, filled;
    bool after_return; // a line feed now belongs to the line before
} qy_line_reader;

qy_status qy_lines_open(const qy_storage *store, qy_arena *arena, qy_line_reader **out,
                        qy_error *err);
void qy_lines_rewind(qy_line_reader *lines);
// Gives the next line without its end, or NULL after the last. The caller may change it.
qy_status qy_lines_next(qy_line_reader *lines, char **out, qy_error *err);

// Cuts off spaces and tabs at both ends.
char *qy_trim(char *text);
