// Learned rounding of one weight (AdaRound: Nagel et al., 2020). Each element lies between the two
// nearest codes, at a place that is learned, and a penalty drives it to one or the other.
#pragma once

#include "run/run.h"

typedef struct {
    qy_encoding *encoding;
    float *below, *places, *mean, *square; // see qy_adaround_arguments
} qy_adaround;

// Pins the scales, and starts at the weight as it is.
qy_status qy_adaround_open(const qy_plan *plan, qy_encoding *e, qy_arena *arena, qy_adaround *out,
                           qy_error *err);

// Launches a step of descent on dL/dweight, which leaves the weight between codes.
void qy_emit_adaround(qy_program *program, const qy_adaround *r, qy_slot grad, qy_slot update);
// Writes the weight on its grid.
void qy_adaround_settle(const qy_adaround *r);
