// Reductions over ranks, by NCCL. One GPU needs none of it, so it is loaded only when several ranks
// train, and the few things that are used of nccl.h are declared here. NCCL 2 keeps them fixed.
#pragma once

#include <dlfcn.h>

#include "backend/cuda/core.cuh"

enum class nccl_type { f32 = 7, f64 = 8 };
enum class nccl_operation { sum = 0, max = 2 };

struct nccl_id {
    uint8_t bytes[128];
};

struct nccl {
    int (*GetUniqueId)(nccl_id *id);
    int (*CommInitRank)(void **communicator, int count, nccl_id id, int rank);
    int (*GroupStart)();
    int (*GroupEnd)();
    int (*AllReduce)(const void *from, void *to, size_t count, nccl_type type,
                     nccl_operation operation, void *communicator, void *stream);
    const char *(*GetErrorString)(int status);
    void *communicator;

    qy_status check(int status, qy_error *err) const {
        if (status == 0) return QY_OK;
        return qy_fail(err, QY_UNSUPPORTED,
                       "NCCL reports: %s; each rank needs a GPU of its own, and NCCL_DEBUG=WARN "
                       "says more",
                       GetErrorString(status));
    }
};

template <class F> bool find_function(void *library, const char *name, F **out) {
    *out = reinterpret_cast<F *>(dlsym(library, name));
    return *out != nullptr;
}

static qy_status nccl_load(nccl *n, qy_error *err) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
#define FIND(name) find_function(library, "nccl" #name, &n->name)
    if (library && FIND(GetUniqueId) && FIND(CommInitRank) && FIND(GroupStart) && FIND(GroupEnd) &&
        FIND(AllReduce) && FIND(GetErrorString))
        return QY_OK;
#undef FIND
    return qy_fail(err, QY_UNSUPPORTED,
                   "several ranks on GPUs need NCCL (%s); install it, or start one process",
                   dlerror());
}

// All ranks call this together, each with its GPU as the current one. Rank 0's id reaches the
// others as a sum to which they add nothing.
//
// The communicator lasts until the process ends. Destroying or aborting it waits for the machine's
// other ranks, so one that has failed alone would never get to end the job.
static qy_status nccl_join(nccl *n, const qy_ranks &ranks, qy_error *err) {
    nccl_id id = {};
    double numbers[sizeof id];
    QY_TRY(nccl_load(n, err));
    if (ranks.rank == 0) QY_TRY(n->check(n->GetUniqueId(&id), err));
    for (size_t i = 0; i < sizeof id; i++) numbers[i] = id.bytes[i];
    ranks.sum_doubles(ranks.context, numbers, sizeof id);
    for (size_t i = 0; i < sizeof id; i++) id.bytes[i] = numbers[i];
    return n->check(n->CommInitRank(&n->communicator, ranks.count, id, ranks.rank), err);
}
