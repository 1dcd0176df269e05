// Loads the MPI module when the environment shows a launcher.
#include "ranks.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE 5 // seconds

static bool is_one_of_several(void) {
    // Open MPI's mpirun, and the launchers of MPICH's family. PMIx gives no size, but Slurm does.
    const char *tasks = getenv("PMIX_RANK") ? getenv("SLURM_STEP_NUM_TASKS") : NULL;
    if (tasks && strtol(tasks, NULL, 10) > 1) return true;
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const char *size = getenv(sizes[i]);
        if (size && strtol(size, NULL, 10) > 1) return true;
    }
    return false;
}

qy_status ranks_join(ranks *out, qy_error *err) {
    if (!is_one_of_several()) return QY_OK;
    // The command's run path leads to it. Open MPI's own plug-ins need its symbols to be global.
    void *module = dlopen(MPI_MODULE_FILE, RTLD_NOW | RTLD_GLOBAL);
    out->mpi = module ? dlsym(module, "quantry_mpi") : NULL;
    if (!out->mpi) {
        snprintf(err->message, sizeof err->message,
                 "cannot train on several ranks (%s); build Quantry with libopenmpi-dev installed, "
                 "or start one process",
                 dlerror());
        return QY_UNSUPPORTED;
    }
    out->mpi->join(&out->rank, &out->count);
    return QY_OK;
}

void ranks_defer_to_first(const ranks *r) {
    if (r->rank == 0) return;
    signal(SIGTERM, SIG_DFL);
    sleep(PATIENCE);
}

void ranks_leave(const ranks *r, int exit_status) {
    if (!r->mpi) return;
    if (exit_status == EXIT_SUCCESS)
        r->mpi->leave();
    else
        r->mpi->abort(exit_status);
}
