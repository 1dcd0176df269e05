// TFLite Micro joins ten tensors at most, and transposes five axes. What goes beyond that is
// written in several steps, which every runtime takes. This runs once the layout is chosen.
#include "formats/tflite/lower.h"

enum { MOST_JOINED = 10 };

static qy_value *join_in_steps(qy_builder *b, const qy_node *node) {
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    qy_value **parts = qy_builder_alloc(b, (size_t)node->n_in, sizeof(qy_value *));
    if (!parts) return NULL;
    int count = node->n_in;
    for (int i = 0; i < count; i++) parts[i] = node->in[i];
    while (count > 1) {
        int joined = 0;
        for (int at = 0; at < count; at += MOST_JOINED)
            parts[joined++] = qy_joined(b, parts + at, QY_MIN(count - at, MOST_JOINED), axis);
        count = joined;
    }
    return parts[0];
}

// The same transpose without axes of size 1, and with neighbours that stay neighbours as one axis.
static void merge_axes(qy_shape *shape, qy_perm *perm) {
    const qy_perm place = qy_perm_inverse(perm);
    qy_shape merged = {0};
    int starts[QY_MAX_RANK]; // by axis: the merged axis that it starts, or -1
    for (int axis = 0, last = -1; axis < shape->rank; axis++) {
        starts[axis] = -1;
        if (shape->dim[axis] == 1) continue;
        bool follows = last >= 0 && place.axis[last] < place.axis[axis];
        for (int i = follows ? place.axis[last] + 1 : 0; follows && i < place.axis[axis]; i++)
            follows = shape->dim[perm->axis[i]] == 1;
        if (!follows) merged.dim[starts[axis] = merged.rank++] = 1;
        merged.dim[merged.rank - 1] *= shape->dim[axis];
        last = axis;
    }
    perm->rank = 0;
    for (int i = 0; i < shape->rank; i++)
        if (starts[perm->axis[i]] >= 0) perm->axis[perm->rank++] = starts[perm->axis[i]];
    *shape = merged;
}

// LiteRT computes in place, and loses count of a buffer's readers along a chain of reshapes.
static qy_value *reshaped_once(qy_builder *b, qy_value *x, qy_shape shape) {
    const qy_node *before = x ? qy_producer_if(x, &qy_op_reshape) : NULL;
    const bool chained = before && qy_grid_equal(before->in[0]->grid, x->grid);
    return qy_reshaped(b, chained ? before->in[0] : x, shape);
}

static qy_value *transpose_merged(qy_builder *b, qy_value *x, qy_shape shape, qy_perm perm) {
    merge_axes(&shape, &perm);
    return perm.rank > 1 ? qy_transposed(b, reshaped_once(b, x, shape), perm) : x;
}

// Moves one axis to its place at a time, which merges to four axes, until few enough are left.
static qy_value *transpose_in_steps(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0];
    qy_shape shape = x->shape;
    qy_perm perm = *(const qy_perm *)node->attrs;
    for (merge_axes(&shape, &perm); perm.rank > QY_TFL_MOST_AXES; merge_axes(&shape, &perm)) {
        int to = 0;
        while (perm.axis[to] == to) to++;
        qy_perm step = qy_perm_in_order(perm.rank);
        for (int i = perm.axis[to]; i > to; i--) step.axis[i] = i - 1;
        step.axis[to] = perm.axis[to];
        x = transpose_merged(b, x, shape, step);
        shape = qy_shape_permute(&shape, &step);
        const qy_perm place = qy_perm_inverse(&step);
        for (int i = 0; i < perm.rank; i++) perm.axis[i] = place.axis[perm.axis[i]];
    }
    return reshaped_once(b, transpose_merged(b, x, shape, perm), node->out[0]->shape);
}

qy_value *qy_tfl_lower_limits(qy_builder *b, const qy_node *node) {
    if (node->op == &qy_op_concat && node->n_in > MOST_JOINED) return join_in_steps(b, node);
    if (node->op == &qy_op_reshape && qy_producer_if(node->in[0], &qy_op_reshape))
        return reshaped_once(b, node->in[0], node->out[0]->shape);
    const bool deep = node->op == &qy_op_transpose && node->out[0]->shape.rank > QY_TFL_MOST_AXES;
    return deep ? transpose_in_steps(b, node) : NULL;
}
