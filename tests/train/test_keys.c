// Keys and checkpoints under a rewrite that splits a layer's parameters.

#include "graph/builder.h"
#include "ops/ops.h"
#include "ptq/fitted.h"
#include "support/check.h"
#include "train/checkpoint.h"

static qy_error err;

// Rows of a nameless layer with two inputs, four outputs and a bias of zeros.
static qy_value *layer(qy_builder *b, qy_value *x, int64_t first, int64_t rows) {
    static const float weight[] = {1, 2, 3, 4, 5, 6, 7, 8};
    return QY_APPLY(b, &qy_op_linear, NULL, x,
                    qy_constant(b, QY_F32, QY_SHAPE(rows, 2), weight + 2 * first),
                    qy_constant(b, QY_F32, QY_SHAPE(rows), NULL));
}

// The parameters of that layer, whole or, as a planner might leave it, in two halves.
static qy_store parameters(bool split, qy_arena *arena, qy_graph **graph) {
    assert_ok(qy_graph_create(arena->allocator, graph, &err), &err);
    qy_builder b = qy_builder_make(*graph, &err);
    qy_value *x = qy_add_input(&b, &(qy_port){.name = "x", .shape = QY_SHAPE(1, 2)});
    qy_value *y = layer(&b, x, 0, 4);
    qy_add_output(&b, &(qy_port){.name = "y", .value = y, .shape.rank = -1});
    qy_labeller keys = {arena, .hashes = true};
    assert_ok(qy_graph_tidy(*graph, &err), &err);
    assert_ok(qy_label_parameters(&keys, *graph, &err), &err);
    if (split) {
        qy_value *top = layer(&b, x, 0, 2), *bottom = layer(&b, x, 2, 2);
        qy_replace_value(*graph, y, QY_APPLY(&b, &qy_op_concat, &(qy_axis_attrs){1}, top, bottom));
    }
    assert_ok(b.status, &err);
    assert_ok(qy_graph_tidy(*graph, &err), &err);
    assert_ok(qy_label_parameters(&keys, *graph, &err), &err);
    qy_store store = {0};
    for (int i = 0; i < (*graph)->values.count; i++) {
        const qy_value *value = (*graph)->values.at[i];
        const qy_span span = {"param", keys.parameters[i], value->data, 4 * qy_value_count(value)};
        if (span.label.name) assert_ok(qy_store_add(&store, arena, span, &err), &err);
    }
    return store;
}

static void pieces_load_from_the_whole_and_the_whole_from_pieces(void **state) {
    (void)state;
    // By whether the layer is split: each layer's weight, and then its bias.
    static const float trained[2][12] = {{11, 12, 13, 14, 15, 16, 17, 18, -1, -2, -3, -4},
                                         {11, 12, 13, 14, -1, -2, 15, 16, 17, 18, -3, -4}};
    for (int split = 0; split < 2; split++) {
        qy_arena arena = qy_arena_make((qy_allocator){0});
        qy_graph *graphs[2];
        const qy_store then = parameters(split, &arena, &graphs[0]);
        const qy_store now = parameters(!split, &arena, &graphs[1]);
        qy_checkpoint checkpoint = {&arena};
        float loaded[12];
        assert_ok(qy_checkpoint_add(&checkpoint, "", &then, (const uint8_t *)trained[split], &err),
                  &err);
        assert_ok(qy_checkpoint_load(&checkpoint, "", &now, &err), &err);
        assert_int_equal(now.size, sizeof loaded);
        qy_store_save(&now, (uint8_t *)loaded);
        assert_memory_equal(loaded, trained[!split], sizeof loaded);
        qy_graph_destroy(graphs[0]);
        qy_graph_destroy(graphs[1]);
        qy_arena_destroy(&arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_load_from_the_whole_and_the_whole_from_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
