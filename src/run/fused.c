// The launches of a fused pass and of its gradient.
#include "run/fused.h"

#include "run/bytes.h"
#include "run/norm.h"
#include "run/weight.h"

// The slots of qy_fake_quant_operands.
typedef struct {
    qy_slot x, addend, x_bytes, addend_bytes, x_group, addend_group, gain, offset, group, quantized,
        other, remainders;
} operands;

#define OPERANDS(in)                                                                               \
    (in).x, (in).addend, (in).x_bytes, (in).addend_bytes, (in).x_group, (in).addend_group,         \
        (in).gain, (in).offset, (in).group, (in).quantized, (in).other, (in).remainders

typedef struct {
    qy_fused fused;
    qy_fake_quant_descriptor descriptor;
    operands in; // as before this pass, which may define x's value anew
    qy_slot trace;
    bool learns; // the group wants the gradients by its scale and zero point
    qy_norm norm;
    qy_slot bias_grad, gain_grad; // where there is no BatchNorm to take care of them
    qy_slot sums;
} fused_pass;

static operands recall_operands(qy_lowering *l, const fused_pass *s) {
    const qy_fused *f = &s->fused;
    operands in = s->in;
    if (in.remainders)
        return (operands){
            .group = in.group, .quantized = in.quantized, .remainders = in.remainders};
    if (in.x && f->x != f->y) in.x = qy_recall(l, f->x, f->layout);
    if (in.addend) in.addend = qy_recall(l, f->addend, f->layout);
    if (in.other) in.other = qy_recall(l, f->other, f->layout);
    return in;
}

static void lower_grad(qy_lowering *l, void *state) {
    const fused_pass *s = state;
    const qy_fused *f = &s->fused;
    qy_slot *dy = qy_held(l, f->y)->grad;
    if (!dy[0]) return;
    const qy_run_hooks *hooks = &l->config->hooks;
    if (hooks->gradient && f->observed && s->trace)
        hooks->gradient(hooks->context, l->program, f->y, qy_fetch(l, f->y, f->layout), dy);
    const size_t bf16_size = s->descriptor.count * sizeof(qy_bf16);
    const qy_slot bf16 = f->bf16_factors ? qy_slot_new(l->program, bf16_size) : QY_NO_SLOT;
    const qy_slot dx = !bf16 || f->norm ? qy_slot_for(l, f->y) : QY_NO_SLOT;
    const operands in = recall_operands(l, s);
    const qy_slot other_grad =
        f->other && qy_held(l, f->other)->needs_grad ? qy_slot_for(l, f->y) : QY_NO_SLOT;
    const qy_slot factors = f->norm    ? qy_norm_slot(l, &s->norm, QY_GRAD_GAIN)
                            : f->gamma ? in.gain
                                       : f->bf16_factors;
    const qy_slot centre = f->norm ? qy_norm_slot(l, &s->norm, QY_CENTRE) : QY_NO_SLOT;
    QY_EMIT(l->program, FAKE_QUANT_GRAD, &s->descriptor, dx, dy[0], dy[1], OPERANDS(in), bf16,
            factors, s->sums, centre, s->bias_grad, s->gain_grad, s->learns ? s->trace : QY_NO_SLOT,
            s->norm.live, other_grad);
    dy[0] = dy[1] = QY_NO_SLOT;
    if (f->norm) qy_lower_norm_grad(l, &s->norm, in.x, dx, bf16);
    qy_add_grad(l, f->x, f->layout, bf16 ? bf16 : dx);
    if (f->addend) qy_add_grad(l, f->addend, f->layout, dx);
    if (other_grad) qy_add_grad(l, f->other, f->layout, other_grad);
}

// A sum reads bytes if both of its terms have them.
static void attach_terms(qy_lowering *l, fused_pass *s) {
    const qy_fused *f = &s->fused;
    if (f->addend && qy_held(l, f->x)->bytes[f->layout] &&
        qy_held(l, f->addend)->bytes[f->layout]) {
        s->in.x_bytes = qy_fetch_bytes(l, f->x, f->layout);
        s->in.addend_bytes = qy_fetch_bytes(l, f->addend, f->layout);
        s->in.x_group = qy_group_slot(l, qy_group_of(l, f->x));
        s->in.addend_group = qy_group_slot(l, qy_group_of(l, f->addend));
        return;
    }
    s->in.x = qy_fetch(l, f->x, f->layout);
    if (f->addend) s->in.addend = qy_fetch(l, f->addend, f->layout);
    if (f->other) s->in.other = qy_fetch(l, f->other, f->layout);
}

// Only a run on codes is sure to round, and so to write them. They must also let floats go.
static bool leaves_remainders(const qy_lowering *l, const fused_pass *s) {
    const qy_fused *f = &s->fused;
    const bool only_clips = !f->norm && !f->prologue.kind && f->activation.kind == QY_ACT_CLIP;
    return only_clips && qy_runs_on_codes(l->config) && s->in.x && !qy_held(l, f->x)->stays;
}

