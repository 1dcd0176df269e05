// A pass of the float model over calibration samples, for whoever watches it.
#pragma once

#include "ptq/fit.h"

typedef struct {
    const char *phase; // for the progress report
    int64_t count;     // the first so many samples
    qy_forward_options onlookers;

    // For the onlookers to read.
    int64_t done; // samples before the current batch
    int valid;    // samples that count in it; the rest only fill it up
} qy_sweep;

qy_status qy_sweep_run(qy_fit *fit, qy_sweep *sweep, qy_error *err);
