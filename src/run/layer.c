// Lowers conv, transposed conv and linear layers with constant parameters, all as 2-D convolutions.
// The bias is left to the pass that follows, which gathers its gradient on the way.
//
// In training, a layer between two grids can run on the codes X and W, with x = s X and w = u W,
// where u is by output channel. Its output is then exact in int8, and for its gradients bf16 rounds
// nothing but g = u dy, once:
//
//     y = s u conv(X, W)        dx = conv'(g, W)        dw = s / u conv'(X, g)
#include "ops/ops.h"
#include "run/bytes.h"
#include "run/weight.h"

typedef struct {
    const qy_node *node;
    qy_memory_format layout;
    qy_conv_shape shape;
    bool transposed; // its input is the convolution's y, and its output the convolution's x
    qy_weight *weight;
    const qy_group *input_group;                // if the input can be had as bytes
    qy_conv *output, *weight_grad, *input_grad; // the last two where they are needed
    float *factors; // by output channel: s u in the forward pass, and s / u in the backward pass
} layer;

// One of a layer's three convolutions.
typedef struct {
    const layer *layer;
    const qy_conv *conv;
} conv_task;

// The slots are the convolution's x, w and y.
static qy_status run_conv(void *state, void *const *data, const qy_context *context) {
    const conv_task *task = state;
    const layer *a = task->layer;
    qy_conv_data arrays = {data[0], data[1], data[2], context->team.scratch, .factors = a->factors};
    if (task->conv->reads_bytes) {
        arrays.zero = a->input_group->qparams.zero - a->input_group->format.lo;
        arrays.scale = a->input_group->qparams.scale;
    }
    return task->conv->method->run(task->conv, &arrays, context->err);
}

static qy_status run_int8(void *state, void *const *data, const qy_context *context) {
    const layer *a = ((const conv_task *)state)->layer;
    for (int64_t c = 0; c < a->shape.out_channels; c++)
        a->factors[c] = a->input_group->qparams.scale * a->weight->code_sizes[c];
    return run_conv(state, data, context);
}

static qy_status run_bf16_weight_grad(void *state, void *const *data, const qy_context *context) {
    const layer *a = ((const conv_task *)state)->layer;
    for (int64_t c = 0; c < a->shape.out_channels; c++)
        a->factors[c] = a->input_group->qparams.scale / a->weight->code_sizes[c];
    return run_conv(state, data, context);
}

// By the numbers that the method computes with.
static const qy_task_kind output_tasks[] = {
    [QY_CONV_FLOAT] = {"conv", run_conv},
    [QY_CONV_INT8] = {"conv, int8", run_int8},
};
static const qy_task_kind input_grad_tasks[] = {
    [QY_CONV_FLOAT] = {"conv, input gradient", run_conv},
    [QY_CONV_BF16] = {"conv, input gradient, bf16", run_conv},
};
static const qy_task_kind weight_grad_tasks[] = {
    [QY_CONV_FLOAT] = {"conv, weight gradient", run_conv},
    [QY_CONV_BF16] = {"conv, weight gradient, bf16", run_bf16_weight_grad},
};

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

qy_conv_shape qy_window_shape(const qy_window_attrs *a, const qy_shape *x, const qy_shape *y,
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
        return (layer){node, QY_CHANNELS_LAST, qy_window_shape(node->attrs, in, out, samples)};
    return (layer){node, QY_CHANNELS_LAST, qy_window_shape(node->attrs, out, in, samples), true};
}

static qy_conv *plan(qy_lowering *l, const layer *a, qy_conv_goal goal, bool on_codes) {
    qy_program *program = l->program;
    // Fitting can spare the last bits; a model that is merely run should match other runtimes.
    const qy_conv wanted = {a->shape,
                            goal,
                            l->config->threads,
                            .loose = l->config->train || l->config->plan,
                            .has_bytes = a->input_group,
                            .largest_code = on_codes ? qy_largest_code(a->weight) : 0};
    qy_conv *conv = qy_program_keep(program, &wanted, sizeof wanted);
    if (!conv) return NULL;
    if (!qy_program_note(program,
                         qy_conv_plan(l->config->kernels, conv, program->arena, program->err)))
        return NULL;
    qy_need_scratch(program, conv->scratch_size);
    return conv;
}

