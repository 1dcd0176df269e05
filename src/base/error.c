// Sets and extends the sentence of an error, without allocating.
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void qy_error_set(qy_error *err, const char *format, ...) {
    qy_error next; // an argument may be the old message
    va_list args;
    va_start(args, format);
    vsnprintf(next.message, sizeof next.message, format, args);
    va_end(args);
    memcpy(err->message, next.message, strlen(next.message) + 1);
}

// The context is capped, so that a long name cannot push the cause off the end.
void qy_error_prepend(qy_error *err, const char *format, ...) {
    char context[sizeof err->message / 3];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    qy_error_set(err, "%s: %s", context, err->message);
}
