// Keeps track of the order in which each tensor is held, and gives it in the order that is asked
// for.
#include "passes/arranger.h"

// Axes of size 1 may stand anywhere.
bool qy_same_bytes(const qy_arranger *a, const qy_shape *shape, qy_perm p, qy_perm q) {
    if (a->graph->bit_exact) return qy_perm_equal(&p, &q);
    int n = 0, m = 0;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dim[p.axis[i]] != 1) p.axis[n++] = p.axis[i];
        if (shape->dim[q.axis[i]] != 1) q.axis[m++] = q.axis[i];
    }
    p.rank = q.rank = n;
    return qy_perm_equal(&p, &q);
}

qy_perm qy_held_order(const qy_arranger *a, const qy_value *old, int rank) {
    const qy_perm *order = &a->held[old->id].order;
    qy_perm lifted = qy_perm_in_order(rank);
    const int added = rank - order->rank;
    for (int i = 0; i < order->rank; i++) lifted.axis[added + i] = order->axis[i] + added;
    return lifted;
}

qy_value *qy_in_order_as(qy_arranger *a, const qy_value *old, qy_perm order, qy_shape as) {
    qy_arranged *h = &a->held[old->id];
    qy_builder b = a->b;
    b.name = old->producer ? old->producer->name : old->name;

    const qy_shape shape = qy_shape_lifted(&old->shape, order.rank);
    const qy_perm held = qy_held_order(a, old, order.rank);
    qy_value *x = h->stored;
    if (h->other && qy_perm_equal(&h->other_order, &order)) {
        x = h->other;
    } else if (!qy_same_bytes(a, &shape, held, order)) {
        const qy_perm place = qy_perm_inverse(&held);
        qy_perm turn = order;
        for (int i = 0; i < order.rank; i++) turn.axis[i] = place.axis[order.axis[i]];
        x = qy_transposed(&b, qy_reshaped(&b, x, qy_shape_permute(&shape, &held)), turn);
    }
    x = qy_reshaped(&b, x, as);
    if (!qy_builder_note(&a->b, b.status) || x == h->stored) return x;
    x->name = a->graph->bit_exact ? "" : old->name;
    h->other = x;
    h->other_order = order;
    return x;
}

qy_value *qy_in_order(qy_arranger *a, const qy_value *old, qy_perm order) {
    const qy_shape shape = qy_shape_lifted(&old->shape, order.rank);
    return qy_in_order_as(a, old, order, qy_shape_permute(&shape, &order));
}

qy_value *qy_in_own_order(qy_arranger *a, const qy_value *old) {
    return old ? qy_in_order(a, old, qy_perm_in_order(old->shape.rank)) : NULL;
}

void qy_hold(qy_arranger *a, const qy_value *old, qy_value *stored, qy_perm order) {
    a->held[old->id].stored = stored;
    a->held[old->id].order = order;
}

// Whether the first few sizes of `shape` have this product.
static bool is_boundary(const qy_shape *shape, size_t product) {
    for (int axis = 0; axis <= shape->rank; axis++)
        if (qy_shape_span(shape, 0, axis) == product) return true;
    return false;
}

// Finds the order in which a reshape's result is held, if its operand's bytes can stay where they
// are. Going through the operand's axes as they are held, each run of axes that the reshape mixes
// must come up whole and in order; the axes that it becomes then take its place.
static bool reshape_in_place(const qy_shape *from, const qy_perm *held, const qy_shape *to,
                             qy_perm *order) {
    int placed[QY_MAX_RANK] = {0}, n = 0;
    size_t begin = 0, end = 0; // the run so far, as products of the sizes in front
    for (int i = 0; i < from->rank; i++) {
        const int axis = held->axis[i];
        if (from->dim[axis] == 1) continue;
        const size_t front = qy_shape_span(from, 0, axis);
        if (begin == end ? !is_boundary(to, front) : front != end) return false;
        if (begin == end) begin = front;
        end = front * (size_t)from->dim[axis];
        const bool closes = is_boundary(to, end);
        for (int j = 0; closes && j < to->rank; j++) {
            const size_t at = qy_shape_span(to, 0, j);
            if (to->dim[j] != 1 && at >= begin && at < end) placed[n++] = j;
        }
        if (closes) begin = end;
    }
    *order = qy_perm_in_order(to->rank);
    for (int j = to->rank - 1; j >= 0; j--)
        if (to->dim[j] != 1 && n > 0) order->axis[j] = placed[--n];
    return true;
}

// A linear layer that alone reads a flattened tensor can have its weight shuffled instead.
static bool shuffle_weight_instead(qy_arranger *a, const qy_node *view) {
    const qy_value *x = view->in[0], *flat = view->out[0];
    const qy_use *use = qy_sole_use(flat);
    if (!use || use->node->op != &qy_op_linear || use->operand != 0) return false;
    qy_value *weight = use->node->in[1];
    if (!qy_is_constant(weight) || !qy_sole_use(weight) || x->shape.rank == QY_MAX_RANK ||
        (size_t)weight->shape.dim[1] != qy_value_count(x) ||
        (weight->grid && weight->grid->count > 1 && weight->grid->axis != 0))
        return false;

    qy_shape rows = qy_shape_lifted(&x->shape, x->shape.rank + 1);
    rows.dim[0] = weight->shape.dim[0];
    const qy_perm turn = qy_held_order(a, x, rows.rank);
    qy_value *turned = qy_transposed(&a->b, qy_reshaped(&a->b, weight, rows), turn);
    qy_hold(a, weight, qy_reshaped(&a->b, turned, weight->shape), qy_perm_in_order(2));
    return true;
}

qy_status qy_absorb_view(qy_arranger *a, const qy_node *node) {
    const qy_value *x = node->in[0], *y = node->out[0];
    qy_value *stored = a->held[x->id].stored;
    qy_perm order = qy_perm_in_order(y->shape.rank);
    const bool stays = qy_value_count(x) == 0 ||
                       reshape_in_place(&x->shape, &a->held[x->id].order, &y->shape, &order) ||
                       shuffle_weight_instead(a, node);
    qy_hold(a, y, stays ? stored : qy_in_own_order(a, x), order);
    return a->b.status;
}

void qy_absorb_transpose(qy_arranger *a, const qy_node *node) {
    const qy_arranged *h = &a->held[node->in[0]->id];
    const qy_perm back = qy_perm_inverse(node->attrs);
    qy_perm order = h->order;
    for (int i = 0; i < order.rank; i++) order.axis[i] = back.axis[h->order.axis[i]];
    qy_hold(a, node->out[0], h->stored, order);
}
