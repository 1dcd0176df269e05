// Clips a narrow weight's ranges for the least error at the layer's output, under nearest rounding.
#pragma once

#include "fit/moments.h"

qy_status qy_fit_weight_ranges(const qy_plan *plan, qy_encoding *e, const qy_moments *input,
                               qy_arena *scratch, qy_error *err);
