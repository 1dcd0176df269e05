// Shape inference, and the folding of whatever is known before any sample is.
#include "graph/node.h"

static qy_source source_of(const qy_node *node, bool *symbolic) {
    qy_source source = QY_CONSTANT;
    *symbolic = false;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *in = node->in[i];
        if (!in) continue;
        qy_source needed = in->source;
        if (qy_operand_role(node, i) == QY_SHAPE_ONLY)
            needed = in->symbolic ? QY_BOUND : QY_CONSTANT;
        source = QY_MIN(source, needed);
        *symbolic |= in->symbolic;
    }
    return source;
}

static qy_status compute(qy_graph *graph, qy_node *node, qy_arena *scratch, qy_error *err) {
    qy_tensor *in, *out;
    uint8_t *room = NULL;
    QY_NEW(in, scratch, node->n_in + node->n_out, err);
    if (node->op->scratch) QY_NEW(room, scratch, node->op->scratch(node), err);
    out = in + node->n_in;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        if (!x) continue;
        const bool is_read = qy_operand_role(node, i) != QY_SHAPE_ONLY;
        in[i] = qy_tensor_of(x, is_read ? qy_elements(x, scratch) : x->data);
        if (is_read && !in[i].data) return qy_no_memory(err);
    }
    qy_builder b = qy_builder_make(graph, err);
    if (node->op->traits & QY_VIEW && node->in[0] && node->in[0]->blob && !node->in[0]->codes &&
        qy_is_constant(node->out[0]) && node->out[0]->dtype == node->in[0]->dtype) {
        qy_share_elements(&b, node->out[0], node->in[0]);
        return b.status;
    }
    for (int i = 0; i < node->n_out; i++) {
        qy_value *value = node->out[i];
        const size_t size = qy_element_size(value->dtype);
        value->data = qy_is_constant(value) ? qy_allocate_elements(&b, value, size)
                                            : qy_builder_alloc(&b, qy_value_count(value), size);
        QY_TRY(b.status);
        out[i] = qy_tensor_of(value, value->data);
    }
    bool fault = false;
    node->op->eval(&(qy_call){node->attrs, in, out, node->n_in, node->n_out, room, &fault});
    if (!fault) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "an index is out of range, or an integer divisor is 0");
}

qy_status qy_node_infer(qy_graph *graph, qy_node *node, qy_error *err) {
    bool symbolic;
    const qy_source source = source_of(node, &symbolic);
    QY_TRY(node->op->infer(node, err));
    for (int i = 0; i < node->n_out; i++) {
        QY_TRY(qy_shape_check(&node->out[i]->shape, err));
        node->out[i]->source = source;
        node->out[i]->symbolic = symbolic;
        node->out[i]->data = NULL;
    }
    if (source == QY_SAMPLED) return QY_OK;
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    const qy_status status = compute(graph, node, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

// A value that was on a grid while it had a producer has codes once it has none.
static qy_status become_constant(qy_graph *graph, qy_value *value, qy_error *err) {
    qy_builder b = qy_builder_make(graph, err);
    value->producer = NULL;
    qy_on_grid(&b, value, value->grid);
    return b.status;
}

qy_status qy_graph_bind(qy_graph *graph, qy_error *err) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        QY_TRY_AT(qy_shape_check(&port->value->shape, err), err, "input '%s'", port->name);
    }
    for (qy_node *node = graph->first; node; node = node->next) {
        QY_TRY(qy_error_at_node(err, qy_node_infer(graph, node, err), node));
        if (node->out[0]->source != QY_CONSTANT) continue;
        for (int i = 0; i < node->n_out; i++) QY_TRY(become_constant(graph, node->out[i], err));
        qy_remove_node(graph, node);
    }
    return qy_graph_tidy(graph, err);
}

static void fix_port(qy_port *port) {
    port->shape = port->value->shape;
    for (int axis = 0; axis < QY_MAX_RANK; axis++) port->symbols[axis] = NULL;
}

qy_status qy_graph_fix_shapes(qy_graph *graph, qy_error *err) {
    for (int i = 0; i < graph->inputs.count; i++) {
        graph->inputs.at[i].value->symbolic = false;
        fix_port(&graph->inputs.at[i]);
    }
    QY_TRY(qy_graph_bind(graph, err));
    for (int i = 0; i < graph->outputs.count; i++) fix_port(&graph->outputs.at[i]);
    return QY_OK;
}
