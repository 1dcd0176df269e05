// Learned rounding of one weight (AdaRound: Nagel et al., 2020). Each element lies between the two
// nearest codes, at a place that is learned, and a penalty drives it to one or the other.
#pragma once

#include "ptq/adam.h"
#include "ptq/fit.h"

typedef struct {
    qy_encoding *encoding;
    float *below;  // by element: the lower code
    float *places; // by element: how far toward the upper one, from 0 to 1
    float *mean, *square;
} qy_adaround;

// Pins the scales, and starts at the weight as it is.
qy_status qy_adaround_open(const qy_plan *plan, qy_encoding *e, qy_arena *arena, qy_adaround *out,
                           qy_error *err);

// The penalty is `weight` * (1 - |2 * place - 1|^sharpness) for each element.
typedef struct {
    qy_adam adam;
    float rate, weight;
    int sharpness;
} qy_adaround_step;

// Descends on `grad`, the loss by the weight, and writes the new weight, between codes.
void qy_adaround_descend(qy_adaround *r, const float *grad, const qy_adaround_step *step);
// Writes the weight on its grid.
void qy_adaround_settle(const qy_adaround *r);
