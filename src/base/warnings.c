// Collects warnings, each once, up to a limit.
#include "base/warnings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_LINES = 100 }; // more would bury the first

qy_status qy_warn(qy_warnings *warnings, qy_error *err, const char *format, ...) {
    if (!warnings || warnings->lines.count > MOST_LINES) return QY_OK;
    char text[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (int i = 0; i < warnings->lines.count; i++)
        if (strcmp(warnings->lines.at[i], text) == 0) return QY_OK;

    const bool full = warnings->lines.count == MOST_LINES;
    const char *line = full ? "further warnings are left out" : qy_strdup(warnings->arena, text);
    if (!line) return qy_no_memory(err);
    QY_PUSH(warnings->lines, warnings->arena, err, line);
    return QY_OK;
}
