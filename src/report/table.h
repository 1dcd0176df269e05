// Columns of text, aligned for a terminal. Like a buffer, a table reports failure once, at the end.
#pragma once

#include "base/buffer.h"

#define QY_MAX_COLUMNS 8

typedef struct {
    const char *alignment; // an 'l' or an 'r' for each column
    qy_buffer cells;       // each ends in a NUL
} qy_table;

qy_table qy_table_make(const char *alignment, qy_allocator allocator);
// Adds the next cell, row by row, and makes it harmless.
void qy_cell(qy_table *table, const char *format, ...) QY_PRINTF(2);
// Adds a whole row.
void qy_cells(qy_table *table, const char *const *cells);
#define QY_CELLS(table, ...) qy_cells(table, (const char *[QY_MAX_COLUMNS]){__VA_ARGS__})
// Appends the rows to `out`, indented, and destroys the table.
void qy_table_finish(qy_table *table, qy_buffer *out);
