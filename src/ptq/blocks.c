#include "ptq/blocks.h"

enum { FEWEST_LAYERS = 2, MOST_LAYERS = 5 };

static bool is_data(const qy_node *node, int operand) {
    const qy_role role = qy_operand_role(node, operand);
    return node->in[operand] && node->in[operand]->source == QY_SAMPLED && role != QY_SHAPE_ONLY;
}

static void find_last_readers(const qy_graph *graph, int *last) {
    for (int i = 0; i < graph->values.count; i++) last[i] = -1;
    for (const qy_node *node = graph->first; node; node = node->next)
        for (int i = 0; i < node->n_in; i++)
            if (is_data(node, i)) last[node->in[i]->id] = node->id;
    for (int i = 0; i < graph->outputs.count; i++)
        last[graph->outputs.at[i].value->id] = graph->nodes.count;
}

typedef struct {
    const qy_plan *plan;
    qy_blocks *out;
    qy_block block;
    int *seen_in; // by value id: 1 + the first node of the last block to touch it; negated once
                  // read for good
    int layers;
    int open;     // values that the block has read or made, and that are still to be read
    int unit_end; // the last node of any unit begun so far
} cutter;

static qy_status close_block(cutter *c, int end, qy_arena *arena, qy_error *err) {
    const qy_graph *graph = c->plan->graph;
    for (int id = c->block.first; id < end; id++) {
        const qy_node *node = graph->nodes.at[id];
        for (int i = 0; i < node->n_out; i++)
            if (node->out[i]->source == QY_SAMPLED && c->out->last_reader[node->out[i]->id] >= end)
                QY_PUSH(c->block.to, arena, err, node->out[i]);
    }
    c->block.end = end;
    if (c->block.to.count) QY_PUSH(c->out->blocks, arena, err, c->block);
    c->block = (qy_block){.first = end};
    c->layers = c->open = 0;
    return QY_OK;
}

static qy_status add_node(cutter *c, const qy_node *node, qy_arena *arena, qy_error *err) {
    const int *last = c->out->last_reader, stamp = c->block.first + 1;
    for (int i = 0; i < node->n_in; i++) {
        if (!is_data(node, i)) continue;
        qy_value *value = node->in[i];
        if (c->seen_in[value->id] != stamp && c->seen_in[value->id] != -stamp) {
            QY_PUSH(c->block.from, arena, err, value);
            c->seen_in[value->id] = stamp;
            c->open++;
        }
        if (last[value->id] != node->id || c->seen_in[value->id] < 0) continue;
        c->seen_in[value->id] = -stamp; // closed, once, even if the node reads it twice
        c->open--;
    }
    for (int i = 0; i < node->n_out; i++) {
        c->seen_in[node->out[i]->id] = stamp;
        c->open += node->out[i]->source == QY_SAMPLED && last[node->out[i]->id] > node->id;
    }
    const qy_unit *unit = &c->plan->units.at[c->plan->unit_of[node->id]];
    c->unit_end = QY_MAX(c->unit_end, unit->nodes[unit->n_nodes - 1]->id);
    c->layers += c->plan->encoding_of[node->id] >= 0;
    return QY_OK;
}

qy_status qy_blocks_cut(const qy_plan *plan, bool by_layer, qy_arena *arena, qy_blocks *out,
                        qy_error *err) {
    const qy_graph *graph = plan->graph;
    cutter c = {plan, out, .unit_end = -1};
    *out = (qy_blocks){0};
    QY_NEW(out->last_reader, arena, graph->values.count, err);
    QY_NEW(c.seen_in, arena, graph->values.count, err);
    find_last_readers(graph, out->last_reader);
    for (const qy_node *node = graph->first; node; node = node->next) {
        const bool full = c.layers >= MOST_LAYERS || (c.layers >= FEWEST_LAYERS && c.open <= 1);
        if (plan->encoding_of[node->id] >= 0 && (by_layer || (full && node->id > c.unit_end)))
            QY_TRY(close_block(&c, node->id, arena, err));
        QY_TRY(add_node(&c, node, arena, err));
    }
    return close_block(&c, graph->nodes.count, arena, err);
}

qy_run_config qy_block_config(const qy_fit *fit, const qy_block *block, int batch) {
    qy_run_config config = qy_fit_config(fit, batch);
    config.from = block->from.at;
    config.n_from = block->from.count;
    config.to = block->to.at;
    config.n_to = block->to.count;
    return config;
}
