// Operators that copy elements to other places: joins, repeats, gathers and scatters.
#include "formats/pt2/read/reader.h"

enum { STACKED = 1 };

static qy_value *join(pt2_reader *r) {
    qy_builder *b = r->b;
    const json_t *list = pt2_arg_at(r, 0);
    const int axis = pt2_axis(r, "dim", 0, pt2_declared_rank(r->declared));
    qy_value **parts = pt2_got(b, qy_alloc(r->scratch, (size_t)pt2_length(list), sizeof *parts));
    int count = 0;
    for (int i = 0; parts && i < pt2_length(list); i++) {
        qy_value *part = qy_cast(b, pt2_value_of(r, pt2_item(list, i)), r->dtype);
        if (r->row->variant == STACKED) part = qy_unsqueeze(b, part, 1U << axis);
        if (part && (part->symbolic || qy_value_count(part) > 0)) parts[count++] = part;
    }
    return qy_concat(b, parts, count, axis);
}

// repeat and tile. The shorter of the tensor and the counts is led by ones.
static qy_value *tile(pt2_reader *r, qy_value *x) {
    const json_t *list = pt2_arg_at(r, 1);
    const int rank = QY_MAX(pt2_declared_rank(r->declared), x->shape.rank);
    qy_value *counts[QY_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        const int at = axis - (rank - pt2_length(list));
        counts[axis] = at < 0 ? qy_int_scalar(r->b, 1) : pt2_value_of(r, pt2_item(list, at));
    }
    x = qy_unsqueeze(r->b, x, (1U << (rank - x->shape.rank)) - 1);
    return QY_NODE(r->b, tile, x, qy_size_list(r->b, counts, rank));
}

static qy_value *repeat_each(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    if (!pt2_arg(r, "dim") || !pt2_arg(r, "repeats"))
        return pt2_refuse(b, "needs a number of repeats, and a dim");
    const int axis = pt2_axis(r, "dim", 0, x->shape.rank);
    const int64_t times = pt2_int(r, "repeats", 1);
    qy_value *size = QY_NODE(b, mul, pt2_size_of(r, r->self, axis), qy_int_scalar(b, times));
    return qy_repeat_each(b, x, axis, size, times);
}

static qy_value *flip(pt2_reader *r, qy_value *x) {
    const unsigned axes = pt2_length(pt2_arg(r, "dims")) ? pt2_axes(r, "dims", x->shape.rank) : 0;
    for (int axis = 0; axis < QY_MAX_RANK; axis++)
        if (axes >> axis & 1) x = qy_reverse(r->b, x, axis);
    return x;
}

static qy_value *roll(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const json_t *axes = pt2_arg(r, "dims"), *shifts = pt2_arg(r, "shifts");
    const int rank = x->shape.rank;
    if (pt2_length(axes) == 0) return pt2_refuse(b, "needs dims");
    for (int i = 0; i < pt2_length(axes); i++) {
        const int axis = pt2_axis_of(r, pt2_int_of(r, pt2_item(axes, i), 0), rank);
        qy_value *back = QY_NODE(b, neg, pt2_value_of(r, pt2_item(shifts, i)));
        qy_value *cut = QY_NODE(b, mod, back, pt2_size_of(r, r->self, axis));
        if (qy_is_int(cut, 0)) continue;
        qy_value *tail = qy_slice_between(b, x, axis, cut, qy_int_scalar(b, INT64_MAX));
        qy_value *head = qy_slice_between(b, x, axis, qy_int_scalar(b, 0), cut);
        x = qy_concat(b, (qy_value *[]){tail, head}, 2, axis);
    }
    return x;
}

static qy_value *embedding(pt2_reader *r, qy_value *table) {
    return qy_gather(r->b, table, 0, pt2_required(r, "indices"));
}

static qy_value *index_select(pt2_reader *r, qy_value *x) {
    qy_value *indices = pt2_required(r, "index");
    if (indices && indices->shape.rank == 0) indices = qy_unsqueeze(r->b, indices, 1);
    return qy_gather(r->b, x, pt2_axis(r, "dim", 0, x->shape.rank), indices);
}

static qy_value *gather(pt2_reader *r, qy_value *x) {
    const qy_axis_attrs attrs = {pt2_axis(r, "dim", 0, x->shape.rank)};
    return QY_APPLY(r->b, &qy_op_gather_elements, &attrs, x, pt2_required(r, "index"));
}

