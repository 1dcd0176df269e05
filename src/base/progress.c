#include "base/progress.h"

#include <math.h>

qy_status qy_progress_tick(const qy_progress *progress, const qy_tick *tick, qy_error *err) {
    if (!progress->tick || progress->tick(progress->context, tick)) return QY_OK;
    return qy_fail(err, QY_INTERRUPTED, "interrupted while %s", tick->phase);
}

qy_status qy_progress_report(const qy_progress *progress, const char *phase, int64_t done,
                             int64_t total, qy_error *err) {
    return qy_progress_tick(progress, &(qy_tick){phase, done, total, NAN, NAN}, err);
}
