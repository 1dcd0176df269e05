// How many steps a run takes, and on which samples.
#pragma once

#include "ptq/fit.h"

typedef struct {
    const qy_fit *fit;
    int batch; // samples in a step, over all processes
    int share; // of them, this process's
    int64_t steps;
    int64_t n_train, n_held; // the front and the back of the samples' order
    int64_t *shuffled;       // the training samples, as `epoch` has them
    int64_t epoch;
} qy_schedule;

qy_status qy_schedule_make(const qy_fit *fit, qy_arena *arena, qy_schedule *out, qy_error *err);

// This process's `share` samples for a step, which depend on the seed and the step alone. They last
// until the next call.
const int64_t *qy_schedule_batch(qy_schedule *schedule, int64_t step);
