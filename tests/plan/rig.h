// Small graphs, and the steps from a float one to a frozen one, for the tests of this folder.
#pragma once

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "plan/plan.h"
#include "run/run.h"
#include "support/check.h"

enum { SAMPLES = 16 };

typedef struct {
    qy_error err;
    qy_graph *graph;
    qy_builder b;
    qy_random random;
    const qy_rules *rules;
    qy_plan *plan;
    qy_graph *frozen;
} rig;

static inline void rig_open(rig *t, uint64_t seed) {
    *t = (rig){.random = qy_random_make(seed, 0)};
    assert_ok(qy_graph_create((qy_allocator){0}, &t->graph, &t->err), &t->err);
    t->b = qy_builder_make(t->graph, &t->err);
}

static inline void rig_close(rig *t) {
    qy_graph_destroy(t->frozen);
    qy_graph_destroy(t->graph);
}

static inline qy_value *built(rig *t, qy_value *value) {
    assert_ok(t->b.status, &t->err);
    assert_non_null(value);
    return value;
}

#define OP(t, op, attrs, ...) built(t, QY_APPLY(&(t)->b, &qy_op_##op, attrs, __VA_ARGS__))

static inline qy_value *input(rig *t, qy_shape shape) {
    return built(t, qy_add_input(&t->b, &(qy_port){.name = "x", .dtype = QY_F32, .shape = shape}));
}

static inline void output(rig *t, qy_value *value) {
    qy_add_output(&t->b, &(qy_port){.name = "y", .value = value, .shape.rank = -1});
}

static inline qy_value *noise(rig *t, qy_shape shape, float mean, float deviation) {
    qy_value *value = built(t, qy_constant(&t->b, QY_F32, shape, NULL));
    for (size_t i = 0; i < qy_value_count(value); i++)
        ((float *)value->data)[i] = mean + deviation * qy_random_normal(&t->random);
    return value;
}

// Of a 2-D tensor, keeping its size.
static inline qy_value *convolve(rig *t, const qy_op *op, qy_value *x, int64_t channels,
                                 int64_t kernel, int64_t groups) {
    qy_window_attrs window = qy_window_make(2);
    window.groups = groups;
    for (int i = 0; i < 2; i++) window.pad_begin[i] = window.pad_end[i] = kernel / 2;
    const int64_t depth = x->shape.dim[1] / groups;
    const float deviation = 1 / sqrtf((float)(depth * kernel * kernel));
    qy_value *weight = noise(t, QY_SHAPE(channels, depth, kernel, kernel), 0, deviation);
    qy_value *bias = noise(t, QY_SHAPE(channels), 0, 0.2F);
    return built(t, QY_APPLY(&t->b, op, &window, x, weight, bias));
}

static inline qy_value *conv(rig *t, qy_value *x) {
    return convolve(t, &qy_op_conv, x, x->shape.dim[1], 1, 1);
}

static inline qy_value *norm(rig *t, qy_value *x) {
    const qy_shape channels = QY_SHAPE(x->shape.dim[1]);
    qy_value *state[4];
    for (int i = 0; i < 4; i++) state[i] = noise(t, channels, i % 3 == 0, 0.1F);
    const qy_norm_attrs attrs = {.epsilon = 1e-3F, .momentum = 0.1F};
    return OP(t, batch_norm, &attrs, x, state[0], state[1], state[2], state[3]);
}

static inline qy_value *slice(rig *t, qy_value *x, int64_t axis, int64_t from, int64_t to) {
    return OP(t, slice, NULL, x, QY_INTS(&t->b, from), QY_INTS(&t->b, to), QY_INTS(&t->b, axis));
}

static inline qy_value *concat(rig *t, qy_value *a, qy_value *b) {
    return OP(t, concat, &(qy_axis_attrs){1}, a, b);
}

