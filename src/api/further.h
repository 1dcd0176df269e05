// --also: further exports of the job's model, which get its fit.
#pragma once

#include "api/task.h"
#include "ptq/fit.h"

// Reads each export, and gives it what `fit` holds. With a result, adds the frozen models to it;
// without, only refuses early what would be refused after the fit.
qy_status qy_fit_further_graphs(const qy_job *job, const qy_fit *fit, qy_result *result,
                                qy_error *err);
