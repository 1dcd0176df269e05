// A fit is a planned copy of the float model, whose ranges and parameters calibration and training
// move until it is frozen into the integer model.
#pragma once

#include "observe/observer.h"
#include "ops/ops.h"
#include "plan/kinds.h"
#include "ptq/fitted.h"
#include "ptq/judged.h"
#include "ptq/samples.h"
#include "score/runner.h"

typedef struct {
    qy_arena arena;
    qy_job job; // its options with the defaults filled in
    qy_graph *graph;
    qy_plan *plan;
    // `graph` before calibration moved its weights. NULL if it has not, and once training begins.
    qy_graph *original;
    qy_samples samples;

    qy_head_choice heads; // that a further graph must rotate
    double seconds;       // that calibration took

    qy_labeller keys;
    qy_store fitted; // all that decides the frozen model
    bool *rescaled;  // by value id: equalized, so no longer the float model's tensor of that name
} qy_fit;

// Plans a copy of the model, and reads no sample: `feed` may be NULL if none ever will be. Frozen
// at this point, it has the final structure, for placement and for asking a format whether it can.
qy_status qy_fit_create(const qy_job *job, qy_fit **out, qy_error *err);
// Plans it again from `job.model`, and so forgets all that was fitted. `unrolled` has recurrent
// layers unrolled whatever the target asks for.
qy_status qy_fit_plan(qy_fit *fit, bool unrolled, qy_error *err);
void qy_fit_destroy(qy_fit *fit);
qy_status qy_fit_copy(const qy_fit *fit, qy_fit **out, qy_error *err);

qy_status qy_fit_freeze(qy_fit *fit, qy_graph **out, qy_error *err);

qy_status qy_fit_calibrate(qy_fit *fit, qy_error *err);
// One part of that: the pass of the float model that finds the ranges.
qy_status qy_fit_observe_ranges(const qy_fit *fit, qy_arena *arena, qy_range_observer *out,
                                qy_error *err);

static inline bool qy_uses(const qy_fit *fit, qy_method method) {
    return !(fit->job.options.without & method);
}

// A forward-only executor of the plan, for the caller to add to.
qy_run_config qy_fit_config(const qy_fit *fit, int batch);

int qy_fit_threads(const qy_fit *fit);

// How many samples a short pass of this graph can take.
int64_t qy_affordable(const qy_graph *graph);
// `wanted` samples, or fewer where a pass over them would be long: a sample of a large model has
// many tokens or pixels, and so tells as much as many of a small one. Never fewer than `fewest`,
// unless the fit has no more.
int64_t qy_affordable_samples(const qy_fit *fit, int64_t wanted, int64_t fewest);

// A constant that one node alone reads, and that can therefore be changed for its sake.
bool qy_is_private(const qy_value *value);
