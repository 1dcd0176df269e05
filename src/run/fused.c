// The tasks of a fused pass and of its gradient.
#include "run/fused.h"

#include "run/bytes.h"
#include "run/norm.h"

typedef struct {
    qy_fused fused;
    qy_fused_fake_quant pass;       // without its tensors and its rounding
    qy_slot x, addend;              // as before this pass, which may define x's value anew
    qy_slot terms[2];               // or else those two as bytes
    const qy_group *term_groups[2]; // of the bytes
    int samples;
    size_t scratch_size;   // of the kernel; a y that only the observer wants goes after that
    const qy_group *group; // NULL in a frozen model, and without rounding
    qy_group_trace *trace; // likewise
    bool learns;           // the group wants the gradients by its step
    qy_norm *norm;
    float *bias_grad; // where there is no BatchNorm to take care of it
    double *sums;
} pass_state;

// `operands` are x and the addend as floats, and then as bytes. Only one pair is there.
static qy_fused_fake_quant bind(const pass_state *s, void *const *operands) {
    qy_fused_fake_quant pass = s->pass;
    pass.x = operands[0];
    pass.addend = operands[1];
    for (int i = 0; i < 2 && s->terms[0]; i++)
        pass.terms[i] = (qy_byte_tensor){operands[2 + i], qy_group_rounding(s->term_groups[i])};
    if (s->group && !s->group->off)
        pass.rounding = qy_group_rounding(s->group);
    else if (!s->group && s->fused.rounds)
        pass.rounding = qy_rounding_to(s->fused.y->grid->qparams[0], &s->fused.y->grid->format);
    return pass;
}

// The observer must see the tensor before it is rounded, which takes a pass of its own.
static qy_extremes run_watched(const pass_state *s, qy_fused_fake_quant pass, float *y,
                               uint8_t *bytes, const qy_context *context) {
    if (!y) y = (float *)((uint8_t *)context->team.scratch + s->scratch_size);
    const qy_fused_fake_quant second = {pass.count, 1, y, .activation = QY_NO_ACTIVATION,
                                        .rounding = pass.rounding};
    pass.rounding.scale = 0;
    const qy_extremes found = context->kernels->pass(&pass, y, NULL, context->team);
    const qy_value *value = s->fused.y;
    const bool channels_last = s->fused.layout == QY_CHANNELS_LAST && value->shape.rank > 2;
    const qy_observation sight = {value, y, s->samples, channels_last, found.lo, found.hi};
    context->options.observer.see(context->options.observer.context, &sight);
    if (second.rounding.scale > 0) context->kernels->pass(&second, y, bytes, context->team);
    return found;
}

// The slots are y, the four operands, and y as bytes.
static qy_status run_forward(void *state, void *const *data, const qy_context *context) {
    const pass_state *s = state;
    const qy_fused_fake_quant pass = bind(s, data + 1);
    const qy_extremes found = s->fused.observed && context->options.observer.see
                                  ? run_watched(s, pass, data[0], data[5], context)
                                  : context->kernels->pass(&pass, data[0], data[5], context->team);
    if (s->fused.observed && s->trace) {
        s->trace->lo = QY_MIN(s->trace->lo, found.lo);
        s->trace->hi = QY_MAX(s->trace->hi, found.hi);
    }
    return QY_OK;
}

// The slots are dx, the two terms of dy, the four operands, and dx in bf16.
static qy_status run_backward(void *state, void *const *data, const qy_context *context) {
    const pass_state *s = state;
    const qy_fused_fake_quant pass = bind(s, data + 3);
    // A live BatchNorm takes dz from here, and completes the gradient.
    const bool is_final = !s->norm || !qy_norm_is_live(s->norm, context);
    qy_fused_fake_quant_grad grad = {
        .dx = is_final && data[7] ? (qy_grad_out){.bf16 = data[7]} : (qy_grad_out){data[0]},
        .dy = data[1],
        .more_dy = data[2],
        .sums = s->sums,
        .centre = s->norm ? s->norm->centre : NULL,
        .scale_grad = s->learns ? &s->trace->scale_grad : NULL,
        .zero_grad = s->learns ? &s->trace->zero_grad : NULL,
    };
    if (is_final) grad.factors = s->norm ? s->norm->grad_gain : s->fused.bf16_factors;
    context->kernels->pass_grad(&pass, &grad, context->team);
    for (size_t c = 0; s->bias_grad && c < pass.channels; c++) s->bias_grad[c] += s->sums[c];
    return QY_OK;
}

static const qy_task_kind forward_task = {"fused pass", run_forward, .in_place = true};
static const qy_task_kind backward_task = {"fused pass, gradient", run_backward, .in_place = true};

