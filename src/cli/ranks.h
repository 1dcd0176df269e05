// This process's place in a job that mpirun, or the like, has started.
#pragma once

#include "mpi/module.h"

// All zeros is a process on its own.
typedef struct {
    const mpi_module *mpi;
    int rank, count;
} ranks;

// Does nothing unless the launcher has started several processes.
qy_status ranks_join(ranks *out, qy_error *err);

// Call before reporting a failure. All ranks usually meet the same one, and rank 0 should be the
// one to say so, after it has saved its checkpoint; so the others wait a while to be ended by it.
void ranks_defer_to_first(const ranks *r);

// A failure ends all ranks, since the others may be waiting for this one.
void ranks_leave(const ranks *r, int exit_status);
