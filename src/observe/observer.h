// Finds the activations' ranges: one pass of the float model, and a calibrator for each group.
#pragma once

#include "observe/histogram.h"
#include "observe/sweep.h"

typedef struct {
    qy_fit *fit;
    qy_histogram *histograms; // by group
    float *lo, *hi;           // by value id
    double *sums;
    qy_sweep sweep;
} qy_observations;

qy_status qy_observe(qy_fit *fit, qy_arena *arena, qy_observations *out, qy_error *err);

// Sets every range. Groups whose calibrator nobody chose get the least error at `clip_weight`, or
// the extremes if that is infinite.
void qy_choose_ranges(qy_observations *seen, double clip_weight);
