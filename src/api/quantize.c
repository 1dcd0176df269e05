// The ptq and qat commands.
#include "api/session.h"

static qy_status fit_and_conclude(const qy_session *session, qy_fit *fit, qy_result *result,
                                  qy_error *err) {
    qy_history history;
    QY_TRY(session->job.options.train ? qy_train(fit, &history, err) : qy_fit_calibrate(fit, err));
    return session->work.ranks.rank == 0 ? qy_session_conclude(session, fit, &history, result, err)
                                         : QY_OK;
}

static qy_status quantize(const qy_work *work, bool train, qy_result *result, qy_error *err) {
    qy_session *session;
    QY_TRY(qy_session_open(work, train, &session, err));
    qy_fit *fit;
    qy_status status = qy_session_start(session, &fit, err);
    if (status == QY_OK) status = fit_and_conclude(session, fit, result, err);
    qy_fit_destroy(fit);
    if (status != QY_OK || work->ranks.rank > 0) return status;
    return qy_session_deliver(session, result, err);
}

qy_status qy_do_ptq(const qy_work *work, qy_result *result, qy_error *err) {
    return quantize(work, false, result, err);
}

qy_status qy_do_qat(const qy_work *work, qy_result *result, qy_error *err) {
    return quantize(work, true, result, err);
}
