// TFLite's arithmetic, matrix products, slices and pads take five axes at most. Past that,
// neighbouring axes that the node treats alike become one, between reshapes.
#include "formats/tflite/lower.h"

// How a node treats an axis. Kinds from 0 on have a bit for each operand that is broadcast along
// it.
enum { LEFT_ALONE = 0, OF_SIZE_ONE = -1, LIKE_NO_OTHER = -2 };

typedef struct {
    int rank, merged_rank;
    int into[QY_MAX_RANK]; // the merged axis that each axis becomes part of
} merging;

static merging merging_of(const int *kinds, int rank) {
    merging m = {rank, 1};
    for (int axis = 0, last = OF_SIZE_ONE; axis < rank; axis++) {
        const int kind = kinds[axis];
        const bool joins =
            kind == OF_SIZE_ONE || last == OF_SIZE_ONE || (kind == last && kind != LIKE_NO_OTHER);
        m.merged_rank += !joins;
        m.into[axis] = m.merged_rank - 1;
        if (kind != OF_SIZE_ONE) last = kind;
    }
    return m;
}

static qy_shape merged_shape(const merging *m, const qy_value *value) {
    const qy_shape whole = qy_shape_lifted(&value->shape, m->rank);
    qy_shape shape = qy_shape_lifted(&(qy_shape){0}, m->merged_rank);
    for (int axis = 0; axis < m->rank; axis++) shape.dim[m->into[axis]] *= whole.dim[axis];
    return shape;
}

static qy_value *merged(qy_builder *b, const merging *m, qy_value *x) {
    return qy_reshaped(b, x, merged_shape(m, x));
}

// The last `n_own` axes are the operator's own, and all others broadcast.
static qy_value *merge_broadcast(qy_builder *b, const qy_node *node, int n_own) {
    const qy_shape *y = &node->out[0]->shape;
    int kinds[QY_MAX_RANK] = {0};
    for (int axis = 0; axis < y->rank; axis++) {
        for (int i = 0; i < node->n_in; i++)
            kinds[axis] |= (qy_shape_lifted(&node->in[i]->shape, y->rank).dim[axis] == 1) << i;
        if (y->dim[axis] == 1) kinds[axis] = OF_SIZE_ONE;
        if (axis >= y->rank - n_own) kinds[axis] = LIKE_NO_OTHER;
    }
    const merging m = merging_of(kinds, y->rank);
    qy_value *in[QY_MAX_ROLES];
    for (int i = 0; i < node->n_in; i++) in[i] = merged(b, &m, node->in[i]);
    return qy_on_grid(b, qy_apply(b, node->op, node->attrs, in, node->n_in), node->out[0]->grid);
}

// For a slice or a pad, which changes the axes that have a bit in `touched`.
static merging merging_around(const qy_shape *x, unsigned touched) {
    int kinds[QY_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++)
        kinds[axis] = touched >> axis & 1 ? LIKE_NO_OTHER
                      : x->dim[axis] == 1 ? OF_SIZE_ONE
                                          : LEFT_ALONE;
    return merging_of(kinds, x->rank);
}

static qy_value *merge_slice(qy_builder *b, const qy_node *node) {
    const qy_slice_attrs *old = node->attrs;
    const qy_shape *x = &node->in[0]->shape, *y = &node->out[0]->shape;
    unsigned touched = 0;
    for (int axis = 0; axis < x->rank; axis++)
        touched |= (y->dim[axis] != x->dim[axis] || old->step[axis] != 1) << axis;
    const merging m = merging_around(x, touched);
    qy_slice_attrs from = {0};
    for (int axis = 0; axis < m.merged_rank; axis++) from.step[axis] = 1;
    for (int axis = 0; axis < m.rank; axis++) {
        if (!(touched >> axis & 1)) continue;
        from.start[m.into[axis]] = old->start[axis];
        from.step[m.into[axis]] = old->step[axis];
    }
    return qy_sliced(b, merged(b, &m, node->in[0]), &from, merged_shape(&m, node->out[0]));
}

static qy_value *merge_pad(qy_builder *b, const qy_node *node) {
    const qy_pad_attrs *old = node->attrs;
    const qy_shape *x = &node->in[0]->shape;
    unsigned touched = 0;
    for (int axis = 0; axis < x->rank; axis++)
        touched |= (old->begin[axis] || old->end[axis]) << axis;
    const merging m = merging_around(x, touched);
    qy_pad_attrs by = {old->mode, old->value};
    for (int axis = 0; axis < m.rank; axis++) {
        by.begin[m.into[axis]] += old->begin[axis];
        by.end[m.into[axis]] += old->end[axis];
    }
    return qy_padded(b, merged(b, &m, node->in[0]), &by);
}

qy_value *qy_tfl_lower_rank(qy_builder *b, const qy_node *node) {
    const qy_op *op = node->op;
    const qy_shape *shape = &node->out[0]->shape;
    if (shape->rank <= QY_TFL_MOST_AXES) return NULL;
    qy_value *y = NULL;
    if (op->traits & QY_ELEMENTWISE && node->n_in > 1) y = merge_broadcast(b, node, 0);
    if (op == &qy_op_matmul) y = merge_broadcast(b, node, 2);
    if (op == &qy_op_slice) y = merge_slice(b, node);
    if (op == &qy_op_pad) y = merge_pad(b, node);
    return y ? qy_reshaped(b, y, *shape) : NULL;
}
