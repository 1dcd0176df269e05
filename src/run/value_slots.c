// Which slots hold a value and its gradient, and the tasks that only move or add them.
#include "run/lowering.h"

#include <string.h>

typedef struct {
    size_t planes, rows, columns;
} sizes;

static qy_status run_reorder(void *state, void *const *data, const qy_context *context) {
    const sizes *s = state;
    context->kernels->transpose(data[1], data[0], s->planes, s->rows, s->columns, context->team);
    return QY_OK;
}

static qy_status run_repeat(void *state, void *const *data, const qy_context *context) {
    (void)context;
    const sizes *s = state;
    for (size_t i = 0; i < s->rows; i++)
        memcpy((uint8_t *)data[0] + i * s->columns, data[1], s->columns);
    return QY_OK;
}

static qy_status run_clear(void *state, void *const *data, const qy_context *context) {
    (void)context;
    memset(data[0], 0, *(const size_t *)state);
    return QY_OK;
}

static qy_status run_sum(void *state, void *const *data, const qy_context *context) {
    const qy_fused_fake_quant pass = {.count = *(const size_t *)state,
                                      .channels = 1,
                                      .x = data[1],
                                      .addend = data[2],
                                      .activation = QY_NO_ACTIVATION};
    context->kernels->pass(&pass, data[0], NULL, context->team);
    return QY_OK;
}

static const qy_task_kind reorder_task = {"reorder", run_reorder};
static const qy_task_kind repeat_task = {"repeat", run_repeat};
static const qy_task_kind clear_task = {"clear", run_clear};
static const qy_task_kind sum_task = {"sum of gradients", run_sum, .in_place = true};

static size_t samples_of(const qy_lowering *l, const qy_value *value) {
    return value->source == QY_SAMPLED ? l->config->samples : 1;
}

size_t qy_held_count(const qy_lowering *l, const qy_value *value) {
    return samples_of(l, value) * qy_value_count(value);
}

qy_slot qy_slot_for(qy_lowering *l, const qy_value *value) {
    return qy_slot_new(l->program, qy_held_count(l, value) * qy_element_size(value->dtype));
}

bool qy_layouts_differ(const qy_shape *shape) {
    return shape->rank > 2 && shape->dim[1] > 1 && qy_shape_span(shape, 2, shape->rank) > 1;
}

static qy_slot convert(qy_lowering *l, const qy_value *value, qy_slot slot, qy_memory_format from,
                       qy_memory_format to) {
    const qy_shape *shape = &value->shape;
    if (!slot || from == to || !qy_layouts_differ(shape)) return slot;
    const size_t channels = shape->dim[1], places = qy_shape_span(shape, 2, shape->rank);
    const sizes s = {.planes = samples_of(l, value) * shape->dim[0],
                     .rows = from == QY_ROW_MAJOR ? channels : places,
                     .columns = from == QY_ROW_MAJOR ? places : channels};
    const qy_slot converted = qy_slot_for(l, value);
    QY_EMIT(l->program, &reorder_task, qy_program_keep(l->program, &s, sizeof s), converted, slot);
    return converted;
}

void qy_define(qy_lowering *l, const qy_value *value, qy_memory_format layout, qy_slot slot,
               bool needs_grad) {
    qy_value_slots *held = qy_held(l, value);
    held->data[layout] = slot;
    held->data[!layout] = QY_NO_SLOT;
    held->home = layout;
    held->needs_grad = needs_grad && l->config->train && qy_is_float(value->dtype);
}

qy_slot qy_fetch(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    qy_value_slots *held = qy_held(l, value);
    if (!held->data[held->home] && value->source != QY_SAMPLED) {
        qy_define(l, value, QY_ROW_MAJOR, qy_slot_borrow(l->program, value->data), false);
        qy_finish(l, value);
    }
    if (!held->data[layout])
        held->data[layout] = convert(l, value, held->data[held->home], held->home, layout);
    return held->data[layout];
}

qy_slot qy_fetch_samples(qy_lowering *l, const qy_value *value) {
    const qy_slot slot = qy_fetch(l, value, QY_ROW_MAJOR);
    if (value->source == QY_SAMPLED) return slot;
    const sizes s = {1, l->config->samples, qy_value_count(value) * qy_element_size(value->dtype)};
    const qy_slot repeated = qy_slot_new(l->program, s.rows * s.columns);
    QY_EMIT(l->program, &repeat_task, qy_program_keep(l->program, &s, sizeof s), repeated, slot);
    return repeated;
}

void qy_emit_clear(qy_lowering *l, qy_slot slot, size_t size) {
    QY_EMIT(l->program, &clear_task, qy_program_keep(l->program, &size, sizeof size), slot);
}

static void merge_terms(qy_lowering *l, const qy_value *value) {
    qy_slot *terms = qy_held(l, value)->grad;
    if (!terms[1]) return;
    const size_t count = qy_held_count(l, value);
    const qy_slot sum = qy_slot_for(l, value);
    qy_need_scratch(l->program, qy_fake_quant_scratch(count, 1, l->config->threads));
    QY_EMIT(l->program, &sum_task, qy_program_keep(l->program, &count, sizeof count), sum, terms[1],
            terms[0]);
    terms[0] = sum;
    terms[1] = QY_NO_SLOT;
}

// Two terms are left apart, since a pass's gradient adds them for nothing.
void qy_add_grad(qy_lowering *l, const qy_value *value, qy_memory_format layout, qy_slot term) {
    qy_value_slots *held = qy_held(l, value);
    if (!term || !held->needs_grad) return;
    merge_terms(l, value);
    held->grad[held->grad[0] ? 1 : 0] = convert(l, value, term, layout, held->home);
}

qy_slot qy_take_grad(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    qy_value_slots *held = qy_held(l, value);
    merge_terms(l, value);
    const qy_slot grad = held->grad[0];
    held->grad[0] = QY_NO_SLOT;
    return convert(l, value, grad, held->home, layout);
}

static qy_status push_parameter(qy_lowering *l, qy_parameter parameter) {
    QY_TRY(l->program->status);
    QY_PUSH(l->out->parameters, l->program->arena, l->program->err, parameter);
    return QY_OK;
}

float *qy_parameter_grad(qy_lowering *l, qy_value *value, qy_role role) {
    if (!value || !l->config->train) return NULL;
    qy_value_slots *held = qy_held(l, value);
    if (!held->parameter_grad) {
        held->parameter_grad = qy_program_alloc(l->program, qy_value_count(value), sizeof(float));
        qy_program_note(l->program,
                        push_parameter(l, (qy_parameter){value, role, held->parameter_grad}));
    }
    return held->parameter_grad;
}
