#include "support/nets.h"

#include <string.h>

#include "ops/ops.h"
#include "passes/passes.h"
#include "support/check.h"

static qy_value *noise(net_maker *m, qy_shape shape, float centre, float spread) {
    qy_value *value = qy_constant(&m->b, QY_F32, shape, NULL);
    assert_ok(m->b.status, m->b.err);
    for (size_t i = 0; i < qy_value_count(value); i++)
        ((float *)value->data)[i] = centre + spread * (2 * qy_random_uniform(&m->random) - 1);
    return value;
}

static qy_value *weight(net_maker *m, qy_shape shape) {
    return noise(m, shape, 0, 2 / sqrtf((float)qy_shape_span(&shape, 1, shape.rank)));
}

typedef struct {
    int64_t channels, kernel, stride, groups, dilation; // the last three are 1 if left out
    bool bias, transposed;
    qy_value *weight; // to share one
} layer;

static qy_value *conv(net_maker *m, qy_value *x, layer l) {
    qy_window_attrs a = qy_window_make(x->shape.rank - 2);
    a.groups = QY_MAX(l.groups, 1);
    qy_shape w = {x->shape.rank, {l.channels, x->shape.dim[1] / a.groups, l.kernel, l.kernel}};
    for (int i = 0; i < a.rank; i++) {
        a.stride[i] = QY_MAX(l.stride, 1);
        a.dilation[i] = QY_MAX(l.dilation, 1);
        a.pad_begin[i] = a.pad_end[i] = l.kernel / 2 * a.dilation[i];
        a.output_padding[i] = l.transposed ? a.stride[i] - 1 : 0;
    }
    qy_value *bias = l.bias ? noise(m, QY_SHAPE(l.channels), 0, 1) : NULL;
    return QY_APPLY(&m->b, l.transposed ? &qy_op_conv_transpose : &qy_op_conv, &a, x,
                    l.weight ? l.weight : weight(m, w), bias);
}

static qy_value *linear(net_maker *m, qy_value *x, int64_t outputs) {
    qy_value *w = weight(m, QY_SHAPE(outputs, x->shape.dim[x->shape.rank - 1]));
    return QY_APPLY(&m->b, &qy_op_linear, NULL, x, w, noise(m, QY_SHAPE(outputs), 0, 1));
}

static qy_value *norm(net_maker *m, qy_value *x) {
    qy_value *in[5] = {x};
    for (int i = 1; i < 5; i++) in[i] = noise(m, QY_SHAPE(x->shape.dim[1]), i % 3 == 1, 0.5f);
    return qy_apply(&m->b, &qy_op_batch_norm, &(qy_norm_attrs){1e-3f, 0.25f}, in, 5);
}

static qy_value *unary(net_maker *m, const qy_op *op, qy_value *x) {
    return QY_APPLY(&m->b, op, NULL, x);
}

static qy_value *binary(net_maker *m, const qy_op *op, qy_value *a, qy_value *b) {
    return QY_APPLY(&m->b, op, NULL, a, b);
}

static qy_value *mean(net_maker *m, qy_value *x, bool keep_dims) {
    const unsigned spatial = (1u << x->shape.rank) - 4;
    return QY_APPLY(&m->b, &qy_op_reduce_mean, (&(qy_reduce_attrs){spatial, keep_dims}), x);
}

static qy_value *transposed(net_maker *m, qy_value *x, qy_perm perm) {
    return QY_APPLY(&m->b, &qy_op_transpose, &perm, x);
}

static qy_value *one_layer(net_maker *m, qy_value *x) { return linear(m, x, 5); }

static qy_value *one_norm(net_maker *m, qy_value *x) { return norm(m, x); }

static qy_value *unit(net_maker *m, qy_value *x) {
    x = unary(m, &qy_op_tanh, norm(m, conv(m, x, (layer){5, 3, .bias = true})));
    return norm(m, conv(m, x, (layer){4, 3, 2}));
}

static qy_value *through_slice(net_maker *m, qy_value *x) {
    qy_builder *b = &m->b;
    x = conv(m, x, (layer){6, 1, .bias = true});
    qy_value *y = conv(m, x, (layer){6, 3, .dilation = 2, .bias = true});
    y = QY_APPLY(b, &qy_op_slice, NULL, y, QY_INTS(b, 0), QY_INTS(b, -2), QY_INTS(b, 2));
    return unary(m, &qy_op_sigmoid, norm(m, unary(m, &qy_op_identity, y)));
}

