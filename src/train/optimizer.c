#include "train/optimizer.h"

#include <omp.h>

#include "ptq/adam.h"
#include "ptq/rates.h"
#include "ptq/weights.h"

#define MOMENTUM 0.9f
#define WEIGHT_DECAY 0.01f // AdamW's, on weights, at an absolute rate
#define RATE_IN_STEPS 0.01
enum { PARALLEL_FROM = 1 << 14 };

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

// One update of a parameter, applied a stretch of its elements at a time.
typedef struct {
    const qy_moments *slot;
    float *x;
    const float *grad;
    qy_adam adam;
    float keep; // what weight decay leaves
} update;

static void descend(const update *u, size_t start, size_t count, float rate) {
    float *restrict x = u->x + start, *restrict mean = u->slot->mean + start;
    const float *restrict grad = u->grad + start;
    if (!u->slot->square) {
        for (size_t i = 0; i < count; i++) {
            mean[i] = MOMENTUM * mean[i] + grad[i] + 1e-30f; // never denormal
            x[i] -= rate * mean[i];
        }
        return;
    }
    float *restrict square = u->slot->square + start;
    const qy_adam adam = u->adam;
    const float keep = u->keep;
    for (size_t i = 0; i < count; i++)
        x[i] = keep * x[i] - rate * qy_adam_direction(adam, grad[i], mean + i, square + i);
}

static void damp(float *restrict x, size_t count, float step, qy_format format, float pull) {
    for (size_t i = 0; i < count; i++)
        x[i] += pull * (qy_nearest_weight(x[i], step, &format) - x[i]);
}

static void descend_in_steps(const qy_optimizer *o, const update *u, int64_t index, float rate,
                             float damping) {
    const qy_encoding *e = u->slot->encoding;
    const qy_weight_run run = qy_weight_run_at(e, index);
    const float step = qy_weight_step(e, run);
    if (step == 0) return;
    // Weights make up for the activations too, so they move as if they were as narrow as those.
    const float widened =
        ldexpf(fabsf(step), e->format.bits - qy_node_bits(o->fit->plan, e->layer));
    descend(u, run.start, run.count, rate * fminf(widened, 4 * *u->slot->step));
    if (damping > 0) damp(u->x + run.start, run.count, step, e->format, rate * damping);
}

static int threads_for(const qy_optimizer *o, size_t count) {
    const int asked = o->fit->job.options.threads;
    if (count < PARALLEL_FROM) return 1;
    return asked ? asked : omp_get_max_threads();
}

void qy_optimizer_step(const qy_optimizer *o, const qy_parameter *parameter, int64_t step,
                       double pace, double damping) {
    const qy_moments *slot = &o->slots[parameter->value->id];
    const float rate = (float)(o->rate * pace);
    if (!slot->mean || rate == 0) return;
    const bool decays = !o->in_steps && parameter->role == QY_WEIGHT;
    const update u = {slot, parameter->value->data, parameter->grad, qy_adam_at(step),
                      decays ? 1 - rate * WEIGHT_DECAY : 1};
    const size_t count = qy_value_count(parameter->value);

    if (o->in_steps && slot->encoding) {
#pragma omp parallel for num_threads(threads_for(o, count))
        for (int64_t i = 0; i < qy_weight_runs(slot->encoding); i++)
            descend_in_steps(o, &u, i, rate, (float)damping);
        return;
    }
#pragma omp parallel for num_threads(threads_for(o, count))
    for (size_t start = 0; start < count; start += 4096)
        descend(&u, start, QY_MIN(count - start, 4096), o->in_steps ? rate * *slot->step : rate);
}
