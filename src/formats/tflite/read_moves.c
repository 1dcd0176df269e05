// Reads the operators that only move elements.
#include <stdlib.h>

#include "formats/tflite/reader.h"

static bool has_room(qy_tfl_reader *r, int rank) {
    if (rank <= QY_MAX_RANK) return true;
    return qy_builder_fail(&r->b, QY_OVER_LIMIT, "rank %d is over the limit of %d", rank,
                           QY_MAX_RANK);
}

static qy_value *with_axis(qy_tfl_reader *r, qy_value *x, int64_t at) {
    int axis;
    if (!x || !has_room(r, x->shape.rank + 1) || !qy_tfl_axis(r, at, x->shape.rank + 1, &axis))
        return NULL;
    qy_shape shape = qy_shape_lifted(&x->shape, x->shape.rank + 1);
    for (int i = 0; i <= axis; i++) shape.dim[i] = i < axis ? x->shape.dim[i] : 1;
    return qy_reshaped(&r->b, x, shape);
}

static qy_value *without_axes(qy_tfl_reader *r, qy_value *x, unsigned axes) {
    if (!x) return NULL;
    qy_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (!(axes >> i & 1)) shape.dim[shape.rank++] = x->shape.dim[i];
    return qy_reshaped(&r->b, x, shape);
}

void qy_tfl_read_copy(qy_tfl_reader *r) { qy_tfl_give(r, 0, qy_tfl_operand(r, 0)); }

// Old files have the shape among the options, with [0] for that of a scalar.
void qy_tfl_read_reshape(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    const qy_tfl_tensor *sizes = qy_tfl_tensor_in(r, 1);
    qy_shape shape = r->op->list;
    if (shape.rank == 1 && shape.dim[0] == 0) shape.rank = 0;
    if (sizes && sizes->shape.rank == 1) qy_tfl_list(r, 1, &shape);
    qy_tfl_give(r, 0, qy_reshaped(&r->b, x, shape));
}

void qy_tfl_read_squeeze(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    if (!x) return;
    const qy_shape *named = &r->op->list;
    unsigned axes = 0;
    for (int i = 0, axis; i < named->rank; i++)
        if (qy_tfl_axis(r, named->dim[i], x->shape.rank, &axis)) axes |= 1u << axis;
    for (int i = 0; named->rank == 0 && i < x->shape.rank; i++) axes |= (x->shape.dim[i] == 1) << i;
    qy_tfl_give(r, 0, without_axes(r, x, axes));
}

void qy_tfl_read_expand_dims(qy_tfl_reader *r) {
    const int64_t *axis = qy_tfl_ints(r, 1, 1);
    if (axis) qy_tfl_give(r, 0, with_axis(r, qy_tfl_operand(r, 0), *axis));
}

void qy_tfl_read_transpose(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    const int64_t *axes = x ? qy_tfl_ints(r, 1, x->shape.rank) : NULL;
    if (!axes) return;
    qy_perm perm = {.rank = x->shape.rank};
    for (int i = 0; i < perm.rank; i++) qy_tfl_axis(r, axes[i], perm.rank, &perm.axis[i]);
    qy_tfl_give(r, 0, qy_transposed(&r->b, x, perm));
}

static void join(qy_tfl_reader *r, bool on_new_axis) {
    const int count = QY_MAX(r->op->in.count, 1), along = r->op->option[QY_TFL_AXIS];
    qy_value **parts = qy_builder_alloc(&r->b, (size_t)count, sizeof *parts);
    if (!parts) return;
    for (int i = 0; i < count; i++) {
        parts[i] = qy_tfl_operand(r, i);
        if (on_new_axis) parts[i] = with_axis(r, parts[i], along);
    }
    int axis;
    if (parts[0] && qy_tfl_axis(r, along, parts[0]->shape.rank, &axis))
        qy_tfl_give(r, 0, qy_joined(&r->b, parts, count, axis));
}

