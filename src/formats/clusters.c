// One walk joins layers that are written as several nodes, and moves each pair's grid onto its
// cluster. A second one dequantizes the operands of the nodes that are left.
#include "formats/clusters.h"

#include "passes/compose.h"

qy_value *qy_read_quantize(qy_builder *b, qy_value *x, const qy_grid *grid, const char *name) {
    if (!x || qy_grid_equal(x->grid, grid)) return x;
    int looked = 0; // a bound on the search keeps reading linear
    for (const qy_use *use = x->uses; use && looked++ < 16; use = use->next)
        if (use->node->op == &qy_op_requantize && qy_grid_equal(use->node->out[0]->grid, grid))
            return use->node->out[0];
    qy_value *y = QY_NODE(b, requantize, x);
    qy_set_grid(b, y, grid);
    if (name) qy_set_name(b, y, name);
    return y;
}

static void merge_into(qy_graph *graph, qy_node *node, qy_value *with) {
    qy_replace_value(graph, node->out[0], with);
    qy_remove_node(graph, node);
}

// Whether the value could lie inside a cluster: it is not quantized, and one node alone reads it.
static bool is_inner(const qy_value *value) {
    return !value->grid && !qy_is_constant(value) && qy_sole_use(value);
}

static qy_node *inner_producer(const qy_value *value) {
    return is_inner(value) ? value->producer : NULL;
}

qy_value *qy_view_channels(qy_builder *b, const qy_value *constant, qy_shape shape) {
    qy_grid grid = constant->grid ? *constant->grid : (qy_grid){0};
    if (grid.count > 1) grid.axis = shape.rank - 1;
    return qy_constant_view(b, constant, shape, constant->grid ? &grid : NULL);
}

// linear(x, w) + b = linear(x, w, b)
static qy_status join_bias(qy_graph *graph, qy_node *add, qy_error *err) {
    const int side = qy_is_constant(add->in[0]);
    const qy_value *addend = add->in[!side];
    qy_node *layer = inner_producer(add->in[side]);
    if (!layer || layer->op != &qy_op_linear || layer->in[2] || !layer->in[1]->codes) return QY_OK;
    const int rank = addend->shape.rank;
    const int64_t channels = layer->in[1]->shape.dim[0];
    if (!qy_is_constant(addend) || rank == 0 || rank > layer->out[0]->shape.rank ||
        addend->shape.dim[rank - 1] != channels || (int64_t)qy_value_count(addend) != channels)
        return QY_OK;

    qy_builder b = qy_builder_make(graph, err);
    qy_value *bias = qy_view_channels(&b, addend, QY_SHAPE(channels));
    QY_TRY(b.status);
    qy_set_operand(layer, 2, bias);
    layer->out[0]->name = add->out[0]->name;
    merge_into(graph, add, layer->out[0]);
    return QY_OK;
}

// x * sigmoid(x) = silu(x)
static qy_status join_gate(qy_graph *graph, qy_node *mul, qy_error *err) {
    qy_node *gate = inner_producer(mul->in[1]);
    if (!gate || gate->op != &qy_op_sigmoid || gate->in[0] != mul->in[0]) return QY_OK;
    qy_builder b = qy_builder_at(graph, gate, err);
    qy_value *y = QY_NODE(&b, silu, mul->in[0]);
    QY_TRY(b.status);
    y->name = mul->out[0]->name;
    merge_into(graph, mul, y);
    qy_remove_node(graph, gate);
    return QY_OK;
}

// 1 / sqrt(x) = rsqrt(x), which ONNX lacks
static qy_status join_root(qy_graph *graph, qy_node *reciprocal, qy_error *err) {
    qy_node *root = inner_producer(reciprocal->in[0]);
    if (!root || root->op != &qy_op_sqrt) return QY_OK;
    qy_builder b = qy_builder_at(graph, root, err);
    qy_value *y = QY_NODE(&b, rsqrt, root->in[0]);
    QY_TRY(b.status);
    y->name = reciprocal->out[0]->name;
    merge_into(graph, reciprocal, y);
    qy_remove_node(graph, root);
    return QY_OK;
}

static bool reads_only_grids(const qy_node *node) {
    bool any = false;
    for (int i = 0; i < node->n_in; i++) {
        if (!qy_is_float_data(node, i)) continue;
        if (!node->in[i]->grid) return false;
        any = true;
    }
    return any && node->op != &qy_op_requantize;
}