static qy_value *scatter(pt2_reader *r, qy_value *x) {
    static const char *const names[] = {
        [QY_SCATTER_REPLACE] = "", [QY_SCATTER_ADD] = "sum",  [QY_SCATTER_MUL] = "prod",
        [QY_SCATTER_MAX] = "amax", [QY_SCATTER_MIN] = "amin",
    };
    qy_scatter_attrs attrs = {pt2_axis(r, "dim", 0, x->shape.rank),
                              (qy_scatter_mode)r->row->variant};
    for (size_t mode = 1; mode < QY_COUNT(names); mode++)
        if (pt2_is(r, "reduce", names[mode])) attrs.mode = (qy_scatter_mode)mode;
    if (!pt2_int(r, "include_self", true) || (pt2_arg(r, "reduce") && !attrs.mode))
        return pt2_refuse(r->b, "reduces in a way that Quantry lacks");
    qy_value *indices = pt2_required(r, "index");
    qy_value *updates = qy_cast(r->b, pt2_value_of(r, pt2_arg_at(r, 3)), r->dtype);
    if (pt2_arg(r, "value")) updates = qy_expand_like(r->b, updates, indices);
    return QY_APPLY(r->b, &qy_op_scatter_elements, &attrs, x, indices, updates);
}

static qy_value *slice_scatter(pt2_reader *r, qy_value *x) {
    const int axis = pt2_axis(r, "dim", 0, x->shape.rank);
    qy_value *part = qy_cast(r->b, pt2_required(r, "src"), r->dtype);
    qy_value *start = pt2_optional(r, "start"), *end = pt2_optional(r, "end");
    if (pt2_arg(r, "index")) {
        part = qy_unsqueeze(r->b, part, 1U << axis);
        start = pt2_required(r, "index");
        if (!qy_is_int(start, -1)) end = QY_NODE(r->b, add, start, qy_int_scalar(r->b, 1));
    }
    const int64_t size = pt2_declared_size(r->self->declared, axis);
    const pt2_step slicing = pt2_slicing(r, axis, size, start, end, pt2_int(r, "step", 1));
    return pt2_unslice(r, x, &slicing, part);
}

// The tensors in x[:, i, j], with the axes that they index.
typedef struct {
    qy_value *indices[QY_MAX_RANK];
    int axes[QY_MAX_RANK];
    int count;
} subscripts;

static bool read_subscripts(pt2_reader *r, const qy_value *x, subscripts *out) {
    const json_t *list = pt2_arg(r, "indices");
    *out = (subscripts){0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!pt2_item(list, axis)) continue;
        qy_value *indices = pt2_value_of(r, pt2_item(list, axis));
        if (!indices) return false;
        out->axes[out->count] = axis;
        out->indices[out->count++] = indices;
    }
    if (out->count == 0) (void)pt2_reject(r->b, "there is no index");
    return out->count > 0;
}

static bool has_mask(const subscripts *s) {
    for (int i = 0; i < s->count; i++)
        if (s->indices[i]->dtype == QY_BOOL) return true;
    return false;
}

// The indices, broadcast together and stacked along a last axis, as the _nd operators take them.
static qy_value *coordinates(qy_builder *b, const subscripts *s) {
    qy_value *common = qy_cast(b, s->indices[0], QY_I64), *columns[QY_MAX_RANK];
    for (int i = 1; i < s->count; i++) common = qy_expand_like(b, common, s->indices[i]);
    if (!common) return NULL;
    const int rank = common->shape.rank;
    for (int i = 0; i < s->count; i++) {
        qy_value *column =
            i ? qy_expand_like(b, qy_cast(b, s->indices[i], QY_I64), common) : common;
        columns[i] = qy_unsqueeze(b, column, 1U << rank);
    }
    return qy_concat(b, columns, s->count, rank);
}

static qy_perm indexed_axes_first(const subscripts *s, int rank) {
    qy_perm perm = {.rank = rank};
    for (int axis = 0, next = 0; axis < rank; axis++) {
        const bool indexed = next < s->count && s->axes[next] == axis;
        perm.axis[indexed ? next : s->count + axis - next] = axis;
        next += indexed;
    }
    return perm;
}

// As in numpy, the axes that indexing gives stand where the indexed ones stood, if those were
// neighbours, and otherwise first. This leads from an array that has them first to that order.
static qy_perm into_place(const subscripts *s, int given, int rank) {
    const bool neighbours = s->axes[s->count - 1] - s->axes[0] == s->count - 1;
    const int before = neighbours ? s->axes[0] : 0;
    qy_perm perm = {.rank = rank};
    for (int i = 0; i < rank; i++)
        perm.axis[i] = i < before ? given + i : i < before + given ? i - before : i;
    return perm;
}

static qy_value *index_by_tensors(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    subscripts s;
    if (!read_subscripts(r, x, &s)) return NULL;
    if (has_mask(&s)) return pt2_refuse(b, "the result's size depends on a mask; use where()");
    if (s.count == 1) return qy_gather(b, x, s.axes[0], s.indices[0]);
    qy_value *at = coordinates(b, &s);
    x = qy_transpose(b, x, indexed_axes_first(&s, x->shape.rank));
    x = QY_NODE(b, gather_nd, x, at);
    return x && at ? qy_transpose(b, x, into_place(&s, at->shape.rank - 1, x->shape.rank)) : NULL;
}

