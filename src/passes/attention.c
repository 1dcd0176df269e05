// Scaled dot-product attention, as two matrix products around a softmax.
#include <math.h>

#include "passes/compose.h"

// With grouped queries, each head of keys or values serves several heads of the query.
static qy_value *for_every_head(qy_builder *b, const qy_attention *a, qy_value *x) {
    const int axis = a->query->shape.rank - 3;
    if (!a->grouped || axis < 0 || x->shape.dim[axis] == 0) return x;
    const int64_t heads = a->query->shape.dim[axis], sharing = heads / x->shape.dim[axis];
    return sharing <= 1 ? x : qy_repeat_each(b, x, axis, qy_int_scalar(b, heads), sharing);
}

static qy_value *masked(qy_builder *b, qy_value *scores, qy_value *mask) {
    if (!mask) return scores;
    if (mask->dtype == QY_BOOL)
        mask = QY_NODE(b, where, mask, qy_scalar(b, 0), qy_scalar(b, -INFINITY));
    return QY_NODE(b, add, scores, qy_cast(b, mask, QY_F32));
}

// True where the key comes no later than the query.
static qy_value *causal_mask(qy_builder *b, const qy_attention *a) {
    qy_value *queries = qy_iota(b, a->queries), *keys = qy_iota(b, a->keys);
    return QY_NODE(b, less_equal, keys, qy_along(b, queries, 0, 2));
}

static bool lets_through(const qy_value *mask, size_t i) {
    if (mask->dtype == QY_F32) return ((const float *)mask->data)[i] > -INFINITY;
    return mask->dtype != QY_BOOL || ((const int64_t *)mask->data)[i];
}

static bool every_row_keeps(const qy_value *mask) {
    if (!qy_is_constant(mask) || !mask->data || mask->shape.rank == 0) return false;
    const size_t row = (size_t)mask->shape.dim[mask->shape.rank - 1];
    for (size_t start = 0; start < qy_value_count(mask); start += row) {
        bool keeps = false;
        for (size_t i = start; i < start + row && !keeps; i++) keeps = lets_through(mask, i);
        if (!keeps) return false;
    }
    return true;
}

qy_value *qy_attend(qy_builder *b, const qy_attention *a) {
    if (b->status != QY_OK) return NULL;
    const int last = a->query->shape.rank - 1;
    if (last < 1) return qy_builder_fail(b, QY_INVALID_MODEL, "the query has too few axes");
    qy_value *key = for_every_head(b, a, a->key), *value = for_every_head(b, a, a->value);
    qy_value *query = a->scales_scores ? a->query : qy_times(b, a->query, a->scale);
    qy_value *scores = QY_NODE(b, matmul, query, qy_swap_axes(b, key, last - 1, last));
    if (a->scales_scores) scores = QY_NODE(b, mul, scores, qy_scalar(b, a->scale));
    if (a->softcap > 0) {
        scores = QY_NODE(b, tanh, QY_NODE(b, div, scores, qy_scalar(b, a->softcap)));
        scores = QY_NODE(b, mul, scores, qy_scalar(b, a->softcap));
    }
    scores = masked(b, scores, a->mask);
    if (a->keys) scores = masked(b, scores, causal_mask(b, a));
    qy_value *weights = QY_APPLY(b, &qy_op_softmax, &(qy_axis_attrs){last}, scores);
    if (a->mask && !every_row_keeps(a->mask)) // such a query gives zeros
        weights = QY_NODE(b, where, QY_NODE(b, is_nan, weights), qy_scalar(b, 0), weights);
    return QY_NODE(b, matmul, weights, value);
}
