#include "train/optimizer.h"

#include "ptq/rates.h"

#define RATE_IN_STEPS 0.01

static const qy_encoding *encoding_of(const qy_plan *plan, const qy_node *node, int operand) {
    const qy_embedding *table = qy_table_of(plan, node);
    if (table) return table->encoding;
    const int index = plan->encoding_of[node->id];
    return operand == 1 && index >= 0 ? &plan->encodings.at[index] : NULL;
}

static float step_of(const qy_plan *plan, const qy_node *node, int operand) {
    if (qy_operand_role(node, operand) == QY_BIAS || qy_has_trait(node, QY_SUMS))
        return qy_bias_step(plan, node);
    const qy_value *measure = node->in[QY_MIN(operand, 1)]; // beta moves on gamma's scale
    const float size = qy_is_constant(measure) ? qy_root_mean_square(measure) : 1;
    return size * qy_coarseness(qy_node_bits(plan, node));
}

static qy_status add_slot(qy_fit *fit, qy_arena *arena, qy_store *state, qy_optimizer *o,
                          const qy_node *node, int operand, qy_error *err) {
    const qy_value *value = node->in[operand];
    if (!qy_is_constant(value) || o->slots[value->id].mean) return QY_OK;
    qy_moments *slot = &o->slots[value->id];
    const size_t count = qy_value_count(value);
    const qy_label label = fit->keys.parameters[value->id];
    QY_TRY(qy_store_floats(state, arena, "mean", label, count, &slot->mean, err));
    if (fit->job.options.optimizer == QY_OPTIMIZER_ADAMW)
        QY_TRY(qy_store_floats(state, arena, "square", label, count, &slot->square, err));
    QY_TRY(qy_store_floats(state, arena, "step_size", label, 1, &slot->step, err));

    slot->encoding = encoding_of(fit->plan, node, operand);
    *slot->step = step_of(fit->plan, node, operand);
    o->trains[value->id] |= !qy_is_layer(node) && node->op != &qy_op_batch_norm;
    return QY_OK;
}

// After the layers, so that a tied table moves in the steps of its output layer.
static qy_status add_other_slots(qy_fit *fit, qy_arena *arena, qy_store *state, qy_optimizer *o,
                                 qy_error *err) {
    for (const qy_node *node = fit->graph->first; node; node = node->next) {
        for (int i = 1; qy_has_trait(node, QY_NORMALIZES) && i < node->n_in; i++)
            QY_TRY(add_slot(fit, arena, state, o, node, i, err));
        if (!qy_is_lookup(node)) continue;
        QY_TRY(add_slot(fit, arena, state, o, node, 0, err));
        o->trains[node->in[0]->id] = true;
    }
    for (int i = 0; i < fit->plan->factors.count; i++) {
        const qy_value *x = fit->plan->factors.at[i];
        if (qy_is_source_parameter(&fit->keys, x))
            QY_TRY(add_slot(fit, arena, state, o, x->uses->node, x->uses->operand, err));
    }
    return QY_OK;
}

qy_status qy_optimizer_create(qy_fit *fit, qy_arena *arena, qy_store *state, qy_optimizer *out,
                              qy_error *err) {
    const qy_fit_options *options = &fit->job.options;
    *out = (qy_optimizer){.fit = fit, .rate = options->rate};
    if (!options->has_rate) {
        out->in_steps = options->optimizer == QY_OPTIMIZER_ADAMW;
        const bool narrow = qy_narrowest_bits(qy_rules_widths(fit->job.rules)) <= 4;
        out->rate = out->in_steps ? RATE_IN_STEPS : narrow ? 1e-2 : 1e-3;
    }
    QY_NEW(out->trains, arena, fit->graph->values.count, err);
    QY_NEW(out->slots, arena, fit->graph->values.count, err);
    for (const qy_node *node = fit->graph->first; node; node = node->next) {
        if (!qy_is_layer(node) && node->op != &qy_op_batch_norm) continue;
        QY_TRY(add_slot(fit, arena, state, out, node, 1, err));
        QY_TRY(add_slot(fit, arena, state, out, node, 2, err));
    }
    return add_other_slots(fit, arena, state, out, err);
}

void qy_emit_optimizer(const qy_optimizer *o, qy_program *program, const qy_parameter *parameter,
                       qy_slot update) {
    const qy_moments *m = &o->slots[parameter->value->id];
    if (!m->mean) return;
    qy_optimizer_descriptor d = {qy_value_count(parameter->value), o->in_steps,
                                 .decays = !o->in_steps && parameter->role == QY_WEIGHT};
    qy_slot gain = QY_NO_SLOT, scale = QY_NO_SLOT;
    if (o->in_steps && m->encoding) {
        const qy_encoding *e = m->encoding;
        d.layout = qy_encoding_layout(e);
        d.spare_bits = QY_MAX(e->format.bits - qy_node_bits(o->fit->plan, e->layer), 0);
        gain = QY_MIRROR(program, e->gain, e->channels, QY_READ);
        scale = QY_MIRROR(program, e->scale, e->n_scales, QY_READ);
    }
    QY_EMIT(program, OPTIMIZER, &d, qy_constant_slot(program, parameter->value, QY_UPDATED),
            QY_MIRROR(program, parameter->grad, d.count, 0),
            QY_MIRROR(program, m->mean, d.count, QY_UPDATED),
            QY_MIRROR(program, m->square, d.count, QY_UPDATED),
            QY_MIRROR(program, m->step, 1, QY_READ), gain, scale, update);
    const qy_plan *plan = o->fit->plan;
    const int group = plan->group_of[parameter->value->id];
    if (group < 0) return;
    const qy_slot groups = qy_groups_slot(program, plan, QY_UPDATED);
    QY_EMIT(program, FOLLOW_FACTOR, &d.count,
            qy_slot_part(program, groups, group * sizeof(qy_group), sizeof(qy_group)),
            qy_constant_slot(program, parameter->value, QY_UPDATED));
}
