// The executor's forward pass against a plain interpreter, in float and on grids.
#include <stdlib.h>
#include <string.h>

#include "ops/ops.h"
#include "support/check.h"
#include "support/nets.h"

enum { SAMPLES = 5 };

static size_t output_count(const qy_graph *graph) {
    return SAMPLES * qy_value_count(graph->outputs.at[0].value);
}

static const float *forward(qy_run *run, bool live_norm) {
    qy_error err;
    assert_ok(qy_run_forward(run, live_norm, &err), &err);
    assert_ok(qy_run_sync(run, &err), &err);
    return qy_run_output(run, 0);
}

static const float *plain_forward(qy_run *run) { return forward(run, false); }

static void float_graphs_agree_with_the_reference(void **state) {
    (void)state;
    for (const net *n = nets; n->why; n++) {
        qy_graph *graph = net_graph(n, (qy_allocator){0});
        for (int threads = 1; threads <= 3; threads++) {
            const qy_run_config config = {
                .samples = SAMPLES, .threads = threads, .train = threads == 2};
            qy_run *run = net_run(graph, config);
            const float *want = interpret(graph, qy_run_input(run, 0), SAMPLES);
            for (int pass = 0; pass < 2; pass++)
                assert_close(n->why, plain_forward(run), want, output_count(graph), 1e-5);
        }
        qy_graph_destroy(graph);
    }
}

// A sum in another order may fall on the other side of a tie, and so may all that follows from it.
static void assert_mostly_equal(const char *why, const qy_graph *frozen, const float *got,
                                const float *want) {
    const float step = frozen->outputs.at[0].value->grid->qparams[0].scale;
    double steps = 0;
    for (size_t i = 0; i < output_count(frozen); i++) steps += fabsf(got[i] - want[i]) / step;
    if (!(steps <= 0.05 * output_count(frozen)))
        fail_msg("%s: %g steps apart over %zu elements", why, steps, output_count(frozen));
}

// The simulation leaves a bias unrounded, so this moves each to where rounding changes nothing.
static void snap_biases(qy_plan *plan) {
    for (qy_encoding *e = plan->encodings.at; e < plan->encodings.at + plan->encodings.count; e++) {
        qy_encoding_update(plan, e);
        const qy_value *bias = (e->norm ? e->norm : e->layer)->in[2];
        for (int64_t c = 0; bias && c < e->channels; c++) {
            const float step =
                plan->groups.at[e->input_group].qparams.scale * e->scale[c % e->period];
            ((float *)bias->data)[c] -= remainderf(e->bias[c], step);
        }
    }
}

static void what_is_simulated_is_what_ships(void **state) {
    (void)state;
    static const qy_widths widths[] = {{8, 8}, {4, 8}, {4, 6}};
    for (const net *n = nets; n->why; n++) {
        for (size_t w = 0; w < QY_COUNT(widths); w++) {
            qy_error err;
            qy_graph *graph = net_graph(n, (qy_allocator){0}), *frozen;
            qy_plan *plan = net_plan(graph, widths[w]);
            snap_biases(plan);
            assert_ok(qy_freeze(plan, &frozen, &err), &err);
            qy_run *shipped = net_run(frozen, (qy_run_config){.samples = SAMPLES, .threads = 2});
            const float *want = interpret(frozen, qy_run_input(shipped, 0), SAMPLES);
            assert_mostly_equal(n->why, frozen, plain_forward(shipped), want);
            for (int train = 0; train < 2; train++) {
                const qy_run_config config = {.plan = plan, .samples = SAMPLES, .train = train};
                assert_mostly_equal(n->why, frozen, plain_forward(net_run(graph, config)), want);
            }
            qy_graph_destroy(frozen);
            qy_graph_destroy(graph);
        }
    }
}

static qy_value *wide_layer(net_maker *m, qy_value *x) {
    enum { OUTPUTS = 4500 }; // with 1,000 inputs, more than one launch takes
    const qy_shape shape = QY_SHAPE(OUTPUTS, x->shape.dim[1]);
    qy_value *w = qy_constant(&m->b, QY_F32, shape, NULL);
    for (size_t i = 0; i < qy_value_count(w); i++)
        ((float *)w->data)[i] = (qy_random_uniform(&m->random) - 0.5f) * (float)(1 + i / 1000 % 7);
    return QY_APPLY(&m->b, &qy_op_linear, NULL, x, w);
}

