// Nodes whose output has the bytes of their operand in some layout, and so need no launch; and
// transposes that swap two neighbouring runs of axes, as attention's do. A requantization
// is a view too, which qy_finish then rounds.
#include "ops/ops.h"
#include "run/lowering.h"

typedef struct {
    const qy_value *x, *y;
    qy_memory_format x_layout, y_layout;
    qy_planes swap; // all zeros where nothing moves
} view;

static qy_slot moved(qy_lowering *l, const view *v, qy_slot from, bool back) {
    const qy_planes *s = &v->swap;
    if (!from || !s->cell) return from;
    const qy_planes planes = {s->planes * l->config->samples, back ? s->columns : s->rows,
                              back ? s->rows : s->columns, s->cell};
    const qy_slot to = qy_slot_for(l, v->y);
    QY_EMIT(l->program, TRANSPOSE, &planes, to, from);
    return to;
}

static void lower_grad(qy_lowering *l, void *state) {
    const view *v = state;
    qy_add_grad(l, v->x, v->x_layout, moved(l, v, qy_take_grad(l, v->y, v->y_layout), true));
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

// Whether the axes longer than 1 go from [planes][rows][columns][cell] to
// [planes][columns][rows][cell], where each of the four stands for any number of them.
static bool find_swap(view *v, const qy_perm *perm) {
    const qy_shape *shape = &v->x->shape;
    unsigned ones = 0;
    qy_shape x = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dim[axis] == 1)
            ones |= 1U << axis;
        else
            x.dim[x.rank++] = shape->dim[axis];
    }
    const qy_perm p = qy_perm_without(perm, ones);
    int begin = 0, end = p.rank;
    while (begin < end && p.axis[begin] == begin) begin++;
    while (end > begin && p.axis[end - 1] == end - 1) end--;
    if (begin == end) return false;
    const int middle = p.axis[begin];
    for (int i = begin; i < end; i++)
        if (p.axis[i] != begin + (middle - begin + i - begin) % (end - begin)) return false;
    v->swap = (qy_planes){qy_shape_span(&x, 0, begin), qy_shape_span(&x, begin, middle),
                          qy_shape_span(&x, middle, end), qy_shape_span(&x, end, x.rank)};
    return true;
}

static bool find_transposed_view(view *v, const qy_perm *perm) {
    v->y_layout = QY_ROW_MAJOR;
    if (moves_nothing(v, perm)) return true;
    if (!qy_is_float(v->y->dtype)) return false;
    v->y_layout = QY_CHANNELS_LAST;
    if (moves_nothing(v, perm)) return true;
    v->y_layout = QY_ROW_MAJOR;
    return v->x_layout == QY_ROW_MAJOR && qy_value_count(v->x) > 0 && find_swap(v, perm);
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
    if (!qy_has_trait(node, QY_VIEW | QY_COPIES) && node->op != &qy_op_transpose) return false;
    view v = {node->in[0], node->out[0], qy_held(l, node->in[0])->home};
    if (!find_view(node, &v)) return false;
    const bool needs_grad = qy_held(l, v.x)->needs_grad;
    qy_define(l, v.y, v.y_layout, moved(l, &v, qy_fetch(l, v.x, v.x_layout), false), needs_grad);
    if (!v.swap.cell) qy_held(l, v.y)->viewed = (qy_viewed){v.x, v.x_layout};
    if (needs_grad) qy_tape(l, lower_grad, qy_program_keep(l->program, &v, sizeof v));
    qy_finish(l, v.y);
    return true;
}
