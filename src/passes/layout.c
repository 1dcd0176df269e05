// One walk adds a twin for each node. Transposes and reshapes get none: they only change how a
// tensor is said to be held, and a node is added when some reader needs it held otherwise.
#include "passes/layout.h"

#include <string.h>

#include "passes/moves.h"

// How a tensor of the old graph is held in the new one.
typedef struct {
    qy_value *stored; // has the bytes of transpose(the tensor, order), under any shape
    qy_perm order;
    qy_value *other; // the same in `other_order`, once a reader has needed that
    qy_perm other_order;
    int kin;      // union-find over the tensors whose axes mean the same
    bool picture; // at a root: they have channels, height and width, in that order
    bool open;    // at a root: some node gives their axes another meaning
} holding;

typedef struct {
    qy_graph *graph;
    qy_builder b;
    qy_arena *scratch;
    bool channels_last, turn_ports;
    holding *held; // by old value id
} arranger;

static bool is_picture_op(const qy_node *node) {
    const qy_op *op = node->op;
    if (op == &qy_op_resize) return node->in[0]->shape.rank == 4;
    return op == &qy_op_conv || op == &qy_op_conv_transpose || op == &qy_op_max_pool ||
           op == &qy_op_avg_pool || op == &qy_op_depth_to_space || op == &qy_op_space_to_depth;
}

static bool is_reduction(const qy_op *op) {
    return op == &qy_op_reduce_mean || op == &qy_op_reduce_sum || op == &qy_op_reduce_max ||
           op == &qy_op_reduce_min || op == &qy_op_arg_max || op == &qy_op_arg_min;
}

static bool is_softmax(const qy_op *op) { return op == &qy_op_softmax || op == &qy_op_log_softmax; }

// For these, `permute` rewrites all that shapes are inferred from.
static bool has_only_an_axis(const qy_op *op) {
    return op == &qy_op_concat || op == &qy_op_split || op == &qy_op_gather || is_softmax(op);
}

static bool is_view(const qy_node *node) {
    return (node->op->traits & QY_VIEW) && node->op != &qy_op_requantize &&
           qy_grid_equal(node->in[0]->grid, node->out[0]->grid);
}

static bool is_moved(const qy_node *node, int operand) {
    const qy_role role = qy_operand_role(node, operand);
    if (!node->in[operand]) return false;
    return role == QY_ACTIVATION || ((node->op->traits & QY_ELEMENTWISE) && role != QY_EXTENT);
}

static holding *kin_of(const arranger *a, const qy_value *value) {
    int at = value->id;
    for (; a->held[at].kin != at; at = a->held[at].kin)
        a->held[at].kin = a->held[a->held[at].kin].kin;
    return &a->held[at];
}

static bool keeps_axes(const qy_node *node) {
    if (node->op->traits & QY_ELEMENTWISE) return true;
    return node->op != &qy_op_transpose && node->op != &qy_op_linear && node->op != &qy_op_matmul &&
           !(node->op->traits & QY_VIEW);
}

static bool suggests_picture(const qy_node *node) {
    enum { HEIGHT_AND_WIDTH = 1 << 2 | 1 << 3 };
    return is_picture_op(node) ||
           (node->op == &qy_op_reduce_mean && node->in[0]->shape.rank == 4 &&
            ((const qy_reduce_attrs *)node->attrs)->axes == HEIGHT_AND_WIDTH);
}

static bool ends_in_softmax(const qy_node *node) {
    return is_softmax(node->op) &&
           ((const qy_axis_attrs *)node->attrs)->axis == node->in[0]->shape.rank - 1;
}

// Marks `line` if it is [N, C, L] to a picture's [N, C, 1, L], as around a 1-D convolution.
static void mark_line(const arranger *a, const qy_value *line, const qy_value *picture) {
    const int64_t *dim = line->shape.dim;
    if (line->shape.rank == 3 && kin_of(a, picture)->picture &&
        qy_shape_equal(&picture->shape, &QY_SHAPE(dim[0], dim[1], 1, dim[2])))
        kin_of(a, line)->picture = true;
}

