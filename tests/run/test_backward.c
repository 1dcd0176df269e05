// The executor's gradients against finite differences and the straight-through formulas, and what
// it promises of a training step.
#include <stdlib.h>
#include <string.h>

#include "ops/facts.h"
#include "ops/ops.h"
#include "stand_ins.h"
#include "support/check.h"
#include "support/nets.h"

enum { SAMPLES = 4 };

// The loss is the output's product with fixed random numbers.
typedef struct {
    qy_run *run;
    bool live_norm;
    const float *by_output;
    size_t count;
} trainer;

static trainer trainer_make(qy_graph *graph, qy_run_config config, bool live_norm) {
    qy_random random = qy_random_make(5, 0);
    bool *trains = qy_alloc(&graph->arena, graph->values.count, sizeof *trains);
    for (const qy_node *node = graph->first; node; node = node->next)
        for (int i = 1; qy_has_trait(node, QY_NORMALIZES) && i < node->n_in; i++)
            if (node->in[i]) trains[node->in[i]->id] = true;
    config.train = true;
    config.trains = trains;
    if (!config.samples) config.samples = SAMPLES;
    const size_t count = config.samples * qy_value_count(graph->outputs.at[0].value);
    return (trainer){net_run(graph, config), live_norm,
                     normal_floats(&graph->arena, &random, count), count};
}

static double loss_of(const trainer *t) {
    qy_error err;
    qy_run_refresh(t->run);
    assert_ok(qy_run_forward(t->run, t->live_norm, &err), &err);
    assert_ok(qy_run_sync(t->run, &err), &err);
    const float *y = qy_run_output(t->run, 0);
    double loss = 0;
    for (size_t i = 0; i < t->count; i++) loss += (double)y[i] * t->by_output[i];
    return loss;
}

static const qy_parameter *step(const trainer *t, int *n_parameters) {
    qy_error err;
    loss_of(t);
    memcpy(qy_run_output_grad(t->run, 0), t->by_output, t->count * sizeof(float));
    assert_ok(qy_run_backward(t->run, &err), &err);
    assert_ok(qy_run_sync(t->run, &err), &err);
    return qy_run_parameters(t->run, n_parameters);
}

static double difference(const trainer *t, float *parameter) {
    const float start = *parameter, h = 1.f / 256;
    *parameter = start + h;
    const double above = loss_of(t);
    *parameter = start - h;
    const double below = loss_of(t);
    *parameter = start;
    return (above - below) / (2 * h);
}

// Float noise of 1e-6 in each of the outputs is divided by h, and curvature adds h^2.
static void check_differences(const char *why, const trainer *t) {
    int count;
    step(t, &count); // a second step must not add to the first
    const qy_parameter *parameters = step(t, &count);
    assert_true(count > 0);
    for (const qy_parameter *p = parameters; p < parameters + count; p++) {
        const size_t elements = qy_value_count(p->value);
        for (size_t i = 0; i < elements; i += elements / 7 + 1) {
            const double want = difference(t, (float *)p->value->data + i);
            if (!(fabs(p->grad[i] - want) <= 5e-3 * fabs(want) + 1e-3 * sqrt((double)t->count)))
                fail_msg("%s, live %d: parameter %td[%zu] has %g, not %g", why, t->live_norm,
                         p - parameters, i, p->grad[i], want);
        }
    }
}

static void gradients_are_finite_differences(void **state) {
    (void)state;
    for (const net *n = nets; n->why; n++) {
        for (int live = 0; live < 2 && !n->has_kinks; live++) {
            qy_graph *graph = net_graph(n, (qy_allocator){0});
            const trainer t = trainer_make(graph, (qy_run_config){0}, live);
            check_differences(n->why, &t);
            qy_graph_destroy(graph);
        }
    }
}

// Adds one term of dy/dscale and dy/dzero, and returns dy/dx.
static float through(float x, qy_qparams s, const qy_format *format, double dy,
                     qy_group_trace *sums) {
    const float exact = x / s.scale, code = (float)(qy_quantize(x, s, format) - s.zero);
    const bool inside = code == nearbyintf(exact);
    sums->scale_grad += dy * (inside ? code - exact : code);
    sums->zero_grad += inside ? 0 : -dy * s.scale;
    return inside;
}

