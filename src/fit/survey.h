// Statistics for each channel of the float model's tensors, which the methods that change weights
// reason from.
#pragma once

#include "fit/internal.h"

typedef struct {
    int axis;
    int64_t channels;     // 0 if the tensor was not surveyed
    double *mean, *power; // E[x] and E[x^2]
    float *lo, *hi;
} qy_channel_stats;

// By value id: the inputs of layers, and the tensors with a group that layers and adds produce.
qy_status qy_survey(qy_fit *fit, qy_arena *arena, qy_channel_stats **out, qy_error *err);
