// Calibration and training give the same file on every backend, and `deferred` is as strict as a
// GPU.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "formats/formats.h"
#include "quantry/quantry.h"
#include "support/check.h"
#include "support/nets.h"

enum { SAMPLES = 24, MOST_OPTIONS = 8 };

typedef struct {
    const char *net, *command;
    bool labelled;
    const char *options[MOST_OPTIONS][2];
} request;

// The written file and then the costliest tensors, which are measured with parts of it in float.
static qy_buffer quantize(const request *r, const char *backend) {
    qy_error err;
    qy_graph *graph = net_graph(net_named(r->net), (qy_allocator){0});
    qy_buffer model = qy_buffer_make((qy_allocator){0}), written = model;
    assert_ok(qy_onnx_format.write(graph, &(qy_write_options){"net.onnx"}, &model, &err), &err);
    const qy_value *input = graph->inputs.at[0].value;
    qy_shape shape = input->shape;
    shape.dim[0] *= SAMPLES;
    qy_random random = qy_random_make(1, 0);
    const float *x = normal_floats(&graph->arena, &random, qy_shape_count(&shape));
    int64_t *classes = zeroed(&graph->arena, shape.dim[0], sizeof *classes);
    for (int64_t i = 0; i < shape.dim[0]; i++) classes[i] = i % 3;

    qy_task *task;
    qy_result *result;
    const qy_ndarray data = {NULL, QY_FLOAT32, shape.rank, shape.dim, x},
                     labels = {NULL, QY_INT64, 1, shape.dim, classes};
    setenv("QUANTRY_BACKEND", backend, 1);
    assert_ok(qy_task_create(r->command, (qy_allocator){0}, &task, &err), &err);
    assert_ok(qy_task_set_bytes(task, "model", model.data, model.size, &err), &err);
    assert_ok(qy_task_set_arrays(task, "data", &data, 1, &err), &err);
    if (r->labelled) assert_ok(qy_task_set_arrays(task, "labels", &labels, 1, &err), &err);
    assert_ok(qy_task_set(task, "threads", "1", &err), &err);
    for (int i = 0; r->options[i][0]; i++)
        assert_ok(qy_task_set(task, r->options[i][0], r->options[i][1], &err), &err);
    assert_ok(qy_task_run(task, &result, &err), &err);

    const void *bytes;
    size_t size;
    const char *json;
    assert_ok(qy_result_export(result, "q.onnx", &bytes, &size, &err), &err);
    qy_buffer_append(&written, bytes, size);
    assert_ok(qy_result_render(result, QY_AS_JSON, &json, &err), &err);
    const char *costliest = strstr(json, "\"costliest\"");
    assert_non_null(costliest);
    qy_buffer_append(&written, costliest, strcspn(costliest, "]"));
    qy_result_destroy(result);
    qy_task_destroy(task);
    qy_buffer_destroy(&model);
    qy_graph_destroy(graph);
    return written;
}

static void both_backends_write_the_same_file(void **state) {
    (void)state;
    static const char branches[] = "pool, concat and flatten", norms[] = "conv and BatchNorm";
    static const request rows[] = {
        {branches, "ptq", false, {{"bits", "w4a8"}}},
        {branches, "ptq", false, {{"calibrator", "entropy"}, {"effort", "fast"}}},
        {"one layer", "ptq", false, {{"bits", "w4a8"}, {"effort", "best"}}},
        {branches, "qat", true, {{"bits", "w4a8"}, {"steps", "12"}, {"batch", "4"}}},
        {norms,
         "qat",
         false,
         {{"bn", "train"}, {"steps", "100"}, {"batch", "2"}, {"keep", "last"}}},
        {branches,
         "qat",
         true,
         {{"ranges", "ema"},
          {"optimizer", "sgd"},
          {"loss", "ce"},
          {"steps", "9"},
          {"keep", "last"}}},
    };
    for (const request *r = rows; r < rows + QY_COUNT(rows); r++) {
        qy_buffer want = quantize(r, "cpu"), got = quantize(r, "deferred");
        if (got.size != want.size || memcmp(got.data, want.data, want.size) != 0)
            fail_msg("row %td differs", r - rows);
        qy_buffer_destroy(&want);
        qy_buffer_destroy(&got);
    }
}

// PyTorch's AdamW and SGD with momentum, at a rate of 0.1, on a parameter of 1 whose gradients are
// 2 and then -1. AdamW's first step is the rate, and its second 0.26634 of it.
static void the_optimizers_follow_pytorch(void **state) {
    (void)state;
    static const struct {
        bool adam;
        float want;
    } rows[] = {{true, (0.999f - 0.1f) * 0.999f - 0.026634f}, {false, 1 - 0.2f - 0.08f}};
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        qy_error err;
        qy_arena arena = qy_arena_make((qy_allocator){0});
        qy_device device = {.arena = &arena};
        assert_ok(qy_device_open(&device, &err), &err);
        qy_program p = qy_program_make(&device, &err);
        float x = 1, grad;
        qy_update update;
        const qy_optimizer_descriptor descriptor = {1, .decays = true};
        QY_EMIT(&p, OPTIMIZER, &descriptor, QY_MIRROR(&p, &x, 1, QY_UPDATED),
                QY_MIRROR(&p, &grad, 1, QY_FED), qy_slot_lasting(&p, sizeof x),
                rows[i].adam ? qy_slot_lasting(&p, sizeof x) : QY_NO_SLOT, QY_NO_SLOT, QY_NO_SLOT,
                QY_NO_SLOT, QY_MIRROR(&p, &update, 1, QY_FED));
        assert_ok(qy_program_place(&p), &err);
        assert_ok(qy_program_copy(&p, QY_READ, &err), &err);
        for (int step = 0; step < 2; step++) {
            grad = step == 0 ? 2 : -1;
            update = (qy_update){qy_adam_at(step), 0.1f};
            assert_ok(qy_program_copy(&p, QY_FED, &err), &err);
            assert_ok(qy_program_submit(&p, 0, 1, &err), &err);
        }
        assert_ok(qy_program_copy(&p, QY_WRITTEN, &err), &err);
        assert_close("the parameter", &x, &rows[i].want, 1, 1e-5);
        qy_arena_destroy(&arena);
    }
}

static void the_host_cannot_read_deferred_memory(void **state) {
    (void)state;
    qy_error err;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_device device = {&qy_deferred_backend, &arena};
    qy_memory *memory;
    assert_ok(qy_device_open(&device, &err), &err);
    assert_ok(device.backend->allocate(&device, 8, &memory, &err), &err);
    assert_ok(device.backend->upload(&device, (qy_device_buffer){memory, 0, 8}, "written", &err),
              &err);
    const pid_t child = fork();
    if (child == 0) {
        (void)signal(SIGSEGV, SIG_DFL);
        _exit(*(volatile char *)memory);
    }
    int ending;
    assert_int_equal(waitpid(child, &ending, 0), child);
    assert_true(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGSEGV);
    qy_arena_destroy(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_optimizers_follow_pytorch),
        cmocka_unit_test(the_host_cannot_read_deferred_memory),
        cmocka_unit_test(both_backends_write_the_same_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
