// One walk adds a copy of each node, its "twin", in the new layout. Transposes and reshapes get no
// copy: they only change the recorded order of a tensor's axes in memory. A real transpose is added
// where a reader needs another order.
#include "passes/layout.h"

#include "ops/infer.h"
#include "passes/arranger.h"

// The order that windows want, for a tensor that is a picture.
static qy_perm native_order(const qy_arranger *a, const qy_value *value) {
    const int rank = value->shape.rank;
    const bool turned = a->channels_last && a->pictures[value->id];
    return turned ? qy_perm_channels_last(rank) : qy_perm_in_order(rank);
}

// The operand whose layout the others take: the largest that is no constant, and of equally large
// ones the one computed last.
static const qy_value *leader_of(const qy_node *node) {
    const qy_value *best = NULL;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        if (!qy_turns_along(node, i) || qy_is_constant(x)) continue;
        const bool tie = best && qy_value_count(x) == qy_value_count(best);
        if (!best || (tie ? x->id > best->id : qy_value_count(x) > qy_value_count(best))) best = x;
    }
    return best ? best : node->in[0];
}

// The order in which the node can read its leader without a transpose.
static qy_perm easiest_order(const qy_arranger *a, const qy_node *node) {
    const qy_value *leader = leader_of(node), *y = node->out[0];
    const int rank = QY_MAX(leader->shape.rank, y->shape.rank);
    const qy_perm held = qy_held_order(a, leader, rank);
    if (a->graph->bit_exact || rank != y->shape.rank || !a->pictures[y->id]) return held;
    const qy_shape shape = qy_shape_lifted(&leader->shape, rank);
    return qy_same_bytes(a, &shape, held, native_order(a, y)) ? native_order(a, y) : held;
}

// A device's limits on reductions and strides depend on which axis is the last in memory. So when
// its own program is read, the last of four axes is taken for the channels, even with no window
// near.
static qy_perm order_showing_depth(const qy_arranger *a, const qy_node *node) {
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
static qy_status add_twin(qy_arranger *a, const qy_node *node, const void *attrs,
                          qy_value *const *in, qy_perm order) {
    qy_value **out;
    QY_NEW(out, a->scratch, node->n_out, a->b.err);
    qy_add_node(&a->b, node->op, attrs, in, node->n_in, out, node->n_out);
    QY_TRY(a->b.status);
    for (int i = 0; i < node->n_out; i++) {
        const qy_value *old = node->out[i];
        out[i]->name = old->name;
        out[i]->grid = old->grid;
        const bool fits = order.rank == old->shape.rank;
        qy_hold(a, old, out[i], fits ? order : qy_perm_in_order(old->shape.rank));
    }
    return QY_OK;
}

static qy_status fetch_operands(qy_arranger *a, const qy_node *node, qy_perm order, qy_value **in) {
    const bool plain = qy_perm_is_identity(&order);
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        const bool turned =
            x && qy_turns_along(node, i) && !plain && (x->shape.rank > 0 || !qy_is_constant(x));
        in[i] = turned ? qy_in_order(a, x, order) : qy_in_own_order(a, x);
    }
    return a->b.status;
}

