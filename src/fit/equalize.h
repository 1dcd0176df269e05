// Cross-layer equalization: evens out the channels that have to share a grid.
#pragma once

#include "fit/survey.h"

// Keeps the float function, and updates `stats` to match.
qy_status qy_equalize(qy_fit *fit, qy_channel_stats *stats, qy_arena *scratch, qy_error *err);
