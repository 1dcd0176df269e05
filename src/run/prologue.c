// Norms and softmax must work along the last axes, and a second operand must broadcast along one
// run of neighbouring axes. All else is left to the reference.
#include "run/prologue.h"

enum { SHORTEST_RUN = 8 }; // that fills enough of a vector to repay finding it

static qy_prologue_kind kind_of(const qy_op *op) {
    static const qy_op *const ops[] = {
        [QY_PROLOGUE_LAYER_NORM] = &qy_op_layer_norm,
        [QY_PROLOGUE_RMS_NORM] = &qy_op_rms_norm,
        [QY_PROLOGUE_SOFTMAX] = &qy_op_softmax,
        [QY_PROLOGUE_ADD] = &qy_op_add,
        [QY_PROLOGUE_SUB] = &qy_op_sub,
        [QY_PROLOGUE_MUL] = &qy_op_mul,
        [QY_PROLOGUE_DIV] = &qy_op_div,
    };
    for (size_t kind = 0; kind < QY_COUNT(ops); kind++)
        if (ops[kind] == op) return kind;
    return QY_NO_PROLOGUE;
}

static bool is_row_or_absent(const qy_value *value, const qy_shape *x, int axis) {
    if (!value) return true;
    const qy_shape shape = qy_shape_lifted(&value->shape, x->rank);
    return qy_is_constant(value) && qy_shape_span(&shape, 0, axis) == 1 &&
           qy_value_count(value) == qy_shape_span(x, axis, x->rank);
}

static bool find_norm(const qy_node *node, qy_fused *f) {
    const qy_norm_attrs *attrs = node->attrs;
    const qy_shape *x = &f->x->shape;
    f->gamma = node->in[1];
    f->beta = node->n_in > 2 ? node->in[2] : NULL;
    f->row = qy_shape_span(x, attrs->axis, x->rank);
    f->prologue.epsilon = attrs->epsilon;
    return is_row_or_absent(f->gamma, x, attrs->axis) && is_row_or_absent(f->beta, x, attrs->axis);
}

static bool find_softmax(const qy_node *node, qy_fused *f) {
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    f->row = f->x->shape.dim[axis];
    return qy_shape_span(&f->x->shape, axis + 1, f->x->shape.rank) == 1;
}

// From the last axis outwards, and on to the samples, `other` has the axes of its run, lacks those
// of the repeats, has those of the runs, and lacks the rest.
static bool find_broadcast(const qy_lowering *l, qy_fused *f) {
    const qy_shape *y = &f->y->shape, other = qy_shape_lifted(&f->other->shape, y->rank);
    size_t sizes[4] = {1, 1, 1, 1}, stage = 0;
    for (int axis = y->rank - 1; axis >= -1; axis--) {
        const size_t size = axis < 0 ? (size_t)l->config->samples : (size_t)y->dim[axis];
        const bool lacks = axis < 0 ? f->other->source != QY_SAMPLED : other.dim[axis] == 1;
        if (size == 1) continue;
        if (lacks != stage % 2 && ++stage == QY_COUNT(sizes)) return false;
        sizes[stage] *= size;
    }
    f->prologue.run = sizes[0];
    f->prologue.repeats = sizes[1];
    f->prologue.runs = sizes[2];
    return (sizes[0] > 1 ? sizes[0] : sizes[1]) >= SHORTEST_RUN;
}

static bool is_whole(const qy_value *operand, const qy_value *y) {
    return operand->source == QY_SAMPLED && qy_shape_equal(&operand->shape, &y->shape);
}

static bool is_row_major(const qy_lowering *l, const qy_value *value) {
    return qy_held(l, value)->home == QY_ROW_MAJOR;
}

static bool find_arithmetic(const qy_lowering *l, const qy_node *node, qy_fused *f) {
    const bool swaps = qy_has_trait(node, QY_COMMUTES) && !is_whole(node->in[0], f->y);
    f->x = node->in[swaps];
    f->other = node->in[!swaps];
    if (!is_whole(f->x, f->y) || !is_row_major(l, f->other)) return false;
    const bool has_grad = f->prologue.kind == QY_PROLOGUE_MUL && is_whole(f->other, f->y);
    return (has_grad || !qy_held(l, f->other)->needs_grad) && find_broadcast(l, f);
}

bool qy_find_prologue(const qy_lowering *l, const qy_node *node, qy_fused *f) {
    qy_fused found = *f;
    found.layout = QY_ROW_MAJOR;
    found.prologue.kind = kind_of(node->op);
    if (!found.prologue.kind || !qy_is_float(f->y->dtype) || qy_value_count(f->y) == 0)
        return false;
    const bool fits = qy_has_trait(node, QY_NORMALIZES) ? find_norm(node, &found)
                      : qy_has_trait(node, QY_SOFTMAX)  ? find_softmax(node, &found)
                                                        : find_arithmetic(l, node, &found);
    // A channels-last operand is better left as it lies, which only the norms cannot do.
    if (!fits || !(is_row_major(l, found.x) || qy_has_trait(node, QY_NORMALIZES))) return false;
    *f = found;
    return true;
}