static qy_status arrange_plainly(qy_arranger *a, const qy_node *node, qy_value **in) {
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
static qy_status arrange_elementwise(qy_arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = easiest_order(a, node);
    if (a->graph->bit_exact || broadcasts(node)) {
        QY_TRY(fetch_operands(a, node, order, in));
        return add_twin(a, node, node->attrs, in, order);
    }
    const qy_shape *own = &node->out[0]->shape;
    qy_shape shape = a->held[leader_of(node)->id].stored->shape;
    // Devices limit the rank, so one above a picture's is not taken on.
    if (shape.rank > QY_MAX(own->rank, 4)) shape = qy_shape_permute(own, &order);
    for (int i = 0; i < node->n_in; i++) {
        const bool whole = qy_value_count(node->in[i]) == qy_shape_count(&shape);
        in[i] = qy_in_order_as(a, node->in[i], order, whole ? shape : (qy_shape){0});
    }
    return add_twin(a, node, node->attrs, in, order);
}

// These take their extents as operands, so the node is built again from its permuted attributes.
static qy_status arrange_slice_or_pad(qy_arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = has_strides(node) ? order_showing_depth(a, node) : easiest_order(a, node);
    const qy_value *old = node->out[0];
    qy_value *y = in[0] = qy_in_order(a, node->in[0], order);
    void *attrs = qy_duplicate(a->scratch, node->attrs, node->op->attrs_size);
    if (!attrs) return qy_no_memory(a->b.err);
    node->op->permute(node, &order, attrs);
    y = node->op->padding ? qy_padded(&a->b, y, attrs)
                          : qy_sliced(&a->b, y, attrs, qy_shape_permute(&old->shape, &order));
    QY_TRY(a->b.status);
    if (y == in[0] && !qy_grid_equal(y->grid, old->grid)) return arrange_plainly(a, node, in);
    if (y != in[0]) {
        y->name = old->name;
        y->grid = old->grid;
    }
    qy_hold(a, old, y, order);
    return QY_OK;
}

static qy_status arrange_resize(qy_arranger *a, const qy_node *node, qy_value **in) {
    const qy_resize_attrs *attrs = node->attrs;
    if (node->in[1] || !node->in[3] || attrs->aspect != QY_STRETCH)
        return arrange_plainly(a, node, in);
    const qy_perm order = native_order(a, node->out[0]);
    const qy_shape sizes = qy_shape_permute(&node->out[0]->shape, &order);
    in[0] = qy_in_order(a, node->in[0], order);
    in[3] = qy_ints(&a->b, sizes.dim, sizes.rank);
    return add_twin(a, node, attrs, in, order);
}

static qy_status arrange_reduction(qy_arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = order_showing_depth(a, node);
    const qy_reduce_attrs *old = node->attrs;
    qy_reduce_attrs attrs = *old;
    attrs.axes = qy_permute_axes(old->axes, &order);
    in[0] = qy_in_order(a, node->in[0], order);
    return add_twin(a, node, &attrs, in,
                    attrs.keep_dims ? order : qy_perm_without(&order, old->axes));
}

static qy_perm ending_in(const qy_perm *order, int axis) {
    qy_perm moved = {0};
    for (int i = 0; i < order->rank; i++)
        if (order->axis[i] != axis) moved.axis[moved.rank++] = order->axis[i];
    moved.axis[moved.rank++] = axis;
    return moved;
}

// Shapes are inferred with the channels first, so the twin is added that way and then changed to
// channels last. The integer executor has no such kernel for a float convolution.
static qy_status arrange_window(qy_arranger *a, const qy_node *node, qy_value **in) {
    const qy_perm order = native_order(a, node->out[0]);
    if (!a->channels_last || (a->graph->bit_exact && !node->in[0]->grid))
        return arrange_plainly(a, node, in);
    qy_value *x = qy_in_order(a, node->in[0], order);
    for (int i = 0; i < node->n_in; i++) in[i] = i ? qy_in_own_order(a, node->in[i]) : node->in[0];
    QY_TRY(add_twin(a, node, node->attrs, in, order));
    qy_node *twin = a->graph->last;
    qy_set_operand(twin, 0, x);
    twin->out[0]->shape = qy_shape_permute(&node->out[0]->shape, &order);
    if (qy_has_trait(node, QY_IN_BLOCKS))
        ((qy_block_attrs *)twin->attrs)->channels_last = true;
    else
        ((qy_window_attrs *)twin->attrs)->channels_last = true;
    return QY_OK;
}

// Here `permute` rewrites all that shapes are inferred from.
static qy_status arrange_along_axis(qy_arranger *a, const qy_node *node, qy_value **in) {
    qy_perm order = easiest_order(a, node);
    if (a->channels_last && qy_has_trait(node, QY_SOFTMAX))
        order = ending_in(&order, ((const qy_axis_attrs *)node->attrs)->axis);
    bool alike = node->out[0]->shape.rank == order.rank;
    for (int i = 0; i < node->n_in; i++)
        alike &= !qy_turns_along(node, i) || node->in[i]->shape.rank == order.rank;

    void *attrs = qy_duplicate(a->scratch, node->attrs, node->op->attrs_size);
    if (!attrs) return qy_no_memory(a->b.err);
    if (!alike || qy_perm_is_identity(&order) || !node->op->permute(node, &order, attrs))
        return arrange_plainly(a, node, in);
    QY_TRY(fetch_operands(a, node, order, in));
    return add_twin(a, node, attrs, in, order);
}

static qy_status arrange_node(qy_arranger *a, const qy_node *node) {
    const qy_op *op = node->op;
    const bool literal = a->graph->bit_exact;
    const bool keeps_grid = qy_grid_equal(node->in[0]->grid, node->out[0]->grid);
    if (op == &qy_op_transpose && keeps_grid && !(literal && *node->out[0]->name)) {
        qy_absorb_transpose(a, node);
        return QY_OK;
    }
    if (op->traits & QY_VIEW && keeps_grid && !literal) return qy_absorb_view(a, node);

    qy_value **in;
    QY_NEW(in, a->scratch, node->n_in, a->b.err);
    if (op->traits & QY_ELEMENTWISE) return arrange_elementwise(a, node, in);
    if (op->traits & QY_CROPS || op->padding) return arrange_slice_or_pad(a, node, in);
    if (op == &qy_op_resize) return arrange_resize(a, node, in);
    if (qy_is_picture_op(node)) return arrange_window(a, node, in);
    if (op->traits & QY_REDUCES) return arrange_reduction(a, node, in);
    if (op->traits & QY_ALONG_AXIS && op->permute) return arrange_along_axis(a, node, in);
    return arrange_plainly(a, node, in);
}

// A turned input is a new value, since the old nodes are still to be read as they were.
static qy_status turn_input(qy_arranger *a, qy_port *port) {
    const qy_perm order = native_order(a, port->value);
    const qy_value *old = port->value;
    QY_NEW(port->value, &a->graph->arena, 1, a->b.err);
    port->shape = qy_shape_permute(&old->shape, &order);
    *port->value = (qy_value){
        .id = -1, .name = old->name, .dtype = old->dtype, .shape = port->shape, .grid = old->grid};
    qy_hold(a, old, port->value, order);
    return QY_OK;
}

static qy_status arrange_output(qy_arranger *a, qy_port *port, const qy_perm *input_orders) {
    qy_value *old = port->value;
    const qy_perm last = qy_perm_channels_last(4);
    qy_perm order = a->turn_ports ? native_order(a, old) : qy_perm_in_order(old->shape.rank);
    if (a->turn_ports && qy_perm_equal(&a->held[old->id].order, &last))
        order = last; // a picture, transposed back
    if (a->turn_ports && port->variable) order = input_orders[qy_variable_input(a->graph, port)];
    qy_value *value = qy_in_order(a, old, order);
    QY_TRY(a->b.status);
    old->n_ports--;
    value->n_ports++;
    port->value = value;
    port->shape = value->shape;
    return QY_OK;
}

static qy_status arrange(qy_arranger *a) {
    qy_graph *graph = a->graph;
    qy_error *err = a->b.err;
    QY_NEW(a->held, a->scratch, graph->values.count, err);
    QY_TRY(qy_find_pictures(a));
    for (int i = 0; i < graph->values.count; i++) {
        qy_value *value = graph->values.at[i];
        qy_hold(a, value, value, qy_perm_in_order(value->shape.rank));
    }
    qy_perm *input_orders;
    QY_NEW(input_orders, a->scratch, graph->inputs.count, err);
    for (int i = 0; a->turn_ports && i < graph->inputs.count; i++) {
        input_orders[i] = native_order(a, graph->inputs.at[i].value);
        QY_TRY(turn_input(a, &graph->inputs.at[i]));
    }
    for (int i = 0; i < graph->nodes.count; i++) {
        const qy_node *node = graph->nodes.at[i];
        a->b.name = node->name;
        a->b.scope = node->scope;
        QY_TRY(qy_error_at_node(err, arrange_node(a, node), node));
    }
    for (int i = 0; i < graph->outputs.count; i++)
        QY_TRY(arrange_output(a, &graph->outputs.at[i], input_orders));
    return qy_graph_tidy(graph, err);
}

qy_status qy_arrange(qy_graph *graph, qy_layout layout, qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    qy_arranger a = {graph, qy_builder_make(graph, err), &scratch, layout != QY_CHANNELS_FIRST,
                     layout == QY_CHANNELS_LAST_PORTS};
    const qy_status status = arrange(&a);
    qy_arena_destroy(&scratch);
    return status;
}
