// Statistics of the float model's tensors, which the methods that change weights reason from.
#pragma once

#include "observe/hessian.h"
#include "ptq/fit.h"

typedef struct {
    int axis;
    int64_t channels; // 0 if the tensor was not surveyed
    float *power;     // E[x^2]
    float *lo, *hi;
} qy_channel_stats;

typedef struct {
    // By value id: the inputs of layers, and the tensors with a group that layers and adds produce.
    qy_channel_stats *channels;
    qy_hessian *inputs; // by encoding
} qy_survey;

qy_status qy_survey_take(qy_fit *fit, qy_arena *arena, qy_survey *out, qy_error *err);
