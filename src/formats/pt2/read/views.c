// Operators whose results may share their input's storage.
#include <string.h>

#include "formats/pt2/read/reader.h"

static pt2_tensor *alias(pt2_reader *r, pt2_tensor *x) { return pt2_value(r, x) ? x : NULL; }

// A symbolic size or stride counts as it was in the example that was exported.
static int64_t example_of(const json_t *declared, const char *list, int axis) {
    const json_t *number = json_array_get(pt2_at(declared, list), axis);
    const json_t *hint = pt2_at(number, "as_expr.hint");
    return json_integer_value(pt2_at(hint ? hint : number, "as_int"));
}

static bool is_contiguous(const json_t *declared) {
    int64_t expected = 1;
    for (int axis = pt2_declared_rank(declared) - 1; axis >= 0; axis--) {
        const int64_t size = example_of(declared, "sizes", axis);
        if (size != 1 && example_of(declared, "strides", axis) != expected) return false;
        if (!qy_checked_mul(expected, size, &expected)) return false;
    }
    return true;
}

// reshape and its kin copy just when they make a scattered tensor contiguous.
static pt2_tensor *copy_if_packed(pt2_reader *r, pt2_tensor *x) {
    if (is_contiguous(x->declared) || !is_contiguous(r->declared)) return x;
    return pt2_fresh(r, pt2_value(r, x));
}

static pt2_tensor *contiguous(pt2_reader *r, pt2_tensor *x) {
    const bool same = json_equal(pt2_at(x->declared, "strides"), pt2_at(r->declared, "strides"));
    return same ? alias(r, x) : pt2_fresh(r, pt2_value(r, x));
}

static pt2_tensor *convert(pt2_reader *r, pt2_tensor *x) {
    if (!pt2_int(r, "copy", false) &&
        json_equal(pt2_at(x->declared, "dtype"), pt2_at(r->declared, "dtype")))
        return contiguous(r, x);
    return pt2_fresh(r, qy_cast(r->b, pt2_value(r, x), r->dtype));
}

// What the arguments say about a symbolic size of the result, or NULL.
static qy_value *argued_size(pt2_reader *r, pt2_tensor *x, int axis) {
    if (pt2_arg(r, "other")) return qy_axis_size(r->b, pt2_required(r, "other"), axis);
    for (int i = 0; i < pt2_declared_rank(x->declared); i++)
        if (pt2_same_size(x->declared, i, r->declared, axis)) return pt2_size_of(r, x, i);
    const json_t *list = pt2_arg(r, "sizes");
    if (list) axis -= pt2_axis(r, "dim", 0, pt2_declared_rank(x->declared));
    const json_t *size = axis < 0 ? NULL : pt2_item(list ? list : pt2_arg_at(r, 1), axis);
    return pt2_name_of(size) ? pt2_value_of(r, size) : NULL;
}

// The result's declared shape decides, whichever operator it is. Sizes are computed only where
// neither 0 ("as the input") nor -1 ("the rest") can say them. The batch gets a 0 even if it is
// static, so that the model can be bound to another.
static pt2_tensor *reshape(pt2_reader *r, pt2_tensor *x) {
    enum { AS_INPUT = 0, REST = -1 };
    if (pt2_same_sizes(x->declared, r->declared)) return alias(r, copy_if_packed(r, x));
    if (pt2_arg(r, "dtype")) return pt2_refuse(r->b, "reads the bits as another type");
    const int rank = pt2_declared_rank(r->declared);
    int64_t literals[QY_MAX_RANK];
    int unknown = 0;
    for (int axis = 0; axis < rank; axis++) {
        literals[axis] = pt2_declared_size(r->declared, axis);
        const bool stays = pt2_same_size(x->declared, axis, r->declared, axis);
        if (stays && (literals[axis] == REST || axis == 0)) literals[axis] = AS_INPUT;
        unknown += literals[axis] == REST;
    }
    qy_value *sizes[QY_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = literals[axis] == REST && unknown > 1 ? argued_size(r, x, axis) : NULL;
        unknown -= sizes[axis] != NULL;
        if (!sizes[axis]) sizes[axis] = qy_int_scalar(r->b, literals[axis]);
    }
    const pt2_step step = {&qy_op_reshape, NULL, {NULL, qy_size_list(r->b, sizes, rank)}, 2};
    return pt2_view(r, copy_if_packed(r, x), step);
}

