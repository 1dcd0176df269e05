// Statistics of the float model's tensors, which the methods that change weights reason from.
#pragma once

#include "observe/hessian.h"
#include "observe/sweep.h"

typedef struct {
    int axis;
    int64_t channels; // 0 if the tensor has none
    float *power;     // E[x^2]
    float *lo, *hi;
} qy_channel_stats;

typedef struct {
    // By value id: the inputs of layers, and the tensors with a group that layers and adds produce.
    qy_channel_stats *channels;
    qy_hessian *hessians; // by encoding
} qy_layer_stats;

qy_status qy_gather_layer_stats(qy_sweep *sweep, uint64_t seed, qy_arena *arena,
                                qy_layer_stats *out, qy_error *err);
