// Cuts a graph at named tensors.
#include <string.h>

#include "base/nearest.h"
#include "graph/builder.h"
#include "passes/passes.h"

typedef struct {
    qy_graph *graph;
    QY_LIST(qy_port) ports; // the new outputs
} cutter;

static qy_status add_port(cutter *c, qy_port port, qy_error *err) {
    for (int i = 0; i < c->ports.count; i++)
        if (strcmp(c->ports.at[i].name, port.name) == 0) return QY_OK;
    port.joins_tail = false;
    QY_PUSH(c->ports, &c->graph->arena, err, port);
    return QY_OK;
}

static qy_status add_value(cutter *c, const char *name, qy_value *value, qy_error *err) {
    for (int i = 0; i < c->graph->outputs.count; i++) {
        const qy_port *port = &c->graph->outputs.at[i];
        if (port->value == value && strcmp(port->name, name) == 0) return add_port(c, *port, err);
    }
    return add_port(c, (qy_port){.name = name, .value = value, .shape.rank = -1}, err);
}

static qy_status refuse(const qy_graph *graph, const char *name, qy_error *err) {
    qy_nearest nearest = {.typed = name};
    for (int i = 0; i < graph->carried.count; i++)
        if (strcmp(graph->carried.at[i].name, name) == 0)
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "cannot cut at '%s' (%s), which Quantry does not run; name a tensor "
                           "before it",
                           name, graph->carried.at[i].op);
    for (const qy_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_out; i++) qy_nearest_offer(&nearest, node->out[i]->name);
        qy_nearest_offer(&nearest, node->name);
    }
    return qy_fail(err, QY_INVALID_ARGUMENT, "no tensor or node is named '%s'; the nearest is '%s'",
                   name, nearest.best ? nearest.best : "");
}

// A file's node may have become several, whose results bear its name. The last is the one meant.
static qy_status add_named(cutter *c, const char *name, qy_error *err) {
    const qy_graph *graph = c->graph;
    for (int i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.at[i].name, name) == 0)
            return add_port(c, graph->outputs.at[i], err);
    const qy_node *namesake = NULL;
    for (const qy_node *node = graph->last; node && *name; node = node->previous) {
        const bool is_namesake = strcmp(node->name, name) == 0;
        for (int i = 0; i < node->n_out && !(is_namesake && namesake); i++)
            if (strcmp(node->out[i]->name, name) == 0) return add_value(c, name, node->out[i], err);
        if (is_namesake && !namesake) namesake = node;
    }
    if (!namesake) return refuse(graph, name, err);
    for (int i = 0; i < namesake->n_out; i++) {
        qy_value *value = namesake->out[i];
        QY_TRY(add_value(c, *value->name ? value->name : name, value, err));
    }
    return QY_OK;
}

qy_status qy_cut_outputs(qy_graph *graph, const char *const *names, int count, qy_error *err) {
    cutter c = {.graph = graph};
    for (int i = 0; i < count; i++) QY_TRY(add_named(&c, names[i], err));
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.at[i].variable) QY_TRY(add_port(&c, graph->outputs.at[i], err));
    for (int i = 0; i < graph->outputs.count; i++) graph->outputs.at[i].value->n_ports = 0;
    graph->outputs.count = graph->carried.count = 0;
    for (int i = 0; i < graph->inputs.count; i++) graph->inputs.at[i].joins_tail = false;
    qy_builder b = qy_builder_make(graph, err);
    for (int i = 0; i < c.ports.count; i++) qy_add_output(&b, &c.ports.at[i]);
    QY_TRY(b.status);
    return qy_graph_tidy(graph, err);
}