// Rounding before such a node is the same as rounding after it.
static bool is_move(const qy_node *node) {
    if (!(node->op->traits & QY_SELECTS) || node->n_out > 1) return false;
    for (int i = 1; i < node->n_in; i++)
        if (qy_is_float_data(node, i)) return false;
    return qy_is_float_data(node, 0);
}

static bool is_activation(const qy_node *node) {
    return qy_is_unary(node) && node->op != &qy_op_requantize;
}

static bool ends_cluster(const qy_value *value) {
    const qy_node *last = value->producer;
    if (!last || reads_only_grids(last)) return true;
    const qy_node *layer = is_activation(last) ? inner_producer(last->in[0]) : NULL;
    return layer && reads_only_grids(layer);
}

static void take_grid(qy_graph *graph, qy_node *requantize) {
    qy_value *x = requantize->in[0], *first = x;
    if (!is_inner(x)) return;
    while (first->producer && is_move(first->producer) && is_inner(first->producer->in[0]))
        first = first->producer->in[0];
    if (!ends_cluster(first)) return;
    first->grid = requantize->out[0]->grid;
    for (qy_value *at = x; at != first; at = at->producer->in[0]) at->grid = first->grid;
    merge_into(graph, requantize, x);
}

// Some tools put no pair between a reshape and the quantized layer that reads it.
static void extend_grid(const qy_node *layer) {
    qy_value *first = layer->in[0];
    while (!first->grid && first->producer && is_move(first->producer))
        first = first->producer->in[0];
    for (qy_value *at = layer->in[0]; first->grid && at != first; at = at->producer->in[0])
        at->grid = first->grid;
}

static bool is_integer(const qy_node *node) {
    if (node->op == &qy_op_requantize || !qy_is_float(node->out[0]->dtype)) return true;
    for (int i = 0; i < node->n_out; i++)
        if (node->out[i]->grid) return true;
    const qy_use *use = qy_sole_use(node->out[0]);
    return use && is_activation(use->node) && use->node->out[0]->grid;
}

// `reals` has, by value id, the float form of each value that has been given one.
static qy_status dequantize_operands(qy_graph *graph, qy_node *node, qy_value **reals,
                                     qy_error *err) {
    qy_builder b = qy_builder_at(graph, node, err);
    for (int i = 0; i < node->n_in; i++) {
        qy_value *x = node->in[i];
        if (!qy_is_float_data(node, i) || !x->grid || qy_is_constant(x)) continue;
        if (!reals[x->id]) {
            b.name = qy_sprintf(&graph->arena, "%s_dequantized", x->name);
            if (!b.name) return qy_no_memory(err);
            reals[x->id] = QY_NODE(&b, requantize, x);
            QY_TRY(b.status);
        }
        qy_set_operand(node, i, reals[x->id]);
    }
    return QY_OK;
}

static qy_status fence_float_nodes(qy_graph *graph, qy_error *err) {
    qy_value **reals;
    QY_NEW(reals, &graph->arena, graph->values.count, err);
    for (qy_node *node = graph->first; node; node = node->next)
        if (!is_integer(node)) QY_TRY(dequantize_operands(graph, node, reals, err));
    return qy_graph_tidy(graph, err);
}

qy_status qy_gather_clusters(qy_graph *graph, qy_error *err) {
    QY_TRY(qy_graph_tidy(graph, err));
    if (!qy_graph_is_frozen(graph)) return QY_OK;
    for (int i = 0; i < graph->nodes.count; i++) {
        qy_node *node = graph->nodes.at[i];
        if (node->op == &qy_op_add)
            QY_TRY(join_bias(graph, node, err));
        else if (node->op == &qy_op_mul)
            QY_TRY(join_gate(graph, node, err));
        else if (node->op == &qy_op_reciprocal)
            QY_TRY(join_root(graph, node, err));
        else if (node->op == &qy_op_requantize && node->out[0]->grid)
            take_grid(graph, node);
        else if (qy_has_weight(node) && node->in[1]->codes)
            extend_grid(node);
    }
    QY_TRY(qy_graph_tidy(graph, err));
    return fence_float_nodes(graph, err);
}