static void find_pictures(arranger *a) {
    for (int i = 0; i < a->graph->values.count; i++) a->held[i].kin = i;
    for (const qy_node *node = a->graph->first; node; node = node->next) {
        for (int i = 0; keeps_axes(node) && i < node->n_in + node->n_out; i++) {
            if (i < node->n_in && (!is_moved(node, i) || qy_is_constant(node->in[i]))) continue;
            const qy_value *value = i < node->n_in ? node->in[i] : node->out[i - node->n_in];
            if (value->shape.rank == node->out[0]->shape.rank)
                kin_of(a, value)->kin = kin_of(a, node->out[0])->kin;
        }
    }
    for (const qy_node *node = a->graph->first; node; node = node->next) {
        if (suggests_picture(node)) kin_of(a, node->in[0])->picture = true;
        if (!keeps_axes(node) || ends_in_softmax(node))
            kin_of(a, node->in[0])->open = kin_of(a, node->out[0])->open = true;
    }
    for (int i = 0; i < a->graph->inputs.count; i++) { // where nothing tells, rank 4 is a picture
        const qy_value *x = a->graph->inputs.at[i].value;
        if (a->turn_ports && x->shape.rank == 4 && !kin_of(a, x)->open)
            kin_of(a, x)->picture = true;
    }
    for (const qy_node *node = a->graph->first; node; node = node->next) {
        if (node->op != &qy_op_reshape || a->graph->bit_exact) continue;
        mark_line(a, node->in[0], node->out[0]);
        mark_line(a, node->out[0], node->in[0]);
    }
}

// The order that windows want, for a tensor that is a picture.
static qy_perm native_order(const arranger *a, const qy_value *value) {
    const int rank = value->shape.rank;
    const bool turned = a->channels_last && kin_of(a, value)->picture;
    return turned ? qy_perm_channels_last(rank) : qy_perm_in_order(rank);
}

static bool same_order(const qy_perm *p, const qy_perm *q) {
    return p->rank == q->rank && !memcmp(p->axis, q->axis, (size_t)p->rank * sizeof *p->axis);
}

// Axes of size 1 may stand anywhere.
static bool same_bytes(const arranger *a, const qy_shape *shape, qy_perm p, qy_perm q) {
    if (a->graph->bit_exact) return same_order(&p, &q);
    int n = 0, m = 0;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dim[p.axis[i]] != 1) p.axis[n++] = p.axis[i];
        if (shape->dim[q.axis[i]] != 1) q.axis[m++] = q.axis[i];
    }
    p.rank = q.rank = n;
    return same_order(&p, &q);
}

static qy_perm lifted_order(const qy_perm *order, int rank) {
    qy_perm lifted = qy_perm_in_order(rank);
    const int added = rank - order->rank;
    for (int i = 0; i < order->rank; i++) lifted.axis[added + i] = order->axis[i] + added;
    return lifted;
}

