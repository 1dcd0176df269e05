// Quantization-aware training on a job's own samples and loss.
#pragma once

#include "ptq/fit.h"

typedef struct {
    int64_t step;
    double loss, rate;
    double held_out; // the loss on samples held out, or NAN where it was not measured
} qy_curve_point;

typedef struct {
    int64_t steps, kept_step;
    double step_ms; // median
    QY_LIST(qy_curve_point) curve;
} qy_history;

// Calibrates, or resumes from a checkpoint, and trains. A loss that diverges ends training with a
// warning and the best model so far. When interrupted it saves a checkpoint, if it has a folder.
// The history lives in the fit's arena.
qy_status qy_train(qy_fit *fit, qy_history *out, qy_error *err);
