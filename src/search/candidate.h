// What both searches for widths do with a set of choices: calibrate it, and write it down.
#pragma once

#include "search/search.h"
#include "search/sensitivity.h"

// Calibrates the job with these choices, short of learned rounding and of training, which only add
// to what a search finds. The arena destroys the fit.
qy_status qy_candidate_fit(const qy_job *job, const qy_search_result *choices, qy_arena *arena,
                           qy_fit **out, qy_error *err);

// Lists the fit's quantized tensors, or its weights alone, with the cost of each.
qy_status qy_candidate_sensitivities(qy_fit *fit, bool only_weights, qy_arena *arena,
                                     qy_quantizers *out, qy_error *err);

// Adds a choice of `widths` for each node of a unit, unless it has them already.
qy_status qy_choose_for_unit(const qy_unit *unit, qy_widths widths, qy_arena *arena,
                             qy_search_result *choices, qy_error *err);

// The search under a size, in budget.c.
qy_status qy_search_budget(const qy_job *job, int64_t max_size, qy_arena *arena, qy_arena *scratch,
                           qy_search_result *out, qy_error *err);
