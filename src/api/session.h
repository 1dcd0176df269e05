// A float model on its way to an integer one: all that ptq, qat, inspect and a training share.
#pragma once

#include "api/inputs.h"

// Lives in its work's arena, and must outlive its fits.
typedef struct {
    qy_work work;
    qy_file_formats formats;
    qy_write_options writing; // without a path or warnings
    qy_dataset data, eval;    // without `samples` where none were given
    qy_graph *model;
    const qy_graph *scored; // the same, or a copy with the sizes of the --eval data
    qy_job job;
    bool goal_met;
} qy_session;

// Opens the rules, the data and the model. A quantized model is left at that, with a job that has
// only rules; a float one is simplified, and its job is complete.
qy_status qy_session_open(const qy_work *work, bool train, qy_session **out, qy_error *err);

// Plans the float model, and refuses a quantized one.
qy_status qy_session_plan(const qy_session *session, qy_fit **out, qy_error *err);

// Plans it, finds now whatever would be refused after fitting, and searches for widths if there is
// a goal. The caller destroys the fit, after a failure too.
qy_status qy_session_start(qy_session *session, qy_fit **fit, qy_error *err);

// Describes the fit as it stands in the report, and returns its frozen model, which `home` keeps.
qy_status qy_session_freeze(const qy_session *session, qy_fit *fit, bool fitted, qy_arena *home,
                            qy_report *report, qy_graph **out, qy_error *err);

// The two halves of the end. The second does not need the fit, whose memory can go in between.
qy_status qy_session_conclude(const qy_session *session, qy_fit *fit, const qy_history *history,
                              qy_result *result, qy_error *err);
qy_status qy_session_deliver(const qy_session *session, qy_result *result, qy_error *err);
