// What the command cannot show of feeds and labels: filling, zeros, values, and reading ahead.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "data/data.h"
#include "graph/builder.h"
#include "support/check.h"

static qy_error err;

// Each input has the same shape, and the first is the output too.
static qy_graph *graph_with(qy_shape shape, int n_inputs) {
    qy_graph *graph;
    assert_ok(qy_graph_create((qy_allocator){0}, &graph, &err), &err);
    qy_builder b = qy_builder_make(graph, &err);
    for (int i = 0; i < n_inputs; i++)
        qy_add_input(&b, &(qy_port){.name = i == 0 ? "x" : "state", .shape = shape});
    qy_add_output(&b, &graph->inputs.at[0]);
    assert_ok(b.status, &err);
    return graph;
}

static qy_data *wrapped(qy_array array) {
    qy_data *data;
    assert_ok(qy_data_wrap("the arrays", &array, 1, NULL, (qy_allocator){0}, &data, &err), &err);
    return data;
}

static const float rows[3][2] = {{1, 2}, {3, 4}, {5, 6}};
static const qy_array three_rows = {"x", QY_F32, 2, {3, 2}, rows};

static void the_last_sample_is_filled_with_rows_that_have_no_label(void **state) {
    (void)state;
    qy_graph *graph = graph_with(QY_SHAPE(2, 2), 1);
    qy_data *data = wrapped(three_rows);
    qy_data *truth = wrapped((qy_array){NULL, QY_U8, 1, {3}, (uint8_t[]){1, 0, 1}});
    qy_feed *feed;
    qy_labels *labels;
    assert_ok(qy_feed_create(data, graph, NULL, NULL, &feed, &err), &err);
    assert_ok(qy_labels_create(truth, graph, feed, false, &labels, &err), &err);
    assert_int_equal(qy_feed_samples(feed), 2);

    const int64_t order[] = {1, 0};
    float x[8];
    int32_t classes[4];
    assert_ok(qy_feed_read(feed, order, 2, (void *[]){x}, &err), &err);
    assert_ok(qy_labels_read_classes(labels, order, 2, classes, &err), &err);
    assert_memory_equal(x, ((float[]){5, 6, 1, 2, 1, 2, 3, 4}), sizeof x);
    assert_memory_equal(classes, ((int32_t[]){1, -1, 1, 0}), sizeof classes);

    qy_labels_destroy(labels);
    qy_feed_destroy(feed);
    qy_data_destroy(truth);
    qy_data_destroy(data);
    qy_graph_destroy(graph);
}

static void only_an_optional_input_reads_as_zeros(void **state) {
    (void)state;
    qy_graph *graph = graph_with(QY_SHAPE(1, 2), 2);
    qy_data *data = wrapped(three_rows);
    qy_feed *feed;
    assert_refused(qy_feed_create(data, graph, NULL, NULL, &feed, &err), QY_INVALID_DATA, &err,
                   "nothing for input 'state'");
    assert_ok(qy_feed_create(data, graph, (bool[]){false, true}, NULL, &feed, &err), &err);
    float both[4] = {9, 9, 9, 9};
    assert_ok(qy_feed_read(feed, (int64_t[]){2}, 1, (void *[]){both, both + 2}, &err), &err);
    assert_memory_equal(both, ((float[]){5, 6, 0, 0}), sizeof both);

    qy_feed_destroy(feed);
    qy_data_destroy(data);
    qy_graph_destroy(graph);
}

static void targets_are_values_unless_they_are_one_hot(void **state) {
    (void)state;
    static const struct {
        const char *why;
        float targets[3][2];
        bool as_values, classes;
    } cases[] = {
        {"one-hot", {{0, 1}, {1, 0}, {0, 1}}, false, true},
        {"one-hot, but asked for as values", {{0, 1}, {1, 0}, {0, 1}}, true, false},
        {"two labels on a sample", {{0, 1}, {1, 0}, {1, 1}}, false, false},
        {"measurements", {{0.5f, 7}, {1, 0}, {-2, 3}}, false, false},
    };
    qy_graph *graph = graph_with(QY_SHAPE(1, 2), 1);
    qy_data *data = wrapped(three_rows);
    qy_feed *feed;
    assert_ok(qy_feed_create(data, graph, NULL, NULL, &feed, &err), &err);
    for (size_t i = 0; i < QY_COUNT(cases); i++) {
        qy_data *truth = wrapped((qy_array){NULL, QY_F32, 2, {3, 2}, cases[i].targets});
        qy_labels *labels;
        float values[3][2];
        assert_ok(qy_labels_create(truth, graph, feed, cases[i].as_values, &labels, &err), &err);
        if (!qy_labels_classes(labels) == cases[i].classes) fail_msg("%s", cases[i].why);
        assert_ok(qy_labels_read_values(labels, 0, (int64_t[]){0, 1, 2}, 3, *values, &err), &err);
        assert_memory_equal(values, cases[i].targets, sizeof values);
        qy_labels_destroy(labels);
        qy_data_destroy(truth);
    }
    qy_feed_destroy(feed);
    qy_data_destroy(data);
    qy_graph_destroy(graph);
}

static void reading_ahead_changes_no_result(void **state) {
    (void)state;
    char folder[] = "/tmp/quantry-test-XXXXXX", paths[3][64];
    assert_non_null(mkdtemp(folder));
    for (int i = 0; i < 3; i++) {
        snprintf(paths[i], sizeof *paths, "%s/%d.raw", folder, i);
        FILE *file = fopen(paths[i], "wb");
        assert_non_null(file);
        fwrite(rows[i], sizeof *rows, 1, file);
        fclose(file);
    }
    qy_graph *graph = graph_with(QY_SHAPE(1, 2), 1);
    qy_data *data;
    qy_feed *feed;
    assert_ok(qy_data_open(folder, NULL, (qy_allocator){0}, &data, &err), &err);
    assert_ok(qy_feed_create(data, graph, NULL, NULL, &feed, &err), &err);

    const int64_t asked[] = {2, 0}, guesses[][2] = {{2, 0}, {1, 0}};
    float x[4];
    for (size_t i = 0; i < QY_COUNT(guesses); i++) {
        qy_feed_expect(feed, guesses[i], 2);
        assert_ok(qy_feed_read(feed, asked, 2, (void *[]){x}, &err), &err);
        assert_memory_equal(x, ((float[]){5, 6, 1, 2}), sizeof x);
    }
    for (int i = 0; i < 3; i++) unlink(paths[i]);
    rmdir(folder);
    qy_feed_expect(feed, asked, 2);
    assert_refused(qy_feed_read(feed, asked, 2, (void *[]){x}, &err), QY_INVALID_DATA, &err,
                   "2.raw");

    qy_feed_expect(feed, asked, 2); // and is never read
    qy_feed_destroy(feed);
    qy_data_destroy(data);
    qy_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_sample_is_filled_with_rows_that_have_no_label),
        cmocka_unit_test(only_an_optional_input_reads_as_zeros),
        cmocka_unit_test(targets_are_values_unless_they_are_one_hot),
        cmocka_unit_test(reading_ahead_changes_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
