// Gathers and scatters. Each relates a tensor to a dense list of equally long pieces of it, which
// the indices place: a gather reads the pieces, and a scatter writes them into a copy. An index may
// count from the end; one that is out of range is a fault, and its piece is passed over.
#include "ops/infer.h"
#include "ops/rows.h"
#include "ops/walk.h"

enum { X, INDICES, UPDATES };

// `length` elements, from `listed` on in the list, and from `placed` on in the tensor.
typedef struct {
    int64_t listed, placed, length;
} piece;

typedef void visitor(const qy_call *c, piece p);
typedef void placement(const qy_call *c, int axis, visitor *visit);

// Index i of the call, from the front of an axis of `size`, or -1.
static int64_t index_at(const qy_call *c, int64_t i, int64_t size) {
    const int64_t index = ((const int64_t *)c->in[INDICES].data)[i];
    if (index >= -size && index < size) return index < 0 ? index + size : index;
    *c->fault = true;
    return -1;
}

// Each index names a whole slice along the axis.
static void place_slices(const qy_call *c, int axis, visitor *visit) {
    const qy_lines l = qy_lines_along(&c->in[X].shape, axis);
    const int64_t count = c->in[INDICES].count;
    for (int64_t o = 0; o < l.outer && count > 0; o++) {
        for (int64_t i = 0; i < count; i++) {
            const int64_t index = index_at(c, i, l.size);
            if (index < 0) continue;
            visit(c, (piece){(o * count + i) * l.inner, (o * l.size + index) * l.inner, l.inner});
        }
    }
}

// Each index stands in for one coordinate of its own position.
static void place_elements(const qy_call *c, int axis, visitor *visit) {
    const qy_shape *x = &c->in[X].shape, *list = &c->in[INDICES].shape;
    const int64_t stride = qy_stride(x, axis);
    qy_walk w = qy_walk_make();
    for (int a = 0; a < x->rank; a++)
        qy_walk_add(&w, (qy_walk_axis){list->dim[a],
                                       {qy_stride(list, a), a == axis ? 0 : qy_stride(x, a)}});
    for (; !w.done; qy_walk_next(&w)) {
        for (int64_t i = 0; i < w.row.size; i++) {
            const int64_t index = index_at(c, w.at[0] + i, x->dim[axis]);
            if (index >= 0)
                visit(c, (piece){w.at[0] + i, qy_walk_at(&w, 1, i) + index * stride, 1});
        }
    }
}

// Each row of indices gives the coordinates that follow the first `batch_rank`.
static void place_tuples(const qy_call *c, int batch_rank, visitor *visit) {
    const qy_shape *x = &c->in[X].shape, *list = &c->in[INDICES].shape;
    const int depth = (int)list->dim[list->rank - 1];
    const int64_t length = qy_stride(x, batch_rank + depth - 1);
    const int64_t count = qy_shape_span(list, 0, list->rank - 1);
    const int64_t per_batch = qy_shape_span(list, batch_rank, list->rank - 1);
    for (int64_t i = 0; i < count; i++) {
        int64_t place = batch_rank ? i / per_batch : 0;
        for (int k = 0; k < depth && place >= 0; k++) {
            const int64_t size = x->dim[batch_rank + k], index = index_at(c, i * depth + k, size);
            place = index < 0 ? -1 : place * size + index;
        }
        if (place >= 0) visit(c, (piece){i * length, place * length, length});
    }
}

// Each of these checks the indices against the tensor, and gives the shape of the list.
typedef qy_status list_shape(const qy_node *node, int *axis, qy_shape *out, qy_error *err);

static qy_status shape_of_slices(const qy_node *node, int *axis, qy_shape *out, qy_error *err) {
    const qy_shape *x = &node->in[X]->shape, *indices = &node->in[INDICES]->shape;
    QY_TRY(qy_resolve_axis(*axis, x->rank, axis, err));
    QY_TRY(qy_append_axes(out, x, 0, *axis, err));
    QY_TRY(qy_append_axes(out, indices, 0, indices->rank, err));
    return qy_append_axes(out, x, *axis + 1, x->rank, err);
}

static qy_status misfit(const qy_node *node, qy_error *err) {
    return qy_fail(err, QY_INVALID_MODEL, "indices of shape %s do not fit an input of shape %s",
                   qy_shape_text(&node->in[INDICES]->shape).text,
                   qy_shape_text(&node->in[X]->shape).text);
}

static qy_status shape_of_elements(const qy_node *node, int *axis, qy_shape *out, qy_error *err) {
    const qy_shape *x = &node->in[X]->shape;
    QY_TRY(qy_resolve_axis(*axis, x->rank, axis, err));
    *out = node->in[INDICES]->shape;
    if (out->rank != x->rank) return misfit(node, err);
    for (int a = 0; a < x->rank; a++)
        if (a != *axis && out->dim[a] > x->dim[a]) return misfit(node, err);
    return QY_OK;
}

