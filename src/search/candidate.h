// What all searches for widths do with a set of choices: calibrate it, and write it down.
#pragma once

#include "search/search.h"
#include "search/sensitivity.h"

// Calibrates the job with these choices, short of learned rounding and of training, which only add
// to what a search finds. The arena destroys the fit.
qy_status qy_candidate_fit(const qy_job *job, const qy_search_result *choices, qy_arena *arena,
                           qy_fit **out, qy_error *err);

// The same, only as far as the ranges, on at most so many samples and on fewer of a large model.
qy_status qy_candidate_sketch(const qy_job *job, const qy_search_result *choices, int64_t most,
                              qy_arena *arena, qy_fit **out, qy_error *err);

// The error of such a fit on its own samples; `on_logits` as in qy_output_error.
qy_status qy_sketch_error(const qy_fit *fit, bool on_logits, qy_arena *arena, qy_error_ratios *out,
                          qy_error *err);

// How many samples a search estimates the costs of tensors on.
int64_t qy_samples_to_weigh(const qy_fit *fit);

// Adds a choice of `widths` for each node of a unit, unless it has them already.
qy_status qy_choose_for_unit(const qy_unit *unit, qy_widths widths, qy_arena *arena,
                             qy_search_result *choices, qy_error *err);

// The search without a goal, in widen.c, and the choices that it starts from.
qy_status qy_widen_for_trial(const qy_job *job, qy_arena *scratch, qy_search_result *out,
                             qy_error *err);
qy_status qy_search_widen(const qy_job *job, qy_arena *arena, qy_arena *scratch,
                          qy_search_result *out, qy_error *err);

// The search under a size, in budget.c.
qy_status qy_search_budget(const qy_job *job, int64_t max_size, qy_arena *arena, qy_arena *scratch,
                           qy_search_result *out, qy_error *err);