void qy_tfl_read_concat(qy_tfl_reader *r) { join(r, false); }

void qy_tfl_read_pack(qy_tfl_reader *r) { join(r, true); }

// Gives the results as slices, of the sizes given (where -1 takes the rest) or of equal ones.
static void split(qy_tfl_reader *r, qy_value *x, int64_t along, const int64_t *sizes, bool drop) {
    int axis;
    if (!x || !qy_tfl_axis(r, along, x->shape.rank, &axis)) return;
    const int count = r->op->out.count;
    const int64_t whole = x->shape.dim[axis];
    int64_t rest = whole, start = 0;
    for (int i = 0; sizes && i < count; i++) rest -= QY_MAX(sizes[i], 0);
    for (int i = 0; i < count; i++) {
        const int64_t size = !sizes ? whole / count : sizes[i] < 0 ? QY_MAX(rest, 0) : sizes[i];
        qy_value *part = qy_narrowed(&r->b, x, axis, start, size);
        qy_tfl_give(r, i, without_axes(r, part, drop ? 1u << axis : 0));
        start += size;
    }
    if (start != whole)
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "its parts add up to %" PRId64 " of %" PRId64,
                        start, whole);
}

void qy_tfl_read_unpack(qy_tfl_reader *r) {
    split(r, qy_tfl_operand(r, 0), r->op->option[QY_TFL_AXIS], NULL, true);
}

void qy_tfl_read_split(qy_tfl_reader *r) {
    const int64_t *axis = qy_tfl_ints(r, 0, 1);
    if (axis) split(r, qy_tfl_operand(r, 1), *axis, NULL, false);
}

void qy_tfl_read_split_v(qy_tfl_reader *r) {
    const int64_t *sizes = qy_tfl_ints(r, 1, r->op->out.count), *axis = qy_tfl_ints(r, 2, 1);
    if (axis) split(r, qy_tfl_operand(r, 0), *axis, sizes, false);
}

void qy_tfl_read_slice(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    if (!x) return;
    qy_shape shape = x->shape;
    const int64_t *starts = qy_tfl_ints(r, 1, shape.rank), *sizes = qy_tfl_ints(r, 2, shape.rank);
    if (!sizes) return;
    qy_slice_attrs from = {0};
    for (int i = 0; i < shape.rank; i++) {
        const int64_t left = shape.dim[i] - starts[i];
        from.start[i] = starts[i];
        from.step[i] = 1;
        shape.dim[i] = sizes[i] == -1 ? left : sizes[i];
        if (starts[i] < 0 || shape.dim[i] < 0 || shape.dim[i] > left)
            qy_builder_fail(&r->b, QY_INVALID_MODEL, "it reaches outside its input along axis %d",
                            i);
    }
    qy_tfl_give(r, 0, qy_sliced(&r->b, x, &from, shape));
}

// From the last axis to the first, the update grows by what lies before and after it.
void qy_tfl_read_update_slice(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0), *y = qy_tfl_operand(r, 1);
    const int64_t *starts = y ? qy_tfl_ints(r, 2, x->shape.rank) : NULL;
    if (!starts) return;
    const int rank = x->shape.rank;
    qy_slice_attrs from = {0};
    bool fits = y->shape.rank == rank;
    for (int axis = 0; fits && axis < rank; axis++) {
        const int64_t room = x->shape.dim[axis] - y->shape.dim[axis];
        from.start[axis] = QY_CLAMP(starts[axis], 0, room);
        from.step[axis] = 1;
        fits = room >= 0;
    }
    if (!fits) qy_builder_fail(&r->b, QY_INVALID_MODEL, "its update does not fit its input");
    for (int axis = rank - 1; axis >= 0 && r->b.status == QY_OK; axis--) {
        const int64_t start = from.start[axis], end = start + y->shape.dim[axis];
        qy_shape shape = y->shape;
        shape.dim[axis] = x->shape.dim[axis];
        from.start[axis] = 0;
        qy_value *line = qy_sliced(&r->b, x, &from, shape), *parts[3];
        int n = 0;
        if (start > 0) parts[n++] = qy_narrowed(&r->b, line, axis, 0, start);
        parts[n++] = y;
        if (end < shape.dim[axis])
            parts[n++] = qy_narrowed(&r->b, line, axis, end, shape.dim[axis] - end);
        y = qy_joined(&r->b, parts, n, axis);
    }
    qy_tfl_give(r, 0, y);
}

