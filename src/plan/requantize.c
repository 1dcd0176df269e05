// Takes computed values and constants to another grid.
#include "plan/requantize.h"

qy_status qy_add_requantize(qy_graph *graph, qy_value *value, qy_node *before, qy_value **out,
                            qy_error *err) {
    qy_builder b = qy_builder_make(graph, err);
    b.before = before;
    b.scope = value->producer ? value->producer->scope : NULL;
    b.name = qy_sprintf(&graph->arena, "%s/requantize", value->name);
    if (!b.name) return qy_no_memory(err);
    *out = QY_APPLY(&b, &qy_op_requantize, NULL, value);
    return b.status;
}

qy_status qy_code_operand(qy_graph *graph, qy_node *node, int operand, const qy_grid *grid,
                          qy_error *err) {
    const qy_value *constant = node->in[operand];
    qy_builder b = qy_builder_make(graph, err);
    qy_value *coded = qy_rounded_constant(&b, constant, grid, NULL);
    QY_TRY(b.status);
    qy_set_operand(node, operand, coded);
    return QY_OK;
}
