// A pass of a planned model over samples, all in float, for observers to gather statistics from.
#pragma once

#include "data/batches.h"
#include "run/run.h"

typedef struct {
    qy_run_config config;                // without a batch or hooks
    qy_batches batches;                  // without a size or inputs, and not yet open
    void (*before_batch)(void *context); // optional; it gets the observers' context
} qy_sweep;

// What the observers have gathered is the host's afterwards.
qy_status qy_sweep_run(qy_sweep *sweep, qy_run_hooks observers, qy_error *err);

// For an observer's `valid` argument.
static inline qy_slot qy_sweep_valid(qy_sweep *sweep, qy_program *program) {
    return QY_MIRROR(program, &sweep->batches.valid, 1, QY_FED);
}
