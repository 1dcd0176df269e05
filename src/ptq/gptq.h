// GPTQ (Frantar et al., 2023): rounds a row's elements in turn, and moves those still to come so
// that they make up for the errors so far.
#pragma once

#include "observe/hessian.h"

// A short row lies much nearer to some grids than to others. This tries scales near each channel's
// own, and keeps the one that leaves least error once the row is compensated.
qy_status qy_gptq_search_scales(const qy_plan *plan, qy_encoding *e, const qy_hessian *input,
                                qy_arena *scratch, qy_error *err);

// The weight is left unrounded, but moved.
qy_status qy_gptq(const qy_plan *plan, qy_encoding *e, const qy_hessian *input, qy_arena *scratch,
                  qy_error *err);
