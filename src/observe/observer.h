// Finds the activations' ranges: one pass of the float model, and a calibrator for each group.
#pragma once

#include "observe/hessian.h"
#include "observe/histogram.h"
#include "observe/sweep.h"

// A wide format has steps to spare, and samples to come may go further than those seen.
#define QY_HEADROOM 2

typedef struct {
    qy_sweep sweep;
    qy_calibrator calibrator; // for the groups that name none; may be the default too
    bool extremes_only;       // by default
    qy_hessian *hessians;     // optional, by encoding: the same pass adds to them
    qy_random random;         // draws their patches
    bool tight;               // wide formats keep less room beyond what was seen

    qy_histogram *histograms; // by group
    qy_range *extremes;       // by value id
    double *sums;
} qy_range_observer;

// Completes an observer whose first fields are set.
qy_status qy_observe_ranges(qy_range_observer *observer, qy_arena *arena, qy_error *err);

// Sets every range. Groups whose calibrator nobody chose get the least error at `clip_weight`, or
// the extremes if that is infinite.
void qy_choose_ranges(const qy_range_observer *observer, double clip_weight);