static qy_value *fan_out(net_maker *m, qy_value *x) {
    x = unary(m, &qy_op_tanh, conv(m, x, (layer){4, 1}));
    const layer shared = {4, 3, .weight = weight(m, QY_SHAPE(4, 4, 3, 3))};
    qy_value *left = norm(m, conv(m, x, shared)), *right = conv(m, left, shared);
    qy_value *sum = unary(m, &qy_op_silu, binary(m, &qy_op_add, x, right));
    return binary(m, &qy_op_add, binary(m, &qy_op_mul, x, x), binary(m, &qy_op_add, sum, sum));
}

static qy_value *upsampling(net_maker *m, qy_value *x) {
    x = conv(m, x, (layer){6, 3, .groups = 2, .bias = true});
    x = norm(m, conv(m, x, (layer){4, 3, 2, 2, .bias = true, .transposed = true}));
    x = conv(m, x, (layer){4, 3, 2, 4, .transposed = true});
    return conv(m, x, (layer){3, 3, .transposed = true});
}

static qy_value *excited(net_maker *m, qy_value *x) {
    x = norm(m, conv(m, conv(m, x, (layer){9, 1}), (layer){9, 3, 2, 9}));
    qy_value *gate = unary(m, &qy_op_sigmoid, conv(m, mean(m, x, true), (layer){9, 1}));
    x = binary(m, &qy_op_mul, binary(m, &qy_op_mul, x, gate), noise(m, QY_SHAPE(9, 1, 1), 1, 1));
    x = binary(m, &qy_op_sub, x, noise(m, x->shape, 0, 1));
    x = binary(m, &qy_op_add, x, noise(m, QY_SHAPE(x->shape.dim[3]), 0, 1));
    return norm(m, linear(m, mean(m, x, false), 3));
}

static qy_value *channels_last(net_maker *m, qy_value *x) {
    x = conv(m, transposed(m, x, (qy_perm){4, {0, 3, 1, 2}}), (layer){5, 3});
    x = linear(m, transposed(m, x, (qy_perm){4, {0, 2, 3, 1}}), 4);
    x = conv(m, transposed(m, x, (qy_perm){4, {0, 3, 1, 2}}), (layer){3, 1});
    return transposed(m, x, (qy_perm){4, {0, 1, 3, 2}});
}

static qy_value *attention(net_maker *m, qy_value *x) {
    qy_builder *b = &m->b;
    qy_value *parts[3];
    qy_add_node(b, &qy_op_split, &(qy_axis_attrs){2}, (qy_value *[]){linear(m, x, 12)}, 1, parts,
                3);
    qy_value *keys = transposed(m, parts[1], (qy_perm){3, {0, 2, 1}});
    qy_value *scores = binary(m, &qy_op_matmul, parts[0], keys);
    scores = QY_APPLY(b, &qy_op_softmax, &(qy_axis_attrs){2}, scores);
    x = binary(m, &qy_op_matmul, scores, x);
    return QY_APPLY(b, &qy_op_reshape, NULL, x, QY_INTS(b, -1, 2));
}

static qy_value *reshaped(net_maker *m, qy_value *x, qy_shape shape) {
    return QY_APPLY(&m->b, &qy_op_reshape, NULL, x, qy_ints(&m->b, shape.dim, shape.rank));
}

static qy_value *token_norm(net_maker *m, const qy_op *op, qy_value *x, int axis) {
    qy_shape row = {x->shape.rank - axis};
    for (int i = 0; i < row.rank; i++) row.dim[i] = x->shape.dim[axis + i];
    qy_value *in[] = {x, noise(m, row, 1, 0.5f), noise(m, row, 0, 0.5f)};
    return qy_apply(&m->b, op, &(qy_norm_attrs){1e-3f, .axis = axis}, in, op->max_in);
}