// An index as Python clips it in a slice.
static int64_t clipped(int64_t index, int64_t size, int64_t step) {
    if (index < 0) index += size;
    return step > 0 ? QY_CLAMP(index, 0, size) : QY_CLAMP(index, -1, size - 1);
}

// Applies entry `i` of a strided slice to an axis of `size`, and returns the size that is left.
static int64_t stride_axis(const qy_tfl_reader *r, const qy_shape lists[3], int i, int64_t size,
                           int64_t *start, int64_t *step) {
    const int32_t *option = r->op->option;
    const bool single = option[QY_TFL_SHRINK_MASK] >> i & 1;
    *step = single ? 1 : lists[2].dim[i];
    const int64_t first = *step > 0 ? 0 : size - 1, past = *step > 0 ? size : -1;
    *start = option[QY_TFL_BEGIN_MASK] >> i & 1 ? first : clipped(lists[0].dim[i], size, *step);
    if (single) return 1;
    const int64_t given = lists[1].dim[i] + (option[QY_TFL_END_IS_OFFSET] ? *start : 0);
    const int64_t end = option[QY_TFL_END_MASK] >> i & 1 ? past : clipped(given, size, *step);
    const int64_t distance = *step > 0 ? end - *start : *start - end;
    return qy_ceil_div(QY_MAX(distance, 0), QY_MAX(llabs(*step), 1));
}

// NumPy's indexing: entries may be ranges, single indices, new axes, or one ellipsis.
void qy_tfl_read_strided_slice(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    qy_shape lists[3] = {0}; // begins, ends and strides
    for (int i = 0; i < 3; i++)
        if (!qy_tfl_list(r, 1 + i, &lists[i])) return;
    const int n = lists[0].rank, rank = x->shape.rank;
    const unsigned ellipsis = (unsigned)r->op->option[QY_TFL_ELLIPSIS_MASK] & ((1u << n) - 1);
    const unsigned added =
        (unsigned)r->op->option[QY_TFL_NEW_AXIS_MASK] & ((1u << n) - 1) & ~ellipsis;
    int spare = rank - (n - __builtin_popcount(ellipsis | added)); // axes that no entry names
    bool sound = spare >= 0 && lists[1].rank == n && lists[2].rank == n;
    for (int i = 0; i < n; i++) sound &= lists[2].dim[i] != 0 || (ellipsis | added) >> i & 1;
    if (!sound)
        qy_builder_fail(&r->b, QY_INVALID_MODEL,
                        "its begins, ends and strides do not fit its input");
    if (!sound || !has_room(r, rank + __builtin_popcount(added))) return;

    qy_slice_attrs from = {0};
    qy_shape sliced = x->shape, result = {0};
    for (int i = 0, axis = 0; i <= n; i++) {
        if (i == n || ellipsis >> i & 1) {
            for (; spare > 0; spare--, axis++) {
                from.step[axis] = 1;
                result.dim[result.rank++] = sliced.dim[axis];
            }
        } else if (added >> i & 1) {
            result.dim[result.rank++] = 1;
        } else {
            int64_t *size = &sliced.dim[axis];
            *size = stride_axis(r, lists, i, *size, &from.start[axis], &from.step[axis]);
            if (!(r->op->option[QY_TFL_SHRINK_MASK] >> i & 1)) result.dim[result.rank++] = *size;
            axis++;
        }
    }
    qy_tfl_give(r, 0, qy_reshaped(&r->b, qy_sliced(&r->b, x, &from, sliced), result));
}