static float rounded(float x, qy_qparams s, const qy_format *format) {
    return (float)(qy_quantize(x, s, format) - s.zero) * s.scale;
}

static void assert_trace(const qy_group_trace *got, const qy_group_trace *want, double tolerance) {
    assert_true(want->zero_grad != 0);
    assert_close("a group's gradients", (float[]){got->scale_grad, got->zero_grad},
                 (float[]){want->scale_grad, want->zero_grad}, 2, tolerance);
}

// y = round(round(x) * round(w)' + b), with all three ranges cut short.
static void check_straight_through(bool only_f32, double range_tolerance) {
    enum { IN = 7, OUT = 5 };
    qy_graph *graph = net_graph(net_named("one layer"), (qy_allocator){0});
    qy_plan *plan = net_plan(graph, (qy_widths){4, 4});
    qy_encoding *e = &plan->encodings.at[0];
    const int first = e->input_group, last = plan->group_of[e->layer->out[0]->id];
    qy_group *in = &plan->groups.at[first], *out = &plan->groups.at[last];
    qy_group_set_range(in, -1, 1.2f);
    qy_group_set_range(out, -1.1f, 0.9f);
    for (int c = 0; c < OUT; c++) e->amax[c] = 0.5f;
    const trainer t =
        trainer_make(graph, (qy_run_config){.plan = plan, .only_f32 = only_f32}, false);
    int count;
    const qy_parameter *parameters = step(&t, &count);

    const float *x = qy_run_input(t.run, 0), *w = e->layer->in[1]->data, *b = e->layer->in[2]->data;
    float dw[OUT * IN] = {0}, db[OUT] = {0}, by_scale[OUT];
    qy_group_trace of_in = {0}, of_out = {0};
    for (int c = 0; c < OUT; c++) {
        const qy_qparams of_row = {e->scale[c]};
        qy_group_trace of_weight = {0};
        for (int n = 0; n < SAMPLES; n++) {
            float z = b[c];
            for (int k = 0; k < IN; k++)
                z += rounded(x[n * IN + k], in->qparams, &in->format) *
                     rounded(w[c * IN + k], of_row, &e->format);
            const float dy = t.by_output[n * OUT + c];
            const float dz = dy * through(z, out->qparams, &out->format, dy, &of_out);
            db[c] += dz;
            for (int k = 0; k < IN; k++) {
                const float by_w = dz * rounded(x[n * IN + k], in->qparams, &in->format);
                const float by_x = dz * rounded(w[c * IN + k], of_row, &e->format);
                dw[c * IN + k] +=
                    by_w * through(w[c * IN + k], of_row, &e->format, by_w, &of_weight);
                through(x[n * IN + k], in->qparams, &in->format, by_x, &of_in);
            }
        }
        by_scale[c] = of_weight.scale_grad;
    }
    assert_int_equal(count, 2);
    assert_close("weight", parameters[0].grad, dw, QY_COUNT(dw), 1e-5);
    assert_close("bias", parameters[1].grad, db, OUT, 1e-5);
    assert_close("the weight's scales", qy_run_scale_grads(t.run, 0), by_scale, OUT, 1e-4);
    assert_trace(&qy_run_groups(t.run)[first], &of_in, range_tolerance);
    assert_trace(&qy_run_groups(t.run)[last], &of_out, range_tolerance);
    qy_graph_destroy(graph);
}

static void rounding_passes_the_gradient_straight_through(void **state) {
    (void)state;
    check_straight_through(true, 1e-4);
    check_straight_through(false, 0.5 / QY_FULL_STEP);
}

// All parameters' gradients, end to end.
static float *all_grads(qy_graph *graph, const trainer *t, size_t *total) {
    int count;
    const qy_parameter *parameters = step(t, &count);
    *total = 0;
    for (int i = 0; i < count; i++) *total += qy_value_count(parameters[i].value);
    float *all = zeroed(&graph->arena, *total, sizeof(float)), *at = all;
    for (int i = 0; i < count; at += qy_value_count(parameters[i++].value))
        memcpy(at, parameters[i].grad, qy_value_count(parameters[i].value) * sizeof(float));
    return all;
}

