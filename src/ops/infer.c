// The checks that operators' `infer` functions share.
#include "ops/infer.h"

#include <string.h>

qy_status qy_need_float(const qy_value *value, const char *what, qy_error *err) {
    if (qy_is_float(value->dtype)) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED, "%s must be float, not %s; cast it first", what,
                   qy_dtype_name(value->dtype));
}

qy_status qy_need_integer(const qy_value *value, const char *what, qy_error *err) {
    if (!qy_is_float(value->dtype)) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "%s must be of an integer or boolean type, not float",
                   what);
}

qy_status qy_need_rank(const qy_value *value, const char *what, int lo, int hi, qy_error *err) {
    const int rank = value->shape.rank;
    if (rank >= lo && rank <= hi) return QY_OK;
    const char *bound = rank < lo ? "at least " : "at most ";
    return qy_fail(err, QY_INVALID_MODEL, "%s has shape %s, but its rank must be %s%d", what,
                   qy_shape_text(&value->shape).text, lo == hi ? "" : bound, rank < lo ? lo : hi);
}

qy_status qy_need_floats(const qy_value *value, const char *what, qy_shape shape, qy_error *err) {
    if (!value) return QY_OK;
    QY_TRY(qy_need_float(value, what, err));
    if (qy_shape_equal(&value->shape, &shape)) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "%s has shape %s, but must have %s", what,
                   qy_shape_text(&value->shape).text, qy_shape_text(&shape).text);
}

qy_status qy_need_axes(unsigned axes, int rank, qy_error *err) {
    if (axes >> rank == 0) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "axis %d is out of range for rank %d",
                   rank + __builtin_ctz(axes >> rank), rank);
}

qy_status qy_need_known(const qy_value *value, const char *what, qy_error *err) {
    if (value->data) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED,
                   "sizes depend on the data, through %s; export the model with a constant there, "
                   "or cut it before this node with --outputs",
                   what);
}

qy_status qy_read_extent(const qy_value *value, const char *what, int count, qy_extent *out,
                         qy_error *err) {
    QY_TRY(qy_need_integer(value, what, err));
    QY_TRY(qy_need_known(value, what, err));
    const size_t found = qy_value_count(value);
    if (count >= 0 && found != (size_t)count)
        return qy_fail(err, QY_INVALID_MODEL, "%s must have %d entries, not %zu", what, count,
                       found);
    if (count < 0 && found > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "%zu entries in %s are past the limit of %d axes", found,
                       what, QY_MAX_RANK);
    *out = (qy_extent){.count = (int)found};
    memcpy(out->at, value->data, found * sizeof *out->at);
    return QY_OK;
}

qy_status qy_common_dtype(qy_dtype a, qy_dtype b, qy_dtype *out, qy_error *err) {
    if (qy_is_float(a) != qy_is_float(b))
        return qy_fail(err, QY_INVALID_MODEL, "cannot combine %s with %s; cast one of them",
                       qy_dtype_name(a), qy_dtype_name(b));
    *out = a == QY_BOOL || qy_stored_size(b) > qy_stored_size(a) ? b : a;
    return QY_OK;
}

// The size of the axis that stands `back` places before the last, or 1 if there is none.
static int64_t size_from_end(const qy_shape *shape, int back) {
    return back < shape->rank ? shape->dim[shape->rank - 1 - back] : 1;
}

qy_status qy_broadcast(const qy_shape *a, const qy_shape *b, qy_shape *out, qy_error *err) {
    qy_shape shape = {.rank = QY_MAX(a->rank, b->rank)};
    for (int back = 0; back < shape.rank; back++) {
        const int64_t m = size_from_end(a, back), n = size_from_end(b, back);
        if (m != n && m != 1 && n != 1)
            return qy_fail(err, QY_INVALID_MODEL, "cannot broadcast %s with %s",
                           qy_shape_text(a).text, qy_shape_text(b).text);
        shape.dim[shape.rank - 1 - back] = m == 1 ? n : m;
    }
    *out = shape;
    return QY_OK;
}

bool qy_broadcasts_to(const qy_shape *shape, const qy_shape *whole) {
    for (int back = 0; back < shape->rank; back++) {
        const int64_t size = size_from_end(shape, back);
        if (size != 1 && size != size_from_end(whole, back)) return false;
    }
    return shape->rank <= whole->rank;
}

qy_status qy_append_axes(qy_shape *shape, const qy_shape *source, int from, int to, qy_error *err) {
    if (shape->rank + to - from > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "the result's rank is past the limit of %d",
                       QY_MAX_RANK);
    for (int axis = from; axis < to; axis++) shape->dim[shape->rank++] = source->dim[axis];
    return QY_OK;
}

qy_status qy_set_result(qy_node *node, qy_dtype dtype, qy_shape shape, qy_error *err) {
    QY_TRY(qy_shape_check(&shape, err));
    node->out[0]->dtype = dtype;
    node->out[0]->shape = shape;
    return QY_OK;
}

qy_status qy_infer_like_input(qy_node *node, qy_error *err) {
    return qy_set_result(node, node->in[0]->dtype, node->in[0]->shape, err);
}

qy_status qy_infer_like_float_input(qy_node *node, qy_error *err) {
    QY_TRY(qy_need_float(node->in[0], "the input", err));
    return qy_infer_like_input(node, err);
}

bool qy_permute_axis(const qy_node *node, const qy_perm *perm, void *attrs) {
    const qy_axis_attrs *old = node->attrs;
    ((qy_axis_attrs *)attrs)->axis = qy_perm_inverse(perm).axis[old->axis];
    return true;
}

unsigned qy_permute_axes(unsigned axes, const qy_perm *perm) {
    unsigned moved = 0;
    for (int i = 0; i < perm->rank; i++) moved |= (axes >> perm->axis[i] & 1) << i;
    return moved;
}

bool qy_is_channels_last(const qy_perm *perm) {
    if (perm->rank < 2) return false;
    const qy_perm last = qy_perm_channels_last(perm->rank);
    return qy_perm_equal(perm, &last);
}
