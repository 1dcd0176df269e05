// The task and result handles, as far as they go without a model. The Python tests go further.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "api/options.h"
#include "support/check.h"

static void the_table_of_options_is_consistent(void **state) {
    (void)state;
    for (const qy_option *option = qy_options; option->info.name; option++) {
        assert_true((option->parse == qy_parse_switch) == (option->info.value == NULL));
        assert_int_equal(option->required_by & ~option->commands, 0);
        bool needs_exists = !option->needs, excludes_exists = !option->excludes;
        for (const qy_option *other = qy_options; other->info.name; other++) {
            const char *name = other->info.name;
            if (other != option && strcmp(name, option->info.name) == 0)
                assert_int_equal(other->commands & option->commands, 0);
            needs_exists |= option->needs && strcmp(name, option->needs) == 0;
            excludes_exists |= option->excludes && strcmp(name, option->excludes) == 0;
        }
        assert_true(needs_exists && excludes_exists);
    }
}

static void memory_is_taken_only_where_it_can_stand_for_a_file(void **state) {
    (void)state;
    qy_error err;
    qy_task *task;
    assert_ok(qy_task_create("ptq", (qy_allocator){0}, &task, &err), &err);
    qy_ndarray array = {.rank = 1, .shape = (int64_t[]){1}, .data = (float[]){0}};
    assert_ok(qy_task_set_arrays(task, "eval-labels", &array, 1, &err), &err);
    assert_refused(qy_task_set_arrays(task, "model", &array, 1, &err), QY_INVALID_ARGUMENT, &err,
                   "cannot be given as arrays");
    assert_refused(qy_task_set_bytes(task, "recipe", "x", 1, &err), QY_INVALID_ARGUMENT, &err,
                   "cannot be given as bytes");
    array.rank = 10;
    assert_refused(qy_task_set_arrays(task, "data", &array, 1, &err), QY_INVALID_DATA, &err,
                   "data: array 0: has 10 axes");
    qy_training *training;
    assert_refused(qy_training_create(task, &training, &err), QY_INVALID_ARGUMENT, &err, "\"qat\"");
    assert_null(training);
    qy_task_destroy(task);
}

typedef struct {
    int allowed, live;
} budget;

static void *allocate(void *context, size_t size) {
    budget *b = context;
    if (b->allowed-- == 0) return NULL;
    b->live++;
    return malloc(size);
}

static void release(void *context, void *memory) {
    ((budget *)context)->live -= memory != NULL;
    free(memory);
}

static void a_result_outlives_its_task_and_survives_any_failed_allocation(void **state) {
    (void)state;
    qy_status status = QY_OUT_OF_MEMORY;
    for (int allowed = 0; status == QY_OUT_OF_MEMORY; allowed++) {
        budget b = {.allowed = allowed};
        qy_error err;
        qy_task *task;
        qy_result *result = NULL;
        const char *text = "";
        status = qy_task_create("targets", (qy_allocator){allocate, release, &b}, &task, &err);
        if (status == QY_OK) status = qy_task_set(task, "target", "generic", &err);
        if (status == QY_OK) status = qy_task_run(task, &result, &err);
        qy_task_destroy(task);
        if (status == QY_OK) status = qy_result_render(result, QY_AS_JSON, &text, &err);
        if (status == QY_OK) {
            assert_non_null(strstr(text, "\"name\": \"generic\""));
            assert_true(isnan(qy_result_figure(result, "accuracy")));
            assert_null(qy_result_node(result, 0));
            assert_refused(qy_result_save(result, "q.onnx", &err), QY_INVALID_ARGUMENT, &err,
                           "no model");
        }
        qy_result_destroy(result);
        assert_int_equal(b.live, 0);
    }
    assert_int_equal(status, QY_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_of_options_is_consistent),
        cmocka_unit_test(memory_is_taken_only_where_it_can_stand_for_a_file),
        cmocka_unit_test(a_result_outlives_its_task_and_survives_any_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
