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
    const float *data = constant->data;
    const size_t count = qy_value_count(constant);
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    int32_t *codes;
    QY_NEW(codes, &scratch, count, err);
    for (size_t i = 0; i < count; i++)
        codes[i] = qy_quantize(data[i], grid->steps[0], &grid->format);
    qy_builder b = qy_builder_make(graph, err);
    qy_value *coded = qy_coded_constant(&b, constant->shape, grid, codes);
    qy_arena_destroy(&scratch);
    QY_TRY(b.status);
    coded->name = constant->name;
    qy_set_operand(node, operand, coded);
    return QY_OK;
}
