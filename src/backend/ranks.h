// The processes of a data-parallel job. Each reads its share of every batch, and the reductions
// keep one model on all of them.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// All zeros is a job of one process. The functions reduce in place, over all processes.
typedef struct {
    int rank, count;
    void (*sum_floats)(void *context, float *values, size_t count);
    void (*sum_doubles)(void *context, double *values, size_t count);
    void (*max_floats)(void *context, float *values, size_t count);
    void *context;
} qy_ranks;

// Every process must launch the two kernels below in the same order. See kernel.h for how to read
// this.

// SUM_OVER_RANKS (doubles)
typedef struct {
    qy_ranks ranks;
    size_t count;
} qy_rank_sum_descriptor;

// ALL_REDUCE (qy_group_trace[], floats, floats, ...) adds up the gradients of a backward pass:
// those in the traces, and any number of arrays.
typedef struct {
    qy_ranks ranks;
    const size_t *counts; // by argument
    int n_arguments;
    bool extremes; // each trace is also widened to the other ranks'
} qy_all_reduce_descriptor;