static pt2_tensor *with_axes(pt2_reader *r, pt2_tensor *x, const qy_op *op, unsigned axes) {
    return axes ? pt2_view(r, x, (pt2_step){op, &(qy_axes_attrs){axes}}) : alias(r, x);
}

// A symbolic size stays, although it may be bound to 1 here.
static pt2_tensor *squeeze(pt2_reader *r, pt2_tensor *x) {
    const int rank = pt2_declared_rank(x->declared);
    unsigned axes = pt2_declared_rank(r->declared) < rank ? pt2_axes(r, "dim", rank) : 0;
    for (int axis = 0; axis < rank; axis++)
        if (pt2_declared_size(x->declared, axis) != 1) axes &= ~(1U << axis);
    return with_axes(r, x, &qy_op_squeeze, axes);
}

static pt2_tensor *unsqueeze(pt2_reader *r, pt2_tensor *x) {
    const int axis = pt2_axis(r, "dim", 0, pt2_declared_rank(r->declared));
    return with_axes(r, x, &qy_op_unsqueeze, 1U << axis);
}

static pt2_tensor *permuted(pt2_reader *r, pt2_tensor *x, qy_perm perm) {
    if (qy_perm_is_identity(&perm)) return alias(r, x);
    return pt2_view(r, x, (pt2_step){&qy_op_transpose, &perm});
}

static pt2_tensor *permute(pt2_reader *r, pt2_tensor *x) {
    const json_t *order = pt2_arg(r, "dims");
    qy_perm perm = {.rank = pt2_declared_rank(x->declared)};
    for (int i = 0; i < perm.rank; i++)
        perm.axis[i] =
            pt2_axis_of(r, pt2_int_of(r, pt2_item(order, i), perm.rank - 1 - i), perm.rank);
    return permuted(r, x, perm);
}

// Without arguments, as in t() and mT, the last two axes.
static pt2_tensor *transpose(pt2_reader *r, pt2_tensor *x) {
    const int rank = pt2_declared_rank(x->declared);
    if (rank < 2) return alias(r, x);
    const int first = pt2_axis_of(r, pt2_int_of(r, pt2_arg_at(r, 1), -2), rank);
    const int second = pt2_axis_of(r, pt2_int_of(r, pt2_arg_at(r, 2), -1), rank);
    return permuted(r, x, qy_perm_swapping(rank, first, second));
}

static pt2_tensor *move_axes(pt2_reader *r, pt2_tensor *x) {
    qy_perm perm = {.rank = pt2_declared_rank(x->declared)};
    const int count = QY_CLAMP(pt2_length(pt2_arg(r, "source")), 1, QY_MAX_RANK);
    int64_t from[QY_MAX_RANK] = {0}, to[QY_MAX_RANK] = {0};
    pt2_ints(r, "source", from, count);
    pt2_ints(r, "destination", to, count);
    unsigned moved = 0, placed = 0;
    for (int i = 0; i < count; i++) {
        const int source = pt2_axis_of(r, from[i], perm.rank);
        const int place = pt2_axis_of(r, to[i], perm.rank);
        perm.axis[place] = source;
        moved |= 1U << source;
        placed |= 1U << place;
    }
    for (int place = 0, source = 0; place < perm.rank; place++) {
        if (placed >> place & 1) continue;
        while (moved >> source & 1) source++;
        perm.axis[place] = source++;
    }
    return permuted(r, x, perm);
}

static pt2_tensor *sliced(pt2_reader *r, pt2_tensor *x, int axis, qy_value *start, qy_value *end,
                          int64_t stride) {
    const int64_t size = pt2_declared_size(x->declared, axis);
    return pt2_view(r, x, pt2_slicing(r, axis, size, start, end, stride));
}

static pt2_tensor *slice(pt2_reader *r, pt2_tensor *x) {
    if (pt2_same_sizes(x->declared, r->declared)) return alias(r, x);
    const int axis = pt2_axis(r, "dim", 0, pt2_declared_rank(x->declared));
    qy_value *start = pt2_optional(r, "start"), *end = pt2_optional(r, "end");
    return sliced(r, x, axis, start, end, pt2_int(r, "step", 1));
}

// `start` may count from the end, where the slice then must not stop at 0.
static pt2_tensor *narrowed(pt2_reader *r, pt2_tensor *x, int axis, qy_value *start,
                            qy_value *length) {
    qy_value *end = QY_NODE(r->b, add, start, length);
    return sliced(r, x, axis, start, qy_is_int(end, 0) ? NULL : end, 1);
}