void qy_tfl_read_reverse(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    qy_shape axes;
    if (!qy_tfl_list(r, 1, &axes)) return;
    qy_slice_attrs from = {0};
    for (int i = 0; i < x->shape.rank; i++) from.step[i] = 1;
    for (int i = 0, axis; i < axes.rank; i++) {
        if (!qy_tfl_axis(r, axes.dim[i], x->shape.rank, &axis)) return;
        from.start[axis] = x->shape.dim[axis] - 1;
        from.step[axis] = -1;
    }
    qy_tfl_give(r, 0, qy_sliced(&r->b, x, &from, x->shape));
}

// Reads a pair of amounts for each of `count` axes from `first` on.
static bool read_amounts(qy_tfl_reader *r, int operand, int first, int count, qy_pad_attrs *by) {
    const int64_t *pairs = qy_tfl_ints(r, operand, 2 * count);
    for (int i = 0; pairs && i < count; i++) {
        by->begin[first + i] = pairs[2 * i];
        by->end[first + i] = pairs[2 * i + 1];
        if (pairs[2 * i] < 0 || pairs[2 * i + 1] < 0)
            return qy_builder_fail(&r->b, QY_INVALID_MODEL, "input %d has a negative amount",
                                   operand);
    }
    return pairs != NULL;
}

void qy_tfl_read_pad(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    qy_pad_attrs by = {0};
    if (!x || !read_amounts(r, 1, 0, x->shape.rank, &by)) return;
    const qy_value *fill = qy_tfl_tensor_in(r, 2) ? qy_tfl_operand(r, 2) : NULL;
    if (fill && (!qy_is_constant(fill) || qy_value_count(fill) != 1))
        qy_builder_fail(&r->b, QY_UNSUPPORTED, "the value that it pads with must be one constant");
    else if (fill)
        by.value = (float)qy_first_number(fill);
    qy_tfl_give(r, 0, qy_padded(&r->b, x, &by));
}

// The first or last `count` elements along an axis, in reverse.
static qy_value *mirrored(qy_builder *b, qy_value *x, int axis, int64_t count, bool at_end) {
    if (!x) return NULL;
    qy_slice_attrs from = {0};
    for (int i = 0; i < x->shape.rank; i++) from.step[i] = i == axis ? -1 : 1;
    from.start[axis] = (at_end ? x->shape.dim[axis] : count) - 1;
    qy_shape shape = x->shape;
    shape.dim[axis] = count;
    return qy_sliced(b, x, &from, shape);
}

// The symmetric kind repeats the element at the edge, as no mode of `pad` does.
void qy_tfl_read_mirror_pad(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    qy_pad_attrs by = {.mode = QY_PAD_REFLECT};
    if (!x || !read_amounts(r, 1, 0, x->shape.rank, &by)) return;
    if (!r->op->option[QY_TFL_SYMMETRIC]) {
        qy_tfl_give(r, 0, qy_padded(&r->b, x, &by));
        return;
    }
    for (int axis = 0; x && axis < x->shape.rank; axis++) {
        if (QY_MAX(by.begin[axis], by.end[axis]) > x->shape.dim[axis])
            qy_builder_fail(&r->b, QY_INVALID_MODEL, "it pads axis %d by more than its size", axis);
        qy_value *parts[3];
        int n = 0;
        if (by.begin[axis]) parts[n++] = mirrored(&r->b, x, axis, by.begin[axis], false);
        parts[n++] = x;
        if (by.end[axis]) parts[n++] = mirrored(&r->b, x, axis, by.end[axis], true);
        x = qy_joined(&r->b, parts, n, axis);
    }
    qy_tfl_give(r, 0, x);
}

