// An error is a status and a sentence. The place that finds a fault states the cause and the mend;
// each caller prepends what only it knows: "net.onnx: node 'stem' (Conv): cannot split ...".
#pragma once

#include <inttypes.h>
#include <stdbool.h>

#include "quantry/status.h"

#define QY_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

void qy_error_set(qy_error *err, const char *format, ...) QY_PRINTF(2);
void qy_error_prepend(qy_error *err, const char *format, ...) QY_PRINTF(2);

// Sets the message and yields `status`. A macro, so that static analysis sees which status it is.
#define qy_fail(err, status, ...) (qy_error_set(err, __VA_ARGS__), (status))
#define qy_no_memory(err) qy_fail(err, QY_OUT_OF_MEMORY, "out of memory")

// Yields `status`, after prepending "context: " to the message if it is a failure.
#define qy_error_at(err, status, ...)                                                              \
    __extension__({                                                                                \
        const qy_status located_ = (status);                                                       \
        if (located_ != QY_OK) qy_error_prepend(err, __VA_ARGS__);                                 \
        located_;                                                                                  \
    })

#define QY_TRY(call)                                                                               \
    do {                                                                                           \
        const qy_status tried_ = (call);                                                           \
        if (tried_ != QY_OK) return tried_;                                                        \
    } while (0)

#define QY_TRY_AT(call, err, ...) QY_TRY(qy_error_at(err, call, __VA_ARGS__))
