// Cross-layer equalization: evens out the channels that have to share a grid.
#pragma once

#include "fit/survey.h"

// Keeps the float function, and updates the survey to match.
qy_status qy_equalize(qy_fit *fit, qy_survey *survey, qy_arena *scratch, qy_error *err);
