// Lowers a product of two stacks of matrices, as in attention. Stacks that broadcast are left to
// the reference.
#include "run/bytes.h"

typedef struct {
    const qy_value *a, *b, *y;
    qy_matmul_descriptor shape;
} product;

// da = dy b',  db = a' dy
static void lower_grad(qy_lowering *l, void *state) {
    const product *p = state;
    const qy_matmul_descriptor *s = &p->shape;
    const qy_slot dy = qy_take_grad(l, p->y, QY_ROW_MAJOR);
    const bool coarse = qy_may_be_bytes(l, p->a) && qy_may_be_bytes(l, p->b);
    if (dy && qy_held(l, p->a)->needs_grad) {
        const qy_matmul_descriptor d = {s->count, s->m, s->k, s->n, false, true, coarse};
        const qy_slot da = qy_slot_for(l, p->a), b = qy_recall(l, p->b, QY_ROW_MAJOR);
        QY_EMIT(l->program, MATMUL, &d, da, dy, b);
        qy_add_grad(l, p->a, QY_ROW_MAJOR, da);
    }
    if (dy && qy_held(l, p->b)->needs_grad) {
        const qy_matmul_descriptor d = {s->count, s->k, s->n, s->m, true, false, coarse};
        const qy_slot db = qy_slot_for(l, p->b), a = qy_recall(l, p->a, QY_ROW_MAJOR);
        QY_EMIT(l->program, MATMUL, &d, db, a, dy);
        qy_add_grad(l, p->b, QY_ROW_MAJOR, db);
    }
}

// How many matrices a sample of the value has, or 0 if it is no such stack.
static size_t matrices_in(const qy_value *value) {
    const bool is_stack = value->source == QY_SAMPLED && qy_is_float(value->dtype) &&
                          value->shape.rank >= 2 && qy_value_count(value) > 0;
    return is_stack ? qy_shape_span(&value->shape, 0, value->shape.rank - 2) : 0;
}

bool qy_lower_matmul(qy_lowering *l, qy_node *node) {
    if (node->op != &qy_op_matmul) return false;
    product p = {node->in[0], node->in[1], node->out[0]};
    const size_t count = matrices_in(p.y);
    if (count == 0 || matrices_in(p.a) != count || matrices_in(p.b) != count) return false;
    const int64_t *result = p.y->shape.dim + p.y->shape.rank - 2;
    p.shape = (qy_matmul_descriptor){l->config->samples * count, result[0], result[1],
                                     p.a->shape.dim[p.a->shape.rank - 1]};
    const qy_slot a = qy_fetch(l, p.a, QY_ROW_MAJOR), b = qy_fetch(l, p.b, QY_ROW_MAJOR);
    const qy_slot y = qy_slot_for(l, p.y);
    QY_EMIT(l->program, MATMUL, &p.shape, y, a, b);
    const bool needs_grad = qy_held(l, p.a)->needs_grad || qy_held(l, p.b)->needs_grad;
    if (qy_held(l, p.b)->needs_grad) qy_keep_as_bytes(l, p.a, QY_ROW_MAJOR);
    if (qy_held(l, p.a)->needs_grad) qy_keep_as_bytes(l, p.b, QY_ROW_MAJOR);
    qy_define(l, p.y, QY_ROW_MAJOR, y, needs_grad);
    if (needs_grad) qy_tape(l, lower_grad, qy_program_keep(l->program, &p, sizeof p));
    qy_finish(l, p.y);
    return true;
}
