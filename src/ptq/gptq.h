// GPTQ (Frantar et al., 2023): rounds a row's elements in turn, the most important first, and moves
// those still to come so that they make up for the errors so far. With a whole Hessian they also
// make up for the errors of earlier layers, as in GPTAQ (Li et al., 2025).
#pragma once

#include "observe/hessian.h"
#include "ptq/fit.h"

// Chooses a weight's scales and then compensates its rounding, as far as the fit uses those
// methods. The weight is left unrounded, but moved.
qy_status qy_round_weight(const qy_fit *fit, qy_encoding *e, const qy_hessian *input,
                          qy_error *err);

// The same for every weight in turn, each on the inputs that the rounded weights before it give.
// If `thorough`, the scales of long rows and of rows in blocks are searched too.
qy_status qy_round_weights_in_turn(qy_fit *fit, bool thorough, qy_arena *scratch, qy_error *err);
bool qy_could_round_further(const qy_fit *fit); // whether that would make a difference

// Compensation leaves a weight anywhere between two codes. From the edge, training's first step
// would flip it, and undo the compensation. This puts each weight with pinned scales on its code.
void qy_centre_weights(const qy_fit *fit);
