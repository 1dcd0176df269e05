// Lowers conv, transposed conv and linear layers with constant parameters, all as 2-D convolutions.
// The bias is left to the pass that follows, which gathers its gradient on the way.
#include "ops/ops.h"
#include "run/bytes.h"
#include "run/weight.h"

typedef struct {
    const qy_node *node;
    qy_layout layout;
    qy_conv_shape shape;
    bool transposed; // its input is the convolution's y, and its output the convolution's x
    qy_weight *weight;
} layer;

// The slots are the convolution's x, w and y.
static qy_status run_conv(void *state, void *const *data, const qy_context *context) {
    const qy_conv *conv = state;
    const qy_conv_data arrays = {data[0], data[1], data[2], context->team.scratch};
    return conv->method->run(conv, &arrays, context->err);
}

typedef struct {
    const qy_conv *conv;
    const qy_group *input;
    const qy_weight *weight;
    float *factors;
} int8_conv;

static qy_status run_int8(void *state, void *const *data, const qy_context *context) {
    const int8_conv *s = state;
    const qy_step step = s->input->step;
    for (int64_t c = 0; c < s->conv->shape.out_channels; c++)
        s->factors[c] = step.scale * s->weight->code_sizes[c];
    const qy_conv_data arrays = {
        data[0],   data[1], data[2], context->team.scratch, step.zero - s->input->format.lo,
        s->factors};
    return s->conv->method->run(s->conv, &arrays, context->err);
}

static const qy_task_kind int8_task = {"conv, int8", run_int8};
static const qy_task_kind output_task = {"conv", run_conv};
static const qy_task_kind input_grad_task = {"conv, input gradient", run_conv};
static const qy_task_kind weight_grad_task = {"conv, weight gradient", run_conv};

static qy_conv_shape shape_of_linear(const qy_node *node, int64_t samples) {
    const qy_shape *x = &node->in[0]->shape, *w = &node->in[1]->shape;
    const int64_t rows = (int64_t)qy_shape_span(x, 0, x->rank - 1);
    return (qy_conv_shape){.images = samples,
                           .groups = 1,
                           .in_channels = w->dim[1],
                           .out_channels = w->dim[0],
                           .in = {1, rows},
                           .out = {1, rows},
                           .kernel = {1, 1},
                           .stride = {1, 1},
                           .dilation = {1, 1}};
}

static qy_conv_shape shape_of_conv(const qy_window_attrs *a, const qy_shape *x, const qy_shape *y,
                                   int64_t samples) {
    qy_conv_shape s = {.images = samples * x->dim[0],
                       .groups = a->groups,
                       .in_channels = x->dim[1],
                       .out_channels = y->dim[1],
                       .in = {1, 1},
                       .out = {1, 1},
                       .kernel = {1, 1},
                       .stride = {1, 1},
                       .dilation = {1, 1}};
    for (int from = 0, to = 2 - a->rank; from < a->rank; from++, to++) {
        s.in[to] = x->dim[2 + from];
        s.out[to] = y->dim[2 + from];
        s.kernel[to] = a->kernel[from];
        s.stride[to] = a->stride[from];
        s.dilation[to] = a->dilation[from];
        s.pad[to] = a->pad_begin[from];
    }
    return s;
}

static layer describe(const qy_node *node, int64_t samples) {
    const qy_shape *in = &node->in[0]->shape, *out = &node->out[0]->shape;
    if (node->op == &qy_op_linear)
        return (layer){node, QY_ROW_MAJOR, shape_of_linear(node, samples)};
    if (node->op == &qy_op_conv)
        return (layer){node, QY_CHANNELS_LAST, shape_of_conv(node->attrs, in, out, samples)};
    return (layer){node, QY_CHANNELS_LAST, shape_of_conv(node->attrs, out, in, samples), true};
}