// x[mask] = number
static qy_value *put_by_mask(pt2_reader *r, qy_value *x, const subscripts *s, qy_value *values) {
    qy_value *mask = s->indices[0];
    const int trailing = x->shape.rank - s->axes[0] - mask->shape.rank;
    if (s->count > 1 || trailing < 0 || values->shape.rank > 0 || pt2_int(r, "accumulate", false))
        return pt2_refuse(r->b, "assigns more than one number through a mask; use where()");
    mask = qy_unsqueeze(r->b, mask, ((1U << trailing) - 1) << mask->shape.rank);
    return QY_NODE(r->b, where, mask, values, x);
}

static qy_value *index_put(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    qy_value *values = qy_cast(b, pt2_required(r, "values"), r->dtype);
    subscripts s;
    if (!values || !read_subscripts(r, x, &s)) return NULL;
    if (has_mask(&s)) return put_by_mask(r, x, &s, values);
    qy_value *at = coordinates(b, &s);
    values = qy_expand_like(b, values, index_by_tensors(r, x));
    if (!at || !values) return NULL;

    const qy_perm first = indexed_axes_first(&s, x->shape.rank);
    const qy_perm placed = into_place(&s, at->shape.rank - 1, values->shape.rank);
    const bool adds = pt2_int(r, "accumulate", false);
    const qy_scatter_attrs attrs = {.mode = adds ? QY_SCATTER_ADD : QY_SCATTER_REPLACE};
    x = qy_transpose(b, x, first);
    values = qy_transpose(b, values, qy_perm_inverse(&placed));
    return qy_transpose(b, QY_APPLY(b, &qy_op_scatter_nd, &attrs, x, at, values),
                        qy_perm_inverse(&first));
}

// One index, as when a token joins a cache, is a choice by position, which more devices run than a
// scatter.
static qy_value *index_copy(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const int rank = x->shape.rank, axis = pt2_axis(r, "dim", 0, rank);
    qy_value *index = pt2_required(r, "index");
    qy_value *source = qy_cast(b, pt2_required(r, "source"), r->dtype);
    if (!index || !source) return NULL;
    if (rank == 0 || source->shape.rank != rank) return pt2_refuse(b, "copies a tensor of no axes");
    if (!index->symbolic && qy_value_count(index) == 1 && !qy_is_constant(index)) {
        qy_value *slots = qy_iota(b, pt2_size_of(r, r->self, axis));
        return QY_NODE(b, where, QY_NODE(b, equal, qy_along(b, slots, axis, rank), index), source,
                       x);
    }
    x = QY_NODE(b, scatter_nd, qy_swap_axes(b, x, 0, axis), qy_reshape(b, index, QY_INTS(b, -1, 1)),
                qy_swap_axes(b, source, 0, axis));
    return qy_swap_axes(b, x, 0, axis);
}

// Each element less the one before it, n times over.
static qy_value *diff(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const int axis = pt2_axis(r, "dim", -1, x->shape.rank);
    const int64_t order = pt2_int(r, "n", 1);
    if (order > QY_MAX_NESTING) return pt2_refuse(b, "n is over the limit of %d", QY_MAX_NESTING);
    qy_value *given[] = {pt2_optional(r, "prepend"), x, pt2_optional(r, "append")}, *parts[3];
    int count = 0;
    for (int i = 0; i < 3; i++)
        if (given[i]) parts[count++] = qy_cast(b, given[i], r->dtype);
    if (order > 0) x = qy_concat(b, parts, count, axis);
    for (int64_t i = 0; i < order; i++) {
        qy_value *later = qy_slice(b, x, axis, 1, INT64_MAX, 1);
        x = QY_APPLY(b, r->dtype == QY_BOOL ? &qy_op_logical_xor : &qy_op_sub, NULL, later,
                     qy_slice(b, x, axis, 0, -1, 1));
    }
    return x;
}

const pt2_row pt2_indexing_rows[] = {
    {"cat", .make = join},
    {"concat", .make = join},
    {"concatenate", .make = join},
    {"stack", .make = join, .variant = STACKED},
    {"repeat", tile},
    {"tile", tile},
    {"repeat_interleave", repeat_each},
    {"flip", flip},
    {"roll", roll},
    {"embedding", embedding},
    {"index_select", index_select},
    {"gather", gather},
    {"index", index_by_tensors},
    {"_unsafe_index", index_by_tensors},
    {"index_put", index_put},
    {"index_copy", index_copy},
    {"diff", diff},
    {"scatter", scatter, NULL, QY_SCATTER_REPLACE},
    {"scatter_add", scatter, NULL, QY_SCATTER_ADD},
    {"scatter_reduce", scatter, NULL, QY_SCATTER_REPLACE},
    {"slice_scatter", slice_scatter},
    {"select_scatter", slice_scatter},
    {0},
};
