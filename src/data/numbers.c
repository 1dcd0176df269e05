// Reads numbers, and weighs the evidence on what a table's points and commas mean.
#include "data/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/size.h"
#include "data/lines.h"

#define DIGITS "0123456789"

enum { MAX_NUMBER = 128 }; // characters
enum { POINT, COMMA, NO_MARK };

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
        char accepted[] = DIGITS "?";
        *strchr(accepted, '?') = mark;
        const size_t length = strspn(digits, accepted);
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

// The decimal mark that a number implies. One like 1,234 leaves room for doubt.
static int implied_mark(const char *number, bool *doubtful) {
    const char *digits = number + strcspn(number, DIGITS ".,"), *first = strpbrk(digits, ".,");
    *doubtful = false;
    if (!first) return NO_MARK;
    const int mark = *first == '.' ? POINT : COMMA;
    if (strpbrk(first + 1, ".,")) return !mark; // the first parts thousands
    *doubtful = is_grouped(digits, strlen(digits)) && first == digits + strspn(digits, DIGITS);
    return mark;
}

void qy_notation_learn(qy_notation *notation, const char *number) {
    bool doubtful;
    const int mark = implied_mark(number, &doubtful);
    if (mark != NO_MARK) notation->marks[mark].sure |= !doubtful;
}

bool qy_notation_read(qy_notation *notation, const char *text, int64_t line, double *out) {
    if (!qy_parse_number(text, out)) return false;
    bool doubtful;
    const int mark = implied_mark(text, &doubtful);
    if (mark == NO_MARK) {
        notation->whole_numbers = true;
    } else if (doubtful && notation->marks[!mark].sure) {
        *out = round(*out * 1000);
    } else {
        notation->marks[mark].sure |= !doubtful;
        if (notation->marks[mark].line > 0) return true;
        notation->marks[mark].line = line;
        snprintf(notation->marks[mark].example, sizeof notation->marks[mark].example, "%s", text);
    }
    return true;
}

qy_status qy_notation_check(const qy_notation *n, char separator, qy_error *err) {
    if (n->marks[POINT].line > 0 && n->marks[COMMA].line > 0)
        return qy_fail(err, QY_INVALID_DATA,
                       "has '%s' on line %" PRId64 " but '%s' on line %" PRId64
                       "; save it with one decimal mark and no thousands separators",
                       n->marks[POINT].example, n->marks[POINT].line, n->marks[COMMA].example,
                       n->marks[COMMA].line);
    // Numbers that all have three decimals were printed so, unless some have none at all.
    const int mark = n->marks[COMMA].line > 0 ? COMMA : POINT;
    const bool may_group =
        mark == COMMA ? n->whole_numbers || separator == ',' : n->whole_numbers && separator == ';';
    if (n->marks[mark].line == 0 || n->marks[mark].sure || !may_group) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "line %" PRId64 ": '%s' may have decimals or thousands; save it without "
                   "thousands separators",
                   n->marks[mark].line, n->marks[mark].example);
}
