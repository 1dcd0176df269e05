// Scores a fit as it would ship, on the job's own samples: for a search, or the best of a training.
#pragma once

#include "ptq/fit.h"

// Scores the last `count` samples of the fit's order, which lie furthest from those that it was
// calibrated on, or the first `count` of a stream. `out->drop` is by the user's metric if there is
// one. `out->output_sqnr_db` is NULL.
qy_status qy_fit_score(qy_fit *fit, int64_t count, qy_score *out, qy_error *err);
