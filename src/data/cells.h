// The rows and cells of a CSV text, through libcsv.
#pragma once

#include "data/storage.h"

// How many rows show what a table is like.
#define QY_TELLING_ROWS 64

typedef struct qy_cells qy_cells;

typedef struct {
    int64_t line;
    int count; // up to the last cell that holds anything; 0 after the last row
} qy_row;

// Finds the separator. Until the arena is destroyed, this thread reads numbers in the C locale.
qy_status qy_cells_open(const qy_storage *store, qy_arena *arena, qy_cells **out, qy_error *err);
char qy_cells_separator(const qy_cells *cells);
void qy_cells_rewind(qy_cells *cells);
// Moves to the next row that holds anything.
qy_status qy_cells_next(qy_cells *cells, qy_row *out, qy_error *err);
// Of the current row, trimmed; empty past its end.
const char *qy_cells_at(const qy_cells *cells, int column);