static void gather(qy_tfl_reader *r, int table_operand) {
    qy_value *table = qy_tfl_operand(r, table_operand);
    qy_value *indices = qy_tfl_operand(r, 1 - table_operand);
    int axis;
    if (r->op->option[QY_TFL_BATCH_DIMS])
        qy_builder_fail(&r->b, QY_UNSUPPORTED,
                        "Quantry does not read a gather with batch dimensions");
    if (table && qy_tfl_axis(r, r->op->option[QY_TFL_AXIS], table->shape.rank, &axis))
        qy_tfl_give(r, 0, qy_gather(&r->b, table, axis, indices));
}

void qy_tfl_read_gather(qy_tfl_reader *r) { gather(r, 0); }

void qy_tfl_read_embedding(qy_tfl_reader *r) { gather(r, 1); }

// The two operators that a dilated convolution may be written with, between [N, H, W, C] and
// [block H * block W * N, H / block H, W / block W, C]. With rank 3 there is no W.
typedef struct {
    qy_value *x;
    int64_t block[2];
    qy_pad_attrs margin;
} blocking;

static bool read_blocking(qy_tfl_reader *r, blocking *out) {
    *out = (blocking){qy_tfl_operand(r, 0), {1, 1}};
    if (!out->x) return false;
    const int spatial = out->x->shape.rank - 2;
    if (spatial < 1 || spatial > 2)
        return qy_builder_fail(&r->b, QY_INVALID_MODEL, "its input must have rank 3 or 4");
    const int64_t *block = qy_tfl_ints(r, 1, spatial);
    for (int i = 0; block && i < spatial; i++) out->block[i] = block[i];
    if (out->block[0] < 1 || out->block[1] < 1 || qy_value_count(out->x) == 0)
        return qy_builder_fail(&r->b, QY_INVALID_MODEL,
                               "its blocks and its input must not be empty");
    return read_amounts(r, 2, 1, spatial, &out->margin);
}

static qy_value *as_picture(qy_builder *b, qy_value *x, int rank, qy_shape shape) {
    if (rank == 3) shape = QY_SHAPE(shape.dim[0], shape.dim[1], shape.dim[3]);
    return qy_reshaped(b, x, shape);
}

void qy_tfl_read_space_to_batch(qy_tfl_reader *r) {
    blocking k;
    qy_value *x = read_blocking(r, &k) ? qy_padded(&r->b, k.x, &k.margin) : NULL;
    if (!x) return;
    const int rank = x->shape.rank;
    const int64_t *dim = x->shape.dim, n = dim[0], c = dim[rank - 1];
    const int64_t h = dim[1] / k.block[0], w = rank == 4 ? dim[2] / k.block[1] : 1;
    x = qy_reshaped(&r->b, x, QY_SHAPE(n, h, k.block[0], w, k.block[1], c));
    x = qy_transposed(&r->b, x, (qy_perm){6, {2, 4, 0, 1, 3, 5}});
    if (x) x = as_picture(&r->b, x, rank, QY_SHAPE(k.block[0] * k.block[1] * n, h, w, c));
    qy_tfl_give(r, 0, x);
}

// The nearby operator that gives `op` its first operand, perhaps through reshapes, or NULL.
static const qy_tfl_operator *source_of(const qy_tfl_reader *r, const qy_tfl_operator *op) {
    enum { NEARBY = 64 };
    const qy_tfl_operator *const first = r->model->operators.at;
    for (ptrdiff_t at = op - first - 1, end = at - NEARBY; at >= 0 && at > end; at--) {
        if (!first[at].out.count || first[at].out.at[0] != op->in.at[0]) continue;
        op = &first[at];
        qy_tfl_reading *read = op->kind->read;
        if (read != qy_tfl_read_reshape && read != qy_tfl_read_squeeze &&
            read != qy_tfl_read_expand_dims)
            return op;
    }
    return NULL;
}

