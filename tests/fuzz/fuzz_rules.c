// Reads the input as a target's file and as a recipe, and plans and places a small model with it.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "ops/ops.h"
#include "plan/placement.h"
#include "plan/plan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static qy_status build(qy_graph *graph, qy_error *err) {
    static const qy_scope scope = {"stem.0", "torch.nn.Conv2d"};
    qy_builder b = qy_builder_make(graph, err);
    b.scope = &scope;
    b.name = "stem";
    qy_value *x = qy_add_input(&b, &(qy_port){.name = "x", .shape = QY_SHAPE(1, 4, 2, 2)});
    const qy_window_attrs window = qy_window_make(2);
    qy_value *weight = qy_constant(&b, QY_F32, QY_SHAPE(4, 4, 1, 1), NULL);
    qy_value *y = QY_APPLY(&b, &qy_op_conv, &window, x, weight);
    b.name = "head";
    y = QY_APPLY(&b, &qy_op_concat, &(qy_axis_attrs){1}, QY_APPLY(&b, &qy_op_sigmoid, NULL, y), x);
    y = QY_APPLY(&b, &qy_op_add, NULL, QY_APPLY(&b, &qy_op_relu, NULL, y), qy_scalar(&b, -1e4F));
    y = QY_APPLY(&b, &qy_op_softmax, &(qy_axis_attrs){1}, y);
    qy_add_output(&b, &(qy_port){.name = "y", .value = y, .shape.rank = -1});
    QY_TRY(b.status);
    return qy_graph_tidy(graph, err);
}

static qy_status use(const qy_rules_request *request, qy_graph *graph, qy_graph **frozen,
                     qy_buffer *recipe, qy_error *err) {
    const qy_rules *rules;
    qy_plan *plan;
    qy_placement placement;
    QY_TRY(qy_rules_load(request, &graph->arena, &rules, err));
    QY_TRY(qy_recipe_write(rules, NULL, 0, false, recipe, err));
    QY_TRY(build(graph, err));
    QY_TRY(qy_plan_make(graph, &(qy_plan_request){rules}, &plan, err));
    // Whatever rules could be planned with must give a sound model.
    if (qy_freeze(plan, frozen, err) != QY_OK || qy_graph_verify(*frozen, err) != QY_OK) abort();
    QY_TRY(qy_place(*frozen, rules, &graph->arena, &placement, err));
    return qy_conform(*frozen, rules, NULL, err);
}

static void try_request(qy_rules_request request) {
    qy_error err;
    qy_graph *graph, *frozen = NULL;
    qy_buffer recipe = qy_buffer_make((qy_allocator){0});
    if (qy_graph_create((qy_allocator){0}, &graph, &err) != QY_OK) return;
    use(&request, graph, &frozen, &recipe, &err);
    qy_buffer_destroy(&recipe);
    qy_graph_destroy(frozen);
    qy_graph_destroy(graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[] = "/tmp/quantry-rules-XXXXXX";
    const int file = mkstemp(path);
    if (file < 0 || write(file, data, size) != (ssize_t)size) abort();
    close(file);
    try_request((qy_rules_request){.target = path});
    try_request((qy_rules_request){.target = "generic", .recipe = path});
    remove(path);
    return 0;
}