static void lower_grad(qy_lowering *l, void *state) {
    pass_state *s = state;
    const qy_fused *f = &s->fused;
    qy_slot *dy = qy_held(l, f->y)->grad;
    if (!dy[0]) return;
    const qy_slot bf16 =
        f->bf16_factors ? qy_slot_new(l->program, s->pass.count * sizeof(qy_bf16)) : QY_NO_SLOT;
    const qy_slot dx = !bf16 || s->norm ? qy_slot_for(l, f->y) : QY_NO_SLOT;
    qy_slot x = s->x, addend = QY_NO_SLOT;
    if (!s->terms[0]) {
        if (f->x != f->y) x = qy_recall(l, f->x, f->layout);
        if (f->addend) addend = qy_recall(l, f->addend, f->layout);
    }
    QY_EMIT(l->program, &backward_task, s, dx, dy[0], dy[1], x, addend, s->terms[0], s->terms[1],
            bf16);
    dy[0] = dy[1] = QY_NO_SLOT;
    if (s->norm) qy_lower_norm_grad(l, s->norm, x, dx, bf16);
    qy_add_grad(l, f->x, f->layout, bf16 ? bf16 : dx);
    if (f->addend) qy_add_grad(l, f->addend, f->layout, dx);
}

// A sum reads bytes if both of its terms have them.
static void attach_operands(qy_lowering *l, pass_state *s) {
    const qy_fused *f = &s->fused;
    if (f->addend && qy_held(l, f->x)->bytes[f->layout] &&
        qy_held(l, f->addend)->bytes[f->layout]) {
        const qy_value *terms[] = {f->x, f->addend};
        for (int i = 0; i < 2; i++) {
            s->term_groups[i] = qy_byte_group(l, terms[i]);
            s->terms[i] = qy_fetch_bytes(l, terms[i], f->layout);
        }
        return;
    }
    s->x = qy_fetch(l, f->x, f->layout);
    if (f->addend) s->addend = qy_fetch(l, f->addend, f->layout);
}

static void attach_group(const qy_lowering *l, pass_state *s) {
    const qy_value *y = s->fused.y;
    const int group = qy_group_of(l, y);
    if (group < 0) return;
    s->group = &l->config->plan->groups.at[group];
    s->trace = &l->out->traces[group];
    s->learns = !l->config->fixed_scales && !s->group->fixed && y->source == QY_SAMPLED;
}

static void attach_channels(qy_lowering *l, pass_state *s) {
    const qy_fused *f = &s->fused;
    if (f->norm) {
        s->norm = qy_lower_norm(l, f, s->x);
        if (!s->norm) return;
        s->pass.channels = s->norm->channels;
        s->pass.gain = s->norm->gain;
        s->pass.offset = s->norm->offset;
        s->sums = s->norm->sums;
    } else if (f->bias) {
        s->pass.channels = qy_value_count(f->bias);
        s->pass.offset = f->bias->data;
        s->bias_grad = qy_parameter_grad(l, f->bias, QY_BIAS);
        s->sums = qy_program_alloc(l->program, 2 * s->pass.channels, sizeof(double));
    } else if (f->bf16_factors) {
        const qy_shape *shape = &f->x->shape;
        s->pass.channels = shape->dim[f->layout == QY_CHANNELS_LAST ? 1 : shape->rank - 1];
    }
}

// Where y can be bytes, the pass writes whichever of the two forms some later task reads.
static void emit_forward(qy_lowering *l, pass_state *s, bool needs_grad) {
    const qy_fused *f = &s->fused;
    const size_t size = s->pass.count * sizeof(float);
    const bool has_bytes = f->rounds && qy_byte_group(l, f->y);
    const qy_slot y = has_bytes ? qy_slot_optional(l->program, size) : qy_slot_for(l, f->y);
    const qy_slot bytes = has_bytes ? qy_slot_optional(l->program, s->pass.count) : QY_NO_SLOT;
    s->scratch_size =
        QY_MAX(qy_fake_quant_scratch(s->pass.count, s->pass.channels, l->config->threads),
               qy_fake_quant_scratch(s->pass.count, 1, l->config->threads));
    qy_need_scratch(l->program, s->scratch_size + (has_bytes ? size : 0));
    QY_EMIT(l->program, &forward_task, s, y, s->x, s->addend, s->terms[0], s->terms[1], bytes);
    qy_define(l, f->y, f->layout, y, needs_grad);
    qy_held(l, f->y)->bytes[f->layout] = bytes;
}

void qy_emit_fused(qy_lowering *l, const qy_fused *f) {
    pass_state *s = qy_program_alloc(l->program, 1, sizeof *s);
    if (!s) return;
    s->fused = *f;
    s->pass = (qy_fused_fake_quant){qy_held_count(l, f->y), 1, .activation = f->activation};
    s->samples = f->y->source == QY_SAMPLED ? l->config->samples : 1;
    attach_operands(l, s);
    attach_channels(l, s);
    if (f->rounds) attach_group(l, s);
    const bool operands_need_grad =
        qy_held(l, f->x)->needs_grad || (f->addend && qy_held(l, f->addend)->needs_grad);
    emit_forward(l, s, operands_need_grad || s->learns || s->sums);
    if (qy_held(l, f->y)->needs_grad) qy_tape(l, lower_grad, s);
}
