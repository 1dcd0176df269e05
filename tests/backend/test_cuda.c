// The CUDA backend's passes beside the CPU's, on every network of the tests. The library path
// decides whether that is the module itself or its twin for the host.
#include <string.h>

#include "observe/hessian.h"
#include "ops/ops.h"
#include "support/check.h"
#include "support/nets.h"

enum { SAMPLES = 5, PASSES = 3 }; // the third replays a recorded graph

static const qy_backend *cuda(void) {
    qy_error err;
    const qy_backend *backend;
    assert_ok(qy_backend_load(QY_DEVICE_CUDA, &backend, &err), &err);
    return backend;
}

// Arrays side by side, to be compared as a whole.
typedef struct {
    double signal, error;
} distance;

static void add(distance *d, const float *got, const float *want, size_t count) {
    for (size_t i = 0; i < count; i++) {
        d->signal += (double)want[i] * want[i];
        d->error += ((double)got[i] - want[i]) * ((double)got[i] - want[i]);
    }
}

static void assert_near(const net *n, const char *what, distance d, double tolerance) {
    if (!(d.error <= tolerance * tolerance * d.signal + 1e-10))
        fail_msg("%s: %s differ by %g of their norm", n->why, what, sqrt(d.error / d.signal));
}

typedef struct {
    qy_graph *graph;
    qy_plan *plan;
    qy_run *run;
} side;

static side passes_on(const qy_backend *backend, const net *n, qy_widths widths, bool train,
                      bool live_norm) {
    qy_error err;
    side s = {net_graph(n, (qy_allocator){0})};
    bool *trains = qy_alloc(&s.graph->arena, s.graph->values.count, sizeof *trains);
    for (const qy_node *node = s.graph->first; node; node = node->next)
        for (int i = 1; qy_has_trait(node, QY_NORMALIZES) && i < node->n_in; i++)
            if (node->in[i]) trains[node->in[i]->id] = true;
    if (widths.weights) s.plan = net_plan(s.graph, widths);
    s.run = net_run(s.graph, (qy_run_config){.plan = s.plan,
                                             .samples = SAMPLES,
                                             .backend = backend,
                                             .train = train,
                                             .input_grads = train,
                                             .trains = s.plan ? NULL : trains,
                                             .only_f32 = !backend});
    const size_t count = SAMPLES * qy_value_count(s.graph->outputs.at[0].value);
    for (int pass = 0; pass < PASSES; pass++) {
        qy_random random = qy_random_make(5, 0);
        assert_ok(qy_run_forward(s.run, live_norm, &err), &err);
        if (!train) continue;
        memcpy(qy_run_output_grad(s.run, 0), normal_floats(&s.graph->arena, &random, count),
               count * sizeof(float));
        assert_ok(qy_run_backward(s.run, &err), &err);
    }
    assert_ok(qy_run_sync(s.run, &err), &err);
    return s;
}

static void compare_gradients(const net *n, const side *got, const side *want, double tolerance) {
    distance inputs = {0}, parameters = {0}, scales = {0};
    int count;
    add(&inputs, qy_run_input_grad(got->run, 0), qy_run_input_grad(want->run, 0),
        SAMPLES * qy_value_count(got->graph->inputs.at[0].value));
    const qy_parameter *ours = qy_run_parameters(got->run, &count);
    const qy_parameter *theirs = qy_run_parameters(want->run, &count);
    for (int i = 0; i < count; i++)
        add(&parameters, ours[i].grad, theirs[i].grad, qy_value_count(ours[i].value));
    for (int i = 0; got->plan && i < got->plan->encodings.count; i++)
        add(&scales, qy_run_scale_grads(got->run, i), qy_run_scale_grads(want->run, i),
            got->plan->encodings.at[i].n_scales);
    assert_near(n, "the input's gradients", inputs, tolerance);
    assert_near(n, "the parameters' gradients", parameters, tolerance);
    assert_near(n, "the gradients by the weights' scales", scales, tolerance);
}

static void compare_ranges(const net *n, const side *got, const side *want, double tolerance) {
    distance ranges = {0};
    for (int i = 0; got->plan && i < got->plan->groups.count; i++) {
        const qy_group_trace a = qy_run_groups(got->run)[i], b = qy_run_groups(want->run)[i];
        add(&ranges, (float[]){a.scale_grad, a.zero_grad}, (float[]){b.scale_grad, b.zero_grad}, 2);
    }
    assert_near(n, "the gradients by the ranges", ranges, tolerance);
}

