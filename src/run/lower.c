// Walks the part of the graph that a run needs, forwards and then backwards.
#include "run/lowering.h"

static bool (*const ways[])(qy_lowering *, qy_node *) = {
    qy_lower_layer, qy_lower_fused, qy_lower_pool, qy_lower_view, qy_lower_reference,
};

static int n_from(const qy_run_config *c) { return c->n_from ? c->n_from : c->graph->inputs.count; }
static int n_to(const qy_run_config *c) { return c->n_to ? c->n_to : c->graph->outputs.count; }

static const qy_value *from_value(const qy_run_config *c, int index) {
    return c->n_from ? c->from[index] : c->graph->inputs.at[index].value;
}

static const qy_value *to_value(const qy_run_config *c, int index) {
    return c->n_to ? c->to[index] : c->graph->outputs.at[index].value;
}

static qy_status push_entry(qy_lowering *l, qy_tape_entry entry) {
    QY_TRY(l->program->status);
    QY_PUSH(l->tape, l->scratch, l->program->err, entry);
    return QY_OK;
}

void qy_tape(qy_lowering *l, void (*lower)(qy_lowering *, void *), void *state) {
    qy_program_note(l->program, push_entry(l, (qy_tape_entry){lower, state, l->program->node}));
}

static qy_status require(qy_lowering *l, const qy_value *value, qy_error *err) {
    if (value->source != QY_SAMPLED || qy_held(l, value)->given) return QY_OK;
    if (!value->producer)
        return qy_fail(err, QY_INVALID_ARGUMENT, "the part to run also needs the input '%s'",
                       value->name);
    l->pending[value->producer->id] = true;
    return QY_OK;
}

static qy_status mark_needed(qy_lowering *l, qy_error *err) {
    const qy_run_config *config = l->config;
    for (int i = 0; i < n_from(config); i++) qy_held(l, from_value(config, i))->given = true;
    for (int i = 0; i < n_to(config); i++) {
        qy_held(l, to_value(config, i))->wanted = true;
        QY_TRY(require(l, to_value(config, i), err));
    }
    for (const qy_node *node = config->graph->last; node; node = node->previous) {
        if (!l->pending[node->id]) continue;
        for (int i = 0; i < node->n_in; i++)
            if (node->in[i] && qy_operand_role(node, i) != QY_SHAPE_ONLY)
                QY_TRY(require(l, node->in[i], err));
    }
    return QY_OK;
}

// The caller reads and writes such a slot between passes, so it is not the pool's.
static qy_slot port_slot(qy_lowering *l, const qy_value *value) {
    const size_t size = qy_element_size(value->dtype);
    return qy_slot_borrow(l->program, qy_program_alloc(l->program, qy_held_count(l, value), size));
}

static void lower_forward(qy_lowering *l) {
    const qy_run_config *config = l->config;
    for (int i = 0; i < n_from(config); i++) {
        const qy_value *value = from_value(config, i);
        l->out->inputs[i].data = port_slot(l, value);
        qy_define(l, value, QY_ROW_MAJOR, l->out->inputs[i].data, false);
        qy_finish(l, value);
    }
    for (qy_node *node = config->graph->first; node; node = node->next) {
        if (l->program->status != QY_OK) return;
        if (!l->pending[node->id]) continue;
        l->pending[node->id] = false;
        l->program->node = node;
        for (size_t way = 0; !ways[way](l, node);) way++;
    }
    l->program->node = NULL;
    for (int i = 0; i < n_to(config); i++) {
        l->out->outputs[i].data = qy_fetch_samples(l, to_value(config, i));
        qy_slot_pin(l->program, l->out->outputs[i].data);
    }
}

// The gradients of weights are large, so their first term overwrites them.
static void lower_backward(qy_lowering *l) {
    for (int i = 0; i < l->out->parameters.count; i++) {
        const qy_parameter *parameter = &l->out->parameters.at[i];
        if (parameter->role == QY_WEIGHT) continue;
        qy_emit_clear(l, qy_slot_borrow(l->program, parameter->grad),
                      qy_value_count(parameter->value) * sizeof(float));
    }
    for (int i = 0; i < n_to(l->config); i++) {
        const qy_value *value = to_value(l->config, i);
        if (!qy_held(l, value)->needs_grad) continue;
        l->out->outputs[i].grad = port_slot(l, value);
        qy_add_grad(l, value, QY_ROW_MAJOR, l->out->outputs[i].grad);
    }
    for (int i = l->tape.count - 1; i >= 0 && l->program->status == QY_OK; i--) {
        l->program->node = l->tape.at[i].node;
        l->tape.at[i].lower(l, l->tape.at[i].state);
    }
}

static qy_status lower(qy_lowering *l, qy_arena *arena, qy_error *err) {
    const qy_run_config *config = l->config;
    QY_NEW(l->slots_of, l->scratch, config->graph->values.count, err);
    QY_NEW(l->pending, l->scratch, config->graph->nodes.count, err);
    QY_NEW(l->out->inputs, arena, n_from(config), err);
    QY_NEW(l->out->outputs, arena, n_to(config), err);
    if (config->plan) {
        QY_NEW(l->out->traces, arena, config->plan->groups.count, err);
        QY_NEW(l->out->scale_grads, arena, config->plan->encodings.count, err);
    }
    QY_TRY(mark_needed(l, err));
    lower_forward(l);
    l->out->n_forward = l->program->tasks.count;
    if (config->train) lower_backward(l);
    return qy_program_place(l->program);
}

qy_status qy_lower(const qy_run_config *config, qy_arena *arena, qy_lowered *out, qy_error *err) {
    *out = (qy_lowered){.program = qy_program_make(arena, err)};
    qy_arena scratch = qy_arena_make(arena->allocator);
    qy_lowering l = {config, out, &out->program, &scratch};
    const qy_status status = lower(&l, arena, err);
    qy_arena_destroy(&scratch);
    return status;
}
