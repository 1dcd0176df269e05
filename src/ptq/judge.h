// Tries a method, and takes it back if samples that it was not fitted to say that it does harm.
#pragma once

#include "ptq/output_error.h"

typedef struct {
    const qy_fit *fit;
    qy_output_error error; // without a run if there are no samples to judge by
    double *standing;      // by sample: the error of the fit as it stands
    // Optional: called before each measurement.
    qy_status (*prepare)(const qy_fit *fit, qy_error *err);
} qy_judge;

// Completes one whose `fit` and `prepare` are set, while the fit still computes the float model's
// function. It borrows the executor of `lender`, unless that is NULL.
qy_status qy_judge_open(qy_judge *judge, const qy_output_error *lender, qy_arena *arena,
                        qy_error *err);

typedef struct {
    qy_status (*apply)(void *context, qy_arena *scratch, qy_error *err);
    // It must lower the error, and not only just. Any other method helps most models, and so gets
    // the benefit of the doubt: it goes only if the error rises by more than chance would explain.
    bool must_gain;
} qy_attempt;

qy_status qy_judge_try(qy_judge *judge, qy_attempt attempt, void *context, qy_error *err);
