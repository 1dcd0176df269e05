// Sentences for the user about work that went on regardless.
#pragma once

#include "base/arena.h"

typedef struct {
    qy_arena *arena;
    QY_LIST(const char *) lines;
} qy_warnings;

// Adds a line unless it is there already. `warnings` may be NULL, for work that nobody watches.
qy_status qy_warn(qy_warnings *warnings, qy_error *err, const char *format, ...) QY_PRINTF(3);
