// MPI's default error handler ends the whole job, which is what a lost rank calls for.
#include "module.h"

#include <limits.h>
#include <mpi.h>

static void join(int *rank, int *count) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, count);
}

static void reduce(void *context, qy_reduction reduction, void *values, size_t count) {
    (void)context;
    const bool doubles = reduction == QY_SUM_DOUBLES;
    const size_t size = doubles ? sizeof(double) : sizeof(float);
    for (size_t done = 0; done < count; done += INT_MAX) {
        const int part = count - done < INT_MAX ? (int)(count - done) : INT_MAX;
        MPI_Allreduce(MPI_IN_PLACE, (char *)values + done * size, part,
                      doubles ? MPI_DOUBLE : MPI_FLOAT,
                      reduction == QY_MAX_FLOATS ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
    }
}

static void leave(void) { MPI_Finalize(); }

static void abort_all(int exit_status) { MPI_Abort(MPI_COMM_WORLD, exit_status); }

const mpi_module quantry_mpi = {join, reduce, leave, abort_all};
