// A graph's life, its use lists, and questions about it.
#include "graph/graph.h"

#include <string.h>

#include "graph/node.h"

static void release_all_blobs(void *graph) { qy_release_blobs(graph, true); }

qy_status qy_graph_create(qy_allocator allocator, qy_graph **out, qy_error *err) {
    qy_graph *graph = *out = qy_owner_create(allocator, sizeof *graph);
    if (graph && qy_arena_defer(&graph->arena, release_all_blobs, graph, err) == QY_OK)
        return QY_OK;
    qy_graph_destroy(graph);
    *out = NULL;
    return qy_no_memory(err);
}

void qy_graph_destroy(qy_graph *graph) { qy_owner_destroy(graph); }

void qy_set_operand(qy_node *node, int operand, qy_value *value) {
    qy_use *use = &node->uses[operand];
    if (node->in[operand]) {
        *(use->previous ? &use->previous->next : &node->in[operand]->uses) = use->next;
        if (use->next) use->next->previous = use->previous;
    }
    node->in[operand] = value;
    *use = (qy_use){.node = node, .operand = operand, .next = value ? value->uses : NULL};
    if (use->next) use->next->previous = use;
    if (value) value->uses = use;
}

void qy_replace_value(qy_graph *graph, qy_value *old, qy_value *with) {
    if (old == with) return;
    for (qy_use *use = old->uses, *next; use; use = next) {
        next = use->next;
        if (use->node != with->producer) qy_set_operand(use->node, use->operand, with);
    }
    for (int i = 0; old->n_ports > 0 && i < graph->outputs.count; i++) {
        if (graph->outputs.at[i].value != old) continue;
        graph->outputs.at[i].value = with;
        old->n_ports--;
        with->n_ports++;
    }
}

void qy_link_node(qy_graph *graph, qy_node *node, qy_node *before) {
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
    graph->n_linked++;
}

// The node keeps its own links, so a walk can go on from it.
void qy_remove_node(qy_graph *graph, qy_node *node) {
    for (int i = 0; i < node->n_in; i++) qy_set_operand(node, i, NULL);
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
    graph->n_linked--;
}

bool qy_is_needed(const qy_node *node) {
    for (int i = 0; i < node->n_out; i++)
        if (node->out[i]->uses || node->out[i]->n_ports) return true;
    return false;
}

// An id is trusted only if the list holds the value there, so stale ones need no clearing.
static qy_status number(qy_graph *graph, qy_value *value, qy_error *err) {
    if (!value ||
        (value->id >= 0 && value->id < graph->values.count && graph->values.at[value->id] == value))
        return QY_OK;
    value->id = graph->values.count;
    QY_PUSH(graph->values, &graph->arena, err, value);
    return QY_OK;
}

qy_status qy_graph_tidy(qy_graph *graph, qy_error *err) {
    for (qy_node *node = graph->last; node; node = node->previous)
        if (!qy_is_needed(node)) qy_remove_node(graph, node);
    qy_release_blobs(graph, false);

    graph->nodes.count = graph->values.count = 0;
    for (int i = 0; i < graph->inputs.count; i++)
        QY_TRY(number(graph, graph->inputs.at[i].value, err));
    for (qy_node *node = graph->first; node; node = node->next) {
        node->id = graph->nodes.count;
        QY_PUSH(graph->nodes, &graph->arena, err, node);
        for (int i = 0; i < node->n_in; i++) QY_TRY(number(graph, node->in[i], err));
        for (int i = 0; i < node->n_out; i++) QY_TRY(number(graph, node->out[i], err));
    }
    for (int i = 0; i < graph->outputs.count; i++)
        QY_TRY(number(graph, graph->outputs.at[i].value, err));
    return QY_OK;
}

qy_status qy_graph_set_metadata(qy_graph *graph, const char *key, qy_bytes bytes, qy_error *err) {
    const qy_metadata kept = {
        qy_strdup(&graph->arena, key),
        {(const uint8_t *)qy_strndup(&graph->arena, (const char *)bytes.data, bytes.size),
         bytes.size},
    };
    if (!kept.key || !kept.bytes.data) return qy_no_memory(err);
    QY_PUSH(graph->metadata, &graph->arena, err, kept);
    return QY_OK;
}

// The newest of a key counts.
qy_bytes qy_graph_metadata(const qy_graph *graph, const char *key) {
    for (int i = graph->metadata.count - 1; i >= 0; i--)
        if (strcmp(graph->metadata.at[i].key, key) == 0) return graph->metadata.at[i].bytes;
    return (qy_bytes){0};
}

int qy_variable_input(const qy_graph *graph, const qy_port *output) {
    int index = 0;
    while (graph->inputs.at[index].variable != output->variable) index++;
    return index;
}

bool qy_graph_is_frozen(const qy_graph *graph) {
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i]->grid) return true;
    return false;
}

qy_role qy_operand_role(const qy_node *node, int operand) {
    return operand < QY_MAX_ROLES ? node->op->roles[operand] : QY_ACTIVATION;
}

bool qy_is_float_data(const qy_node *node, int operand) {
    const qy_value *value = node->in[operand];
    const qy_role role = qy_operand_role(node, operand);
    return value && qy_is_float(value->dtype) && (role == QY_ACTIVATION || role == QY_WEIGHT);
}

bool qy_has_weight(const qy_node *node) { return node->op->roles[1] == QY_WEIGHT; }

bool qy_is_unary(const qy_node *node) {
    return node->op->traits & QY_ELEMENTWISE && node->n_in == 1;
}

size_t qy_value_count(const qy_value *value) { return qy_shape_count(&value->shape); }

qy_tensor qy_tensor_of(const qy_value *value, const void *data) {
    if (!value) return (qy_tensor){0};
    return (qy_tensor){value->dtype, value->shape, qy_value_count(value), (void *)data, NULL};
}

bool qy_is_constant(const qy_value *value) { return value && value->source == QY_CONSTANT; }

qy_node *qy_producer_if(const qy_value *value, const qy_op *op) {
    return value && value->producer && value->producer->op == op ? value->producer : NULL;
}

const qy_use *qy_sole_use(const qy_value *value) {
    const qy_use *sole = NULL;
    for (const qy_use *use = value->uses; use; use = use->next) {
        if (qy_operand_role(use->node, use->operand) == QY_SHAPE_ONLY) continue;
        if (sole) return NULL;
        sole = use;
    }
    return value->n_ports ? NULL : sole;
}

qy_status qy_error_at_node(qy_error *err, qy_status status, const qy_node *node) {
    if (node->scope && *node->scope->path)
        return qy_error_at(err, status, "node '%s' (%s in module '%s')", node->name, node->op->name,
                           node->scope->path);
    return qy_error_at(err, status, "node '%s' (%s)", node->name, node->op->name);
}