static void check_unpacked(const net *n) {
    qy_error err;
    qy_graph *graph = net_graph(n, (qy_allocator){0}), *frozen;
    qy_run_config config = {.samples = SAMPLES, .threads = 2, .most_packed = 1};
    qy_run *run = net_run(graph, config);
    assert_close(n->why, plain_forward(run), interpret(graph, qy_run_input(run, 0), SAMPLES),
                 output_count(graph), 1e-5);
    qy_plan *plan = net_plan(graph, (qy_widths){4, 8});
    snap_biases(plan);
    assert_ok(qy_freeze(plan, &frozen, &err), &err);
    const float *want = interpret(frozen, qy_run_input(run, 0), SAMPLES);
    assert_mostly_equal(n->why, frozen, plain_forward(net_run(frozen, config)), want);
    config.plan = plan;
    assert_mostly_equal(n->why, frozen, plain_forward(net_run(graph, config)), want);
    qy_graph_destroy(frozen);
    qy_graph_destroy(graph);
}

static void weights_need_not_stay_packed(void **state) {
    (void)state;
    for (const net *n = nets; n->why; n++) check_unpacked(n);
    check_unpacked(&(net){"a wide layer", QY_SHAPE(1, 1000), wide_layer});
}

static void note_reference(void *context, const char *kernel, const qy_node *node) {
    if (strcmp(kernel, "reference") == 0 && node->op != &qy_op_slice)
        *(const char **)context = node->op->name;
}

static void a_transformer_runs_on_tuned_kernels(void **state) {
    (void)state;
    static const char *const names[] = {"heads, a mask and a norm", "a gated layer between norms"};
    for (size_t i = 0; i < QY_COUNT(names); i++) {
        qy_graph *graph = net_graph(net_named(names[i]), (qy_allocator){0});
        const char *slow = NULL;
        plain_forward(net_run(
            graph, (qy_run_config){.samples = SAMPLES, .profiler = {NULL, note_reference, &slow}}));
        if (slow) fail_msg("%s: %s ran as reference code", names[i], slow);
        qy_graph_destroy(graph);
    }
}

static void a_run_with_nothing_quantized_is_the_float_model(void **state) {
    (void)state;
    qy_graph *graph = net_graph(net_named("pool, concat and flatten"), (qy_allocator){0});
    qy_plan *plan = net_plan(graph, (qy_widths){4, 4});
    qy_run *run = net_run(graph, (qy_run_config){.plan = plan, .samples = SAMPLES});
    plain_forward(run);
    qy_run *other = net_run(graph, (qy_run_config){.plan = plan, .samples = SAMPLES});
    const float *quantized =
        qy_duplicate(&graph->arena, plain_forward(run), output_count(graph) * sizeof(float));
    qy_run_quantize_all(run, false);
    assert_close("another run of the plan", plain_forward(other), quantized, output_count(graph),
                 0);
    assert_close("off", plain_forward(run), interpret(graph, qy_run_input(run, 0), SAMPLES),
                 output_count(graph), 1e-5);
    qy_graph_destroy(graph);
}

typedef struct {
    const qy_plan *plan;
    qy_extremes seen[64]; // by group
} notes;

typedef struct {
    notes *notes;
    qy_observation tensor;
} watch;

static void take_note(void *context, const qy_node *node, void *const *arguments) {
    (void)node;
    const watch *w = context;
    notes *n = w->notes;
    const float *data = arguments[0];
    const qy_range *extremes = arguments[1];
    const int group = n->plan->group_of[w->tensor.value->id];
    const float scale = n->plan->groups.at[group].qparams.scale;
    qy_extremes found = {INFINITY, -INFINITY};
    bool off_the_grid = false;
    for (size_t i = 0; i < w->tensor.samples * qy_value_count(w->tensor.value); i++) {
        found = (qy_extremes){fminf(found.lo, data[i]), fmaxf(found.hi, data[i])};
        off_the_grid |= fabsf(remainderf(data[i], scale)) > scale / 4;
    }
    assert_true(off_the_grid && found.lo == extremes->lo && found.hi == extremes->hi);
    n->seen[group] =
        (qy_extremes){fminf(n->seen[group].lo, found.lo), fmaxf(n->seen[group].hi, found.hi)};
}

static void watch_tensor(void *context, qy_program *program, const qy_observation *tensor) {
    const watch w = {context, *tensor};
    const qy_host_call call = {take_note, qy_program_keep(program, &w, sizeof w)};
    QY_EMIT(program, HOST_CALL, &call, tensor->data, tensor->extremes);
}

static void an_observer_sees_values_before_rounding(void **state) {
    (void)state;
    qy_graph *graph = net_graph(net_named("large enough for threads"), (qy_allocator){0});
    qy_plan *plan = net_plan(graph, (qy_widths){4, 8});
    notes n = {plan};
    for (size_t i = 0; i < QY_COUNT(n.seen); i++) n.seen[i] = (qy_extremes){INFINITY, -INFINITY};
    qy_run_config config = {.plan = plan, .samples = SAMPLES};
    qy_run *unwatched = net_run(graph, config);
    config.hooks = (qy_run_hooks){watch_tensor, .context = &n};
    qy_run *run = net_run(graph, config);
    qy_run_quantize_all(unwatched, false);
    qy_run_quantize_all(run, false);
    assert_close("watched", plain_forward(run), plain_forward(unwatched), output_count(graph), 0);
    for (int i = 0; i < plan->groups.count; i++) {
        const qy_group_trace *trace = &qy_run_groups(run)[i];
        assert_true(trace->lo < trace->hi && trace->lo == n.seen[i].lo &&
                    trace->hi == n.seen[i].hi);
    }
    qy_graph_destroy(graph);
}

