// What the processes of a data-parallel job tell each other. With one process these do nothing.
#pragma once

#include "ptq/fit.h"

// Makes every process's state that of rank 0.
void qy_broadcast_store(const qy_ranks *ranks, const qy_store *state);

double qy_sum_over_ranks(const qy_ranks *ranks, double value);
bool qy_any_rank(const qy_ranks *ranks, bool value);

// Launches the reduction of a backward pass's gradients and, for moving averages, of the groups'
// extremes.
void qy_emit_all_reduce(qy_program *program, const qy_fit *fit, const qy_run *run);
