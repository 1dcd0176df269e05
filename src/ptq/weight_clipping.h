// Clips a narrow weight's ranges for the least error at the layer's output, under nearest rounding.
#pragma once

#include "observe/hessian.h"

qy_status qy_clip_weights(const qy_plan *plan, qy_encoding *e, const qy_hessian *input,
                          qy_arena *scratch, qy_error *err);