// The tensor, lifted to the rank of `order` and transposed by it, under the shape `as`.
static qy_value *fetch_as(arranger *a, const qy_value *old, qy_perm order, qy_shape as) {
    holding *h = &a->held[old->id];
    qy_builder b = a->b;
    b.name = old->producer ? old->producer->name : old->name;

    const qy_shape shape = qy_shape_lifted(&old->shape, order.rank);
    const qy_perm held = lifted_order(&h->order, order.rank);
    qy_value *x = h->stored;
    if (h->other && same_order(&h->other_order, &order)) {
        x = h->other;
    } else if (!same_bytes(a, &shape, held, order)) {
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

static qy_value *fetch(arranger *a, const qy_value *old, qy_perm order) {
    const qy_shape shape = qy_shape_lifted(&old->shape, order.rank);
    return fetch_as(a, old, order, qy_shape_permute(&shape, &order));
}

static qy_value *fetch_plain(arranger *a, const qy_value *old) {
    return old ? fetch(a, old, qy_perm_in_order(old->shape.rank)) : NULL;
}

static void hold(arranger *a, const qy_value *old, qy_value *stored, qy_perm order) {
    a->held[old->id].stored = stored;
    a->held[old->id].order = order;
}

// The largest sampled operand, which the others follow; of equals, the one computed last.
static const qy_value *leader_of(const qy_node *node) {
    const qy_value *best = NULL;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        if (!is_moved(node, i) || qy_is_constant(x)) continue;
        const bool tie = best && qy_value_count(x) == qy_value_count(best);
        if (!best || (tie ? x->id > best->id : qy_value_count(x) > qy_value_count(best))) best = x;
    }
    return best ? best : node->in[0];
}

// The order in which the node can read its leader without a transpose.
static qy_perm easiest_order(const arranger *a, const qy_node *node) {
    const qy_value *leader = leader_of(node), *y = node->out[0];
    const int rank = QY_MAX(leader->shape.rank, y->shape.rank);
    const qy_perm held = lifted_order(&a->held[leader->id].order, rank);
    if (a->graph->bit_exact || rank != y->shape.rank || !kin_of(a, y)->picture) return held;
    const qy_shape shape = qy_shape_lifted(&leader->shape, rank);
    return same_bytes(a, &shape, held, native_order(a, y)) ? native_order(a, y) : held;
}

// A device's limits on reductions and strides turn on which axis is its depth. Reading its program,
// that axis goes first even where no window says so.
static qy_perm order_showing_depth(const arranger *a, const qy_node *node) {
    const bool reading = a->graph->bit_exact && !a->channels_last;
    return reading && node->in[0]->shape.rank == 4 ? (qy_perm){4, {0, 3, 1, 2}}
                                                   : easiest_order(a, node);
}

static bool has_strides(const qy_node *node) {
    bool strided = false;
    for (int axis = 0; node->op == &qy_op_slice && axis < node->in[0]->shape.rank; axis++)
        strided |= ((const qy_slice_attrs *)node->attrs)->step[axis] != 1;
    return strided;
}

// Adds the node again, on the operands given, with its results held in `order`.
static qy_status add_twin(arranger *a, const qy_node *node, const void *attrs, qy_value *const *in,
                          qy_perm order) {
    qy_value **out;
    QY_NEW(out, a->scratch, node->n_out, a->b.err);
    qy_add_node(&a->b, node->op, attrs, in, node->n_in, out, node->n_out);
    QY_TRY(a->b.status);
    for (int i = 0; i < node->n_out; i++) {
        const qy_value *old = node->out[i];
        out[i]->name = old->name;
        out[i]->grid = old->grid;
        const bool fits = order.rank == old->shape.rank;
        hold(a, old, out[i], fits ? order : qy_perm_in_order(old->shape.rank));
    }
    return QY_OK;
}

static qy_status fetch_operands(arranger *a, const qy_node *node, qy_perm order, qy_value **in) {
    const bool plain = qy_perm_is_identity(&order);
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        const bool turned =
            x && is_moved(node, i) && !plain && (x->shape.rank > 0 || !qy_is_constant(x));
        in[i] = turned ? fetch(a, x, order) : fetch_plain(a, x);
    }
    return a->b.status;
}

static qy_status arrange_plainly(arranger *a, const qy_node *node, qy_value **in) {
    QY_TRY(fetch_operands(a, node, (qy_perm){0}, in));
    return add_twin(a, node, node->attrs, in, qy_perm_in_order(node->out[0]->shape.rank));
}

static bool broadcasts(const qy_node *node) {
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        const size_t count = x ? qy_value_count(x) : 1;
        if (count != qy_value_count(node->out[0]) && !(count == 1 && qy_is_constant(x)))
            return true;
    }
    return false;
}

// Without broadcasting any shape will do, which spares the reshapes around 1-D convolutions.
static qy_status arrange_elementwise(arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = easiest_order(a, node);
    if (a->graph->bit_exact || broadcasts(node)) {
        QY_TRY(fetch_operands(a, node, order, in));
        return add_twin(a, node, node->attrs, in, order);
    }
    const qy_shape shape = a->held[leader_of(node)->id].stored->shape;
    for (int i = 0; i < node->n_in; i++) {
        const bool whole = qy_value_count(node->in[i]) == qy_shape_count(&shape);
        in[i] = fetch_as(a, node->in[i], order, whole ? shape : (qy_shape){0});
    }
    return add_twin(a, node, node->attrs, in, order);
}

static void permute_sizes(int64_t *sizes, const qy_perm *order) {
    int64_t old[QY_MAX_RANK];
    memcpy(old, sizes, sizeof old);
    for (int i = 0; i < order->rank; i++) sizes[i] = old[order->axis[i]];
}

// For operators that take their extents as operands, which `permute` cannot rewrite.
static qy_status arrange_slice_or_pad(arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = has_strides(node) ? order_showing_depth(a, node) : easiest_order(a, node);
    const qy_value *old = node->out[0];
    qy_value *y = in[0] = fetch(a, node->in[0], order);
    if (node->op == &qy_op_slice) {
        qy_slice_attrs from = *(const qy_slice_attrs *)node->attrs;
        permute_sizes(from.start, &order);
        permute_sizes(from.step, &order);
        y = qy_sliced(&a->b, y, &from, qy_shape_permute(&old->shape, &order));
    } else {
        qy_pad_attrs by = *(const qy_pad_attrs *)node->attrs;
        permute_sizes(by.begin, &order);
        permute_sizes(by.end, &order);
        y = qy_padded(&a->b, y, &by);
    }
    QY_TRY(a->b.status);
    if (y == in[0] && !qy_grid_equal(y->grid, old->grid)) return arrange_plainly(a, node, in);
    if (y != in[0]) {
        y->name = old->name;
        y->grid = old->grid;
    }
    hold(a, old, y, order);
    return QY_OK;
}

