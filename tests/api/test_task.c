// The public handles: what they refuse, and who owns what. The Python tests check their numbers.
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

typedef struct {
    qy_task *task;
    qy_training *training, *copy;
    qy_result *result;
} handles;

static qy_status step(qy_training *training, const qy_ndarray *batch, qy_error *err) {
    const qy_ndarray *outputs;
    int count;
    QY_TRY(qy_training_forward(training, batch, 1, &outputs, &count, err));
    assert_true(count == 1 && outputs->rank == 2 && outputs->shape[0] == batch->shape[0]);
    QY_TRY(qy_training_backward(training, (const float *[]){outputs->data}, err));
    return qy_training_step(training, err);
}

static qy_status train_and_convert(handles *h, qy_error *err) {
    static const char *const options[][2] = {
        {"model", "examples/fashion.onnx"},
        {"scale", "1/255"},
        {"effort", "fast"},
        {"bn", "train"},
        {"threads", "1"},
        {"layers", NULL},
    };
    static uint8_t pixels[2 * 28 * 28];
    for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = (uint8_t)(i * i);
    const qy_ndarray batch = {NULL, QY_UINT8, 4, (int64_t[]){2, 1, 28, 28}, pixels};
    for (size_t i = 0; i < QY_COUNT(options); i++)
        QY_TRY(qy_task_set(h->task, options[i][0], options[i][1], err));
    QY_TRY(qy_task_set_arrays(h->task, "data", &batch, 1, err));
    QY_TRY(qy_training_create(h->task, &h->training, err));
    QY_TRY(step(h->training, &batch, err));
    QY_TRY(qy_training_copy(h->training, &h->copy, err));
    qy_training_destroy(h->training);
    h->training = NULL;
    QY_TRY(step(h->copy, &batch, err));
    return qy_training_convert(h->copy, &h->result, err);
}

static qy_status use_result(qy_result *result, qy_error *err) {
    assert_true(qy_result_figure(result, "steps") == 2);
    assert_string_equal(qy_result_node(result, 0)->op, "conv");
    const char *text;
    for (qy_rendering as = QY_AS_TEXT; as <= QY_AS_HTML; as++) {
        QY_TRY(qy_result_render(result, as, &text, err));
        assert_non_null(strstr(text, "onnxruntime"));
    }
    const void *bytes;
    size_t size;
    QY_TRY(qy_result_export(result, "model.tflite", &bytes, &size, err));
    assert_memory_equal((const char *)bytes + 4, "TFL3", 4);
    return QY_OK;
}

// Returns how many allocations it asked for.
static int train_within(int allowed) {
    budget b = {.allowed = allowed};
    qy_error err;
    handles h = {0};
    qy_status status = qy_task_create("qat", (qy_allocator){allocate, release, &b}, &h.task, &err);
    if (status == QY_OK) status = train_and_convert(&h, &err);
    qy_training_destroy(h.training);
    qy_training_destroy(h.copy);
    qy_task_destroy(h.task);
    if (status == QY_OK) status = use_result(h.result, &err);
    qy_result_destroy(h.result);
    if (status != (b.allowed < 0 ? QY_OUT_OF_MEMORY : QY_OK))
        fail_msg("with %d allocations: status %d: %s", allowed, status, status ? err.message : "");
    assert_int_equal(b.live, 0);
    return allowed - b.allowed;
}

static void a_training_and_its_copy_release_everything_whenever_memory_runs_out(void **state) {
    (void)state;
    const int needed = train_within(INT32_MAX);
    for (int allowed = 0; allowed < needed; allowed += needed / 200 + 1) train_within(allowed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_of_options_is_consistent),
        cmocka_unit_test(memory_is_taken_only_where_it_can_stand_for_a_file),
        cmocka_unit_test(a_result_outlives_its_task_and_survives_any_failed_allocation),
        cmocka_unit_test(a_training_and_its_copy_release_everything_whenever_memory_runs_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
