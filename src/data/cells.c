// CSV as spreadsheets and scripts write it, with any common separator.
#include "data/cells.h"

#include <csv.h>
#include <locale.h>
#include <string.h>

#include "data/lines.h"
#include "data/numbers.h"

struct qy_cells {
    qy_line_reader *lines;
    struct csv_parser parser;
    char separator;
    locale_t c_locale, outer_locale;
    qy_buffer text, starts; // the row's cells, each with a NUL, and a size_t for each
    int count, filled;
    bool complete;
};

static bool has_unquoted(const char *line, char separator) {
    for (bool quoted = false; *line; line++) {
        if (*line == separator && !quoted) return true;
        quoted ^= *line == '"';
    }
    return false;
}

// Spaces part cells only before a number, since a class may be called "Ankle boot".
static bool parts_cells(char *line, char separator) {
    if (separator != ' ') return has_unquoted(line, separator);
    const char *space = strrchr(qy_trim(line), ' ');
    double ignored;
    return space && qy_parse_number(space + 1, &ignored);
}

// The first separator that at least half of the lines have. Commas may be decimal, so come late.
static qy_status find_separator(qy_cells *cells, qy_error *err) {
    static const char separators[] = {'\t', ';', '|', ',', ' '};
    int votes[QY_COUNT(separators)] = {0}, voters = 0;
    while (voters < QY_TELLING_ROWS) {
        char *line;
        QY_TRY(qy_lines_next(cells->lines, &line, err));
        if (!line) break;
        line = qy_trim(line);
        if (*line == '\0' || *line == '#') continue;
        voters++;
        for (size_t i = 0; i < QY_COUNT(separators); i++)
            votes[i] += parts_cells(line, separators[i]);
    }
    size_t best = 0;
    while (best < QY_COUNT(separators) && 2 * votes[best] < voters) best++;
    cells->separator = best < QY_COUNT(separators) ? separators[best] : '\t';
    csv_set_delim(&cells->parser, cells->separator);
    return QY_OK;
}

static void close_cells(void *thing) {
    qy_cells *cells = thing;
    csv_free(&cells->parser);
    qy_buffer_destroy(&cells->text);
    qy_buffer_destroy(&cells->starts);
    uselocale(cells->outer_locale);
    freelocale(cells->c_locale);
}

qy_status qy_cells_open(const qy_storage *store, qy_arena *arena, qy_cells **out, qy_error *err) {
    qy_cells *cells;
    QY_NEW(cells, arena, 1, err);
    cells->text = cells->starts = qy_buffer_make(arena->allocator);
    csv_init(&cells->parser, 0);
    cells->c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!cells->c_locale) return qy_no_memory(err);
    cells->outer_locale = uselocale(cells->c_locale);
    QY_TRY(qy_arena_defer(arena, close_cells, cells, err));
    QY_TRY(qy_lines_open(store, arena, &cells->lines, err));
    QY_TRY(find_separator(cells, err));
    qy_cells_rewind(cells);
    *out = cells;
    return QY_OK;
}

char qy_cells_separator(const qy_cells *cells) { return cells->separator; }

void qy_cells_rewind(qy_cells *cells) { qy_lines_rewind(cells->lines); }

static void on_cell(void *bytes, size_t size, void *context) {
    qy_cells *cells = context;
    if (size == 0 && cells->separator == ' ') return; // columns are aligned by runs of spaces
    const size_t at = cells->text.size;
    qy_buffer_append(&cells->text, bytes, size);
    qy_buffer_append(&cells->text, "", 1);
    if (cells->text.failed) return;
    const char *text = qy_trim((char *)cells->text.data + at);
    const size_t start = (size_t)(text - (char *)cells->text.data);
    qy_buffer_append(&cells->starts, &start, sizeof start);
    cells->count++;
    if (*text) cells->filled = cells->count;
}

static void on_row_end(int terminator, void *context) {
    (void)terminator;
    ((qy_cells *)context)->complete = true;
}

static qy_status parse(qy_cells *cells, const char *text, qy_error *err) {
    const size_t size = strlen(text);
    if (csv_parse(&cells->parser, text, size, on_cell, on_row_end, cells) != size)
        return qy_no_memory(err);
    QY_TRY(qy_buffer_status(&cells->text, err));
    return qy_buffer_status(&cells->starts, err);
}

// Parses the row that starts with `line`, and goes on for as long as a quoted cell does.
static qy_status parse_row(qy_cells *cells, char *line, qy_error *err) {
    const int64_t first = cells->lines->number;
    cells->text.size = cells->starts.size = 0;
    cells->count = 0;
    cells->complete = false;
    while (line && cells->lines->number - first < QY_TELLING_ROWS) {
        QY_TRY(parse(cells, line, err));
        QY_TRY(parse(cells, "\n", err));
        if (cells->complete) return QY_OK;
        QY_TRY(qy_lines_next(cells->lines, &line, err));
    }
    return qy_fail(err, QY_INVALID_DATA, "line %" PRId64 ": a quote is never closed", first);
}

qy_status qy_cells_next(qy_cells *cells, qy_row *out, qy_error *err) {
    cells->filled = 0;
    while (cells->filled == 0) {
        char *line;
        QY_TRY(qy_lines_next(cells->lines, &line, err));
        out->line = cells->lines->number;
        if (!line) break;
        if (line[strspn(line, " \t")] != '\0') QY_TRY(parse_row(cells, line, err));
    }
    out->count = cells->filled;
    return QY_OK;
}

const char *qy_cells_at(const qy_cells *cells, int column) {
    if (column >= cells->filled) return "";
    size_t start;
    memcpy(&start, cells->starts.data + column * sizeof start, sizeof start);
    return (const char *)cells->text.data + start;
}
