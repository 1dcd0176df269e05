// Finds assignments to a slice, x[a:b, c:d] = v, which PyTorch exports as a scatter with an index
// for each element. Streaming models update their state so. Slices and concats do the same with
// less work, and NPUs run them.
#include "passes/patterns.h"

// Indices begin[a] up to end[a] along each of the first `rank` axes.
typedef struct {
    int rank;
    int64_t begin[QY_MAX_RANK], end[QY_MAX_RANK];
} box;

// Whether the rows of `indices` list a box within `x`, in row-major order.
static bool read_box(const qy_value *indices, const qy_shape *x, box *out) {
    const int64_t *rows = indices->data, total = (int64_t)qy_value_count(indices);
    if (total == 0) return false;
    out->rank = (int)indices->shape.dim[indices->shape.rank - 1];
    int64_t stride = 1;
    for (int a = out->rank - 1; a >= 0; a--) {
        const int64_t first = rows[a], last = rows[total - out->rank + a];
        if (first < 0 || last < first || last >= x->dim[a]) return false;
        const int64_t size = last - first + 1;
        for (int64_t i = 0; i < total / out->rank; i++)
            if (rows[i * out->rank + a] != first + i / stride % size) return false;
        out->begin[a] = first;
        out->end[a] = last + 1;
        stride *= size;
    }
    return stride * out->rank == total;
}

// The part of x that lies within the box before `axis`, and from `begin` to `end` along it.
static qy_value *part_of(qy_builder *b, qy_value *x, box within, int axis, int64_t begin,
                         int64_t end) {
    within.begin[axis] = begin;
    within.end[axis] = end;
    return QY_NODE(b, slice, x, qy_ints(b, within.begin, axis + 1),
                   qy_ints(b, within.end, axis + 1));
}

// Grows the updates back to the whole of x, one axis at a time, from the innermost.
static qy_value *find_assignment(qy_builder *b, const qy_node *scatter) {
    qy_value *x = scatter->in[0], *indices = scatter->in[1], *updates = scatter->in[2];
    box place;
    if (((const qy_scatter_attrs *)scatter->attrs)->mode != QY_SCATTER_REPLACE) return NULL;
    if (x->symbolic || !qy_is_constant(indices) || qy_value_count(x) == 0) return NULL;
    if (x->dtype != updates->dtype || !read_box(indices, &x->shape, &place)) return NULL;
    qy_shape shape = x->shape;
    for (int a = 0; a < place.rank; a++) shape.dim[a] = place.end[a] - place.begin[a];
    qy_value *y = QY_NODE(b, reshape, updates, qy_ints(b, shape.dim, shape.rank));
    for (int a = place.rank - 1; a >= 0; a--) {
        qy_value *parts[3];
        int count = 0;
        if (place.begin[a] > 0) parts[count++] = part_of(b, x, place, a, 0, place.begin[a]);
        parts[count++] = y;
        if (place.end[a] < x->shape.dim[a])
            parts[count++] = part_of(b, x, place, a, place.end[a], x->shape.dim[a]);
        y = qy_concat(b, parts, count, a);
    }
    return y;
}

// A shift by 0 leaves an empty slice in its concat, on which several compilers fail.
static qy_value *drop_empty_parts(qy_builder *b, const qy_node *concat) {
    int count = 0;
    for (int i = 0; i < concat->n_in; i++)
        count += concat->in[i]->symbolic || qy_value_count(concat->in[i]) > 0;
    if (count == 0 || count == concat->n_in) return NULL;
    qy_value **parts = qy_builder_alloc(b, (size_t)count, sizeof *parts);
    count = 0;
    for (int i = 0; parts && i < concat->n_in; i++)
        if (concat->in[i]->symbolic || qy_value_count(concat->in[i]) > 0)
            parts[count++] = concat->in[i];
    return parts ? qy_concat(b, parts, count, ((const qy_axis_attrs *)concat->attrs)->axis) : NULL;
}

const qy_rewrite qy_move_patterns[] = {
    {"drop-empty-parts", &qy_op_concat, drop_empty_parts},
    {"find-assignment", &qy_op_scatter_nd, find_assignment},
    {0},
};