static void attach_grid(qy_lowering *l, fused_pass *s) {
    const qy_value *y = s->fused.y;
    const int group = qy_group_of(l, y);
    if (group < 0) {
        s->descriptor.rounding = qy_rounding_to(y->grid->qparams[0], &y->grid->format);
        return;
    }
    s->in.group = qy_group_slot(l, group);
    s->in.quantized = qy_switch_slot(l, group);
    s->trace = qy_trace_slot(l, group);
    s->learns = !l->config->fixed_scales && !l->config->plan->groups.at[group].fixed &&
                y->source == QY_SAMPLED;
    if (leaves_remainders(l, s))
        s->in.remainders = qy_slot_optional(l->program, s->descriptor.count);
}

static void attach_gamma_and_beta(qy_lowering *l, fused_pass *s) {
    const qy_fused *f = &s->fused;
    s->in.gain = qy_constant_slot(l->program, f->gamma, QY_READ);
    s->in.offset = qy_constant_slot(l->program, f->beta, QY_READ);
    if (f->gamma && qy_trains(l, f->gamma)) s->gain_grad = qy_parameter_grad(l, f->gamma, QY_STATE);
    if (f->beta && qy_trains(l, f->beta)) s->bias_grad = qy_parameter_grad(l, f->beta, QY_STATE);
    if (s->gain_grad || s->bias_grad)
        s->sums = qy_slot_lasting(l->program, 2 * f->row * sizeof(double));
}

static void attach_channels(qy_lowering *l, fused_pass *s) {
    const qy_fused *f = &s->fused;
    size_t *channels = &s->descriptor.channels;
    if (f->norm) {
        s->norm = qy_lower_norm(l, f, s->in.x);
        *channels = s->norm.descriptor.channels;
        s->in.gain = qy_norm_slot(l, &s->norm, QY_GAIN);
        s->in.offset = qy_norm_slot(l, &s->norm, QY_OFFSET);
        s->sums = s->norm.sums;
    } else if (f->row) {
        *channels = f->row;
        attach_gamma_and_beta(l, s);
    } else if (f->bias) {
        *channels = qy_value_count(f->bias);
        s->in.offset = qy_fetch_bias(l, f->x->producer);
        s->bias_grad = qy_parameter_grad(l, f->bias, QY_BIAS);
        s->sums = qy_slot_lasting(l->program, 2 * *channels * sizeof(double));
    } else if (f->bf16_factors) {
        const qy_shape *shape = &f->x->shape;
        *channels = shape->dim[f->layout == QY_CHANNELS_LAST ? 1 : shape->rank - 1];
    }
}

// Where y can be bytes, the pass writes whichever of the two forms some later launch reads.
static void emit_forward(qy_lowering *l, const fused_pass *s, bool needs_grad) {
    const qy_fused *f = &s->fused;
    const qy_run_hooks *hooks = &l->config->hooks;
    const size_t count = s->descriptor.count;
    const bool has_bytes = f->rounds && qy_may_be_bytes(l, f->y);
    const bool watched = f->observed && s->trace && hooks->tensor;
    const qy_slot y =
        has_bytes ? qy_slot_optional(l->program, count * sizeof(float)) : qy_slot_for(l, f->y);
    const qy_slot bytes = has_bytes ? qy_slot_optional(l->program, count) : QY_NO_SLOT;
    const qy_slot extremes = watched ? qy_slot_new(l->program, sizeof(qy_range)) : QY_NO_SLOT;
    QY_EMIT(l->program, FAKE_QUANT, &s->descriptor, y, OPERANDS(s->in), bytes, extremes,
            f->observed ? s->trace : QY_NO_SLOT);
    qy_define(l, f->y, f->layout, y, needs_grad);
    qy_held(l, f->y)->bytes[f->layout] = bytes;
    if (!watched) return;
    const qy_observation seen = {f->y, y, extremes,
                                 f->y->source == QY_SAMPLED ? l->config->samples : 1,
                                 f->layout == QY_CHANNELS_LAST && f->y->shape.rank > 2};
    hooks->tensor(hooks->context, l->program, &seen);
}

void qy_emit_fused(qy_lowering *l, const qy_fused *f) {
    fused_pass s = {*f, {qy_held_count(l, f->y), 1, f->activation, .prologue = f->prologue}};
    attach_terms(l, &s);
    attach_channels(l, &s);
    if (f->rounds) attach_grid(l, &s);
    const bool operands_need_grad = qy_held(l, f->x)->needs_grad ||
                                    (f->addend && qy_held(l, f->addend)->needs_grad) ||
                                    (f->other && qy_held(l, f->other)->needs_grad);
    emit_forward(l, &s, operands_need_grad || s.learns || s.sums);
    if (qy_held(l, f->y)->needs_grad)
        qy_tape(l, lower_grad, qy_program_keep(l->program, &s, sizeof s));
}
