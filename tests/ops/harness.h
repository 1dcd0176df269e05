// Runs one operator from a row of a table, on memory of exactly the sizes that it asked for.
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "ops/ops.h"
#include "support/check.h"

typedef struct {
    enum { ABSENT, SAMPLED, CONSTANT } kind;
    qy_dtype dtype;
    qy_shape shape;
    const double *values; // or, if NULL, distinct random numbers between these two:
    double lo, hi;
} operand;

// Shapes are written in parentheses: OF(QY_I64, (2, 2), 1, 2, 3, 4).
// clang-format off
#define DIMS(...) {sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}}
#define LENGTH(...) {1, {sizeof((double[]){__VA_ARGS__}) / sizeof(double)}}
#define NONE {ABSENT}
#define F(...) {SAMPLED, QY_F32, DIMS(__VA_ARGS__), NULL, -2, 2}
#define WIDE(...) {SAMPLED, QY_F32, DIMS(__VA_ARGS__), NULL, -8, 8}
#define SMALL(...) {SAMPLED, QY_F32, DIMS(__VA_ARGS__), NULL, -0.7, 0.7}
#define POSITIVE(...) {SAMPLED, QY_F32, DIMS(__VA_ARGS__), NULL, 0.5, 2}
#define FIXED(...) {CONSTANT, QY_F32, DIMS(__VA_ARGS__), NULL, -0.7, 0.7}
#define FIXED_POSITIVE(...) {CONSTANT, QY_F32, DIMS(__VA_ARGS__), NULL, 0.5, 2}
#define BELOW(bound, ...) {SAMPLED, QY_I64, DIMS(__VA_ARGS__), NULL, 0, bound}
#define OF(dtype, shape, ...) {SAMPLED, dtype, DIMS shape, (const double[]){__VA_ARGS__}}
#define LIST(dtype, ...) {SAMPLED, dtype, LENGTH(__VA_ARGS__), (const double[]){__VA_ARGS__}}
#define ONE(dtype, value) {CONSTANT, dtype, {0}, (const double[]){value}}
#define INTS(...) {CONSTANT, QY_I64, LENGTH(__VA_ARGS__), (const double[]){__VA_ARGS__}}
#define REALS(...) {CONSTANT, QY_F32, LENGTH(__VA_ARGS__), (const double[]){__VA_ARGS__}}
// clang-format on

#define ATTRS(type, ...) (&(const qy_##type##_attrs){__VA_ARGS__})
#define AXIS(index) ATTRS(axis, index)
#define PERM(...) (&(const qy_perm){sizeof((int[]){__VA_ARGS__}) / sizeof(int), {__VA_ARGS__}})
// A 2-D window with the same stride and dilation on both axes.
#define WINDOW(s, d, ...)                                                                          \
    ATTRS(window, .rank = 2, .stride = {s, s}, .dilation = {d, d}, __VA_ARGS__)
#define LINE(s, d, ...) ATTRS(window, .rank = 1, .stride = {s}, .dilation = {d}, __VA_ARGS__)

enum { MAX_OPERANDS = 8, MAX_RESULTS = 4 };

typedef struct {
    const char *op;
    const void *attrs;
    operand in[MAX_OPERANDS];
    int n_out; // 0 for 1
} use;

typedef struct {
    qy_graph *graph;
    qy_error err;
    qy_random random;
    const qy_node *node; // NULL if all operands were constant, so that the builder ran it
    qy_tensor in[MAX_OPERANDS], out[MAX_RESULTS];
    qy_call call;
    bool fault;
} trial;

static inline void *allocate_singly(void *context, size_t size) {
    (void)context;
    return malloc(size);
}

static inline void release_singly(void *context, void *memory) {
    (void)context;
    free(memory);
}

// Holding nonsense, which an operator must not read.
static inline void *trial_memory(trial *t, size_t size) {
    void *memory = qy_alloc(&t->graph->arena, size, 1);
    assert_non_null(memory);
    return memset(memory, 0xff, size);
}

static inline qy_tensor blank_tensor(trial *t, qy_dtype dtype, qy_shape shape) {
    const size_t count = qy_shape_count(&shape);
    return (qy_tensor){dtype, shape, count, trial_memory(t, count * qy_element_size(dtype))};
}

static inline double element(const qy_tensor *x, size_t i) {
    assert_non_null(x->data);
    return qy_is_float(x->dtype) ? ((const float *)x->data)[i]
                                 : (double)((const int64_t *)x->data)[i];
}