static double relative_error(const float *got, const float *want, size_t count) {
    double error = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        error += pow(got[i] - want[i], 2);
        size += pow(want[i], 2);
    }
    return sqrt(error / size);
}

// Sums in another order move a few activations over a tie or a kink.
static void threads_and_precision_change_only_rounding(void **state) {
    (void)state;
    for (const net *n = nets; n->why; n++) {
        qy_graph *graph = net_graph(n, (qy_allocator){0});
        qy_plan *plan = net_plan(graph, (qy_widths){4, 8});
        const trainer plain =
            trainer_make(graph, (qy_run_config){.plan = plan, .only_f32 = true}, false);
        const trainer tuned = trainer_make(
            graph, (qy_run_config){.plan = plan, .threads = 3, .fixed_scales = true}, false);
        size_t count;
        const float *want = all_grads(graph, &plain, &count),
                    *got = all_grads(graph, &tuned, &count);
        const double error = relative_error(got, want, count);
        if (!(error < (n->has_kinks ? 0.02 : 1e-3))) fail_msg("%s: off by %g", n->why, error);
        assert_close("the same again", all_grads(graph, &tuned, &count), got, count, 0);
        qy_graph_destroy(graph);
    }
}

typedef struct {
    const char *word;
    int count; // of the tasks whose kind has that word
} census;

static void count_tasks(void *context, const char *kind, const qy_node *node) {
    (void)node;
    census *c = context;
    c->count += strstr(kind, c->word) != NULL;
}

// Each layer rounds its gradient to 8 bits, which is off by 2^-9 at most.
static void check_bf16(const net *n, bool live_norm, census *tasks) {
    float *grads[2];
    qy_graph *graphs[2]; // a live BatchNorm changes its graph
    size_t count;
    for (int narrow = 0; narrow < 2; narrow++) {
        qy_graph *graph = graphs[narrow] = net_graph(n, (qy_allocator){0});
        const qy_run_config config = {.plan = net_plan(graph, (qy_widths){8, 8}),
                                      .threads = 2,
                                      .only_f32 = !narrow,
                                      .profiler = {NULL, count_tasks, tasks},
                                      .kernels = with_stand_ins(&graph->arena)};
        const trainer t = trainer_make(graph, config, live_norm);
        const int before = tasks->count;
        grads[narrow] = all_grads(graph, &t, &count);
        assert_true(narrow || tasks->count == before);
    }
    const double error = relative_error(grads[1], grads[0], count);
    if (!(error < (n->has_kinks ? 0.02 : 0.005)))
        fail_msg("%s, live %d: off by %g", n->why, live_norm, error);
    for (int i = 0; i < 2; i++) qy_graph_destroy(graphs[i]);
}

static void bf16_rounds_only_the_gradients(void **state) {
    (void)state;
    for (int live = 0; live < 2; live++) {
        census tasks = {"bf16"};
        for (const net *n = nets; n->why; n++) check_bf16(n, live, &tasks);
        assert_true(tasks.count > 20);
    }
}

// With gamma 0 a channel's weights have no codes, yet its gamma must get a gradient, or it stays 0.
static void a_large_batch_waits_as_bytes(void **state) {
    (void)state;
    qy_graph *graph = net_graph(net_named("large enough for threads"), (qy_allocator){0});
    qy_plan *plan = net_plan(graph, (qy_widths){7, 8});
    qy_value *gamma = plan->encodings.at[2].norm->in[1];
    *(float *)gamma->data = 0;
    int count;
    census widenings = {"from bytes"};
    qy_run_config config = {
        .plan = plan, .samples = 42, .profiler = {NULL, count_tasks, &widenings}};
    const trainer tuned = trainer_make(graph, config, false);
    config.only_f32 = true;
    const trainer plain = trainer_make(graph, config, false);
    const qy_parameter *want = step(&plain, &count);
    assert_int_equal(widenings.count, 0);
    const qy_parameter *got = step(&tuned, &count);
    assert_true(widenings.count > 0);
    for (int i = 0; i < count; i++) {
        assert_true(relative_error(got[i].grad, want[i].grad, qy_value_count(got[i].value)) < 0.05);
        if (got[i].value == gamma) assert_true(relative_error(got[i].grad, want[i].grad, 1) < 0.1);
    }
    qy_graph_destroy(graph);
}

