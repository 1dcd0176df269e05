// The stages that ptq, qat, inspect and a training handle share. prepare.c has those before the
// fit, quantize.c those after it.
#pragma once

#include "api/measure.h"

// Opens the rules, the data and the model. A float model is then simplified and tied to the data.
qy_status qy_job_open(qy_job *job, qy_error *err);

// Opens the job and plans a fit, refuses now whatever would be refused after fitting, and searches
// for widths if there is a goal. The caller destroys the fit, after a failure too.
qy_status qy_job_start(qy_job *job, qy_fit **fit, qy_error *err);

bool qy_job_has_goal(const qy_job *job);
// `ptq --effort fast` without a goal or a report, which skips all work that is not needed.
bool qy_job_is_quick(const qy_job *job);

// The frozen model, or a copy in `home` with the sizes of the --eval data if those differ.
qy_status qy_resize_for_scoring(const qy_job *job, const qy_graph *frozen, qy_arena *home,
                                const qy_graph **out, qy_error *err);

// Freezes the fit as it stands into a model that `home` owns, and describes that in the report.
qy_status qy_freeze_and_report(qy_fit *fit, bool fitted, qy_arena *home, qy_report *report,
                               qy_graph **out, qy_error *err);

// The first freezes and diagnoses the fit; the second scores the result and writes the files. They
// are apart so that the fit's memory can be released in between.
qy_status qy_job_conclude(const qy_job *job, qy_fit *fit, const qy_history *history,
                          qy_result *result, qy_error *err);
qy_status qy_job_deliver(const qy_job *job, qy_measurement m, qy_result *result, qy_error *err);