static inline qy_tensor make_tensor(trial *t, const operand *o) {
    const qy_tensor x = blank_tensor(t, o->dtype, o->shape);
    int64_t *order = trial_memory(t, x.count * sizeof *order);
    for (size_t i = 0; i < x.count; i++) order[i] = (int64_t)i;
    qy_shuffle(&t->random, order, (int64_t)x.count);
    for (size_t i = 0; i < x.count; i++) {
        const double share = ((double)order[i] + 0.37) / (double)x.count;
        const double value = o->values ? o->values[i] : o->lo + (o->hi - o->lo) * share;
        if (qy_is_float(x.dtype))
            ((float *)x.data)[i] = (float)value;
        else
            ((int64_t *)x.data)[i] = value >= 0x1p63 ? INT64_MAX : (int64_t)value;
    }
    return x;
}

// Adds the node, which runs `infer`, and returns what that said. Call trial_end either way.
static inline qy_status trial_build(trial *t, const use *u, qy_value **out) {
    const qy_op *op = qy_op_named(u->op);
    assert_non_null(op);
    *t = (trial){.random = qy_random_make(1, 0)};
    const qy_allocator singly = {allocate_singly, release_singly, NULL};
    assert_ok(qy_graph_create(singly, &t->graph, &t->err), &t->err);
    qy_builder b = qy_builder_make(t->graph, &t->err);
    qy_value *in[MAX_OPERANDS] = {0};
    int n_in = 0;
    for (int k = 0; k < MAX_OPERANDS; k++) {
        const operand *o = &u->in[k];
        if (o->kind == ABSENT) continue;
        t->in[k] = make_tensor(t, o);
        in[k] = o->kind == CONSTANT ? qy_constant(&b, o->dtype, o->shape, t->in[k].data)
                                    : qy_add_input(&b, &(qy_port){"x", NULL, o->dtype, o->shape});
        n_in = k + 1;
    }
    t->call = (qy_call){NULL, t->in, t->out, n_in, QY_MAX(u->n_out, 1), NULL, &t->fault};
    qy_add_node(&b, op, u->attrs, in, n_in, out, t->call.n_out);
    return b.status;
}

static inline void trial_eval(trial *t, qy_value *const *out) {
    t->node = out[0]->producer;
    for (int k = 0; k < t->call.n_out; k++) {
        t->out[k] = blank_tensor(t, out[k]->dtype, out[k]->shape);
        if (!t->node) t->out[k].data = out[k]->data;
    }
    if (!t->node) return;
    const qy_op *op = t->node->op;
    for (int k = 0; k < t->call.n_in; k++)
        if (qy_operand_role(t->node, k) == QY_EXTENT) t->in[k].data = NULL;
    t->call.attrs = t->node->attrs;
    if (op->scratch) t->call.scratch = trial_memory(t, op->scratch(t->node));
    op->eval(&t->call);
}

static inline void trial_run(trial *t, const use *u) {
    qy_value *out[MAX_RESULTS];
    if (trial_build(t, u, out) != QY_OK) fail_msg("%s: %s", u->op, t->err.message);
    trial_eval(t, out);
}

static inline float *filled(trial *t, size_t count, float value) {
    float *floats = trial_memory(t, count * sizeof *floats);
    for (size_t i = 0; i < count; i++) floats[i] = value;
    return floats;
}

// Gives every sampled float operand a gradient of `start`, and adds the operator's to it. The
// outputs' gradients are random, or all 1.
static inline void trial_grad(trial *t, float start, bool random) {
    if (!t->node || !qy_is_float(t->out[0].dtype)) return;
    for (int k = 0; k < t->call.n_in; k++)
        if (t->in[k].data && qy_is_float(t->in[k].dtype) && !qy_is_constant(t->node->in[k]))
            t->in[k].grad = filled(t, t->in[k].count, start);
    for (int k = 0; k < t->call.n_out; k++) {
        t->out[k].grad = filled(t, t->out[k].count, 1);
        for (size_t i = 0; random && i < t->out[k].count; i++)
            t->out[k].grad[i] = qy_random_normal(&t->random);
    }
    const qy_op *op = t->node->op;
    if (op->scratch) memset(t->call.scratch, 0xff, op->scratch(t->node));
    if (op->grad) op->grad(&t->call);
}

static inline void trial_end(trial *t) { qy_graph_destroy(t->graph); }
