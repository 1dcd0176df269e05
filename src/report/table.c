// Collects cells, measures the columns, and pads.
#include "report/table.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "report/harmless.h"

// One very long name overflows its own row rather than widen every other.
#define WIDEST_COLUMN 72

qy_table qy_table_make(const char *alignment, qy_allocator allocator) {
    return (qy_table){.alignment = alignment, .cells = qy_buffer_make(allocator)};
}

void qy_cell(qy_table *table, const char *format, ...) {
    char cell[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell, sizeof cell, format, arguments);
    va_end(arguments);
    qy_mend_line(cell);
    qy_buffer_append(&table->cells, cell, strlen(cell) + 1);
}

void qy_cells(qy_table *table, const char *const *cells) {
    for (int i = 0; table->alignment[i]; i++) qy_cell(table, "%s", cells[i] ? cells[i] : "");
}

static int characters(const char *text) {
    int count = 0;
    for (; *text; text++) count += (*text & 0xC0) != 0x80;
    return count;
}

static void print_rows(const qy_table *table, qy_buffer *out) {
    const int columns = (int)strlen(table->alignment);
    const char *first = qy_buffer_text(&table->cells), *end = first + table->cells.size;
    int widths[QY_MAX_COLUMNS] = {0}, column = 0;
    for (const char *cell = first; cell < end; cell += strlen(cell) + 1) {
        if (characters(cell) <= WIDEST_COLUMN)
            widths[column] = QY_MAX(widths[column], characters(cell));
        if (++column == columns) column = 0;
    }
    int owed = 0; // spaces, which are only written when something follows them
    column = 0;
    for (const char *cell = first; cell < end; cell += strlen(cell) + 1) {
        const int padding = QY_MAX(widths[column] - characters(cell), 0);
        const bool to_the_right = table->alignment[column] == 'r';
        owed += 2 + (to_the_right ? padding : 0);
        if (cell[0]) {
            qy_buffer_printf(out, "%*s%s", owed, "", cell);
            owed = 0;
        }
        owed += to_the_right ? 0 : padding;
        if (++column < columns) continue;
        qy_buffer_printf(out, "\n");
        column = owed = 0;
    }
}

void qy_table_finish(qy_table *table, qy_buffer *out) {
    if (table->cells.failed)
        out->failed = true;
    else
        print_rows(table, out);
    qy_buffer_destroy(&table->cells);
}