static qy_status arrange_resize(arranger *a, const qy_node *node, qy_value **in) {
    const qy_resize_attrs *attrs = node->attrs;
    if (node->in[1] || !node->in[3] || attrs->aspect != QY_STRETCH)
        return arrange_plainly(a, node, in);
    const qy_perm order = native_order(a, node->out[0]);
    const qy_shape sizes = qy_shape_permute(&node->out[0]->shape, &order);
    in[0] = fetch(a, node->in[0], order);
    in[3] = qy_ints(&a->b, sizes.dim, sizes.rank);
    return add_twin(a, node, attrs, in, order);
}

static qy_status arrange_reduction(arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = order_showing_depth(a, node);
    const qy_reduce_attrs *old = node->attrs;
    qy_reduce_attrs attrs = *old;
    attrs.axes = 0;
    qy_perm left = {0};
    for (int i = 0; i < order.rank; i++) {
        const unsigned bit = 1u << order.axis[i];
        if (old->axes & bit)
            attrs.axes |= 1u << i;
        else
            left.axis[left.rank++] = __builtin_popcount(~old->axes & (bit - 1));
    }
    in[0] = fetch(a, node->in[0], order);
    return add_twin(a, node, &attrs, in, attrs.keep_dims ? order : left);
}

static qy_perm ending_in(const qy_perm *order, int axis) {
    qy_perm moved = {0};
    for (int i = 0; i < order->rank; i++)
        if (order->axis[i] != axis) moved.axis[moved.rank++] = order->axis[i];
    moved.axis[moved.rank++] = axis;
    return moved;
}

// Shapes are inferred with the channels first, so the twin is turned once it stands. The executor
// has no kernel for a float convolution that is turned.
static qy_status arrange_window(arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = native_order(a, node->out[0]);
    if (!a->channels_last || (a->graph->bit_exact && !node->in[0]->grid))
        return arrange_plainly(a, node, in);
    qy_value *x = fetch(a, node->in[0], order);
    for (int i = 0; i < node->n_in; i++) in[i] = i ? fetch_plain(a, node->in[i]) : node->in[0];
    QY_TRY(add_twin(a, node, node->attrs, in, order));
    qy_node *twin = a->graph->last;
    qy_set_operand(twin, 0, x);
    twin->out[0]->shape = qy_shape_permute(&node->out[0]->shape, &order);
    if (node->op == &qy_op_depth_to_space || node->op == &qy_op_space_to_depth)
        ((qy_block_attrs *)twin->attrs)->channels_last = true;
    else
        ((qy_window_attrs *)twin->attrs)->channels_last = true;
    return QY_OK;
}

