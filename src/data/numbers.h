// Numbers as any locale writes them: with a decimal point or comma, and digits in groups.
#pragma once

#include <stdint.h>

#include "base/error.h"

// Takes a lone point or comma for the decimal mark. Also takes TRUE and FALSE. Needs the C locale.
bool qy_parse_number(const char *text, double *out);

// "1,234" is one of two numbers, and only the rest of the table can tell which. This is what the
// table has shown so far; start it as zeros.
typedef struct {
    struct {
        bool sure;        // it was seen where it cannot part thousands
        int64_t line;     // where it was first read as the decimal mark, or 0
        char example[32]; // that number
    } marks[2];           // the point and the comma
    bool whole_numbers;
} qy_notation;

// Takes note of a number before the table is read.
void qy_notation_learn(qy_notation *notation, const char *number);
bool qy_notation_read(qy_notation *notation, const char *text, int64_t line, double *out);
// Refuses a table whose numbers may not have been read as they were meant.
qy_status qy_notation_check(const qy_notation *n, char separator, qy_error *err);
