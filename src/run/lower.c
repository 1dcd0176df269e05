// Walks the part of the graph that a run needs, forwards and then backwards.
#include "run/lowering.h"

static bool (*const ways[])(qy_lowering *, qy_node *) = {
    qy_lower_layer,  qy_lower_fused, qy_lower_matmul,    qy_lower_pool,
    qy_lower_lookup, qy_lower_view,  qy_lower_reference,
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

static void lower_forward(qy_lowering *l) {
    const qy_run_config *config = l->config;
    const size_t groups = config->plan ? config->plan->groups.count : 0;
    if (groups)
        QY_EMIT(l->program, CLEAR_TRACES, &groups,
                QY_MIRROR(l->program, l->run->traces, groups, QY_WRITTEN));
    for (int i = 0; i < n_from(config); i++) {
        const qy_value *value = from_value(config, i);
        const qy_slot slot = qy_slot_for(l, value);
        l->run->inputs[i] = qy_slot_expose(l->program, slot, QY_INPUT);
        qy_define(l, value, QY_ROW_MAJOR, slot, config->input_grads);
        qy_held(l, value)->stays = true;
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
}

// Gives each output, and its gradient, to the loss or else to the host.
static void lower_outputs(qy_lowering *l, qy_slot *outputs, qy_slot *grads) {
    const qy_run_hooks *hooks = &l->config->hooks;
    const bool travel = !l->config->callers_outputs;
    for (int i = 0; i < n_to(l->config); i++) {
        const qy_value *value = to_value(l->config, i);
        outputs[i] = qy_fetch_samples(l, value);
        if (!hooks->loss)
            l->run->outputs[i] = qy_slot_expose(l->program, outputs[i], travel ? QY_RETURNED : 0);
        if (!qy_held(l, value)->needs_grad) continue;
        grads[i] = qy_slot_for(l, value);
        if (!hooks->loss)
            l->run->output_grads[i] = qy_slot_expose(l->program, grads[i], travel ? QY_FED : 0);
    }
    if (hooks->loss && l->program->status == QY_OK)
        hooks->loss(hooks->context, l->program, outputs, grads);
}

// The gradients of weights are large, so their first term overwrites them.
static void lower_backward(qy_lowering *l, const qy_slot *grads) {
    for (int i = 0; i < l->run->parameters.count; i++) {
        const qy_parameter *parameter = &l->run->parameters.at[i];
        if (parameter->role != QY_WEIGHT)
            qy_emit_clear(l, qy_held(l, parameter->value)->parameter_grad,
                          qy_value_count(parameter->value) * sizeof(float));
    }
    for (int i = 0; i < n_to(l->config); i++)
        qy_add_grad(l, to_value(l->config, i), QY_ROW_MAJOR, grads[i]);
    for (int i = l->tape.count - 1; i >= 0 && l->program->status == QY_OK; i--) {
        l->program->node = l->tape.at[i].node;
        l->tape.at[i].lower(l, l->tape.at[i].state);
    }
    l->program->node = NULL;
    for (int i = 0; l->config->input_grads && i < n_from(l->config); i++) {
        const qy_value *value = from_value(l->config, i);
        const qy_slot grad = qy_take_grad(l, value, QY_ROW_MAJOR);
        if (!grad) continue;
        // The slot may be another array's mirror already.
        const qy_planes once = {1, 1, qy_held_count(l, value) * sizeof(float)};
        const qy_slot copy = qy_slot_for(l, value);
        QY_EMIT(l->program, REPEAT, &once, copy, grad);
        l->run->input_grads[i] = qy_slot_expose(l->program, copy, QY_RETURNED);
    }
}

static qy_status lower(qy_lowering *l, qy_error *err) {
    qy_run *run = l->run;
    const qy_run_config *config = l->config;
    qy_slot *outputs, *grads;
    QY_NEW(l->slots_of, l->scratch, config->graph->values.count, err);
    QY_NEW(l->pending, l->scratch, config->graph->nodes.count, err);
    QY_NEW(outputs, l->scratch, n_to(config), err);
    QY_NEW(grads, l->scratch, n_to(config), err);
    QY_NEW(run->inputs, &run->arena, n_from(config), err);
    QY_NEW(run->input_grads, &run->arena, n_from(config), err);
    QY_NEW(run->outputs, &run->arena, n_to(config), err);
    QY_NEW(run->output_grads, &run->arena, n_to(config), err);
    QY_TRY(mark_needed(l, err));
    lower_forward(l);
    lower_outputs(l, outputs, grads);
    run->forward_end = l->program->drafts.count;
    if (config->train) lower_backward(l, grads);
    run->backward_end = l->program->drafts.count;
    if (config->hooks.update && l->program->status == QY_OK)
        config->hooks.update(config->hooks.context, l->program, run);
    return qy_program_place(l->program);
}

qy_status qy_lower(qy_run *run, qy_error *err) {
    run->program = qy_program_make(&run->device, err);
    qy_arena scratch = qy_arena_make(run->arena.allocator);
    qy_lowering l = {run, &run->config, &run->program, .scratch = &scratch};
    const qy_status status = run->program.status == QY_OK ? lower(&l, err) : run->program.status;
    qy_arena_destroy(&scratch);
    return status;
}
