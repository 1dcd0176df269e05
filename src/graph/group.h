// Range groups: the activations that share quantization parameters, and the limits on their range.
#pragma once

#include "graph/grid.h"

#define QY_WIDE_BITS 12 // from here up, a format has steps to spare

typedef enum {
    QY_CALIBRATE_DEFAULT, // the effort decides
    QY_CALIBRATE_MINMAX,
    QY_CALIBRATE_PERCENTILE,
    QY_CALIBRATE_MSE,
    QY_CALIBRATE_ENTROPY,
} qy_calibrator;

// How the range of a softmax's masked input, or of the mask, follows that of the scores, [lo, hi]:
// it is [lo - below, hi + above], or, for the mask, [lo - hi - below, above]. However large the
// scores are, masked ones then lie far enough under all others to vanish.
typedef struct {
    float below, above;
    bool is_mask;
} qy_lead;

// Tensors that have one grid and one observer. Kernels read and update groups on the device, so all
// but `members` is plain data. A constant that is used as an activation is a member
// too: planning gives each such use a value of its own.
typedef struct {
    qy_format format;
    bool fixed; // nothing observes it: a rule, its constants or another group sets the step
    qy_calibrator calibrator;
    struct qy_value **members;
    int n_members;
    // Values beyond these cannot change any output (a ReLU or a softmax follows, say) or cannot
    // occur, so the range need never pass them. Infinite where nothing is known.
    float floor, ceiling;
    // The range must reach these, for a padding value, say. 0 where nothing is needed.
    float must_reach_lo, must_reach_hi;
    // A list of the groups whose ranges follow this one's. Each is an offset from this group in the
    // plan's array, or 0 at the end.
    int first_follower, next_follower;
    qy_lead lead; // of a follower

    float lo, hi;       // fitted
    qy_qparams qparams; // fitted: follows from the range
} qy_group;

// Clamps the range to what the group allows, and derives its qparams and those of its followers. A
// fixed group ignores this.
QY_PORTABLE void qy_group_set_range(qy_group *group, float lo, float hi);

// These two also set a fixed group.
QY_PORTABLE void qy_group_fix_range(qy_group *group, float lo, float hi);
void qy_group_fix_qparams(qy_group *group, qy_qparams qparams);

// For a group whose only member is a constant with these extremes.
QY_PORTABLE void qy_group_cover(qy_group *group, qy_range range);

// What a pass found for a group.
typedef struct {
    float lo, hi;                 // over all members, before rounding; lo > hi if none was met
    double scale_grad, zero_grad; // dL/dscale and dL/dzero, with the zero point as a real number
} qy_group_trace;
