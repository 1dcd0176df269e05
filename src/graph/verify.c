// Checks the invariants of graph.h on a tidy graph.
#include "graph/graph.h"

static bool is_listed(const qy_graph *graph, const qy_value *value) {
    return value->id >= 0 && value->id < graph->values.count &&
           graph->values.at[value->id] == value;
}

// These return what is wrong, or NULL.
static const char *value_fault(const qy_graph *graph, const qy_value *value) {
    const bool is_input = value->id < graph->inputs.count;
    if (!value->name) return "has no name";
    if (qy_is_float(value->dtype) && value->dtype != QY_F32) return "has a stored float type";
    if ((value->source == QY_SAMPLED) != (!value->data && !value->codes))
        return "has data or codes only if it is not sampled";
    if (!value->producer != (is_input || value->source == QY_CONSTANT))
        return "has a producer only if it is neither an input nor a constant";
    if (!value->codes == (value->grid && value->source == QY_CONSTANT))
        return "has codes only if it is a constant with a grid";
    for (const qy_use *use = value->uses; use; use = use->next)
        if (use->node->in[use->operand] != value) return "lists a use that is not its own";
    return NULL;
}

static const char *node_fault(const qy_graph *graph, const qy_node *node) {
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *in = node->in[i];
        if (!in && i < node->op->min_in) return "lacks an operand";
        if (!in) continue;
        if (!is_listed(graph, in)) return "reads a value that is not in the graph";
        const qy_node *producer = in->producer;
        if (producer && (producer->id < 0 || producer->id >= node->id ||
                         graph->nodes.at[producer->id] != producer))
            return "reads a value before it is computed";
    }
    for (int i = 0; i < node->n_out; i++)
        if (!is_listed(graph, node->out[i]) || node->out[i]->producer != node)
            return "has an output that is not its own";
    return NULL;
}

qy_status qy_graph_verify(const qy_graph *graph, qy_error *err) {
    int id = 0;
    for (const qy_node *node = graph->first; node; node = node->next, id++) {
        const bool numbered = id < graph->nodes.count && graph->nodes.at[id] == node;
        const char *fault = numbered ? node_fault(graph, node) : "came after the last tidying";
        if (fault) return qy_error_at_node(err, qy_fail(err, QY_INTERNAL_ERROR, "%s", fault), node);
    }
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        const char *fault = value_fault(graph, value);
        if (fault)
            return qy_fail(err, QY_INTERNAL_ERROR, "tensor '%s' breaks a rule: it %s",
                           value->name ? value->name : "", fault);
    }
    return QY_OK;
}
