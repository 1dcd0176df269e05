// The rows and cells of a CSV text, through libcsv, and the numbers in them.
#pragma once

#include "data/store.h"

// How many rows show what a table is like.
#define QY_TELLING_ROWS 64

typedef struct qy_cells qy_cells;

typedef struct {
    int64_t line;
    int count; // up to the last cell that holds anything; 0 after the last row
} qy_row;

// Finds the separator. Until the arena is destroyed, this thread reads numbers in the C locale.
qy_status qy_cells_open(const qy_store *store, qy_arena *arena, qy_cells **out, qy_error *err);
void qy_cells_rewind(qy_cells *cells);
// Moves to the next row that holds anything.
qy_status qy_cells_next(qy_cells *cells, qy_row *out, qy_error *err);
// Of the current row, trimmed; empty past its end.
const char *qy_cells_at(const qy_cells *cells, int column);

// Takes a decimal point or comma, digits in groups, and TRUE and FALSE.
bool qy_parse_number(const char *text, double *out);

// "1,234" is one of two numbers, and only the rest of the table can tell which. Show this every
// cell that is read as a number, and then ask whether each was read as it was meant.
void qy_cells_witness(qy_cells *cells, const char *number);
qy_status qy_cells_check_marks(const qy_cells *cells, qy_error *err);
