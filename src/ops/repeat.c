// Operators that repeat their input: `tile` whole, and `expand` by broadcasting.
#include "ops/infer.h"
#include "ops/walk.h"

static qy_status tile_infer(qy_node *node, qy_error *err) {
    qy_shape shape = node->in[0]->shape;
    qy_extent repeats;
    QY_TRY(qy_read_extent(node->in[1], "the repeats", shape.rank, &repeats, err));
    for (int axis = 0; axis < shape.rank; axis++)
        if (repeats.at[axis] < 0 ||
            !qy_checked_mul(shape.dim[axis], repeats.at[axis], &shape.dim[axis]))
            return qy_fail(err, QY_INVALID_MODEL, "cannot repeat axis %d %" PRId64 " times", axis,
                           repeats.at[axis]);
    return qy_set_result(node, node->in[0]->dtype, shape, err);
}

static qy_walk tile_walk(const qy_call *c) {
    const qy_shape *x = &c->in[0].shape, *y = &c->out[0].shape;
    qy_walk walk = qy_walk_make();
    for (int axis = 0; axis < x->rank; axis++) {
        const int64_t size = x->dim[axis], stride = qy_stride(y, axis);
        qy_walk_add(&walk, (qy_walk_axis){size ? y->dim[axis] / size : 0, {size * stride, 0}});
        qy_walk_add(&walk, (qy_walk_axis){size, {stride, qy_stride(x, axis)}});
    }
    return walk;
}

QY_MOVER(tile)

static qy_status expand_infer(qy_node *node, qy_error *err) {
    qy_extent sizes;
    QY_TRY(qy_read_extent(node->in[1], "the new shape", -1, &sizes, err));
    qy_shape shape = {.rank = sizes.count};
    memcpy(shape.dim, sizes.at, sizeof shape.dim);
    QY_TRY(qy_broadcast(&shape, &node->in[0]->shape, &shape, err));
    return qy_set_result(node, node->in[0]->dtype, shape, err);
}

static qy_walk expand_walk(const qy_call *c) { return QY_WALK(&c->out[0].shape, &c->in[0].shape); }

QY_MOVER(expand)

// The two shapes say everything, in any order of their axes.
static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    (void)attrs;
    return node->in[0]->shape.rank == perm->rank && node->out[0]->shape.rank == perm->rank;
}

#define REPEAT(op)                                                                                 \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 2,                                                         \
                              .max_in = 2,                                                         \
                              .roles = {QY_ACTIVATION, QY_EXTENT},                                 \
                              .traits = QY_SELECTS,                                                \
                              .infer = op##_infer,                                                 \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              .permute = permute}

REPEAT(tile);
REPEAT(expand);
