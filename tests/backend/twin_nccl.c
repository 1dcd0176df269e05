// NCCL for the twin, over the MPI that the command has started. As in NCCL, a group's reductions
// take effect only at its end, and all ranks must hold one id.
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

// These are nccl.h's.
enum { SUCCESS = 0, INVALID_ARGUMENT = 4, SUM = 0, MAX = 2, FLOAT32 = 7, FLOAT64 = 8 };
typedef struct {
    char internal[128];
} unique_id;

typedef struct {
    void *values;
    int count, type, operation;
} reduction;

static struct {
    bool grouping;
    int count;
    reduction waiting[1024];
} communicator;

int ncclGetUniqueId(unique_id *id) {
    for (size_t i = 0; i < sizeof *id; i++) id->internal[i] = (char)(255 - 2 * i);
    return SUCCESS;
}

int ncclCommInitRank(void **out, int count, unique_id id, int rank) {
    unique_id given;
    int true_rank, true_count;
    ncclGetUniqueId(&given);
    MPI_Comm_rank(MPI_COMM_WORLD, &true_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &true_count);
    *out = &communicator;
    const bool fits = rank == true_rank && count == true_count && !memcmp(&id, &given, sizeof id);
    return fits ? SUCCESS : INVALID_ARGUMENT;
}

int ncclGroupStart(void) {
    communicator.grouping = true;
    return SUCCESS;
}

int ncclGroupEnd(void) {
    for (const reduction *r = communicator.waiting; r < communicator.waiting + communicator.count;
         r++)
        MPI_Allreduce(MPI_IN_PLACE, r->values, r->count,
                      r->type == FLOAT64 ? MPI_DOUBLE : MPI_FLOAT,
                      r->operation == MAX ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
    communicator.grouping = false;
    communicator.count = 0;
    return SUCCESS;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, void *own,
                  void *stream) {
    (void)stream;
    const bool is_known =
        (type == FLOAT32 || type == FLOAT64) && (operation == SUM || operation == MAX);
    const bool has_room =
        communicator.count < (int)(sizeof communicator.waiting / sizeof(reduction));
    if (from != to || own != &communicator || !is_known || !has_room) return INVALID_ARGUMENT;
    communicator.waiting[communicator.count++] = (reduction){to, (int)count, type, operation};
    return communicator.grouping ? SUCCESS : ncclGroupEnd();
}

const char *ncclGetErrorString(int status) {
    return status == SUCCESS ? "no error" : "invalid argument";
}
