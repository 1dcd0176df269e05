// Statistics of each channel of the float model's tensors, which equalization reasons from.
#pragma once

#include "observe/sweep.h"

typedef struct {
    int axis;
    int64_t channels;    // 0 if the tensor has none
    float *mean, *power; // E[x] and E[x^2]
    float *lo, *hi;
} qy_channel_stats;

// Makes room for a tensor's statistics, unless that has been done.
qy_status qy_channel_stats_enlist(qy_channel_stats *stats, const qy_value *value, int axis,
                                  qy_arena *arena, qy_error *err);

// Adds the first `valid` samples of `data` to sums, which take the place of `mean` and `power`.
void qy_emit_channel_stats(qy_program *program, const qy_channel_stats *stats,
                           const qy_value *value, qy_slot data, bool channels_last, qy_slot valid);

// `all` is by value id. Only layers' inputs and tensors that are rounded to a grid get theirs.
qy_status qy_gather_channel_stats(qy_sweep *sweep, qy_channel_stats *all, qy_arena *scratch,
                                  qy_error *err);
