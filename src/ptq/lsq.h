// Learned step sizes (LSQ: Esser et al., 2020) for the ranges of a training run.
#pragma once

#include "run/run.h"

// Whether moving the range can help: not for a fixed or a very fine one, nor an 8-bit input's.
bool qy_range_can_learn(const qy_plan *plan, const qy_group *group);

// Launches LEARN_RANGES or AVERAGE_RANGES. See qy_ranges_arguments for the arrays.
void qy_emit_range_update(qy_program *program, qy_kernel_id kernel, const qy_run *run,
                          const qy_plan *plan, const float *shares, float *moments,
                          const qy_update *update);
