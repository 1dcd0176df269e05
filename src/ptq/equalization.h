// Cross-layer equalization (Nagel et al., 2019): evens out the channels that have to share a grid.
#pragma once

#include "observe/channel_stats.h"

// Keeps the float function, and updates the statistics to match; they rest on so many `samples`.
// Marks the tensors that it scales in `rescaled`, by value id.
qy_status qy_equalize(const qy_plan *plan, qy_layer_stats *stats, int64_t samples, bool *rescaled,
                      qy_arena *scratch, qy_error *err);
