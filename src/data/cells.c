// CSV as spreadsheets and scripts write it: any common separator, and numbers in any locale.
#include "data/cells.h"

#include <csv.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/data.h"
#include "data/lines.h"

#define DIGITS "0123456789"

enum { MAX_NUMBER = 128 }; // characters

// The numbers that have one mark, a point or a comma, which is read as the decimal one.
typedef struct {
    int64_t line;     // of the first, or 0
    char example[32]; // its text
    bool sure;        // one of them cannot be a group of thousands
} mark_use;

struct qy_cells {
    qy_lines *lines;
    struct csv_parser parser;
    char separator;
    locale_t c_locale, outer_locale;
    qy_buffer text, starts; // the row's cells, each with a NUL, and a size_t for each
    int count, filled;
    bool complete;
    mark_use marks[2]; // the point and the comma
    bool whole_numbers;
};

// Whether the `length` characters are digits, in threes after the first few: 1,234,567.
static bool is_grouped(const char *text, size_t length) {
    const size_t first = strspn(text, DIGITS);
    if (first < 1 || first > 3 || first >= length || text[0] == '0' || (length - first) % 4 != 0)
        return false;
    for (size_t at = first; at < length; at += 4)
        if (text[at] != text[first] || strspn(text + at + 1, DIGITS) != 3) return false;
    return true;
}

// Copies a number without the signs that typesetting adds.
static bool copy_plainly(const char *text, char *out) {
    static const struct {
        const char *fancy;
        char plain;
    } signs[] = {{"\u2212", '-'}, {"\u00A0", ' '}, {"\u202F", ' '}, {"\u2019", '\''}};
    for (size_t n = 0; n < MAX_NUMBER; n++) {
        out[n] = *text;
        if (*text == '\0') return true;
        size_t length = 1;
        for (size_t i = 0; (unsigned char)*text >= 0x80 && i < QY_COUNT(signs); i++) {
            if (strncmp(text, signs[i].fancy, strlen(signs[i].fancy)) != 0) continue;
            out[n] = signs[i].plain;
            length = strlen(signs[i].fancy);
        }
        text += length;
    }
    return false;
}

// Drops the marks between groups of digits, and makes the decimal mark a point.
static void drop_grouping(char *digits) {
    const size_t first = strspn(digits, DIGITS);
    const char mark = digits[first];
    if (mark != '\0' && strchr(".,' _", mark)) {
        const size_t length =
            strspn(digits, (char[]){mark, '0', '1', '2', '3', '4', '5', '6', '7', '8', '9', '\0'});
        const bool is_decimal = strchr(".,", mark) && !strpbrk(digits + first + 1, ".,");
        if (!is_decimal && is_grouped(digits, length))
            for (size_t at = length - 4; at < length; at -= 4)
                memmove(digits + at, digits + at + 1, strlen(digits + at));
    }
    char *comma = strchr(digits, ',');
    if (comma) *comma = '.';
}

static bool parse_plain(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return end != text && *end == '\0';
}

bool qy_parse_number(const char *text, double *out) {
    if (parse_plain(text, out)) return true;
    *out = strcasecmp(text, "true") == 0;
    if (*out != 0 || strcasecmp(text, "false") == 0) return true;
    char copy[MAX_NUMBER];
    if (!copy_plainly(text, copy)) return false;
    char *number = qy_trim(copy);
    drop_grouping(number + strspn(number, "+-"));
    return parse_plain(number, out);
}

void qy_cells_witness(qy_cells *cells, const char *number) {
    const char *mark = strpbrk(number, ".,");
    cells->whole_numbers |= !mark;
    if (!mark) return;
    const char *second = strpbrk(mark + 1, ".,");
    // After groups of thousands, a different last mark is surely the decimal one.
    if (second && strchr(second, *mark == '.' ? ',' : '.') == NULL) {
        mark = *mark == '.' ? "," : ".";
    } else if (second) {
        mark = strchr(second, *mark == '.' ? ',' : '.');
    }
    mark_use *use = &cells->marks[*mark == ','];
    const char *digits = number + strcspn(number, DIGITS);
    use->sure |= second || !is_grouped(digits, strlen(digits));
    if (use->line > 0) return;
    use->line = cells->lines->number;
    snprintf(use->example, sizeof use->example, "%s", number);
}

qy_status qy_cells_check_marks(const qy_cells *cells, qy_error *err) {
    const mark_use *point = &cells->marks[0], *comma = &cells->marks[1], *doubt = NULL;
    if (comma->line > 0 && point->line > 0)
        return qy_fail(err, QY_INVALID_DATA,
                       "has '%s' on line %" PRId64 " but '%s' on line %" PRId64
                       "; save it with one decimal mark and no thousands separators",
                       point->example, point->line, comma->example, comma->line);
    if (comma->line > 0 && (cells->whole_numbers || cells->separator == ',')) doubt = comma;
    if (point->line > 0 && cells->whole_numbers && cells->separator == ';') doubt = point;
    if (!doubt || doubt->sure) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "line %" PRId64 ": '%s' may have decimals or thousands; save it without "
                   "thousands separators",
                   doubt->line, doubt->example);
}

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

qy_status qy_cells_open(const qy_store *store, qy_arena *arena, qy_cells **out, qy_error *err) {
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
