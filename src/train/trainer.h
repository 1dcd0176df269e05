// One step of training, whoever supplies the samples and the loss.
#pragma once

#include "train/loss.h"
#include "train/optimizer.h"
#include "train/window.h"

typedef struct {
    qy_fit *fit;
    qy_store state; // `step` and every moment
    int64_t step;
    int64_t total; // steps of the schedule, or 0 for a constant rate
    bool ranges_held, norms_held;
    qy_optimizer optimizer;
    float *range_moments;  // four for each group
    float **scale_moments; // by encoding
    qy_update update;      // of the current step

    qy_arena lowered; // holds what follows, which depends on the batch
    qy_run *run;
    int batch;
    const qy_loss *loss; // NULL where it is the caller's
    qy_windows windows;  // with a loss, for a streaming model
} qy_trainer;

// For a fit that is calibrated or is about to be loaded. `options.steps`, if set, gives the rate
// its schedule; otherwise it is constant. The arena owns the trainer.
qy_status qy_trainer_create(qy_fit *fit, qy_arena *arena, qy_trainer **out, qy_error *err);
// The same moments and switches, for a copy of the trainer's fit.
qy_status qy_trainer_copy(const qy_trainer *from, qy_fit *fit, qy_arena *arena, qy_trainer **out,
                          qy_error *err);

// Makes `run` for this batch, and for the loss's results or else the graph's outputs.
qy_status qy_trainer_lower(qy_trainer *t, int batch, const qy_loss *loss, qy_error *err);

// A whole step on the loss, whose batch must be loaded; qy_run_finish waits for it.
qy_status qy_trainer_start_step(qy_trainer *t, qy_error *err);
// After the host has changed BatchNorm's statistics.
void qy_trainer_refresh(qy_trainer *t);
qy_status qy_trainer_hold_ranges(qy_trainer *t, bool held, qy_error *err);

// A step on a loss of the caller's is these two, with qy_run_backward between them. The inputs are
// as for qy_run_write_inputs.
qy_status qy_trainer_predict(qy_trainer *t, const void *const *inputs, int samples, qy_error *err);
qy_status qy_trainer_update(qy_trainer *t, qy_error *err);

// After any step, the fit and the moments are the device's until this brings them back.
qy_status qy_trainer_sync(const qy_trainer *t, qy_error *err);
// Of what that brought. Rounding to a grid hides a NaN from the loss.
bool qy_trainer_is_finite(const qy_trainer *t);

// The learning rate of the next step: a linear warm-up over 5% of the steps, then a cosine decay.
double qy_trainer_rate(const qy_trainer *trainer);