// Whether `picture` is `x` itself or, with its height or its width 1, the line `x`.
static bool shows(const qy_shape *picture, const qy_shape *x, int line_axis) {
    if (x->rank == 4) return qy_shape_equal(picture, x);
    qy_shape raised = QY_SHAPE(x->dim[0], 1, 1, x->dim[2]);
    raised.dim[1 + line_axis] = x->dim[1];
    return qy_shape_equal(picture, &raised);
}

// SPACE_TO_BATCH_ND, a convolution and then `after` are one dilated convolution, as TensorFlow
// spells it. Returns whether it read them so. An integer file keeps every tensor that it has.
static bool read_dilated(qy_tfl_reader *r, const blocking *after) {
    const qy_tfl_operator *const last = r->op, *conv = source_of(r, last);
    if (after->x->grid || !conv || conv->kind->read != qy_tfl_read_conv) return false;
    const qy_tfl_operator *first = source_of(r, conv);
    const int32_t *option = conv->option;
    if (!first || first->kind->read != qy_tfl_read_space_to_batch || !option[QY_TFL_VALID] ||
        option[QY_TFL_STRIDE_H] != 1 || option[QY_TFL_STRIDE_W] != 1)
        return false;
    blocking before;
    r->op = first;
    const bool known = read_blocking(r, &before);
    r->op = last;
    const qy_shape *in = &r->values[conv->in.at[0]]->shape;
    const int rank = after->x->shape.rank, line = rank == 3 && in->dim[1] == 1;
    if (!known || before.x->shape.rank != rank || before.block[0] != after->block[0] ||
        before.block[1] != after->block[1] ||
        !shows(in, &r->values[first->out.at[0]]->shape, line) ||
        !shows(&r->values[conv->out.at[0]]->shape, &after->x->shape, line))
        return false;

    qy_builder *b = &r->b;
    qy_pad_attrs margin = before.margin; // less what is cropped again, which may be more
    for (int axis = 1; axis < rank - 1; axis++) {
        margin.begin[axis] -= after->margin.begin[axis];
        margin.end[axis] -= after->margin.end[axis];
    }
    const unsigned flat = rank == 3 ? 1U << (2 - line) : 0;
    qy_value *x = qy_unsqueeze(b, qy_padded(b, before.x, &margin), flat);
    qy_tfl_operator whole = *conv;
    whole.out = last->out;
    r->op = &whole;
    x = qy_tfl_convolve(r, qy_transposed(b, x, (qy_perm){4, {0, 3, 1, 2}}),
                        (int64_t[]){before.block[line], before.block[!line]});
    qy_tfl_give(r, 0, qy_squeeze(b, qy_transposed(b, x, qy_perm_channels_last(4)), flat));
    r->op = last;
    return true;
}

void qy_tfl_read_batch_to_space(qy_tfl_reader *r) {
    blocking k;
    if (!read_blocking(r, &k) || read_dilated(r, &k) || r->b.status != QY_OK) return;
    const int rank = k.x->shape.rank;
    const int64_t *dim = k.x->shape.dim, n = dim[0] / k.block[0] / k.block[1], c = dim[rank - 1];
    const int64_t h = dim[1], w = rank == 4 ? dim[2] : 1;
    qy_value *x = qy_reshaped(&r->b, k.x, QY_SHAPE(k.block[0], k.block[1], n, h, w, c));
    x = qy_transposed(&r->b, x, (qy_perm){6, {2, 3, 0, 4, 1, 5}});
    x = as_picture(&r->b, x, rank, QY_SHAPE(n, h * k.block[0], w * k.block[1], c));
    for (int axis = 1; x && axis < rank - 1; axis++) {
        const int64_t left = x->shape.dim[axis] - k.margin.begin[axis] - k.margin.end[axis];
        x = qy_narrowed(&r->b, x, axis, k.margin.begin[axis], QY_MAX(left, 0));
    }
    qy_tfl_give(r, 0, x);
}