static qy_status shape_of_tuples(const qy_node *node, int *axis, qy_shape *out, qy_error *err) {
    const qy_shape *x = &node->in[X]->shape, *indices = &node->in[INDICES]->shape;
    const int batch_rank = *axis;
    if (batch_rank < 0 || batch_rank >= indices->rank) return misfit(node, err);
    const int64_t depth = indices->dim[indices->rank - 1];
    if (depth > x->rank - batch_rank) return misfit(node, err);
    for (int a = 0; a < batch_rank; a++)
        if (indices->dim[a] != x->dim[a]) return misfit(node, err);
    QY_TRY(qy_append_axes(out, indices, 0, indices->rank - 1, err));
    return qy_append_axes(out, x, batch_rank + (int)depth, x->rank, err);
}

static qy_status infer_gather(qy_node *node, list_shape *shape_of, qy_error *err) {
    qy_shape shape = {0};
    QY_TRY(qy_need_integer(node->in[INDICES], "the indices", err));
    QY_TRY(shape_of(node, &((qy_axis_attrs *)node->attrs)->axis, &shape, err));
    return qy_set_result(node, node->in[X]->dtype, shape, err);
}

static void read_piece(const qy_call *c, piece p) {
    qy_copy_elements(c->out, p.listed, &c->in[X], p.placed, p.length);
}

static void return_piece(const qy_call *c, piece p) {
    qy_add_scaled(c->in[X].grad + p.placed, 1, c->out[0].grad + p.listed, p.length);
}

static int axis_of(const qy_call *c) { return ((const qy_axis_attrs *)c->attrs)->axis; }

// A vector of indices keeps the rank, and has no layout of its own.
static bool permute_slices(const qy_node *node, const qy_perm *perm, void *attrs) {
    return node->in[INDICES]->shape.rank == 1 && qy_permute_axis(node, perm, attrs);
}

#define GATHER(op, pieces, more_traits, its_permute)                                               \
    static qy_status op##_infer(qy_node *node, qy_error *err) {                                    \
        return infer_gather(node, shape_of_##pieces, err);                                         \
    }                                                                                              \
    static void op##_eval(const qy_call *c) { place_##pieces(c, axis_of(c), read_piece); }         \
    static void op##_grad(const qy_call *c) {                                                      \
        if (c->in[X].grad) place_##pieces(c, axis_of(c), return_piece);                            \
    }                                                                                              \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 2,                                                         \
                              .max_in = 2,                                                         \
                              .attrs_size = sizeof(qy_axis_attrs),                                 \
                              .roles = {QY_ACTIVATION, QY_INDEX},                                  \
                              .traits = QY_SELECTS | (more_traits),                                \
                              .infer = op##_infer,                                                 \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              .permute = (its_permute)}

GATHER(gather, slices, QY_ALONG_AXIS, permute_slices);
GATHER(gather_elements, elements, QY_ALONG_AXIS, NULL);
GATHER(gather_nd, tuples, 0, NULL);

static qy_status infer_scatter(qy_node *node, list_shape *shape_of, qy_error *err) {
    qy_scatter_attrs *a = node->attrs;
    const qy_value *x = node->in[X], *updates = node->in[UPDATES];
    qy_shape list = {0};
    qy_dtype dtype;
    if (shape_of == shape_of_tuples) a->axis = 0;
    QY_TRY(qy_need_integer(node->in[INDICES], "the indices", err));
    QY_TRY(qy_common_dtype(x->dtype, updates->dtype, &dtype, err));
    QY_TRY(shape_of(node, &a->axis, &list, err));
    if (!qy_shape_equal(&list, &updates->shape))
        return qy_fail(err, QY_INVALID_MODEL, "the updates have shape %s, but the indices place %s",
                       qy_shape_text(&updates->shape).text, qy_shape_text(&list).text);
    return qy_set_result(node, dtype, x->shape, err);
}

static qy_scatter_mode mode_of(const qy_call *c) {
    return ((const qy_scatter_attrs *)c->attrs)->mode;
}

static float merge_floats(qy_scatter_mode mode, float old, float update) {
    switch (mode) {
    case QY_SCATTER_ADD: return old + update;
    case QY_SCATTER_MUL: return old * update;
    case QY_SCATTER_MAX: return QY_MAX(update, old);
    case QY_SCATTER_MIN: return QY_MIN(update, old);
    default: return update;
    }
}

