// Which of a job's samples serve what, and reading them into an executor.
//
// The samples stand in one order, shuffled by the seed. Calibration takes from its front and the
// held-out samples from its back. Where data is scarce the two overlap, but what calibration fits
// closely, it fits to samples that are not held out.
#pragma once

#include "ptq/job.h"

typedef struct {
    const qy_job *job;
    qy_arena *arena;
    int64_t *order;
    int64_t count, n_calibration;
    int64_t n_held;   // out of training, to choose the best step by
    uint8_t **states; // by feedback: the float model's state before each sample
    void **inputs;
    int64_t *padded;
    int n_padded;
} qy_samples;

// Reads nothing yet. Borrows the job and the arena.
qy_status qy_samples_order(const qy_job *job, qy_arena *arena, qy_samples *out, qy_error *err);

// How many of the first samples weights may be fitted to.
static inline int64_t qy_samples_fittable(const qy_samples *samples) {
    return QY_MIN(samples->n_calibration, samples->count - samples->n_held);
}

// Fills inputs[i] with the `count` samples at `which`, the last repeated up to `batch`.
qy_status qy_samples_read(qy_samples *samples, const int64_t *which, int count, int batch,
                          void *const *inputs, qy_error *err);
// The same, into an executor that runs from the graph's inputs.
qy_status qy_samples_load(qy_samples *samples, const int64_t *which, int count, int batch,
                          qy_run *run, qy_error *err);