static inline void plan_with(rig *t, qy_rules_request rules, qy_plan_request request) {
    assert_ok(t->b.status, &t->err);
    assert_ok(qy_graph_tidy(t->graph, &t->err), &t->err);
    assert_ok(qy_host_batch_norms(t->graph, &t->err), &t->err);
    assert_ok(qy_rules_load(&rules, &t->graph->arena, &t->rules, &t->err), &t->err);
    request.rules = t->rules;
    assert_ok(qy_plan_make(t->graph, &request, &t->plan, &t->err), &t->err);
    assert_ok(qy_graph_verify(t->graph, &t->err), &t->err);
}

static inline void plan(rig *t, const char *target) {
    plan_with(t, (qy_rules_request){target}, (qy_plan_request){0});
}

// NULL for a value without a grid.
static inline qy_group *group(const rig *t, const qy_value *value) {
    const int index = t->plan->group_of[value->id];
    return index < 0 ? NULL : &t->plan->groups.at[index];
}

static inline void freeze(rig *t) {
    qy_graph_destroy(t->frozen);
    assert_ok(qy_freeze(t->plan, &t->frozen, &t->err), &t->err);
    assert_ok(qy_graph_verify(t->frozen, &t->err), &t->err);
}

static inline qy_node *find(const qy_graph *graph, const qy_op *op) {
    for (qy_node *node = graph->first; node; node = node->next)
        if (node->op == op) return node;
    return NULL;
}

// All outputs, one after the other, for samples that depend on nothing but the inputs' shapes.
typedef struct {
    float *at;
    size_t count;
} results;

static inline results evaluate(rig *t, const qy_graph *graph, qy_plan *simulated, bool calibrates) {
    qy_run *run;
    const qy_run_config config = {graph, simulated, SAMPLES, .threads = 1, .only_f32 = true};
    assert_ok(qy_run_create(&config, &run, &t->err), &t->err);
    qy_random random = qy_random_make(1, 1);
    for (int i = 0; i < graph->inputs.count; i++) {
        float *data = qy_run_input(run, i);
        for (size_t k = 0; k < SAMPLES * qy_value_count(graph->inputs.at[i].value); k++)
            data[k] = 2 * qy_random_uniform(&random) - 1;
    }
    for (int i = 0; calibrates && i < simulated->groups.count; i++)
        qy_run_quantize_group(run, i, false);
    assert_ok(qy_run_forward(run, false, &t->err), &t->err);
    assert_ok(qy_run_sync(run, &t->err), &t->err);
    for (int i = 0; calibrates && i < simulated->groups.count; i++)
        qy_group_set_range(&simulated->groups.at[i], qy_run_groups(run)[i].lo,
                           qy_run_groups(run)[i].hi);
    results all = {0};
    for (int i = 0; i < graph->outputs.count; i++)
        all.count += SAMPLES * qy_value_count(graph->outputs.at[i].value);
    float *at = all.at = qy_alloc(&t->graph->arena, all.count, sizeof(float));
    assert_non_null(at);
    for (int i = 0; i < graph->outputs.count; i++) {
        const size_t count = SAMPLES * qy_value_count(graph->outputs.at[i].value);
        memcpy(at, qy_run_output(run, i), count * sizeof(float));
        at += count;
    }
    qy_run_destroy(run);
    return all;
}

static inline results outputs_of(rig *t, const qy_graph *graph) {
    return evaluate(t, graph, NULL, false);
}

static inline double sqnr_db(results signal, results noisy) {
    assert_int_equal(signal.count, noisy.count);
    double power = 0, error = 0;
    for (size_t i = 0; i < signal.count; i++) {
        power += (double)signal.at[i] * signal.at[i];
        error += pow((double)signal.at[i] - noisy.at[i], 2);
    }
    return error == 0 ? INFINITY : 10 * log10(power / error);
}

// Sets each range to the extremes that the float model gives.
static inline void calibrate(rig *t) { evaluate(t, t->graph, t->plan, true); }