static void two_halves_make_the_whole(void **state) {
    (void)state;
    qy_graph *graph = net_graph(net_named("conv and BatchNorm"), (qy_allocator){0});
    for (const qy_node *node = graph->first; node != graph->last; node = node->next) {
        qy_run *head =
            net_run(graph, (qy_run_config){.samples = SAMPLES, .to = node->out, .n_to = 1});
        qy_run *tail =
            net_run(graph, (qy_run_config){.samples = SAMPLES, .from = node->out, .n_from = 1});
        memcpy(qy_run_input(tail, 0), plain_forward(head),
               SAMPLES * qy_value_count(node->out[0]) * sizeof(float));
        assert_close(node->op->name, plain_forward(tail),
                     interpret(graph, qy_run_input(head, 0), SAMPLES), output_count(graph), 1e-5);
    }
    qy_graph_destroy(graph);
}

// PyTorch and ONNX Runtime on the batch {0, 2}, with a running variance of 1 and a share of 0.1.
static void live_statistics_follow_the_model(void **state) {
    (void)state;
    static const struct {
        const char *why;
        bool biased;
        int samples;
        float x[2], gamma, want_y, want_mean, want_variance;
    } rows[] = {
        {"PyTorch", false, 2, {0, 2}, 1, -1, 0.1f, 1.1f},
        {"ONNX", true, 2, {0, 2}, 1, -1, 0.1f, 1},
        {"gamma 0", false, 2, {0, 2}, 0, 0, 0.1f, 1.1f},
        {"no variance and no epsilon", false, 2, {3, 3}, 1, 0, 0.3f, 0.9f},
        {"one element falls back on the running statistics", false, 1, {3}, 1, 3, 0, 1},
    };
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        const net lone = {"", QY_SHAPE(1, 1), net_named("one BatchNorm")->build};
        qy_graph *graph = net_graph(&lone, (qy_allocator){0});
        qy_value **in = graph->first->in;
        *(qy_norm_attrs *)graph->first->attrs = (qy_norm_attrs){0, 0.1f, rows[i].biased};
        const float start[] = {rows[i].gamma, 0, 0, 1};
        for (int j = 0; j < 4; j++) *(float *)in[j + 1]->data = start[j];
        qy_run *run = net_run(graph, (qy_run_config){.samples = rows[i].samples, .train = true});
        memcpy(qy_run_input(run, 0), rows[i].x, rows[i].samples * sizeof(float));
        const float y = *forward(run, true);
        assert_close(rows[i].why, (float[]){y, *(float *)in[3]->data, *(float *)in[4]->data},
                     &(float[]){rows[i].want_y, rows[i].want_mean, rows[i].want_variance}[0], 3,
                     1e-6);
        qy_graph_destroy(graph);
    }
}

static qy_value *look_up(net_maker *m, qy_value *x) {
    qy_value *indices = QY_APPLY(&m->b, &qy_op_cast, &(qy_cast_attrs){QY_I64}, x);
    m->b.name = "table";
    return QY_APPLY(&m->b, &qy_op_gather, &(qy_axis_attrs){0},
                    qy_constant(&m->b, QY_F32, QY_SHAPE(9), NULL), indices);
}

static void a_bad_index_names_its_node(void **state) {
    (void)state;
    qy_error err;
    qy_graph *graph = net_graph(&(net){"", QY_SHAPE(2), look_up}, (qy_allocator){0});
    qy_run *run = net_run(graph, (qy_run_config){.samples = SAMPLES});
    plain_forward(run);
    ((float *)qy_run_input(run, 0))[7] = 9;
    assert_refused(qy_run_forward(run, false, &err), QY_INVALID_DATA, &err, "node 'table'");
    qy_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float_graphs_agree_with_the_reference),
        cmocka_unit_test(what_is_simulated_is_what_ships),
        cmocka_unit_test(weights_need_not_stay_packed),
        cmocka_unit_test(a_transformer_runs_on_tuned_kernels),
        cmocka_unit_test(a_run_with_nothing_quantized_is_the_float_model),
        cmocka_unit_test(an_observer_sees_values_before_rounding),
        cmocka_unit_test(two_halves_make_the_whole),
        cmocka_unit_test(live_statistics_follow_the_model),
        cmocka_unit_test(a_bad_index_names_its_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
