// Compares outputs that a sort has ordered, such as a detector's best boxes. Two candidates with
// nearly one score swap places at the least error, so each row of the float model's is compared
// with the nearest of the quantized model's, wherever that stands.
#pragma once

#include "ops/ops.h"
#include "ops/walk.h"
#include "score/noise.h"

// By output: its rows are those along the middle axis, which has a size of 0 if nothing sorted
// them.
qy_status qy_find_rankings(const qy_graph *model, qy_arena *arena, qy_lines **out, qy_error *err);

void qy_noise_add_ranked(qy_noise *noise, qy_lines rows, const float *want, const float *got);
