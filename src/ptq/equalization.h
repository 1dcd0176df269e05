// Cross-layer equalization: evens out the channels that have to share a grid.
#pragma once

#include "observe/channel_stats.h"

// Keeps the float function, and updates the survey to match.
qy_status qy_equalize(qy_fit *fit, qy_survey *survey, qy_arena *scratch, qy_error *err);