static pt2_tensor *narrow(pt2_reader *r, pt2_tensor *x) {
    const int axis = pt2_axis(r, "dim", 0, pt2_declared_rank(x->declared));
    qy_value *start = pt2_required(r, "start");
    return narrowed(r, x, axis, start, pt2_required(r, "length"));
}

static pt2_tensor *selected(pt2_reader *r, pt2_tensor *x, int axis, qy_value *index) {
    if (pt2_declared_size(x->declared, axis) != 1)
        x = narrowed(r, x, axis, index, qy_int_scalar(r->b, 1));
    return with_axes(r, x, &qy_op_squeeze, 1U << axis);
}

static pt2_tensor *select_one(pt2_reader *r, pt2_tensor *x) {
    const int axis = pt2_axis(r, "dim", 0, pt2_declared_rank(x->declared));
    return selected(r, x, axis, pt2_required(r, "index"));
}

static pt2_tensor *unbind(pt2_reader *r, pt2_tensor *x) {
    const int axis = pt2_axis(r, "dim", 0, pt2_declared_rank(x->declared));
    for (int i = 0; i < pt2_count_results(r) && r->b->status == QY_OK; i++)
        pt2_give(r, i, selected(r, x, axis, qy_int_scalar(r->b, i)));
    return NULL;
}

static qy_value *piece_size(pt2_reader *r, pt2_tensor *x, int axis, int piece) {
    qy_builder *b = r->b;
    const int64_t declared = pt2_declared_size(pt2_declared_result(r, piece), axis);
    if (declared >= 0) return qy_int_scalar(b, declared);
    const json_t *sizes = pt2_arg_at(r, 1);
    if (strcmp(r->row->name, "tensor_split") == 0)
        return pt2_refuse(b, "splits a dynamic size; use split() or chunk()");
    if (!pt2_arg(r, "chunks"))
        return pt2_value_of(r, pt2_length(sizes) ? pt2_item(sizes, piece) : sizes);
    const int64_t chunks = pt2_int(r, "chunks", 1);
    qy_value *padded = QY_NODE(b, add, pt2_size_of(r, x, axis), qy_int_scalar(b, chunks - 1));
    return QY_NODE(b, div, padded, qy_int_scalar(b, chunks));
}

static pt2_tensor *split(pt2_reader *r, pt2_tensor *x) {
    const int axis = pt2_axis(r, "dim", 0, pt2_declared_rank(x->declared));
    const int last = pt2_count_results(r) - 1;
    qy_value *start = qy_int_scalar(r->b, 0);
    for (int i = 0; i <= last && r->b->status == QY_OK; i++) {
        qy_value *end = i < last ? QY_NODE(r->b, add, start, piece_size(r, x, axis, i)) : NULL;
        pt2_give(r, i, last == 0 ? alias(r, x) : sliced(r, x, axis, start, end, 1));
        start = end;
    }
    return NULL;
}

static pt2_tensor *expand(pt2_reader *r, pt2_tensor *x) {
    if (pt2_same_sizes(x->declared, r->declared)) return alias(r, x);
    const int rank = pt2_declared_rank(r->declared), added = rank - pt2_declared_rank(x->declared);
    qy_value *sizes[QY_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        const int64_t declared = pt2_declared_size(r->declared, axis);
        if (pt2_same_size(x->declared, axis - added, r->declared, axis))
            sizes[axis] = qy_int_scalar(r->b, 1);
        else if (declared >= 0)
            sizes[axis] = qy_int_scalar(r->b, declared);
        else if (pt2_arg(r, "other"))
            sizes[axis] = qy_axis_size(r->b, pt2_required(r, "other"), axis);
        else
            sizes[axis] = pt2_value_of(r, pt2_item(pt2_arg(r, "size"), axis));
    }
    return pt2_view(r, x,
                    (pt2_step){&qy_op_expand, NULL, {NULL, qy_size_list(r->b, sizes, rank)}, 2});
}

static pt2_tensor *gathered(pt2_reader *r, pt2_tensor *x, int axis, qy_value *indices) {
    return pt2_view(r, x, (pt2_step){&qy_op_gather, &(qy_axis_attrs){axis}, {NULL, indices}, 2});
}