static qy_status arrange_by_hook(arranger *a, const qy_node *node, qy_value **in) {
    qy_perm order = easiest_order(a, node);
    if (a->channels_last && is_softmax(node->op))
        order = ending_in(&order, ((const qy_axis_attrs *)node->attrs)->axis);
    bool alike = node->out[0]->shape.rank == order.rank;
    for (int i = 0; i < node->n_in; i++)
        alike &= !is_moved(node, i) || node->in[i]->shape.rank == order.rank;

    void *attrs = qy_duplicate(a->scratch, node->attrs, node->op->attrs_size);
    if (!attrs) return qy_no_memory(a->b.err);
    if (!alike || qy_perm_is_identity(&order) || !node->op->permute(node, &order, attrs))
        return arrange_plainly(a, node, in);
    QY_TRY(fetch_operands(a, node, order, in));
    return add_twin(a, node, attrs, in, order);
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
static bool shuffle_weight_instead(arranger *a, const qy_node *view) {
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
    const qy_perm turn = lifted_order(&a->held[x->id].order, rows.rank);
    qy_value *turned = qy_transposed(&a->b, qy_reshaped(&a->b, weight, rows), turn);
    hold(a, weight, qy_reshaped(&a->b, turned, weight->shape), qy_perm_in_order(2));
    return true;
}

static qy_status arrange_view(arranger *a, const qy_node *node) {
    const qy_value *x = node->in[0], *y = node->out[0];
    qy_value *stored = a->held[x->id].stored;
    qy_perm order = qy_perm_in_order(y->shape.rank);
    const bool stays = qy_value_count(x) == 0 ||
                       reshape_in_place(&x->shape, &a->held[x->id].order, &y->shape, &order) ||
                       shuffle_weight_instead(a, node);
    hold(a, y, stays ? stored : fetch_plain(a, x), order);
    return a->b.status;
}

static void absorb_transpose(arranger *a, const qy_node *node) {
    const holding *h = &a->held[node->in[0]->id];
    const qy_perm back = qy_perm_inverse(node->attrs);
    qy_perm order = h->order;
    for (int i = 0; i < order.rank; i++) order.axis[i] = back.axis[h->order.axis[i]];
    hold(a, node->out[0], h->stored, order);
}

static qy_status arrange_node(arranger *a, const qy_node *node) {
    const qy_op *op = node->op;
    const bool literal = a->graph->bit_exact;
    if (op == &qy_op_transpose && !(literal && *node->out[0]->name) &&
        qy_grid_equal(node->in[0]->grid, node->out[0]->grid)) {
        absorb_transpose(a, node);
        return QY_OK;
    }
    if (is_view(node) && !literal) return arrange_view(a, node);

    qy_value **in;
    QY_NEW(in, a->scratch, node->n_in, a->b.err);
    if (op->traits & QY_ELEMENTWISE) return arrange_elementwise(a, node, in);
    if (op == &qy_op_slice || op == &qy_op_pad) return arrange_slice_or_pad(a, node, in);
    if (op == &qy_op_resize) return arrange_resize(a, node, in);
    if (is_picture_op(node)) return arrange_window(a, node, in);
    if (is_reduction(op)) return arrange_reduction(a, node, in);
    if (has_only_an_axis(op)) return arrange_by_hook(a, node, in);
    return arrange_plainly(a, node, in);
}

// A turned input is a new value, since the old nodes are still to be read as they were.
static qy_status turn_input(arranger *a, qy_port *port) {
    const qy_perm order = native_order(a, port->value);
    const qy_value *old = port->value;
    QY_NEW(port->value, &a->graph->arena, 1, a->b.err);
    port->shape = qy_shape_permute(&old->shape, &order);
    *port->value = (qy_value){
        .id = -1, .name = old->name, .dtype = old->dtype, .shape = port->shape, .grid = old->grid};
    hold(a, old, port->value, order);
    return QY_OK;
}

static qy_status arrange_output(arranger *a, qy_port *port) {
    qy_value *old = port->value;
    const qy_perm last = qy_perm_channels_last(4);
    qy_perm order = a->turn_ports ? native_order(a, old) : qy_perm_in_order(old->shape.rank);
    if (a->turn_ports && same_order(&a->held[old->id].order, &last))
        order = last; // a picture, transposed back
    qy_value *value = fetch(a, old, order);
    QY_TRY(a->b.status);
    old->n_ports--;
    value->n_ports++;
    port->value = value;
    port->shape = value->shape;
    return QY_OK;
}

static qy_status arrange(arranger *a) {
    qy_graph *graph = a->graph;
    qy_error *err = a->b.err;
    QY_NEW(a->held, a->scratch, graph->values.count, err);
    find_pictures(a);
    for (int i = 0; i < graph->values.count; i++) {
        qy_value *value = graph->values.at[i];
        hold(a, value, value, qy_perm_in_order(value->shape.rank));
    }
    for (int i = 0; a->turn_ports && i < graph->inputs.count; i++)
        QY_TRY(turn_input(a, &graph->inputs.at[i]));
    for (int i = 0; i < graph->nodes.count; i++) {
        const qy_node *node = graph->nodes.at[i];
        a->b.name = node->name;
        a->b.scope = node->scope;
        QY_TRY(qy_error_at_node(err, arrange_node(a, node), node));
    }
    for (int i = 0; i < graph->outputs.count; i++) QY_TRY(arrange_output(a, &graph->outputs.at[i]));
    return qy_graph_tidy(graph, err);
}

qy_status qy_arrange(qy_graph *graph, qy_layout layout, qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    arranger a = {graph, qy_builder_make(graph, err), &scratch, layout != QY_CHANNELS_FIRST,
                  layout == QY_CHANNELS_LAST_PORTS};
    const qy_status status = arrange(&a);
    qy_arena_destroy(&scratch);
    return status;
}
