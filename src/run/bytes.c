// The tasks between floats and bytes. Most bytes need none, being written by the pass that rounds.
#include "run/bytes.h"

// A smaller tensor is not worth a task.
enum { LARGE = 1 << 20 };

typedef struct {
    const qy_group *group;
    size_t count;
} conversion;

qy_rounding qy_rounding_to(qy_qparams step, const qy_format *format) {
    return (qy_rounding){step.scale, (double)format->lo - step.zero,
                         (double)format->hi - step.zero};
}

static qy_status run_narrow(void *state, void *const *data, const qy_context *context) {
    const conversion *c = state;
    const qy_fused_fake_quant pass = {c->count, 1, data[1], .activation = QY_NO_ACTIVATION,
                                      .rounding = qy_group_rounding(c->group)};
    context->kernels->pass(&pass, NULL, data[0], context->team);
    return QY_OK;
}

static qy_status run_widen(void *state, void *const *data, const qy_context *context) {
    const conversion *c = state;
    context->kernels->widen(data[1], c->count, qy_group_rounding(c->group), data[0], context->team);
    return QY_OK;
}

static qy_status run_widen_to_bf16(void *state, void *const *data, const qy_context *context) {
    const conversion *c = state;
    context->kernels->widen_to_bf16(data[1], c->count, qy_group_rounding(c->group), data[0],
                                    context->team);
    return QY_OK;
}

static const qy_task_kind narrow_task = {"to bytes", run_narrow};
static const qy_task_kind widen_task = {"from bytes", run_widen};
static const qy_task_kind widen_to_bf16_task = {"from bytes", run_widen_to_bf16};

const qy_group *qy_byte_group(const qy_lowering *l, const qy_value *value) {
    const int index = qy_group_of(l, value);
    if (index < 0 || !l->config->train || l->config->only_f32 || value->source != QY_SAMPLED)
        return NULL;
    const qy_group *group = &l->config->plan->groups.at[index];
    return group->format.bits <= 8 && !group->off ? group : NULL;
}

static qy_status push_assumption(qy_lowering *l, const bool *off) {
    QY_TRY(l->program->status);
    QY_PUSH(l->out->assumed_on, l->program->arena, l->program->err, off);
    return QY_OK;
}

void qy_assume_on(qy_lowering *l, const bool *off) {
    qy_program_note(l->program, push_assumption(l, off));
}

static void emit(qy_lowering *l, const qy_task_kind *kind, const qy_value *value, qy_slot to,
                 qy_slot from) {
    const conversion c = {qy_byte_group(l, value), qy_held_count(l, value)};
    qy_need_scratch(l->program, qy_fake_quant_scratch(c.count, 1, l->config->threads));
    QY_EMIT(l->program, kind, qy_program_keep(l->program, &c, sizeof c), to, from);
}

static qy_slot *bytes_of(const qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    qy_value_slots *held = qy_held(l, value);
    return &held->bytes[qy_layouts_differ(&value->shape) ? layout : held->home];
}

qy_slot qy_fetch_bytes(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    qy_slot *bytes = bytes_of(l, value, layout);
    if (!*bytes) {
        *bytes = qy_slot_new(l->program, qy_held_count(l, value));
        emit(l, &narrow_task, value, *bytes, qy_fetch(l, value, layout));
    }
    qy_held(l, value)->bytes_in_use = true;
    qy_assume_on(l, &qy_byte_group(l, value)->off);
    return *bytes;
}

qy_slot qy_recall(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    const bool pays = qy_held(l, value)->bytes_in_use || qy_held_count(l, value) >= LARGE;
    if (!pays || !*bytes_of(l, value, layout)) return qy_fetch(l, value, layout);
    const qy_slot floats = qy_slot_for(l, value);
    emit(l, &widen_task, value, floats, qy_fetch_bytes(l, value, layout));
    return floats;
}

qy_slot qy_recall_bf16(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    const qy_slot codes = qy_slot_new(l->program, qy_held_count(l, value) * sizeof(qy_bf16));
    emit(l, &widen_to_bf16_task, value, codes, qy_fetch_bytes(l, value, layout));
    return codes;
}