static bool is_in(const qy_conv *conv, qy_conv_numbers numbers) {
    return conv && conv->method->numbers == numbers;
}

// Both are in bf16 or neither is, since they read one dy.
static void plan_grads(qy_lowering *l, layer *a) {
    const qy_conv_goal of_input = a->transposed ? QY_CONV_Y : QY_CONV_X;
    bool on_codes = is_in(a->output, QY_CONV_INT8);
    if (qy_held(l, a->node->in[0])->needs_grad) {
        a->input_grad = plan(l, a, of_input, on_codes);
        on_codes = is_in(a->input_grad, QY_CONV_BF16);
    }
    a->weight_grad = plan(l, a, QY_CONV_W, on_codes);
    if (is_in(a->input_grad, QY_CONV_BF16) && !is_in(a->weight_grad, QY_CONV_BF16))
        a->input_grad = plan(l, a, of_input, false);
}

// `in` and `out` are the layer's input and output, or their gradients.
static void emit(qy_lowering *l, const layer *a, const qy_task_kind *kinds, const qy_conv *conv,
                 qy_slot in, qy_slot weight, qy_slot out) {
    const conv_task task = {a, conv};
    QY_EMIT(l->program, &kinds[conv->method->numbers],
            qy_program_keep(l->program, &task, sizeof task), a->transposed ? out : in, weight,
            a->transposed ? in : out);
}

static void lower_output(qy_lowering *l, layer *a) {
    const qy_value *input = a->node->in[0], *output = a->node->out[0];
    if (is_in(a->output, QY_CONV_INT8))
        a->factors = qy_program_alloc(l->program, a->shape.out_channels, sizeof(float));
    const qy_slot w = qy_pack_weight(l, a->weight, a->output), y = qy_slot_for(l, output);
    const qy_slot x = a->output->reads_bytes ? qy_fetch_bytes(l, input, a->layout)
                                             : qy_fetch(l, input, a->layout);
    emit(l, a, output_tasks, a->output, x, w, y);
    qy_define(l, output, a->layout, y, true);
}

static void lower_weight_grad(qy_lowering *l, const layer *a, qy_slot dy) {
    const qy_value *input = a->node->in[0];
    const qy_conv *conv = a->weight_grad;
    const bool in_bf16 = is_in(conv, QY_CONV_BF16);
    const qy_slot x = in_bf16             ? qy_recall_bf16(l, input, a->layout)
                      : conv->reads_bytes ? qy_fetch_bytes(l, input, a->layout)
                                          : qy_recall(l, input, a->layout);
    const qy_slot dw = qy_slot_new(l->program, conv->packed_size);
    emit(l, a, weight_grad_tasks, conv, x, dw, dy);
    qy_unpack_weight_grad(l, a->weight, conv, dw, in_bf16 ? a->factors : NULL);
}

static void lower_input_grad(qy_lowering *l, const layer *a, qy_slot dy) {
    const qy_value *input = a->node->in[0];
    const qy_slot dx = qy_slot_for(l, input), w = qy_pack_weight(l, a->weight, a->input_grad);
    emit(l, a, input_grad_tasks, a->input_grad, dx, w, dy);
    qy_add_grad(l, input, a->layout, dx);
}

static void lower_grad(qy_lowering *l, void *state) {
    layer *a = state;
    const qy_slot dy = qy_take_grad(l, a->node->out[0], a->layout);
    if (!dy) return;
    lower_weight_grad(l, a, dy);
    if (a->input_grad) lower_input_grad(l, a, dy);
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
    layer *a = qy_program_alloc(l->program, 1, sizeof *a);
    if (!a) return true;
    *a = describe(node, l->config->samples);
    a->weight = qy_weight_create(l, node);
    if (!a->weight) return true;
    a->input_group = a->transposed ? NULL : qy_byte_group(l, node->in[0]);
    a->output = plan(l, a, a->transposed ? QY_CONV_X : QY_CONV_Y, a->input_group);
    if (!a->output) return true;
    lower_output(l, a);
    if (l->config->train) {
        plan_grads(l, a);
        qy_tape(l, lower_grad, a);
    } else if (l->config->plan) {
        qy_emit_layer_hook(l, node, a->layout);
    }
    qy_finish_layer(l, node, is_in(a->weight_grad, QY_CONV_BF16) ? a->weight->code_sizes : NULL);
    return true;
}
