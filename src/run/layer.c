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
    qy_weight weight;
    bool has_bytes;                                    // its input can be had as bytes
    qy_convolution *output, *weight_grad, *input_grad; // the last two where they are needed
    qy_slot factors; // by output channel: s u in the forward pass, and s / u in the backward pass
} layer;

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

static qy_convolution *plan(qy_lowering *l, const layer *a, qy_conv_goal goal, bool on_codes) {
    qy_program *program = l->program;
    // Fitting can spare the last bits; a model that is merely run should match other runtimes.
    const qy_convolution wanted = {
        a->shape, goal, .loose = l->config->train || l->config->plan || l->config->loose,
        .has_bytes = a->has_bytes, .largest_code = on_codes ? qy_largest_code(&a->weight) : 0};
    qy_convolution *conv = qy_program_keep(program, &wanted, sizeof wanted);
    if (!conv) return NULL;
    const qy_status status =
        program->device->backend->plan_conv(program->device, conv, program->err);
    return qy_program_note(program, status) ? conv : NULL;
}

static bool is_in(const qy_convolution *conv, qy_conv_numbers numbers) {
    return conv && conv->numbers == numbers;
}

// Both are in bf16 or neither is, since they read one dy.
static void plan_grads(qy_lowering *l, layer *a) {
    const qy_conv_goal of_input = a->transposed ? QY_CONV_Y : QY_CONV_X;
    bool on_codes = is_in(a->output, QY_CONV_INT8);
    if (qy_held(l, a->node->in[0])->needs_grad) {
        a->input_grad = plan(l, a, of_input, on_codes);
        on_codes = is_in(a->input_grad, QY_CONV_BF16);
    }
    if (!l->config->fixed_parameters) a->weight_grad = plan(l, a, QY_CONV_W, on_codes);
    if (is_in(a->input_grad, QY_CONV_BF16) && !is_in(a->weight_grad, QY_CONV_BF16))
        a->input_grad = plan(l, a, of_input, false);
}

// `in` and `out` are the layer's input and output, or their gradients.
static void emit(qy_lowering *l, const layer *a, qy_kernel_id kernel, const qy_convolution *conv,
                 qy_slot in, qy_slot weight, qy_slot out) {
    const qy_slot group =
        a->has_bytes ? qy_group_slot(l, qy_group_of(l, a->node->in[0])) : QY_NO_SLOT;
    const qy_slot slots[] = {a->transposed ? out : in, weight,    a->transposed ? in : out, group,
                             a->weight.code_sizes,     a->factors};
    qy_emit(l->program, kernel, conv, sizeof *conv, slots, QY_COUNT(slots));
}

static void lower_output(qy_lowering *l, layer *a) {
    const qy_value *input = a->node->in[0], *output = a->node->out[0];
    if (is_in(a->output, QY_CONV_INT8))
        a->factors = qy_slot_lasting(l->program, a->shape.out_channels * sizeof(float));
    const qy_slot w = qy_pack_weight(l, &a->weight, a->output), y = qy_slot_for(l, output);
    const qy_slot x = a->output->reads_bytes ? qy_fetch_bytes(l, input, a->layout)
                                             : qy_fetch(l, input, a->layout);
    emit(l, a, a->factors ? QY_KERNEL_CONV_INT8 : QY_KERNEL_CONV, a->output, x, w, y);
    qy_define(l, output, a->layout, y, true);
}

static bool runs_unpacked(const qy_lowering *l, const layer *a) {
    const size_t size = a->has_bytes && qy_largest_code(&a->weight) ? 1 : sizeof(float);
    return !qy_has_trait(a->node, QY_SLIDES) && !l->config->train &&
           !qy_may_stay_packed(l, qy_value_count(a->node->in[1]) * size);
}

static void lower_unpacked(qy_lowering *l, const layer *a) {
    const qy_slot x = qy_fetch(l, a->node->in[0], a->layout), y = qy_slot_for(l, a->node->out[0]);
    qy_emit_unpacked_linear(l, &a->weight, a->shape.images * a->shape.in[1], y, x);
    qy_define(l, a->node->out[0], a->layout, y, false);
}

static void lower_weight_grad(qy_lowering *l, layer *a, qy_slot dy) {
    const qy_value *input = a->node->in[0];
    const qy_convolution *conv = a->weight_grad;
    const bool in_bf16 = is_in(conv, QY_CONV_BF16);
    const qy_slot x = conv->reads_bytes ? qy_fetch_bytes(l, input, a->layout)
                      : in_bf16         ? qy_recall_bf16(l, input, a->layout)
                                        : qy_recall(l, input, a->layout);
    const qy_slot dw = qy_slot_new(l->program, conv->packed_size);
    emit(l, a, in_bf16 ? QY_KERNEL_CONV_WEIGHT_GRAD_BF16 : QY_KERNEL_CONV_WEIGHT_GRAD, conv, x, dw,
         dy);
    qy_unpack_weight_grad(l, &a->weight, conv, dw, in_bf16 ? a->factors : QY_NO_SLOT);
}

static void lower_input_grad(qy_lowering *l, layer *a, qy_slot dy) {
    const qy_value *input = a->node->in[0];
    const qy_slot dx = qy_slot_for(l, input), w = qy_pack_weight(l, &a->weight, a->input_grad);
    const bool in_bf16 = is_in(a->input_grad, QY_CONV_BF16);
    emit(l, a, in_bf16 ? QY_KERNEL_CONV_INPUT_GRAD_BF16 : QY_KERNEL_CONV_INPUT_GRAD, a->input_grad,
         dx, w, dy);
    qy_add_grad(l, input, a->layout, dx);
}

static void lower_grad(qy_lowering *l, void *state) {
    layer *a = state;
    const qy_slot dy = qy_take_grad(l, a->node->out[0], a->layout);
    if (!dy) return;
    const qy_run_hooks *hooks = &l->config->hooks;
    if (hooks->layer_gradient) hooks->layer_gradient(hooks->context, l->program, a->node, dy);
    if (a->weight_grad) lower_weight_grad(l, a, dy);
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
    a->weight = qy_lower_weight(l, node);
    a->has_bytes = !a->transposed && qy_may_be_bytes(l, node->in[0]);
    if (runs_unpacked(l, a)) {
        lower_unpacked(l, a);
    } else {
        a->output = plan(l, a, a->transposed ? QY_CONV_X : QY_CONV_Y, a->has_bytes);
        if (!a->output) return true;
        lower_output(l, a);
    }
    const qy_run_hooks *hooks = &l->config->hooks;
    if (hooks->layer && node->in[0]->source == QY_SAMPLED) {
        const qy_slot input = qy_fetch(l, node->in[0], a->layout);
        hooks->layer(hooks->context, l->program, node, input, qy_fetch(l, node->out[0], a->layout));
    }
    if (l->config->train) {
        plan_grads(l, a);
        qy_tape(l, lower_grad, a);
    }
    qy_finish_layer(l, node,
                    is_in(a->weight_grad, QY_CONV_BF16) ? a->weight.code_sizes : QY_NO_SLOT);
    return true;
}
