// The layer runs on code * scale / gain, so it knows nothing of the BatchNorm that will be folded
// into it, and that BatchNorm stays an ordinary one. The gain is not differentiated.
#include "run/weight.h"

#include <string.h>

#include "ops/ops.h"
#include "run/bytes.h"

static bool is_rounded(const qy_weight *w) { return w->encoding && !w->encoding->off; }

static qy_weight_grid grid_of(const qy_weight *w) {
    const qy_encoding *e = w->encoding;
    return (qy_weight_grid){w->value->data, e->gain,   e->scale,  e->channels,  e->row,
                            e->run,         e->blocks, e->period, e->format.lo, e->format.hi};
}

// The weight of the plain convolution whose input gradient a transposed one is.
static qy_shape swapped_shape(const qy_weight *w) {
    qy_shape shape = w->value->shape;
    shape.dim[0] = w->value->shape.dim[1] * w->swap_groups;
    shape.dim[1] = w->value->shape.dim[0] / w->swap_groups;
    return shape;
}

typedef struct {
    const qy_weight *weight;
    const qy_conv *conv;
    const float *factors; // see qy_unpack_weight_grad
    bool adds;            // another layer with this weight has begun its gradient
} packing;

static size_t size_of(const qy_weight *w) {
    return qy_whole_lines(qy_value_count(w->value) * sizeof(float));
}

// The scratch holds a copy of the weight, and then a swapped copy or the gradients by each run's
// scale.
static void *second_copy(const qy_weight *w, const qy_context *context) {
    return (uint8_t *)context->team.scratch + size_of(w);
}

// A channel with next to no gain is left as it is, but codes must be whole, so it gets a grid of
// its own. Returns that grid's scale.
static float round_alone(float *row, size_t count, float largest_code) {
    float largest = 0x1p-40f; // bf16 gradients are multiplied by the scale, and then divided
    for (size_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(row[i]));
    for (size_t i = 0; i < count; i++) row[i] = nearbyintf(row[i] / largest * largest_code);
    return largest / largest_code;
}

static void measure_codes(const qy_weight *w, const qy_weight_grid *grid, float *codes) {
    for (size_t c = 0; c < grid->channels; c++)
        w->code_sizes[c] = fabsf(grid->gain[c]) < QY_TINY_GAIN
                               ? round_alone(codes + c * grid->row, grid->row, grid->hi)
                               : grid->scale[c % grid->period] / grid->gain[c];
}

static qy_status run_pack(void *state, void *const *data, const qy_context *context) {
    const packing *p = state;
    const qy_weight *w = p->weight;
    const float *weight = w->value->data;
    if (is_rounded(w)) {
        qy_weight_grid grid = grid_of(w);
        grid.as_codes = p->conv->method->numbers != QY_CONV_FLOAT;
        context->kernels->round_weight(&grid, context->team.scratch, context->team);
        if (grid.as_codes) measure_codes(w, &grid, context->team.scratch);
        weight = context->team.scratch;
    }
    if (w->swap_groups) {
        qy_swap_transposed_weight(&w->value->shape, w->swap_groups, sizeof(float), weight,
                                  second_copy(w, context));
        weight = second_copy(w, context);
    }
    return p->conv->method->repack(p->conv, weight, data[0], context->err);
}

static void store_rounded_grad(const packing *p, const float *grad, const qy_context *context) {
    const qy_weight *w = p->weight;
    const qy_weight_grid grid = grid_of(w);
    float *run_grads = second_copy(w, context);
    const qy_weight_grad job = {grad, p->factors, w->grad, p->adds, run_grads};
    context->kernels->round_weight_grad(&grid, &job, context->team);
    // Run b of channel c has scale (c % period) * blocks + b, which is its index modulo this.
    const size_t n_scales = w->encoding->n_scales;
    for (size_t i = 0; i < grid.channels * grid.blocks; i++)
        w->scale_grads[i % n_scales] += run_grads[i];
}

static qy_status run_unpack(void *state, void *const *data, const qy_context *context) {
    const packing *p = state;
    const qy_weight *w = p->weight;
    float *grad = context->team.scratch;
    QY_TRY(p->conv->method->repack(p->conv, data[0],
                                   w->swap_groups ? second_copy(w, context) : grad, context->err));
    if (w->swap_groups) {
        const qy_shape shape = swapped_shape(w);
        qy_swap_transposed_weight(&shape, w->swap_groups, sizeof(float), second_copy(w, context),
                                  grad);
    }
    if (w->encoding) memset(w->scale_grads, 0, w->encoding->n_scales * sizeof(float));
    if (is_rounded(w)) {
        store_rounded_grad(p, grad, context);
    } else {
        const size_t count = qy_value_count(w->value);
        for (size_t i = 0; i < count; i++) w->grad[i] = grad[i] + (p->adds ? w->grad[i] : 0);
    }
    return QY_OK;
}

static const qy_task_kind pack_task = {"weight", run_pack};
static const qy_task_kind unpack_task = {"weight, gradient", run_unpack};

static qy_status use_encoding(qy_lowering *l, qy_weight *w, int index) {
    qy_encoding *encoding = &l->config->plan->encodings.at[index];
    QY_PUSH(l->out->encodings, l->program->arena, l->program->err, encoding);
    w->encoding = encoding;
    if (l->config->train)
        QY_NEW(w->scale_grads, l->program->arena, encoding->n_scales, l->program->err);
    l->out->scale_grads[index] = w->scale_grads;
    return QY_OK;
}

qy_weight *qy_weight_create(qy_lowering *l, const qy_node *layer) {
    qy_weight w = {.value = layer->in[1], .grad = qy_parameter_grad(l, layer->in[1], QY_WEIGHT)};
    if (layer->op == &qy_op_conv_transpose)
        w.swap_groups = ((const qy_window_attrs *)layer->attrs)->groups;
    const int encoding = l->config->plan ? l->config->plan->encoding_of[layer->id] : -1;
    if (encoding >= 0) qy_program_note(l->program, use_encoding(l, &w, encoding));
    qy_need_scratch(l->program, 2 * size_of(&w));
    return qy_program_keep(l->program, &w, sizeof w);
}

int qy_largest_code(const qy_weight *weight) {
    const qy_encoding *e = weight->encoding;
    if (!is_rounded(weight) || e->blocks > 1 || e->format.hi > INT8_MAX) return 0;
    return QY_MAX(-e->format.lo, e->format.hi);
}

qy_slot qy_pack_weight(qy_lowering *l, qy_weight *weight, const qy_conv *conv) {
    if (conv->method->numbers != QY_CONV_FLOAT && !weight->code_sizes) {
        weight->code_sizes =
            qy_program_alloc(l->program, weight->encoding->channels, sizeof(float));
        qy_assume_on(l, &weight->encoding->off);
    }
    const packing p = {weight, conv};
    l->program->on_refresh = !l->config->train;
    const qy_slot packed = qy_slot_new(l->program, conv->packed_size);
    QY_EMIT(l->program, &pack_task, qy_program_keep(l->program, &p, sizeof p), packed);
    l->program->on_refresh = false;
    return packed;
}

void qy_unpack_weight_grad(qy_lowering *l, qy_weight *weight, const qy_conv *conv, qy_slot packed,
                           const float *factors) {
    qy_value_slots *held = qy_held(l, weight->value);
    const packing p = {weight, conv, factors, held->grad_begun};
    held->grad_begun = true;
    QY_EMIT(l->program, &unpack_task, qy_program_keep(l->program, &p, sizeof p), packed);
}