// Its three operands come out of transposes, which write floats.
static void large_attention_waits_as_bytes(void **state) {
    (void)state;
    qy_graph *graph = net_graph(net_named("heads, a mask and a norm"), (qy_allocator){0});
    census small = {"to bytes"}, large = small;
    qy_run_config config = {.plan = net_plan(graph, (qy_widths){8, 8}),
                            .profiler = {NULL, count_tasks, &small}};
    size_t count;
    const trainer few = trainer_make(graph, config, false);
    all_grads(graph, &few, &count);
    config.samples = 1600;
    config.profiler.context = &large;
    const trainer tuned = trainer_make(graph, config, false);
    config.only_f32 = true;
    const trainer plain = trainer_make(graph, config, false);
    const float *want = all_grads(graph, &plain, &count), *got = all_grads(graph, &tuned, &count);
    assert_int_equal(large.count, small.count + 3);
    assert_true(relative_error(got, want, count) < 0.005);
    qy_graph_destroy(graph);
}

typedef struct {
    const char *why;
    int64_t channels, kernel, stride, dilation, pad;
    bool ceil_mode;
} pooling;

// A 1x1 convolution, so that there is a gradient to compare, and then the pool.
static qy_graph *pooled_graph(const pooling *p) {
    qy_error err;
    qy_graph *graph;
    assert_ok(qy_graph_create((qy_allocator){0}, &graph, &err), &err);
    qy_builder b = qy_builder_make(graph, &err);
    qy_random random = qy_random_make(6, 0);
    qy_window_attrs window = qy_window_make(2);
    qy_value *x = qy_add_input(&b, &(qy_port){"x", .shape = QY_SHAPE(1, 2, 10, 9)});
    qy_value *w = qy_constant(&b, QY_F32, QY_SHAPE(p->channels, 2, 1, 1),
                              normal_floats(&graph->arena, &random, 2 * p->channels));
    x = QY_APPLY(&b, &qy_op_conv, &window, x, w);
    window.ceil_mode = p->ceil_mode;
    for (int i = 0; i < 2; i++) {
        window.kernel[i] = p->kernel;
        window.stride[i] = p->stride;
        window.dilation[i] = p->dilation;
        window.pad_begin[i] = window.pad_end[i] = p->pad;
    }
    qy_add_output(&b, &(qy_port){"y", QY_APPLY(&b, &qy_op_max_pool, &window, x), .shape.rank = -1});
    assert_ok(b.status, &err);
    assert_ok(qy_graph_tidy(graph, &err), &err);
    return graph;
}

// Four bits make for many equal maxima.
static void pooling_bytes_changes_nothing(void **state) {
    (void)state;
    static const pooling rows[] = {
        {"ResNet's", 64, 3, 2, 1, 1},
        {"windows past the end", 5, 3, 2, 1, 0, .ceil_mode = true},
        {"rows that no window reads", 19, 2, 3, 1, 0},
        {"overlapping", 35, 5, 1, 1, 2},
        {"dilated, which is left to the reference", 8, 2, 1, 2, 0},
    };
    for (const pooling *p = rows; p < rows + QY_COUNT(rows); p++) {
        qy_graph *graph = pooled_graph(p);
        qy_plan *plan = net_plan(graph, (qy_widths){8, 4});
        for (int i = 0; table_at(i); i++) {
            census pools = {"max pool"};
            qy_run_config config = {.plan = plan,
                                    .threads = 3,
                                    .profiler = {NULL, count_tasks, &pools},
                                    .kernels = table_at(i)};
            const trainer tuned = trainer_make(graph, config, false);
            config.only_f32 = true;
            const trainer plain = trainer_make(graph, config, false);
            size_t count;
            const float *want = all_grads(graph, &plain, &count);
            assert_close(p->why, all_grads(graph, &tuned, &count), want, count, 1e-5);
            assert_close(p->why, qy_run_output(tuned.run, 0), qy_run_output(plain.run, 0),
                         tuned.count, 0);
            assert_int_equal(pools.count, p->dilation > 1 ? 0 : 2);
        }
        qy_graph_destroy(graph);
    }
}

