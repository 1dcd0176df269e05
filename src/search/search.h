// Mixed precision: chooses widths node by node, to meet a goal on the job's own samples.
#pragma once

#include "ptq/fit.h"

// NAN, or 0 for the size, where there is no such goal. A size excludes the other two.
typedef struct {
    double min_sqnr_db;
    double max_drop;  // points of accuracy; without labels, of agreement with the float model
    int64_t max_size; // bytes of weights, biases and scales
    enum { QY_WIDEN_NONE, QY_WIDEN_AUTO } widen; // a search without any of these
} qy_goal;

static inline bool qy_goal_is_set(const qy_goal *goal) {
    return !isnan(goal->min_sqnr_db) || !isnan(goal->max_drop) || goal->max_size > 0;
}

typedef struct {
    QY_LIST(qy_choice) choices; // for qy_job.choices and qy_recipe_write
    bool met; // if not, a warning says how near these choices, the best there are, come
} qy_search_result;

qy_status qy_search(const qy_job *job, const qy_goal *goal, qy_arena *arena, qy_search_result *out,
                    qy_error *err);

// Those that the job has already prevail.
qy_status qy_add_choices(qy_job *job, const qy_search_result *more, qy_arena *arena, qy_error *err);
