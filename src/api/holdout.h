// Chooses the samples that a fit's result is scored on. Without --eval they are samples of --data
// that were not fitted, since calibration fits its own samples too well to be judged on them.
//
// Where samples are scarce, each one improves the ranges, and the written model gets them all. The
// score is then cross-validated: it is that of a second fit, made without the scored samples.
#pragma once

#include "api/measure.h"

// Before the fit: lowers the number of calibration samples, if that is needed to leave some over.
void qy_hold_samples_back(qy_job *job);

// After it: sets the measurement's dataset, reference and samples, and says in the report how fair
// they are. `fit` is NULL if the caller's own loop trained it, on samples that we do not know.
qy_status qy_choose_scored(const qy_job *job, const qy_fit *fit, qy_measurement *m,
                           qy_report *report, qy_error *err);

// For a report that is `cross_validated`: replaces the measurement's model with the second fit's.
qy_status qy_fit_without_scored(const qy_job *job, qy_measurement *m, qy_error *err);