// The mask is a part of the input, so it differs from sample to sample.
static qy_value *encoder(net_maker *m, qy_value *x) {
    enum { HEADS = 3, HEAD = 6 };
    qy_builder *b = &m->b;
    const int64_t batch = x->shape.dim[0], tokens = x->shape.dim[1];
    qy_value *mask =
        QY_APPLY(b, &qy_op_slice, NULL, x, QY_INTS(b, 0), QY_INTS(b, 1), QY_INTS(b, 2));
    x = binary(m, &qy_op_add, noise(m, QY_SHAPE(1, tokens, HEADS * HEAD), 0, 1),
               linear(m, x, HEADS * HEAD));
    qy_value *y = token_norm(m, &qy_op_layer_norm, x, 2), *heads[3];
    for (int i = 0; i < 3; i++)
        heads[i] = transposed(
            m, reshaped(m, linear(m, y, HEADS * HEAD), QY_SHAPE(batch, tokens, HEADS, HEAD)),
            i == 1 ? (qy_perm){4, {0, 2, 3, 1}} : (qy_perm){4, {0, 2, 1, 3}});
    y = binary(m, &qy_op_div, binary(m, &qy_op_matmul, heads[0], heads[1]), qy_scalar(b, 5));
    y = binary(m, &qy_op_sub, y, reshaped(m, mask, QY_SHAPE(batch, 1, 1, tokens)));
    y = binary(m, &qy_op_matmul, QY_APPLY(b, &qy_op_softmax, &(qy_axis_attrs){3}, y), heads[2]);
    return binary(m, &qy_op_add, x,
                  reshaped(m, transposed(m, y, (qy_perm){4, {0, 2, 1, 3}}), x->shape));
}

static qy_value *gated(net_maker *m, qy_value *x) {
    x = token_norm(m, &qy_op_rms_norm, linear(m, x, 21), 2);
    x = binary(m, &qy_op_mul, unary(m, &qy_op_gelu, linear(m, x, 17)), linear(m, x, 17));
    x = binary(m, &qy_op_mul, x, noise(m, QY_SHAPE(x->shape.dim[1], 1), 1, 0.5f));
    return linear(m, unary(m, &qy_op_gelu_tanh, token_norm(m, &qy_op_layer_norm, x, 1)), 4);
}

static qy_value *halved(net_maker *m, qy_value *x) {
    qy_window_attrs window = qy_window_make(2);
    window.kernel[0] = window.kernel[1] = window.stride[0] = window.stride[1] = 2;
    return QY_APPLY(&m->b, &qy_op_max_pool, &window, x);
}

static qy_value *branches(net_maker *m, qy_value *x) {
    x = halved(m, unary(m, &qy_op_relu, norm(m, conv(m, x, (layer){8, 3}))));
    qy_value *left = unary(m, &qy_op_hard_swish, conv(m, x, (layer){3, 1, .bias = true}));
    x = QY_APPLY(&m->b, &qy_op_concat, &(qy_axis_attrs){1}, left, x, conv(m, x, (layer){5, 3}));
    return linear(m, QY_APPLY(&m->b, &qy_op_flatten, &(qy_axis_attrs){1}, x), 4);
}

static qy_value *residual(net_maker *m, qy_value *x) {
    x = unary(m, &qy_op_relu, norm(m, conv(m, x, (layer){16, 3})));
    qy_value *y = unary(m, &qy_op_relu, norm(m, conv(m, x, (layer){16, 3})));
    x = unary(m, &qy_op_relu, binary(m, &qy_op_add, norm(m, conv(m, y, (layer){16, 3})), x));
    y = norm(m, conv(m, conv(m, x, (layer){64, 1}), (layer){64, 3, 2, 64}));
    y = conv(m, conv(m, y, (layer){24, 1}), (layer){24, 3});
    return binary(m, &qy_op_add, y, conv(m, halved(m, x), (layer){24, 3, .bias = true}));
}

const net nets[] = {
    {"one layer", {2, {1, 7}}, one_layer},
    {"one BatchNorm", {3, {1, 3, 2}}, one_norm},
    {"conv and BatchNorm", {4, {1, 2, 5, 4}}, unit},
    {"BatchNorm through a slice", {3, {1, 3, 9}}, through_slice},
    {"fan-out and a shared weight", {4, {1, 3, 4, 3}}, fan_out},
    {"transposed convs", {4, {1, 4, 2, 3}}, upsampling},
    {"broadcasts, and a batch in the graph", {4, {2, 3, 5, 6}}, excited},
    {"channels last in the file", {4, {1, 4, 5, 3}}, channels_last},
    {"attention, with an output unused", {3, {1, 5, 6}}, attention},
    {"heads, a mask and a norm", {3, {2, 19, 4}}, encoder},
    {"a gated layer between norms", {3, {1, 3, 5}}, gated},
    {"pool, concat and flatten", {4, {1, 1, 6, 6}}, branches, .has_kinks = true},
    {"large enough for threads", {4, {1, 3, 20, 20}}, residual, .has_kinks = true},
    {0},
};

const net *net_named(const char *why) {
    const net *n = nets;
    while (strcmp(n->why, why) != 0) n++;
    return n;
}

