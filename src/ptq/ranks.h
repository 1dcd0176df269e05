// The processes of a data-parallel job. Each reads its share of every batch, and the reductions
// keep one model on all of them.
#pragma once

#include <stddef.h>

// All zeros is a job of one process. The functions reduce in place, over all processes.
typedef struct {
    int rank, count;
    void (*sum_floats)(void *context, float *values, size_t count);
    void (*sum_doubles)(void *context, double *values, size_t count);
    void (*max_floats)(void *context, float *values, size_t count);
    void *context;
} qy_ranks;
