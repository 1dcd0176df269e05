// The language of conditions, on a conv with a 3 x 5 kernel and strides of 1 and 4.
#include <string.h>

#include "ops/ops.h"
#include "support/check.h"
#include "target/condition.h"

static qy_graph *graph_of_one_conv(void) {
    qy_error err;
    qy_graph *graph;
    assert_ok(qy_graph_create((qy_allocator){0}, &graph, &err), &err);
    qy_builder b = qy_builder_make(graph, &err);
    qy_value *x = qy_add_input(&b, &(qy_port){.name = "x", .shape = QY_SHAPE(1, 10, 9, 9)});
    qy_window_attrs window = qy_window_make(2);
    window.stride[1] = 4;
    window.pad_begin[0] = 1;
    QY_APPLY(&b, &qy_op_conv, &window, x, qy_constant(&b, QY_F32, QY_SHAPE(2, 10, 3, 5), NULL));
    assert_ok(b.status, &err);
    return graph;
}

static void conditions_mean_what_the_manual_says(void **state) {
    (void)state;
    static const struct {
        const char *text;
        qy_verdict want;
    } rows[] = {
        {"stride <= 4", QY_HOLDS},
        {"stride <= 3", QY_FAILS},                   // on every axis
        {"stride <= 3 or pad_begin == 0", QY_HOLDS}, // axis by axis
        {"all(stride <= 3) or all(pad_begin == 0)", QY_FAILS},
        {"any(stride == 4) and not stride == 4", QY_HOLDS},
        {"stride in [1, 2, 4] and kernel == [3, 5]", QY_HOLDS},
        {"kernel == [3, 5, 1]", QY_FAILS},
        {"kernel[0] == 3 and input_shape[-3] == 10", QY_HOLDS},
        {"product(kernel) * roundup(in_channels, 8) == 240", QY_HOLDS},
        {"2 + 3 * 4 == 14 and 8 - 2 - 1 == 5 and -7 % 4 == -3 and 1 / 4 < inf", QY_HOLDS},
        {"0 and 0 or 1", QY_HOLDS},
        {"min(kernel) + max(kernel) + count(kernel) == 10", QY_HOLDS},
        {"weight_bits == 4 and activation_bits == 8", QY_HOLDS},
        {"clip_max == 6", QY_DOES_NOT_APPLY},
        {"kernel[2] == 1", QY_DOES_NOT_APPLY},
        {"clip_max == 6 or groups == 2", QY_FAILS},
        {"clip_max == 6 and groups == 1", QY_HOLDS},
    };
    qy_graph *graph = graph_of_one_conv();
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        qy_error err;
        const qy_condition *condition;
        assert_ok(qy_condition_parse(rows[i].text, &graph->arena, &condition, &err), &err);
        if (qy_condition_test(condition, &(qy_subject){graph->first, {4, 8}}) != rows[i].want)
            fail_msg("%s", rows[i].text);
    }
    qy_graph_destroy(graph);
}

static void a_broken_limit_is_told_with_its_numbers(void **state) {
    (void)state;
    qy_graph *graph = graph_of_one_conv();
    qy_error err;
    const qy_condition *condition;
    assert_ok(qy_condition_parse("stride <= groups", &graph->arena, &condition, &err), &err);
    qy_buffer why = qy_buffer_make((qy_allocator){0});
    qy_condition_explain(condition, &(qy_subject){graph->first}, &why);
    assert_string_equal(qy_buffer_text(&why),
                        "needs stride <= groups, but has stride [1, 4], groups 1");
    qy_buffer_destroy(&why);
    qy_graph_destroy(graph);
}

static void malformed_conditions_are_refused(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"strides <= 2", "did you mean 'stride'"},
        {"stride <=", "at the end"},
        {"stride = 2", "at '= 2'"},
        {"(stride < 2", "expected )"},
        {"roundup(groups)", "expected ,"},
        {"groups in [1,2,3,4,5,6,7,8,9]", "expected ]"},
        {"", "a number or a fact"},
    };
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_error err;
    const qy_condition *condition;
    for (size_t i = 0; i < QY_COUNT(rows); i++)
        assert_refused(qy_condition_parse(rows[i][0], &arena, &condition, &err),
                       QY_INVALID_ARGUMENT, &err, rows[i][1]);
    char deep[5000] = "";
    memset(deep, '(', sizeof deep - 1);
    assert_refused(qy_condition_parse(deep, &arena, &condition, &err), QY_OVER_LIMIT, &err, "1000");
    qy_arena_destroy(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conditions_mean_what_the_manual_says),
        cmocka_unit_test(a_broken_limit_is_told_with_its_numbers),
        cmocka_unit_test(malformed_conditions_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
