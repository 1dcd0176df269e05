// Reorders axes: axis i of the result is axis perm[i] of the input.
#include "ops/infer.h"
#include "ops/walk.h"

static qy_status infer(qy_node *node, qy_error *err) {
    const qy_value *x = node->in[0];
    QY_TRY(qy_perm_check(node->attrs, &x->shape, err));
    return qy_set_result(node, x->dtype, qy_shape_permute(&x->shape, node->attrs), err);
}

static qy_walk transpose_walk(const qy_call *c) {
    const qy_perm *perm = c->attrs;
    const qy_shape *x = &c->in[0].shape, *y = &c->out[0].shape;
    qy_walk walk = qy_walk_make();
    for (int i = 0; i < y->rank; i++)
        qy_walk_add(&walk,
                    (qy_walk_axis){y->dim[i], {qy_stride(y, i), qy_stride(x, perm->axis[i])}});
    return walk;
}

QY_MOVER(transpose)

static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    const qy_perm *old = node->attrs, inverse = qy_perm_inverse(perm);
    for (int i = 0; i < perm->rank; i++)
        ((qy_perm *)attrs)->axis[i] = inverse.axis[old->axis[perm->axis[i]]];
    return true;
}

static int source_axis(const qy_node *node, int axis) {
    return ((const qy_perm *)node->attrs)->axis[axis];
}

const qy_op qy_op_transpose = {
    .name = "transpose",
    .min_in = 1,
    .max_in = 1,
    .attrs_size = sizeof(qy_perm),
    .traits = QY_SELECTS | QY_REORDERS | QY_HOMOGENEOUS,
    .source_axis = source_axis,
    .infer = infer,
    .eval = transpose_eval,
    .grad = transpose_grad,
    .permute = permute,
};
