// Sorts a graph's nodes, which not every tool writes in order, and drops those that nothing needs.
#include "formats/onnx/rewrite.h"

typedef struct vertex {
    pb_node *node;
    pb_names reads;
    int next; // the first read that has not been followed
    enum { UNSEEN, OPEN, PLACED } state;
    struct vertex *reader; // while open: the vertex below this one on the stack
} vertex;

static void list_producers(qy_pb *pb, vertex *vertices, size_t count, qy_map *producers) {
    for (size_t i = 0; i < count; i++) {
        const pb_node *node = vertices[i].node;
        for (size_t k = 0; k < node->n_output && pb->status == QY_OK; k++) {
            if (!*node->output[k]) continue;
            if (qy_map_get(producers, node->output[k]))
                pb->status = qy_fail(pb->err, QY_INVALID_MODEL,
                                     "node '%s' (%s): tensor '%s' is computed twice", node->name,
                                     node->op_type, node->output[k]);
            qy_pb_put(pb, producers, node->output[k], &vertices[i]);
        }
    }
}

// Depth first from `top`, placing each vertex once all that it reads is placed.
static qy_status place(vertex *top, const qy_map *producers, vertex ***end, qy_error *err) {
    while (top && top->state != PLACED) {
        top->state = OPEN;
        if (top->next == top->reads.count) {
            top->state = PLACED;
            *(*end)++ = top;
            top = top->reader;
            continue;
        }
        const char *name = top->reads.at[top->next++];
        vertex *producer = qy_map_get(producers, name);
        if (!producer || producer->state == PLACED) continue;
        if (producer->state == OPEN)
            return qy_fail(err, QY_INVALID_MODEL,
                           "node '%s' (%s): the graph has a cycle: its input '%s' depends on its "
                           "own output",
                           top->node->name, top->node->op_type, name);
        producer->reader = top;
        top = producer;
    }
    return QY_OK;
}

static bool is_needed(const pb_node *node, const qy_map *needed) {
    for (size_t i = 0; i < node->n_output; i++)
        if (qy_map_get(needed, node->output[i])) return true;
    return false;
}

pb_graph *qy_onnx_order(qy_pb *pb, pb_node *const *nodes, size_t count, const pb_names *roots,
                        qy_map *needed) {
    vertex *vertices = qy_pb_alloc(pb, count, sizeof *vertices);
    vertex **sorted = qy_pb_alloc(pb, count, sizeof *sorted), **end = sorted;
    pb_graph *live = QY_PB_NEW(pb, graph);
    if (!live) return NULL;
    for (size_t i = 0; i < count; i++) vertices[i] = (vertex){nodes[i], qy_pb_reads(pb, nodes[i])};
    qy_map producers = {0};
    list_producers(pb, vertices, count, &producers);
    for (size_t i = 0; i < count && pb->status == QY_OK; i++)
        pb->status = place(&vertices[i], &producers, &end, pb->err);

    for (int i = 0; i < roots->count; i++) qy_pb_put(pb, needed, roots->at[i], live);
    for (vertex **at = end; at > sorted; at--) {
        const vertex *v = at[-1];
        if (!is_needed(v->node, needed)) continue;
        for (int k = 0; k < v->reads.count; k++) qy_pb_put(pb, needed, v->reads.at[k], live);
    }
    for (vertex **at = sorted; at < end; at++)
        if (is_needed((*at)->node, needed)) QY_PB_APPEND(pb, live, node, (*at)->node);
    return pb->status == QY_OK ? live : NULL;
}
