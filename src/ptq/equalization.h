// Cross-layer equalization (Nagel et al., 2019), which on a transformer's norms and projections is
// also called smoothing (SmoothQuant, Xiao et al., 2023) and shifting (Outlier Suppression+).
#pragma once

#include "observe/sweep.h"
#include "ptq/region.h"

// Measures the channels in `sweep`, and rescales those of each region where that promises to help.
// If it `is_trusted`, a region that weights of under 8 bits read is changed for a small gain too.
qy_status qy_equalize(qy_fit *fit, qy_regions regions, bool is_trusted, qy_sweep *sweep,
                      qy_arena *scratch, qy_error *err);
