// Hosting BatchNorms, which no written float model shows, and the driver on a long chain.
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "run/run.h"
#include "support/check.h"

enum { CHANNELS = 3, MOST_ELEMENTS = 128 };

static qy_error err;

static qy_value *begin(qy_builder *b, qy_shape shape) {
    qy_graph *graph;
    assert_ok(qy_graph_create((qy_allocator){0}, &graph, &err), &err);
    *b = qy_builder_make(graph, &err);
    return qy_add_input(b, &(qy_port){.name = "x", .shape = shape});
}

static qy_graph *end(qy_builder *b, qy_value *y) {
    qy_add_output(b, &(qy_port){.name = "y", .value = y, .shape.rank = -1});
    assert_ok(b->status, &err);
    assert_ok(qy_graph_tidy(b->graph, &err), &err);
    return b->graph;
}

static qy_value *per_channel(qy_builder *b, float first, float second, float third) {
    return qy_constant(b, QY_F32, QY_SHAPE(CHANNELS), (float[]){first, second, third});
}

// On the same random input each time, with a symbolic batch bound to 2.
static void evaluate(qy_graph *graph, float *y) {
    qy_value *x = graph->inputs.at[0].value;
    x->shape.dim[0] = 2;
    assert_ok(qy_graph_bind(graph, &err), &err);
    assert_ok(qy_graph_verify(graph, &err), &err);
    qy_run *run;
    const qy_run_config config = {.graph = graph, .samples = 1, .threads = 1};
    assert_ok(qy_run_create(&config, &run, &err), &err);
    qy_random random = qy_random_make(0, 0);
    float *input = qy_run_input(run, 0);
    for (size_t i = 0; i < qy_value_count(x); i++) input[i] = qy_random_normal(&random);
    assert_ok(qy_run_forward(run, false, &err), &err);
    memcpy(y, qy_run_output(run, 0), qy_value_count(x) * sizeof *y);
    qy_run_destroy(run);
}

static const qy_node *only(const qy_graph *graph, const qy_op *op) {
    const qy_node *found = NULL;
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (node->op != op) continue;
        assert_null(found);
        found = node;
    }
    assert_non_null(found);
    return found;
}

static void a_lone_norm_of_any_rank_gets_a_layer_to_fold_into(void **state) {
    (void)state;
    for (int rank = 2; rank <= 6; rank++) {
        qy_builder b;
        qy_value *y = begin(&b, (qy_shape){rank, {-1, CHANNELS, 2, 2, 2, 2}});
        b.name = "norm";
        y = QY_APPLY(&b, &qy_op_batch_norm, &(qy_norm_attrs){.epsilon = 0.1f}, y,
                     per_channel(&b, 2, 0, -1), per_channel(&b, 1, 2, 3),
                     per_channel(&b, 0.5f, 0, -1), per_channel(&b, 1, 4, 0));
        qy_graph *graph = end(&b, QY_APPLY(&b, &qy_op_relu, NULL, y)), *copy;
        float want[MOST_ELEMENTS] = {0}, got[MOST_ELEMENTS] = {0};
        assert_ok(qy_graph_copy(graph, &copy, &err), &err);
        evaluate(copy, want);
        qy_graph_destroy(copy);

        assert_ok(qy_host_batch_norms(graph, &err), &err);
        const qy_node *norm = only(graph, &qy_op_batch_norm), *conv = only(graph, &qy_op_conv);
        assert_ptr_equal(qy_fold_target(norm), conv);
        assert_string_equal(conv->name, "norm");
        if (rank <= 4) assert_ptr_equal(only(graph, &qy_op_relu)->in[0], norm->out[0]);
        assert_ok(qy_fold_batch_norms(graph, &err), &err);
        evaluate(graph, got);
        for (int i = 0; i < MOST_ELEMENTS; i++) assert_true(fabsf(got[i] - want[i]) < 1e-5f);
        qy_graph_destroy(graph);
    }
}

// A driver that needed a walk for each step would stop at its bound, far short of the end.
static void transposes_cancel_across_a_chain_of_any_length(void **state) {
    (void)state;
    enum { LENGTH = 30000 };
    const qy_perm last = qy_perm_channels_last(4), first = qy_perm_inverse(&last);
    qy_builder b;
    qy_value *y = QY_APPLY(&b, &qy_op_transpose, &last, begin(&b, QY_SHAPE(1, 2, 3, 4)));
    for (int i = 0; i < LENGTH; i++) y = QY_APPLY(&b, &qy_op_tanh, NULL, y);
    qy_graph *graph = end(&b, QY_APPLY(&b, &qy_op_transpose, &first, y));
    assert_ok(qy_simplify(graph, &err), &err);
    assert_ok(qy_graph_verify(graph, &err), &err);
    assert_int_equal(graph->nodes.count, LENGTH);
    qy_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_norm_of_any_rank_gets_a_layer_to_fold_into),
        cmocka_unit_test(transposes_cancel_across_a_chain_of_any_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
