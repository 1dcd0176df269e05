// Which of a job's samples serve what, and reading them into an executor.
//
// The samples stand in one order, shuffled by the seed. Calibration takes from its front and the
// held-out samples from its back, so the two overlap only where data is scarce.
#pragma once

#include "fit/fit.h"

typedef struct {
    const qy_job *job;
    qy_arena *arena;
    int64_t *order;
    int64_t count, n_calibration;
    uint8_t **states; // by feedback: the float model's state before each sample
    void **inputs;
    int64_t *padded;
    int n_padded;
} qy_samples;

// Reads nothing yet. Borrows the job and the arena.
qy_status qy_samples_order(const qy_job *job, qy_arena *arena, qy_samples *out, qy_error *err);

// Fills inputs[i] with the `count` samples at `which`, the last repeated up to `batch`.
qy_status qy_samples_read(qy_samples *samples, const int64_t *which, int count, int batch,
                          void *const *inputs, qy_error *err);
// The same, into an executor that runs from the graph's inputs.
qy_status qy_samples_load(qy_samples *samples, const int64_t *which, int count, int batch,
                          qy_run *run, qy_error *err);
