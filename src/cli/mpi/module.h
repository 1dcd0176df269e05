// What the command needs of MPI. It is a module of its own, so that a command which mpirun did not
// start neither loads MPI nor needs it installed.
#pragma once

#include "quantry/quantry.h"

#define MPI_MODULE_FILE "libquantry-mpi.so"

typedef struct {
    void (*join)(int *rank, int *count);
    qy_reduce_callback *reduce;
    void (*leave)(void);
    void (*abort)(int exit_status); // ends every rank
} mpi_module;

QY_API extern const mpi_module quantry_mpi;
