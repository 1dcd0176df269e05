// An ONNX model that is too large for one file, with the limit lowered from 2 GiB.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "formats/formats.h"
#include "support/check.h"
#include "support/nets.h"

enum { LIMIT = 16 << 10, SAMPLES = 2 };

static void check_round_trip(qy_graph *graph, const char *folder) {
    qy_error err;
    qy_arena *arena = &graph->arena;
    const char *path = qy_sprintf(arena, "%s/net.onnx", folder),
               *second = qy_sprintf(arena, "%s.data", path);
    qy_buffer out = qy_buffer_make(arena->allocator), beside = out;
    const qy_write_options options = {path, .beside = &beside, .largest_file = LIMIT};
    assert_ok(qy_onnx_format.write(graph, &options, &out, &err), &err);
    assert_true(out.size < LIMIT && beside.size > 0);

    qy_draft *draft;
    assert_ok(qy_draft_open(path, arena, &draft, &err), &err);
    assert_int_equal(fwrite(out.data, 1, out.size, draft->stream), out.size);
    assert_ok(qy_draft_attach(draft, path, qy_buffer_bytes(&beside), arena, &err), &err);
    assert_int_not_equal(access(second, F_OK), 0);
    assert_ok(qy_draft_commit(draft, &err), &err);

    qy_graph *read;
    const qy_read_options from = {path};
    assert_ok(qy_read_model(qy_buffer_bytes(&out), &from, arena->allocator, &read, &err), &err);
    qy_random random = qy_random_make(1, 0);
    const float *x =
        normal_floats(arena, &random, SAMPLES * qy_value_count(graph->inputs.at[0].value));
    assert_close("read back", interpret(read, x, SAMPLES), interpret(graph, x, SAMPLES),
                 SAMPLES * qy_value_count(graph->outputs.at[0].value), 1e-5);
    qy_graph_destroy(read);

    assert_int_equal(unlink(second), 0);
    assert_int_not_equal(qy_read_model(qy_buffer_bytes(&out), &from, arena->allocator, &read, &err),
                         QY_OK);
    assert_non_null(strstr(err.message, "net.onnx.data"));
    assert_int_equal(unlink(path), 0);
    qy_buffer_destroy(&out);
    qy_buffer_destroy(&beside);
}

static void large_weights_go_into_a_second_file(void **state) {
    (void)state;
    qy_error err;
    char folder[] = "/tmp/quantry-XXXXXX";
    assert_non_null(mkdtemp(folder));
    qy_graph *graph = net_graph(net_named("large enough for threads"), (qy_allocator){0}), *frozen;
    check_round_trip(graph, folder);
    assert_ok(qy_freeze(net_plan(graph, (qy_widths){8, 8}), &frozen, &err), &err);
    check_round_trip(frozen, folder);
    assert_int_equal(rmdir(folder), 0);
    qy_graph_destroy(frozen);
    qy_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(large_weights_go_into_a_second_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