static void compare(qy_widths widths, bool train, bool live_norm, double tolerance) {
    for (const net *n = nets; n->why; n++) {
        const side want = passes_on(NULL, n, widths, train, live_norm),
                   got = passes_on(cuda(), n, widths, train, live_norm);
        distance outputs = {0};
        add(&outputs, qy_run_output(got.run, 0), qy_run_output(want.run, 0),
            SAMPLES * qy_value_count(got.graph->outputs.at[0].value));
        assert_near(n, "the outputs", outputs, tolerance);
        if (train) compare_gradients(n, &got, &want, tolerance);
        // Live statistics flip a few codes, and each of those moves all the remainders after it.
        if (train && !live_norm) compare_ranges(n, &got, &want, tolerance);
        qy_graph_destroy(want.graph);
        qy_graph_destroy(got.graph);
    }
}

static void float_passes_agree(void **state) {
    (void)state;
    compare((qy_widths){0}, false, false, 1e-5);
    compare((qy_widths){0}, true, false, 1e-4);
    compare((qy_widths){0}, true, true, 1e-3);
}

// A sum in another order may round the other way, and at 16 bits that shows least.
static void passes_on_fine_grids_agree(void **state) {
    (void)state;
    compare((qy_widths){4, 16}, false, false, 1e-3);
    compare((qy_widths){4, 16}, true, true, 2e-2);
}

// The outputs are exact there, and bf16 rounds each gradient by up to 0.4%.
static void passes_on_bytes_and_tensor_cores_agree(void **state) {
    (void)state;
    compare((qy_widths){8, 8}, false, false, 1e-2);
    compare((qy_widths){4, 8}, true, false, 2e-2);
    compare((qy_widths){8, 8}, true, true, 2e-2);
}

static void hook_hessian(void *context, qy_program *program, const qy_node *layer, qy_slot input,
                         qy_slot product) {
    (void)product;
    qy_hessian *m = context;
    if (layer == m->encoding->layer) qy_emit_hessian(m, program, input, SAMPLES);
}

// The last batch is short, and has the samples that are held back.
static qy_hessian hessian_on(const qy_backend *backend, qy_plan *plan, int index, bool whole) {
    const int samples = PASSES * SAMPLES - 1;
    const qy_encoding *e = &plan->encodings.at[index];
    qy_arena *arena = &plan->graph->arena;
    qy_random random = qy_random_make(5, 0);
    qy_hessian m;
    qy_error err;
    if (whole) {
        const size_t count = samples * qy_value_count(e->layer->in[0]);
        const float *x = normal_floats(arena, &random, 2 * count);
        const qy_layer_inputs inputs = {x, x + count, samples, random};
        assert_ok(qy_whole_hessian(e, inputs, backend, 1, arena, &m, &err), &err);
        return m;
    }
    assert_ok(qy_hessian_create(e, samples, 1, arena, &m, &err), &err);
    qy_run *run =
        net_run(plan->graph, (qy_run_config){.plan = plan,
                                             .samples = SAMPLES,
                                             .backend = backend,
                                             .hooks = {.layer = hook_hessian, .context = &m}});
    qy_run_quantize_all(run, false);
    for (int first = 0; first < samples; first += SAMPLES) {
        qy_hessian_draw(&m, first, SAMPLES, &random);
        assert_ok(qy_run_forward(run, false, &err), &err);
    }
    assert_ok(qy_run_sync(run, &err), &err);
    return m;
}

static void compare_hessians(const net *n, const qy_hessian *got, const qy_hessian *want) {
    const int64_t size = got->groups * got->encoding->row;
    distance second = {0}, mean = {0}, held = {0};
    for (int64_t row = 0; row < got->groups * got->chunks * got->chunk; row++) {
        const int64_t diagonal = row * got->width + row % got->chunk;
        add(&second, got->second + diagonal, want->second + diagonal,
            got->width - row % got->chunk);
    }
    add(&mean, got->mean, want->mean, size);
    add(&held, got->held.inputs, want->held.inputs, got->held.count * size);
    assert_true(second.signal > 0 && held.signal > 0);
    assert_near(n, "the Hessians", second, 1e-4);
    assert_near(n, "the patches' means", mean, 1e-4);
    assert_near(n, "the held patches", held, 1e-4);
}

static void hessians_agree(void **state) {
    (void)state;
    for (const net *n = nets; n->why; n++) {
        qy_graph *graph = net_graph(n, (qy_allocator){0});
        qy_plan *plan = net_plan(graph, (qy_widths){8, 8});
        for (int i = 0; i < 2 * plan->encodings.count; i++) {
            if (plan->encodings.at[i / 2].layer->in[0]->source != QY_SAMPLED) continue;
            const qy_hessian got = hessian_on(cuda(), plan, i / 2, i % 2),
                             want = hessian_on(NULL, plan, i / 2, i % 2);
            compare_hessians(n, &got, &want);
        }
        qy_graph_destroy(graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float_passes_agree),
        cmocka_unit_test(passes_on_fine_grids_agree),
        cmocka_unit_test(passes_on_bytes_and_tensor_cores_agree),
        cmocka_unit_test(hessians_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