static void twin(void *context, double *values, size_t count) {
    (void)context;
    for (size_t i = 0; i < count; i++) values[i] *= 2;
}

// A rank whose peer has the same samples has half the gradient of one process with both shares.
static void statistics_are_summed_over_ranks(void **state) {
    (void)state;
    qy_graph *graphs[2];
    for (int i = 0; i < 2; i++)
        graphs[i] = net_graph(net_named("conv and BatchNorm"), (qy_allocator){0});
    const trainer rank =
        trainer_make(graphs[0], (qy_run_config){.ranks = {.count = 2, .sum_doubles = twin}}, true);
    const trainer both = trainer_make(graphs[1], (qy_run_config){.samples = 2 * SAMPLES}, true);
    const size_t inputs = SAMPLES * qy_value_count(graphs[0]->inputs.at[0].value);
    memcpy((float *)qy_run_input(both.run, 0) + inputs, qy_run_input(rank.run, 0),
           inputs * sizeof(float));
    memcpy((float *)both.by_output + rank.count, rank.by_output, rank.count * sizeof(float));
    size_t count;
    float *got = all_grads(graphs[0], &rank, &count);
    for (size_t i = 0; i < count; i++) got[i] *= 2;
    assert_close("gradients", got, all_grads(graphs[1], &both, &count), count, 1e-5);
    const qy_value *variance = graphs[0]->last->in[4];
    assert_close("variance", variance->data, graphs[1]->last->in[4]->data, qy_value_count(variance),
                 1e-6);
    for (int i = 0; i < 2; i++) qy_graph_destroy(graphs[i]);
}

typedef struct {
    long calls, failing; // the call that fails, or 0
    size_t bytes;
} meter;

static void *metered(void *context, size_t size) {
    meter *m = context;
    m->bytes += size;
    return ++m->calls == m->failing ? NULL : malloc(size);
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static void a_step_allocates_nothing(void **state) {
    (void)state;
    for (const net *n = nets; n->why; n++) {
        meter m = {0};
        qy_graph *graph = net_graph(n, (qy_allocator){metered, release, &m});
        const trainer t =
            trainer_make(graph, (qy_run_config){.plan = net_plan(graph, (qy_widths){4, 8})}, true);
        const long before = m.calls;
        int count;
        step(&t, &count);
        assert_int_equal(m.calls, before);
        qy_graph_destroy(graph);
    }
}

static void lowering_survives_each_failed_allocation(void **state) {
    (void)state;
    meter m = {0};
    qy_graph *graph =
        net_graph(net_named("pool, concat and flatten"), (qy_allocator){metered, release, &m});
    const qy_run_config config = {graph, net_plan(graph, (qy_widths){4, 8}), 2, 1, .train = true};
    qy_run *run = NULL;
    for (long nth = 1; !run; nth++) {
        qy_error err;
        m.failing = m.calls + nth;
        const qy_status status = qy_run_create(&config, &run, &err);
        assert_int_equal(status, m.calls >= m.failing ? QY_OUT_OF_MEMORY : QY_OK);
    }
    qy_run_destroy(run);
    qy_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_are_finite_differences),
        cmocka_unit_test(rounding_passes_the_gradient_straight_through),
        cmocka_unit_test(threads_and_precision_change_only_rounding),
        cmocka_unit_test(bf16_rounds_only_the_gradients),
        cmocka_unit_test(a_large_batch_waits_as_bytes),
        cmocka_unit_test(large_attention_waits_as_bytes),
        cmocka_unit_test(pooling_bytes_changes_nothing),
        cmocka_unit_test(statistics_are_summed_over_ranks),
        cmocka_unit_test(a_step_allocates_nothing),
        cmocka_unit_test(lowering_survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