// Sliding windows, each along a new last axis.
static pt2_tensor *unfold(pt2_reader *r, pt2_tensor *x) {
    qy_builder *b = r->b;
    const int rank = pt2_declared_rank(x->declared), axis = pt2_axis(r, "dimension", 0, rank);
    if (rank == 0 || rank == QY_MAX_RANK) return pt2_refuse(b, "cannot unfold %d axes", rank);
    qy_value *size = pt2_size_of(r, x, axis), *step = pt2_required(r, "step");
    qy_value *taps = qy_window_indices(b, size, pt2_int(r, "size", 1), step, 1);
    qy_perm perm = {.rank = rank + 1};
    for (int i = 0; i <= rank; i++) perm.axis[i] = i <= axis ? i : i < rank ? i + 1 : axis + 1;
    return permuted(r, gathered(r, x, axis, taps), perm);
}

static bool only_restrides(const json_t *from, const json_t *to) {
    for (int axis = 0; axis < pt2_declared_rank(from); axis++)
        if (pt2_declared_size(from, axis) != 1 &&
            example_of(from, "strides", axis) != example_of(to, "strides", axis))
            return false;
    return pt2_same_sizes(from, to) &&
           json_equal(pt2_at(from, "storage_offset"), pt2_at(to, "storage_offset"));
}

// Decomposition restrides axes of size 1, which changes nothing. Otherwise, the elements are looked
// up by their place in the storage.
static pt2_tensor *as_strided(pt2_reader *r, pt2_tensor *x) {
    qy_builder *b = r->b;
    pt2_layout from, to;
    if (only_restrides(x->declared, r->declared)) return alias(r, x);
    if (!pt2_layout_of(x->declared, &from) || !pt2_layout_of(r->declared, &to))
        return pt2_refuse(b, "its sizes or strides are dynamic; export with static ones");
    const size_t count = qy_shape_count(&from.shape);
    const int64_t span = count > 0 ? pt2_position(&from, count - 1) + 1 : 0;
    if (span > QY_MAX_ELEMENTS) return pt2_refuse(b, "the storage is over the limit of size");
    int32_t *owners = pt2_got(b, qy_alloc(r->scratch, (size_t)span, sizeof *owners)); // index + 1
    qy_value *indices = qy_constant(b, QY_I64, to.shape, NULL);
    if (!owners || !indices) return NULL;
    for (size_t i = 0; i < count; i++) owners[pt2_position(&from, i)] = (int32_t)i + 1;
    for (size_t i = 0; i < qy_value_count(indices); i++) {
        const int64_t position = pt2_position(&to, i);
        if (position >= span || !owners[position])
            return pt2_refuse(b, "reads storage outside its input");
        ((int64_t *)indices->data)[i] = owners[position] - 1;
    }
    const pt2_step flatten = {&qy_op_reshape, NULL, {NULL, QY_INTS(b, -1)}, 2};
    return gathered(r, pt2_view(r, x, flatten), 0, indices);
}

const pt2_row pt2_view_rows[] = {
    {"alias", .view = alias},
    {"detach", .view = alias},
    {"lift_fresh", .view = alias},
    {"contiguous", .view = contiguous},
    {"to", .view = convert},
    {"type_as", .view = convert},
    {"view", .view = reshape},
    {"_unsafe_view", .view = reshape},
    {"view_as", .view = reshape},
    {"reshape", .view = reshape},
    {"reshape_as", .view = reshape},
    {"flatten", .view = reshape},
    {"unflatten", .view = reshape},
    {"ravel", .view = reshape},
    {"squeeze", .view = squeeze},
    {"unsqueeze", .view = unsqueeze},
    {"permute", .view = permute},
    {"numpy_T", .view = permute},
    {"transpose", .view = transpose},
    {"swapaxes", .view = transpose},
    {"swapdims", .view = transpose},
    {"t", .view = transpose},
    {"mT", .view = transpose},
    {"movedim", .view = move_axes},
    {"moveaxis", .view = move_axes},
    {"slice", .view = slice},
    {"narrow", .view = narrow},
    {"select", .view = select_one},
    {"unbind", .view = unbind},
    {"split", .view = split},
    {"split_with_sizes", .view = split},
    {"unsafe_split", .view = split},
    {"tensor_split", .view = split},
    {"chunk", .view = split},
    {"unsafe_chunk", .view = split},
    {"expand", .view = expand},
    {"expand_as", .view = expand},
    {"broadcast_to", .view = expand},
    {"unfold", .view = unfold},
    {"as_strided", .view = as_strided},
    {0},
};
