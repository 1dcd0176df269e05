// start, start + delta, ..., up to but without the limit.
#include "ops/infer.h"
#include "ops/maths.h"

enum { START, LIMIT, DELTA };

// These set the attributes and return the length, or -1 if there is no end.
static int64_t plan_floats(qy_range_attrs *a, qy_value *const *in) {
    const float limit = *(const float *)in[LIMIT]->data;
    a->start = *(const float *)in[START]->data;
    a->delta = *(const float *)in[DELTA]->data;
    const double length = ceil(((double)limit - a->start) / a->delta);
    return isfinite(length) ? qy_to_integer(QY_MAX(length, 0)) : -1;
}

static int64_t plan_integers(qy_range_attrs *a, qy_value *const *in) {
    const int64_t start = a->integer_start = *(const int64_t *)in[START]->data;
    const int64_t delta = a->integer_delta = *(const int64_t *)in[DELTA]->data;
    const int64_t limit = *(const int64_t *)in[LIMIT]->data;
    if (delta == 0) return -1;
    if (delta > 0 ? limit <= start : limit >= start) return 0;
    const uint64_t sign = delta > 0 ? 1 : -1, distance = sign * ((uint64_t)limit - start);
    return (int64_t)QY_MIN((distance - 1) / (sign * delta) + 1, (uint64_t)INT64_MAX);
}

static qy_status infer(qy_node *node, qy_error *err) {
    static const char *const names[] = {"the start", "the limit", "the step"};
    qy_dtype dtype = node->in[START]->dtype;
    for (int k = START; k <= DELTA; k++) {
        QY_TRY(qy_common_dtype(dtype, node->in[k]->dtype, &dtype, err));
        QY_TRY(qy_need_known(node->in[k], names[k], err));
        if (qy_value_count(node->in[k]) != 1)
            return qy_fail(err, QY_INVALID_MODEL, "%s must be one number", names[k]);
    }
    const int64_t length =
        (qy_is_float(dtype) ? plan_floats : plan_integers)(node->attrs, node->in);
    if (length < 0) return qy_fail(err, QY_INVALID_MODEL, "the range never reaches its limit");
    return qy_set_result(node, dtype, QY_SHAPE(length), err);
}

static void eval(const qy_call *c) {
    const qy_range_attrs *a = c->attrs;
    const qy_tensor *y = c->out;
    for (uint64_t i = 0; i < y->count; i++) {
        if (qy_is_float(y->dtype))
            ((float *)y->data)[i] = (float)(a->start + (double)i * a->delta);
        else
            ((int64_t *)y->data)[i] = (int64_t)(a->integer_start + i * a->integer_delta);
    }
}

const qy_op qy_op_range = {
    .name = "range",
    .min_in = 3,
    .max_in = 3,
    .attrs_size = sizeof(qy_range_attrs),
    .roles = {QY_EXTENT, QY_EXTENT, QY_EXTENT},
    .infer = infer,
    .eval = eval,
};
