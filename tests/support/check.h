// cmocka, and assertions on a status that show its message.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

// cmocka's failures jump away, which the static analyzer cannot know.
#ifdef __clang_analyzer__
#undef fail
#define fail() __builtin_trap()
#undef assert_non_null
#define assert_non_null(pointer) ((pointer) ? (void)0 : __builtin_trap())
#endif

#define assert_ok(call, err)                                                                       \
    do {                                                                                           \
        if ((call) != QY_OK) fail_msg("%s", (err)->message);                                       \
    } while (0)

// The call must have ended in `want`, with `words` in its message.
void assert_refused(qy_status got, qy_status want, const qy_error *err, const char *words);
