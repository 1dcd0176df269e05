// Keeps a transform of the float model only where a measurement says that it helps.
#pragma once

#include "search/search.h"

// Sets `job->rotates`, unless the recipe decides.
qy_status qy_choose_rotation(qy_job *job, const qy_goal *goal, qy_error *err);