static uint64_t merge_integers(qy_scatter_mode mode, int64_t old, int64_t update) {
    switch (mode) {
    case QY_SCATTER_ADD: return (uint64_t)old + (uint64_t)update;
    case QY_SCATTER_MUL: return (uint64_t)old * (uint64_t)update;
    case QY_SCATTER_MAX: return QY_MAX(update, old);
    case QY_SCATTER_MIN: return QY_MIN(update, old);
    default: return update;
    }
}

static void write_piece(const qy_call *c, piece p) {
    const qy_tensor *y = c->out;
    if (qy_is_float(y->dtype)) {
        const float *updates = (const float *)c->in[UPDATES].data + p.listed;
        float *to = (float *)y->data + p.placed;
        for (int64_t i = 0; i < p.length; i++) to[i] = merge_floats(mode_of(c), to[i], updates[i]);
    } else {
        const int64_t *updates = (const int64_t *)c->in[UPDATES].data + p.listed;
        int64_t *to = (int64_t *)y->data + p.placed;
        for (int64_t i = 0; i < p.length; i++)
            to[i] = qy_wrap(merge_integers(mode_of(c), to[i], updates[i]), y->dtype);
    }
}

static void scatter(const qy_call *c, placement *place) {
    qy_copy_elements(c->out, 0, &c->in[X], 0, c->out[0].count);
    place(c, ((const qy_scatter_attrs *)c->attrs)->axis, write_piece);
}

// Several updates may meet in one element, so the backward pass replays them onto a tape, and then
// undoes them from the last. The scratch holds an entry for each update, then a copy of the tensor.
typedef struct {
    int32_t placed; // -1 if it was passed over
    float old;
} entry;

static size_t scatter_scratch(const qy_node *node) {
    return qy_value_count(node->in[UPDATES]) * sizeof(entry) +
           qy_value_count(node->in[X]) * sizeof(float);
}

static float *after_tape(const qy_call *c) {
    return (float *)((entry *)c->scratch + c->in[UPDATES].count);
}

static void record_piece(const qy_call *c, piece p) {
    const float *updates = (const float *)c->in[UPDATES].data + p.listed;
    entry *tape = (entry *)c->scratch + p.listed;
    float *y = after_tape(c) + p.placed;
    for (int64_t i = 0; i < p.length; i++) {
        tape[i] = (entry){(int32_t)(p.placed + i), y[i]};
        y[i] = merge_floats(mode_of(c), y[i], updates[i]);
    }
}

typedef struct {
    float by_old, by_update;
} slopes;

static slopes merge_slopes(qy_scatter_mode mode, float old, float update) {
    if (mode == QY_SCATTER_ADD) return (slopes){1, 1};
    if (mode == QY_SCATTER_MUL) return (slopes){update, old};
    return merge_floats(mode, old, update) == update ? (slopes){0, 1} : (slopes){1, 0};
}

static void scatter_grad(const qy_call *c, placement *place) {
    const qy_tensor *x = &c->in[X], *updates = &c->in[UPDATES];
    entry *tape = c->scratch;
    float *copy = after_tape(c);
    for (size_t i = 0; i < updates->count; i++) tape[i].placed = -1;
    memcpy(copy, x->data, x->count * sizeof *copy);
    place(c, ((const qy_scatter_attrs *)c->attrs)->axis, record_piece);
    memcpy(copy, c->out[0].grad, x->count * sizeof *copy);
    for (size_t i = updates->count; i-- > 0;) {
        if (tape[i].placed < 0) continue;
        const slopes s = merge_slopes(mode_of(c), tape[i].old, ((const float *)updates->data)[i]);
        if (updates->grad) updates->grad[i] += copy[tape[i].placed] * s.by_update;
        copy[tape[i].placed] *= s.by_old;
    }
    if (x->grad) qy_add_scaled(x->grad, 1, copy, x->count);
}

static unsigned scatter_traits(const qy_node *node) {
    return ((const qy_scatter_attrs *)node->attrs)->mode == QY_SCATTER_REPLACE ? QY_PICKS : 0;
}

#define SCATTER(op, pieces)                                                                        \
    static qy_status op##_infer(qy_node *node, qy_error *err) {                                    \
        return infer_scatter(node, shape_of_##pieces, err);                                        \
    }                                                                                              \
    static void op##_eval(const qy_call *c) { scatter(c, place_##pieces); }                        \
    static void op##_grad(const qy_call *c) { scatter_grad(c, place_##pieces); }                   \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 3,                                                         \
                              .max_in = 3,                                                         \
                              .attrs_size = sizeof(qy_scatter_attrs),                              \
                              .roles = {QY_ACTIVATION, QY_INDEX},                                  \
                              .infer = op##_infer,                                                 \
                              .more_traits = scatter_traits,                                       \
                              .scratch = scatter_scratch,                                          \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad}

SCATTER(scatter_elements, elements);
SCATTER(scatter_nd, tuples);
