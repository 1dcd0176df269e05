#include "ptq/judged.h"

qy_value *qy_input_behind(qy_value *value, const qy_op *op) {
    for (const qy_node *node = value->producer; node; node = node->in[0]->producer) {
        if (node->op == op) return node->in[0];
        const bool copies = node->op == &qy_op_cast || node->op == &qy_op_requantize;
        if (!copies && !(node->op->traits & QY_VIEW)) break;
    }
    return value;
}

static qy_status add(qy_judged *judged, qy_value *value, int port, qy_arena *arena, qy_error *err) {
    if (value->dtype != QY_F32 || value->source != QY_SAMPLED) return QY_OK;
    QY_PUSH(judged->values, arena, err, value);
    QY_PUSH(judged->ports, arena, err, port);
    return QY_OK;
}

static bool is_sorted(const qy_node **sorts, const qy_value *value) {
    return value->producer && sorts[value->producer->id];
}

// A planned graph gives the same list as its float model, whatever requantizations it has gained.
static qy_status add_before_sorts(const qy_graph *graph, const qy_node **sorts, qy_arena *arena,
                                  qy_judged *out, qy_error *err) {
    bool *listed;
    QY_NEW(listed, arena, graph->values.count, err);
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (!qy_has_trait(node, QY_SORTS) && !(qy_picks(node) && node->n_in == 2)) continue;
        qy_value *x = node->in[0];
        while (qy_producer_if(x, &qy_op_requantize)) x = x->producer->in[0];
        const bool is_ordered = node->n_in == 1 || (qy_operand_role(node, 1) == QY_INDEX &&
                                                    is_sorted(sorts, node->in[1]));
        if (!is_ordered || is_sorted(sorts, x) || listed[x->id]) continue;
        listed[x->id] = true;
        QY_TRY(add(out, x, -1, arena, err));
    }
    return QY_OK;
}

qy_status qy_find_judged(const qy_graph *graph, qy_arena *arena, qy_judged *out, qy_error *err) {
    const qy_node **sorts = qy_find_sorts(graph, arena);
    if (!sorts) return qy_no_memory(err);
    *out = (qy_judged){0};
    for (int i = 0; i < graph->outputs.count; i++) {
        qy_value *value = qy_input_behind(graph->outputs.at[i].value, &qy_op_arg_max);
        value = qy_input_behind(value, &qy_op_arg_min);
        if (!is_sorted(sorts, value)) QY_TRY(add(out, value, i, arena, err));
    }
    return add_before_sorts(graph, sorts, arena, out, err);
}
