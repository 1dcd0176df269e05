// How long work tells its caller where it stands, and is asked to stop.
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    const char *phase; // "calibrating", "training", "scoring"...
    int64_t done, total;
    double loss, rate; // of training, smoothed, and the learning rate; NAN in other phases
} qy_tick;

typedef struct {
    bool (*tick)(void *context, const qy_tick *tick); // optional; false asks to stop
    void *context;
} qy_progress;

// These return QY_INTERRUPTED when asked to stop.
qy_status qy_progress_tick(const qy_progress *progress, const qy_tick *tick, qy_error *err);
qy_status qy_progress_report(const qy_progress *progress, const char *phase, int64_t done,
                             int64_t total, qy_error *err);
