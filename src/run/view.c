// Nodes whose output has the bytes of their operand in some layout, and so need no launch.
#include "ops/ops.h"
#include "run/lowering.h"

typedef struct {
    const qy_value *x, *y;
    qy_memory_format x_layout, y_layout;
} view;

static void lower_grad(qy_lowering *l, void *state) {
    const view *v = state;
    qy_add_grad(l, v->x, v->x_layout, qy_take_grad(l, v->y, v->y_layout));
}

// Which axis of the shape stands at `position` in memory.
static int axis_at(qy_memory_format layout, int rank, int position) {
    if (layout == QY_ROW_MAJOR || rank < 3 || position == 0) return position;
    return position == rank - 1 ? 1 : position + 1;
}

// Whether the axes longer than 1 come in the same order in memory on both sides of a transpose.
static bool moves_nothing(const view *v, const qy_perm *perm) {
    const qy_shape *shape = &v->x->shape;
    int position = 0;
    for (int i = 0; i < shape->rank; i++) {
        const int axis = perm->axis[axis_at(v->y_layout, shape->rank, i)];
        if (shape->dim[axis] == 1) continue;
        while (shape->dim[axis_at(v->x_layout, shape->rank, position)] == 1) position++;
        if (axis_at(v->x_layout, shape->rank, position++) != axis) return false;
    }
    return true;
}

static bool find_transposed_view(view *v, const qy_perm *perm) {
    v->y_layout = QY_ROW_MAJOR;
    if (moves_nothing(v, perm)) return true;
    v->y_layout = QY_CHANNELS_LAST;
    return qy_is_float(v->y->dtype) && moves_nothing(v, perm);
}

static bool keeps_channels(const qy_shape *a, const qy_shape *b) {
    return a->rank > 1 && b->rank > 1 && a->dim[0] == b->dim[0] && a->dim[1] == b->dim[1];
}

static bool find_view(const qy_node *node, view *v) {
    if (node->op == &qy_op_transpose) return find_transposed_view(v, node->attrs);
    if (!keeps_channels(&v->x->shape, &v->y->shape)) v->x_layout = QY_ROW_MAJOR;
    v->y_layout = v->x_layout;
    return true;
}

bool qy_lower_view(qy_lowering *l, qy_node *node) {
    if (!(node->op->traits & QY_VIEW) && node->op != &qy_op_transpose) return false;
    view v = {node->in[0], node->out[0], qy_held(l, node->in[0])->home};
    if (!find_view(node, &v)) return false;
    const bool needs_grad = qy_held(l, v.x)->needs_grad;
    qy_define(l, v.y, v.y_layout, qy_fetch(l, v.x, v.x_layout), needs_grad);
    if (needs_grad) qy_tape(l, lower_grad, qy_program_keep(l->program, &v, sizeof v));
    qy_finish(l, v.y);
    return true;
}
