#include "train/optimizer.h"

#include "ptq/rates.h"

#define RATE_IN_STEPS 0.01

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

    const int encoding = fit->plan->encoding_of[node->id];
    if (operand == 1 && encoding >= 0) slot->encoding = &fit->plan->encodings.at[encoding];
    if (qy_operand_role(node, operand) == QY_BIAS)
        *slot->step = qy_bias_step(fit->plan, node);
    else // beta moves on gamma's scale
        *slot->step =
            qy_root_mean_square(node->in[1]) * qy_coarseness(qy_node_bits(fit->plan, node));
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
    QY_NEW(out->slots, arena, fit->graph->values.count, err);
    for (const qy_node *node = fit->graph->first; node; node = node->next) {
        if (!qy_is_layer(node) && node->op != &qy_op_batch_norm) continue;
        QY_TRY(add_slot(fit, arena, state, out, node, 1, err));
        QY_TRY(add_slot(fit, arena, state, out, node, 2, err));
    }
    return QY_OK;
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
        d.spare_bits = e->format.bits - qy_node_bits(o->fit->plan, e->layer);
        gain = QY_MIRROR(program, e->gain, e->channels, QY_READ);
        scale = QY_MIRROR(program, e->scale, e->n_scales, QY_READ);
    }
    QY_EMIT(program, OPTIMIZER, &d, qy_constant_slot(program, parameter->value, QY_UPDATED),
            QY_MIRROR(program, parameter->grad, d.count, 0),
            QY_MIRROR(program, m->mean, d.count, QY_UPDATED),
            QY_MIRROR(program, m->square, d.count, QY_UPDATED),
            QY_MIRROR(program, m->step, 1, QY_READ), gain, scale, update);
}
