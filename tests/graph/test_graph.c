// Building, binding, editing and copying.
#include "support/check.h"

#include "ops/ops.h"

typedef struct {
    qy_error err;
    qy_graph *graph;
    qy_builder b;
    qy_value *x; // [batch, 3]
} bench;

static int set_up(void **state) {
    bench *t = *state = test_calloc(1, sizeof *t);
    if (qy_graph_create((qy_allocator){0}, &t->graph, &t->err) != QY_OK) return -1;
    t->b = qy_builder_make(t->graph, &t->err);
    t->x = qy_add_input(&t->b, &(qy_port){.name = "x", .shape = QY_SHAPE(-1, 3)});
    return 0;
}

static int tear_down(void **state) {
    qy_graph_destroy(((bench *)*state)->graph);
    test_free(*state);
    return 0;
}

static void end_with(bench *t, qy_value *y) {
    qy_add_output(&t->b, &(qy_port){.name = "y", .value = y, .shape.rank = -1});
    assert_ok(t->b.status, &t->err);
    assert_ok(qy_graph_tidy(t->graph, &t->err), &t->err);
    assert_ok(qy_graph_verify(t->graph, &t->err), &t->err);
}

static void constants_fold_and_dead_nodes_go(void **state) {
    bench *t = *state;
    qy_value *six = QY_APPLY(&t->b, &qy_op_mul, NULL, qy_scalar(&t->b, 2), qy_scalar(&t->b, 3));
    QY_APPLY(&t->b, &qy_op_relu, NULL, t->x);
    end_with(t, QY_APPLY(&t->b, &qy_op_add, NULL, t->x, six));
    assert_true(qy_is_constant(six) && *(float *)six->data == 6);
    assert_int_equal(t->graph->nodes.count, 1);
}

static void shape_arithmetic_follows_the_binding(void **state) {
    bench *t = *state;
    qy_value *shape = QY_APPLY(&t->b, &qy_op_shape, NULL, t->x);
    qy_value *doubled = QY_APPLY(&t->b, &qy_op_mul, NULL, shape, QY_INTS(&t->b, 2, 1));
    qy_value *y = QY_APPLY(&t->b, &qy_op_expand, NULL, qy_scalar(&t->b, 1), doubled);
    end_with(t, y);
    assert_true(y->source == QY_BOUND && qy_shape_equal(&y->shape, &QY_SHAPE(2, 3)));
    t->x->shape.dim[0] = 5;
    assert_ok(qy_graph_bind(t->graph, &t->err), &t->err);
    assert_true(qy_shape_equal(&y->shape, &QY_SHAPE(10, 3)));
    assert_ok(qy_graph_fix_shapes(t->graph, &t->err), &t->err);
    assert_true(qy_is_constant(y) && t->graph->nodes.count == 0);
    assert_ok(qy_graph_verify(t->graph, &t->err), &t->err);
}

static void a_reader_of_the_shape_is_no_second_reader(void **state) {
    bench *t = *state;
    QY_APPLY(&t->b, &qy_op_shape, NULL, t->x);
    QY_APPLY(&t->b, &qy_op_relu, NULL, t->x);
    assert_non_null(qy_sole_use(t->x));
    QY_APPLY(&t->b, &qy_op_tanh, NULL, t->x);
    assert_null(qy_sole_use(t->x));
}

static void a_builder_keeps_its_first_error(void **state) {
    bench *t = *state;
    assert_null(qy_constant(&t->b, QY_F32, QY_SHAPE(1 << 20, 1 << 20), NULL));
    assert_null(QY_APPLY(&t->b, &qy_op_add, NULL, t->x, NULL));
    assert_refused(t->b.status, QY_OVER_LIMIT, &t->err, "elements");
}

static void the_verifier_finds_a_value_read_too_early(void **state) {
    bench *t = *state;
    qy_value *first = QY_APPLY(&t->b, &qy_op_relu, NULL, t->x);
    qy_value *second = QY_APPLY(&t->b, &qy_op_tanh, NULL, first);
    end_with(t, second);
    qy_set_operand(first->producer, 0, second);
    assert_refused(qy_graph_verify(t->graph, &t->err), QY_INTERNAL_ERROR, &t->err,
                   "before it is computed");
}

static void a_long_chain_is_copied_whole_and_apart(void **state) {
    bench *t = *state;
    qy_value *y = t->x, *one = qy_scalar(&t->b, 1);
    for (int i = 0; i < 30000; i++) y = QY_APPLY(&t->b, &qy_op_add, NULL, y, one);
    end_with(t, y);
    qy_graph *copy;
    assert_ok(qy_graph_copy(t->graph, &copy, &t->err), &t->err);
    *(float *)one->data = 2;
    assert_ok(qy_graph_verify(copy, &t->err), &t->err);
    assert_int_equal(copy->nodes.count, 30000);
    assert_true(*(float *)copy->values.at[one->id]->data == 1);
    qy_graph_destroy(copy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(constants_fold_and_dead_nodes_go, set_up, tear_down),
        cmocka_unit_test_setup_teardown(shape_arithmetic_follows_the_binding, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_reader_of_the_shape_is_no_second_reader, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_builder_keeps_its_first_error, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_verifier_finds_a_value_read_too_early, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_long_chain_is_copied_whole_and_apart, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
