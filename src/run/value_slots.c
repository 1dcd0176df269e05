// Which slots hold a value and its gradient, and the launches that only move or add them.
#include "run/lowering.h"

qy_slot qy_constant_slot(qy_program *program, const qy_value *value, qy_transfer transfer) {
    if (!value) return QY_NO_SLOT;
    const size_t size = qy_value_count(value) * qy_element_size(value->dtype);
    const void *elements = qy_elements(value, program->device->arena);
    if (!elements) qy_program_note(program, qy_no_memory(program->err));
    if (!value->data) qy_page_out(value);
    return qy_slot_mirror(program, elements, size, transfer);
}

static void page_out(void *context, const qy_node *node, void *const *arguments) {
    (void)node, (void)arguments;
    qy_page_out(context);
}

// Only a device that takes host calls works in the host's memory.
void qy_emit_page_out(qy_lowering *l, const qy_value *constant) {
    if (!constant || !constant->blob || constant->blob->kind == QY_IN_MEMORY) return;
    if (l->config->train && !l->config->fixed_parameters) return; // it is about to be updated
    const qy_device *device = l->program->device;
    const qy_host_call call = {page_out, (void *)constant};
    if (device->backend->supports(device, QY_KERNEL_HOST_CALL, &call))
        QY_EMIT(l->program, HOST_CALL, &call, QY_NO_SLOT);
}

qy_slot qy_groups_slot(qy_program *program, const qy_plan *plan, qy_transfer transfer) {
    return QY_MIRROR(program, plan->groups.at, plan->groups.count, transfer);
}

qy_slot qy_group_slot(qy_lowering *l, int group) {
    const qy_slot all =
        qy_groups_slot(l->program, l->config->plan, l->config->train ? QY_READ : QY_FED);
    return qy_slot_part(l->program, all, group * sizeof(qy_group), sizeof(qy_group));
}

qy_slot qy_trace_slot(qy_lowering *l, int group) {
    const qy_slot all = QY_MIRROR(l->program, l->run->traces, group + 1, QY_WRITTEN);
    return qy_slot_part(l->program, all, group * sizeof(qy_group_trace), sizeof(qy_group_trace));
}

qy_slot qy_switch_slot(qy_lowering *l, int index) {
    const qy_slot all = QY_MIRROR(l->program, l->run->quantized, index + 1, QY_FED);
    return qy_slot_part(l->program, all, index * sizeof(bool), sizeof(bool));
}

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
    const qy_planes s = {.planes = samples_of(l, value) * shape->dim[0],
                         .rows = from == QY_ROW_MAJOR ? channels : places,
                         .columns = from == QY_ROW_MAJOR ? places : channels,
                         .cell = 1};
    const qy_slot converted = qy_slot_for(l, value);
    QY_EMIT(l->program, TRANSPOSE, &s, converted, slot);
    return converted;
}

void qy_define(qy_lowering *l, const qy_value *value, qy_memory_format layout, qy_slot slot,
               bool needs_grad) {
    qy_value_slots *held = qy_held(l, value);
    held->data[layout] = slot;
    held->data[!layout] = QY_NO_SLOT;
    held->home = layout;
    held->viewed.value = NULL;
    held->stays = false;
    held->needs_grad = needs_grad && l->config->train && qy_is_float(value->dtype);
}

qy_slot qy_fetch(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    qy_value_slots *held = qy_held(l, value);
    if (!held->data[held->home] && value->source != QY_SAMPLED) {
        qy_define(l, value, QY_ROW_MAJOR, qy_constant_slot(l->program, value, QY_READ), false);
        qy_finish(l, value);
    }
    if (!held->data[layout])
        held->data[layout] = convert(l, value, held->data[held->home], held->home, layout);
    return held->data[layout];
}

qy_slot qy_fetch_samples(qy_lowering *l, const qy_value *value) {
    const qy_slot slot = qy_fetch(l, value, QY_ROW_MAJOR);
    if (value->source == QY_SAMPLED) return slot;
    const qy_planes s = {1, l->config->samples,
                         qy_value_count(value) * qy_element_size(value->dtype)};
    const qy_slot repeated = qy_slot_new(l->program, s.rows * s.columns);
    QY_EMIT(l->program, REPEAT, &s, repeated, slot);
    return repeated;
}

void qy_emit_clear(qy_lowering *l, qy_slot slot, size_t size) {
    QY_EMIT(l->program, CLEAR, &size, slot);
}

static void merge_terms(qy_lowering *l, const qy_value *value) {
    qy_slot *terms = qy_held(l, value)->grad;
    if (!terms[1]) return;
    const size_t count = qy_held_count(l, value);
    const qy_slot sum = qy_slot_for(l, value);
    QY_EMIT(l->program, SUM, &count, sum, terms[1], terms[0]);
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
    QY_PUSH(l->run->parameters, &l->run->arena, l->program->err, parameter);
    return QY_OK;
}

qy_slot qy_parameter_grad(qy_lowering *l, qy_value *value, qy_role role) {
    if (!value || !l->config->train || l->config->fixed_parameters) return QY_NO_SLOT;
    qy_slot *slot = &qy_held(l, value)->parameter_grad;
    if (!*slot) {
        *slot = qy_slot_for(l, value);
        // With an update on the device, the host has no use for it.
        float *grad = qy_slot_expose(l->program, *slot, l->config->hooks.update ? 0 : QY_WRITTEN);
        qy_program_note(l->program, push_parameter(l, (qy_parameter){value, role, grad}));
    }
    return *slot;
}
