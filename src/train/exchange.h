// What the processes of a data-parallel job tell each other. With one process these do nothing.
#pragma once

#include "ptq/fit.h"

// Makes every process's state that of rank 0.
void qy_broadcast_store(const qy_ranks *ranks, const qy_store *state);

double qy_sum_over_ranks(const qy_ranks *ranks, double value);
bool qy_any_rank(const qy_ranks *ranks, bool value);

// What a step found, over the whole batch.
typedef struct {
    qy_group_trace *groups;
    const float **scale_grads; // by encoding; NULL where there are none
    float *message;            // everything in one piece, for one round trip
    size_t length;
} qy_findings;

qy_status qy_findings_create(const qy_fit *fit, const qy_run *run, qy_arena *arena,
                             qy_findings *out, qy_error *err);
// Also sums the run's parameter gradients, in place.
void qy_findings_gather(const qy_fit *fit, const qy_run *run, qy_findings *findings);