qy_graph *net_graph(const net *n, qy_allocator allocator) {
    qy_error err;
    qy_graph *graph;
    assert_ok(qy_graph_create(allocator, &graph, &err), &err);
    net_maker m = {qy_builder_make(graph, &err), qy_random_make(3, 0)};
    qy_value *y = n->build(&m, qy_add_input(&m.b, &(qy_port){"x", .shape = n->input}));
    qy_add_output(&m.b, &(qy_port){"y", y, .shape.rank = -1});
    assert_ok(m.b.status, &err);
    assert_ok(qy_graph_tidy(graph, &err), &err);
    return graph;
}

static void destroy_run(void *run) { qy_run_destroy(run); }

qy_run *net_run(qy_graph *graph, qy_run_config config) {
    qy_error err;
    qy_run *run;
    config.graph = graph;
    config.threads = QY_MAX(config.threads, 1);
    assert_ok(qy_run_create(&config, &run, &err), &err);
    assert_ok(qy_arena_defer(&graph->arena, destroy_run, run, &err), &err);
    const qy_value *input = config.n_from ? config.from[0] : graph->inputs.at[0].value;
    qy_random random = qy_random_make(4, 0);
    for (size_t i = 0; i < config.samples * qy_value_count(input); i++)
        ((float *)qy_run_input(run, 0))[i] = qy_random_normal(&random);
    return run;
}

static void round_to_grid(const qy_value *value, float *x) {
    for (size_t i = 0; value->grid && i < qy_value_count(value); i++) {
        const qy_qparams step = value->grid->qparams[0];
        x[i] = (float)(qy_quantize(x[i], step, &value->grid->format) - step.zero) * step.scale;
    }
}

static void evaluate(const qy_node *node, void **data, qy_arena *arena) {
    qy_tensor *tensors = zeroed(arena, node->n_in + node->n_out, sizeof *tensors);
    for (int i = 0; i < node->n_in + node->n_out; i++) {
        if (i < node->n_in && !node->in[i]) continue;
        const qy_value *v = i < node->n_in ? node->in[i] : node->out[i - node->n_in];
        tensors[i] = (qy_tensor){v->dtype, v->shape, qy_value_count(v), data[v->id]};
    }
    bool fault = false;
    void *scratch = zeroed(arena, node->op->scratch ? node->op->scratch(node) : 0, 1);
    node->op->eval(&(qy_call){node->attrs, tensors, tensors + node->n_in, node->n_in, node->n_out,
                              scratch, &fault});
    for (int i = 0; i < node->n_out; i++) round_to_grid(node->out[i], data[node->out[i]->id]);
}

float *interpret(qy_graph *graph, const float *input, int samples) {
    qy_arena *arena = &graph->arena;
    void **data = zeroed(arena, graph->values.count, sizeof *data);
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *v = graph->values.at[i];
        data[i] = v->source == QY_SAMPLED
                      ? zeroed(arena, qy_value_count(v), qy_element_size(v->dtype))
                      : (void *)qy_elements(v, arena);
    }
    const qy_value *x = graph->inputs.at[0].value, *y = graph->outputs.at[0].value;
    float *output = zeroed(arena, samples * qy_value_count(y), sizeof(float));
    for (int sample = 0; sample < samples; sample++) {
        memcpy(data[x->id], input + sample * qy_value_count(x), qy_value_count(x) * sizeof(float));
        round_to_grid(x, data[x->id]);
        for (const qy_node *node = graph->first; node; node = node->next)
            evaluate(node, data, arena);
        memcpy(output + sample * qy_value_count(y), data[y->id], qy_value_count(y) * sizeof(float));
    }
    return output;
}

qy_plan *net_plan(qy_graph *graph, qy_widths widths) {
    qy_error err;
    qy_plan_request request = {0};
    qy_plan *plan;
    assert_ok(
        qy_rules_load(&(qy_rules_request){"generic", widths}, &graph->arena, &request.rules, &err),
        &err);
    assert_ok(qy_host_batch_norms(graph, &err), &err);
    assert_ok(qy_plan_make(graph, &request, &plan, &err), &err);
    qy_run *run = net_run(graph, (qy_run_config){.plan = plan, .samples = 2});
    for (int i = 0; i < plan->groups.count; i++) qy_run_quantize_group(run, i, false);
    assert_ok(qy_run_forward(run, false, &err), &err);
    assert_ok(qy_run_sync(run, &err), &err);
    for (int i = 0; i < plan->groups.count; i++) {
        const qy_group_trace *met = &qy_run_groups(run)[i];
        qy_group_set_range(&plan->groups.at[i], fminf(met->lo, 0), fmaxf(met->hi, 0));
    }
    return plan;
}
