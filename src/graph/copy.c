// Copies of a graph, which share nothing with it but blobs.
#include <string.h>

#include "graph/node.h"

// NULL stays NULL. Anything else that comes back NULL sets `*failed`.
static void *clone(qy_arena *arena, const void *data, size_t size, bool *failed) {
    void *copy = data ? qy_duplicate(arena, data, size) : NULL;
    *failed |= data && !copy;
    return copy;
}

static const char *clone_text(qy_arena *arena, const char *text, bool *failed) {
    return clone(arena, text, text ? strlen(text) + 1 : 0, failed);
}

static qy_status copy_value(const qy_value *value, qy_graph *to, qy_error *err) {
    qy_arena *arena = &to->arena;
    bool failed = false;
    qy_value *copy;
    QY_NEW(copy, arena, 1, err);
    *copy = *value;
    copy->producer = NULL;
    copy->uses = NULL;
    copy->name = clone_text(arena, value->name, &failed);
    copy->blob = NULL;
    qy_grid *grid = clone(arena, value->grid, sizeof *grid, &failed);
    if (grid)
        grid->qparams = clone(arena, grid->qparams, grid->count * sizeof *grid->qparams, &failed);
    copy->grid = grid;
    if (failed) return qy_no_memory(err);
    QY_PUSH(to->values, arena, err, copy);
    qy_builder b = qy_builder_make(to, err);
    if (value->source != QY_SAMPLED) qy_share_elements(&b, copy, value);
    return b.status;
}

static const qy_scope *clone_scope(qy_arena *arena, const qy_scope *scope, bool *failed) {
    qy_scope *innermost = clone(arena, scope, sizeof *scope, failed);
    for (qy_scope *at = innermost, *parent; at; at = parent) {
        at->path = clone_text(arena, at->path, failed);
        at->type = clone_text(arena, at->type, failed);
        at->parent = parent = clone(arena, at->parent, sizeof *at, failed);
    }
    return innermost;
}

static qy_alias *clone_aliases(qy_arena *arena, const qy_alias *aliases, bool *failed) {
    qy_alias *first = clone(arena, aliases, sizeof *first, failed);
    for (qy_alias *at = first; at; at = at->next) {
        at->name = clone_text(arena, at->name, failed);
        at->next = clone(arena, at->next, sizeof *at, failed);
    }
    return first;
}

static qy_status copy_node(const qy_node *node, qy_graph *to, qy_error *err) {
    qy_node *copy;
    bool failed = false;
    QY_TRY(qy_node_create(to, node->op, node->n_in, node->n_out, &copy, err));
    memcpy(copy->attrs, node->attrs, node->op->attrs_size);
    copy->id = node->id;
    copy->name = clone_text(&to->arena, node->name, &failed);
    copy->scope = clone_scope(&to->arena, node->scope, &failed);
    copy->aliases = clone_aliases(&to->arena, node->aliases, &failed);
    copy->part_of = node->part_of;
    copy->is_inner_part = node->is_inner_part;
    if (failed) return qy_no_memory(err);
    for (int i = 0; i < node->n_in; i++)
        if (node->in[i]) qy_set_operand(copy, i, to->values.at[node->in[i]->id]);
    for (int i = 0; i < node->n_out; i++) {
        copy->out[i] = to->values.at[node->out[i]->id];
        copy->out[i]->producer = copy;
    }
    qy_link_node(to, copy, NULL);
    QY_PUSH(to->nodes, &to->arena, err, copy);
    return QY_OK;
}

static qy_status move_port(qy_port *port, qy_graph *to, qy_error *err) {
    port->value = to->values.at[port->value->id];
    return qy_port_own_strings(port, &to->arena, err);
}

static qy_status fill(const qy_graph *from, qy_graph *to, qy_error *err) {
    qy_arena *arena = &to->arena;
    to->bit_exact = from->bit_exact;
    for (int i = 0; i < from->values.count; i++) QY_TRY(copy_value(from->values.at[i], to, err));
    for (int i = 0; i < from->nodes.count; i++) QY_TRY(copy_node(from->nodes.at[i], to, err));
    for (int i = 0; i < from->inputs.count; i++) {
        QY_PUSH(to->inputs, arena, err, from->inputs.at[i]);
        QY_TRY(move_port(&to->inputs.at[i], to, err));
    }
    for (int i = 0; i < from->outputs.count; i++) {
        QY_PUSH(to->outputs, arena, err, from->outputs.at[i]);
        QY_TRY(move_port(&to->outputs.at[i], to, err));
    }
    bool failed = false;
    to->dropped = clone_aliases(arena, from->dropped, &failed);
    if (failed) return qy_no_memory(err);
    for (int i = 0; i < from->carried.count; i++) {
        const qy_carried carried = {clone_text(arena, from->carried.at[i].name, &failed),
                                    clone_text(arena, from->carried.at[i].op, &failed)};
        if (failed) return qy_no_memory(err);
        QY_PUSH(to->carried, arena, err, carried);
    }
    for (int i = 0; i < from->metadata.count; i++)
        QY_TRY(
            qy_graph_set_metadata(to, from->metadata.at[i].key, from->metadata.at[i].bytes, err));
    return QY_OK;
}

qy_status qy_graph_copy(const qy_graph *graph, qy_graph **out, qy_error *err) {
    QY_TRY(qy_graph_create(graph->arena.allocator, out, err));
    const qy_status status = fill(graph, *out, err);
    if (status == QY_OK) return QY_OK;
    qy_graph_destroy(*out);
    *out = NULL;
    return status;
}

qy_status qy_graph_copy_into(const qy_graph *graph, qy_arena *owner, qy_graph **out,
                             qy_error *err) {
    QY_TRY(qy_graph_copy(graph, out, err));
    QY_TRY(qy_arena_defer(owner, qy_owner_destroy, *out, err));
    return qy_graph_own_constants(*out, false, err);
}
