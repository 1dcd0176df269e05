// Puts a function's body, or a branch of an If, in the place of the node that calls it.
#include <string.h>

#include "formats/onnx/rewrite.h"

typedef struct {
    qy_pb *pb;
    const pb_node *call;
    const pb_function *function; // NULL for a branch
    const char *prefix;          // of new names
    qy_map names;                // what each tensor of the body is called outside it
} inliner;

static char *outside(const inliner *in, char *name) {
    char *renamed = qy_map_get(&in->names, name);
    return renamed ? renamed : name;
}

static void define(inliner *in, const char *name) {
    if (!*name || qy_map_get(&in->names, name)) return;
    qy_pb_put(in->pb, &in->names, name, qy_pb_claim(in->pb, &in->pb->tensors, in->prefix, name));
}

static const pb_attribute *argument(const inliner *in, const char *name) {
    const pb_attribute *given = qy_pb_find(in->call, name);
    for (size_t i = 0; !given && i < in->function->n_attribute_proto; i++)
        if (strcmp(in->function->attribute_proto[i]->name, name) == 0)
            given = in->function->attribute_proto[i];
    return given;
}

// An attribute that refers to one of the function's takes its value, or goes if that has none.
static void bind_attributes(inliner *in, pb_node *node) {
    size_t kept = 0;
    for (size_t i = 0; i < node->n_attribute; i++) {
        pb_attribute *attribute = node->attribute[i];
        if (*attribute->ref_attr_name) {
            const pb_attribute *given = argument(in, attribute->ref_attr_name);
            pb_attribute *bound = given ? QY_PB_NEW(in->pb, attribute) : NULL;
            if (!bound) continue;
            *bound = *given;
            bound->name = attribute->name;
            attribute = bound;
        }
        node->attribute[kept++] = attribute;
    }
    node->n_attribute = kept;
}

static void rename_subgraph(void *context, pb_graph *graph);

// Replaces each node with a renamed copy.
static void rename_nodes(inliner *in, pb_node **nodes, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < nodes[i]->n_output; k++) define(in, nodes[i]->output[k]);
    for (size_t i = 0; i < count; i++) {
        pb_node *node = qy_pb_copy_node(in->pb, nodes[i]);
        if (!node) return;
        for (size_t k = 0; k < node->n_input; k++) node->input[k] = outside(in, node->input[k]);
        for (size_t k = 0; k < node->n_output; k++) node->output[k] = outside(in, node->output[k]);
        qy_pb_edit_subgraphs(in->pb, node, rename_subgraph, in);
        if (in->function) bind_attributes(in, node);
        nodes[i] = node;
    }
}

static void rename_infos(const inliner *in, pb_info **infos, size_t count) {
    for (size_t i = 0; i < count; i++) infos[i]->name = outside(in, infos[i]->name);
}

static void rename_subgraph(void *context, pb_graph *graph) {
    inliner *in = context;
    for (size_t i = 0; i < graph->n_input; i++) define(in, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) {
        define(in, graph->initializer[i]->name);
        graph->initializer[i]->name = outside(in, graph->initializer[i]->name);
    }
    rename_nodes(in, graph->node, graph->n_node);
    rename_infos(in, graph->input, graph->n_input);
    rename_infos(in, graph->output, graph->n_output);
    rename_infos(in, graph->value_info, graph->n_value_info);
}

// A result that no node of the body computes, or that repeats, needs a node to bear its new name.
static void add_copies(inliner *in, pb_graph *body, char *const *results, size_t count) {
    for (size_t i = 0; i < QY_MIN(count, in->call->n_output); i++) {
        char *wanted = in->call->output[i], *have = outside(in, results[i]);
        if (!*wanted || strcmp(wanted, have) == 0) continue;
        pb_node *copy = QY_PB_NODE(in->pb, "Identity", have);
        QY_PB_APPEND(in->pb, copy, output, wanted);
        QY_PB_APPEND(in->pb, body, node, copy);
    }
}

static void name_nodes(inliner *in, const pb_graph *body) {
    for (size_t i = 0; in->pb->status == QY_OK && i < body->n_node; i++) {
        pb_node *node = body->node[i];
        if (*node->name && !in->function) continue;
        node->name = qy_sprintf(in->pb->arena, "%s/%s", in->call->name,
                                *node->name ? node->name + (*node->name == '/') : node->op_type);
        if (!node->name) in->pb->status = qy_no_memory(in->pb->err);
    }
}

// `from` lists the nodes and initializers, and `results` what the call's outputs show.
static pb_graph *expand(inliner *in, const pb_graph *from, char *const *results, size_t count) {
    qy_pb *pb = in->pb;
    pb_graph *body = QY_PB_NEW(pb, graph);
    if (!body) return NULL;
    body->initializer = from->initializer;
    body->n_initializer = from->n_initializer;
    for (size_t i = 0; i < from->n_node; i++) QY_PB_APPEND(pb, body, node, from->node[i]);

    qy_map local = {0};
    qy_pb_list_defined(pb, body, &local);
    for (size_t i = 0; i < QY_MIN(count, in->call->n_output); i++)
        if (*in->call->output[i] && qy_map_get(&local, results[i]))
            qy_pb_put(pb, &in->names, results[i], in->call->output[i]);
    rename_subgraph(in, body);
    add_copies(in, body, results, count);
    name_nodes(in, body);
    return pb->status == QY_OK ? body : NULL;
}

pb_graph *qy_onnx_inline_function(qy_pb *pb, const pb_node *call, const pb_function *function) {
    inliner in = {pb, call, function, qy_pb_claim(pb, &pb->tensors, call->name, "/")};
    for (size_t i = 0; i < function->n_input; i++)
        qy_pb_put(pb, &in.names, function->input[i], i < call->n_input ? call->input[i] : "");
    const pb_graph body = {.n_node = function->n_node, .node = function->node};
    return expand(&in, &body, function->output, function->n_output);
}

pb_graph *qy_onnx_inline_branch(qy_pb *pb, const pb_node *call, const pb_attribute *branch) {
    inliner in = {pb, call, NULL, ""};
    const pb_graph *graph = qy_pb_subgraph(pb, branch);
    char **results = qy_pb_alloc(pb, graph ? graph->n_output : 0, sizeof *results);
    if (!graph || !results) return NULL;
    for (size_t i = 0; i < graph->n_output; i++) results[i] = graph->output[i]->name;
    return expand(&in, graph, results, graph->n_output);
}
