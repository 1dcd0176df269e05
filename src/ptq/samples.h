// Which of a job's samples serve what, and reading them into an executor.
//
// The samples stand in one order, shuffled by the seed. Calibration takes from its front and the
// held-out samples from its back. Where data is scarce the two overlap, but what calibration fits
// closely, it fits to samples that are not held out. The last of calibration's samples count for
// the ranges and for nothing else, so they can judge its methods.
#pragma once

#include "data/batches.h"
#include "ptq/job.h"

typedef struct {
    const qy_job *job;
    int64_t *order;
    int64_t count, n_calibration;
    int64_t n_judging;
    int64_t n_held;          // out of training, to choose the best step by
    qy_sample_source source; // see qy_prepare_states
} qy_samples;

// Reads nothing yet. Borrows the job.
qy_status qy_samples_order(const qy_job *job, qy_arena *arena, qy_samples *out, qy_error *err);

// How many of the first samples weights may be fitted to.
static inline int64_t qy_samples_fittable(const qy_samples *samples) {
    return QY_MIN(samples->n_calibration - samples->n_judging, samples->count - samples->n_held);
}

size_t qy_state_size(const qy_job *job, int feedback); // in bytes

// For prepared samples: those from place `first` in their order on, read into a run's inputs.
qy_batches qy_samples_batches(const qy_samples *samples, int64_t first, int64_t count, int size,
                              qy_run *run);
// Reads them into memory instead, where they are numbered from 0.
qy_status qy_samples_cache(const qy_samples *samples, int64_t first, int count, qy_arena *arena,
                           qy_cached_input **out, qy_error *err);
