// What can be done for a layer's weight from the moments of its input alone, without a gradient.
#pragma once

#include "fit/moments.h"

// Chooses the scales of least error at the layer's output.
qy_status qy_fit_weight_ranges(const qy_plan *plan, qy_encoding *e, const qy_moments *input,
                               qy_arena *scratch, qy_error *err);

// Rounds a row's elements in turn, moving those still to come so that they make up for the errors
// so far (Babai's nearest plane, which GPTQ also is). The weight is left unrounded, but moved.
qy_status qy_compensate_rounding(const qy_plan *plan, qy_encoding *e, const qy_moments *input,
                                 qy_arena *scratch, qy_error *err);
