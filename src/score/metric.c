#include "score/metric.h"

#include <math.h>
#include <string.h>

qy_status qy_tally_open(qy_tally *tally, qy_error *err) {
    return qy_error_at(err, tally->metric->kind->open(tally, err), "--metric %s",
                       tally->metric->name);
}

qy_status qy_tally_finish(qy_tally *tally, qy_metric_score *out, qy_error *err) {
    const qy_metric_kind *kind = tally->metric->kind;
    *out = (qy_metric_score){NAN, NAN, NAN, NAN, false};
    QY_TRY_AT(kind->finish(tally, out, err), err, "--metric %s", tally->metric->name);
    if (tally->n_sides == 1) out->float_value = NAN;
    if (isnan(out->drop))
        out->drop = (out->float_value - out->value) * (strcmp(kind->points, "points") ? 1 : 100);
    return QY_OK;
}

int qy_tally_main_output(const qy_tally *tally) {
    for (int i = 0; i < tally->model->outputs.count; i++)
        if (!qy_feeds_back(tally->feedback, tally->n_feedback, i)) return i;
    return 0;
}

static bool is_batched(const qy_tally *tally, const qy_value *value) {
    return value->shape.rank > 0 && value->shape.dim[0] == qy_feed_rows_per_sample(tally->feed);
}

size_t qy_tally_row_size(const qy_tally *tally, const qy_value *value) {
    return qy_shape_span(&value->shape, is_batched(tally, value), value->shape.rank);
}

int64_t qy_tally_rows(const qy_tally *tally, const qy_value *value, const qy_sample *sample) {
    return is_batched(tally, value) ? sample->rows : 1;
}

qy_status qy_tally_needs_truth(qy_error *err) {
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "needs --labels, or a float model to compare with, as --against");
}