static qy_conv *plan(qy_lowering *l, const layer *a, qy_conv_goal goal) {
    qy_program *program = l->program;
    // Fitting can spare the last bits; a model that is merely run should match other runtimes.
    qy_conv wanted = {a->shape, goal, l->config->threads,
                      .loose = l->config->train || l->config->plan};
    if (goal == QY_CONV_Y && !a->transposed && qy_byte_group(l, a->node->in[0]))
        wanted.largest_code = qy_largest_code(a->weight);
    qy_conv *conv = qy_program_keep(program, &wanted, sizeof wanted);
    if (!conv) return NULL;
    if (!qy_program_note(program, qy_conv_plan(l->kernels, conv, program->arena, program->err)))
        return NULL;
    qy_need_scratch(program, conv->scratch_size);
    return conv;
}

// `in` and `out` are the layer's input and output, or their gradients.
static void emit(qy_lowering *l, const layer *a, const qy_task_kind *kind, qy_conv *conv,
                 qy_slot in, qy_slot weight, qy_slot out) {
    QY_EMIT(l->program, kind, conv, a->transposed ? out : in, weight, a->transposed ? in : out);
}

static void emit_output(qy_lowering *l, const layer *a, qy_conv *conv, qy_slot output) {
    const qy_value *input = a->node->in[0];
    const qy_slot weight = qy_pack_weight(l, a->weight, conv);
    if (!conv->method->takes_codes) {
        emit(l, a, &output_task, conv, qy_fetch(l, input, a->layout), weight, output);
        return;
    }
    const int8_conv s = {conv, qy_byte_group(l, input), a->weight,
                         qy_program_alloc(l->program, a->shape.out_channels, sizeof(float))};
    const qy_slot bytes = qy_fetch_bytes(l, input, a->layout);
    QY_EMIT(l->program, &int8_task, qy_program_keep(l->program, &s, sizeof s), bytes, weight,
            output);
}

static void lower_grad(qy_lowering *l, void *state) {
    const layer *a = state;
    const qy_value *input = a->node->in[0];
    const qy_slot dy = qy_take_grad(l, a->node->out[0], a->layout);
    qy_conv *conv = dy ? plan(l, a, QY_CONV_W) : NULL;
    if (!conv) return;
    const qy_slot dw = qy_slot_new(l->program, conv->packed_size);
    emit(l, a, &weight_grad_task, conv, qy_recall(l, input, a->layout), dw, dy);
    qy_unpack_weight_grad(l, a->weight, conv, dw);

    conv = qy_held(l, input)->needs_grad ? plan(l, a, a->transposed ? QY_CONV_Y : QY_CONV_X) : NULL;
    if (!conv) return;
    const qy_slot dx = qy_slot_for(l, input);
    emit(l, a, &input_grad_task, conv, dx, qy_pack_weight(l, a->weight, conv), dy);
    qy_add_grad(l, input, a->layout, dx);
}

static bool is_layer(const qy_node *node) {
    if (node->op != &qy_op_conv && node->op != &qy_op_conv_transpose && node->op != &qy_op_linear)
        return false;
    if (node->op != &qy_op_linear && ((const qy_window_attrs *)node->attrs)->channels_last)
        return false;
    return qy_is_constant(node->in[1]) && (!node->in[2] || qy_is_constant(node->in[2])) &&
           qy_is_float(node->out[0]->dtype) && qy_value_count(node->in[0]) > 0 &&
           qy_value_count(node->out[0]) > 0;
}

bool qy_lower_layer(qy_lowering *l, qy_node *node) {
    if (!is_layer(node)) return false;
    layer a = describe(node, l->config->samples);
    a.weight = qy_weight_create(l, node);
    qy_conv *conv = a.weight ? plan(l, &a, a.transposed ? QY_CONV_X : QY_CONV_Y) : NULL;
    if (!conv) return true;
    const qy_slot output = qy_slot_for(l, node->out[0]);
    emit_output(l, &a, conv, output);
    qy_define(l, node->out[0], a.layout, output, true);
    if (l->config->train) qy_tape(l, lower_grad, qy_program_keep(l->program, &a, sizeof a));
    if (!l->config->train && l->config->plan) qy_emit_tap(l, node, a.layout);
    qy_finish(l, node->out[0], node->in[2]);
    return true;
}
