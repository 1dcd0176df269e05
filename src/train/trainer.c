#include "train/trainer.h"

#include <string.h>

#include "ptq/lsq.h"
#include "ptq/rates.h"
#include "ptq/weights.h"

#define RANGE_RATE 0.05f
#define CHASING_RATE 0.005f // at least, where tensors may move far: at a user's rate, or live
#define SCALE_RATE 0.01f    // the outermost codes then move as fast as a weight does

static void destroy_arena(void *arena) { qy_arena_destroy(arena); }

qy_status qy_trainer_create(qy_fit *fit, qy_arena *arena, qy_trainer **out, qy_error *err) {
    qy_plan *plan = fit->plan;
    qy_trainer *t;
    QY_NEW(t, arena, 1, err);
    t->fit = fit;
    fit->original = NULL;
    t->total = fit->job.options.steps;
    t->lowered = qy_arena_make(arena->allocator);
    QY_TRY(qy_arena_defer(arena, destroy_arena, &t->lowered, err));
    QY_TRY(
        qy_store_add(&t->state, arena, (qy_span){"run", {"step"}, &t->step, sizeof t->step}, err));
    QY_TRY(qy_optimizer_create(fit, arena, &t->state, &t->optimizer, err));
    QY_NEW(t->range_moments, arena, 4 * plan->groups.count, err);
    for (int i = 0; i < plan->groups.count; i++) {
        const qy_span span = {"range_moments", fit->keys.groups[i], t->range_moments + 4 * i,
                              4 * sizeof(float)};
        QY_TRY(qy_store_add(&t->state, arena, span, err));
    }
    QY_NEW(t->scale_moments, arena, plan->encodings.count, err);
    int64_t channels = 0;
    for (int i = 0; i < plan->encodings.count; i++) {
        qy_encoding *e = &plan->encodings.at[i];
        channels = QY_MAX(channels, e->channels);
        QY_TRY(qy_store_floats(&t->state, arena, "amax_moments",
                               fit->keys.parameters[e->layer->in[1]->id], 2 * e->n_scales,
                               &t->scale_moments[i], err));
        if (fit->job.options.ranges != QY_RANGES_EMA) qy_pin_scales(plan, e);
    }
    QY_NEW(t->gains, arena, 2 * channels, err);
    *out = t;
    return QY_OK;
}

qy_status qy_trainer_copy(const qy_trainer *from, qy_fit *fit, qy_arena *arena, qy_trainer **out,
                          qy_error *err) {
    QY_TRY(qy_trainer_create(fit, arena, out, err));
    qy_store_copy(&from->state, &(*out)->state);
    (*out)->ranges_held = from->ranges_held;
    (*out)->norms_held = from->norms_held;
    return QY_OK;
}

qy_status qy_trainer_lower(qy_trainer *t, int batch, const qy_judged *results, qy_error *err) {
    const qy_fit *fit = t->fit;
    qy_arena_destroy(&t->lowered);
    t->batch = 0;
    qy_run_config config = qy_fit_config(fit, batch);
    config.train = true;
    config.fixed_scales = fit->job.options.ranges != QY_RANGES_LEARN;
    if (fit->job.ranks.count > 1)
        config.peers = (qy_peers){fit->job.ranks.sum_doubles, fit->job.ranks.context};
    config.to = results ? results->values.at : NULL;
    config.n_to = results ? results->values.count : 0;
    QY_TRY(qy_run_open(&config, &t->lowered, &t->run, err));
    QY_TRY(qy_findings_create(fit, t->run, &t->lowered, &t->findings, err));
    t->batch = batch;
    return QY_OK;
}

qy_status qy_trainer_forward(qy_trainer *t, qy_error *err) {
    const bool live = t->fit->job.options.norm == QY_NORM_TRAIN && !t->norms_held;
    return qy_run_forward(t->run, &(qy_forward_options){.live_norm = live}, err);
}

static double elapsed(const qy_trainer *t) {
    return t->total ? fmin((double)t->step / (double)t->total, 1) : 0;
}

static double pace(const qy_trainer *t) {
    const int64_t warm_up = t->total / 20;
    const double warmth = fmin((double)(t->step + 1) / (double)(warm_up + 1), 1);
    return warmth * (1 + cos(M_PI * elapsed(t))) / 2;
}

double qy_trainer_rate(const qy_trainer *trainer) {
    return trainer->optimizer.rate * pace(trainer);
}

static void learn_ranges(qy_trainer *t) {
    const qy_fit *fit = t->fit;
    const qy_adam adam = qy_adam_at(t->step);
    const float rate = t->optimizer.rate > 0 ? (float)pace(t) : 0;
    const bool chases = fit->job.options.has_rate || fit->job.options.norm == QY_NORM_TRAIN;
    const float least = chases ? CHASING_RATE : 0;
    for (int i = 0; i < fit->plan->groups.count; i++) {
        qy_group *group = &fit->plan->groups.at[i];
        if (!qy_range_can_learn(fit, group)) continue;
        // A narrow range has far to go, and a wide one is near its best already.
        const float own = RANGE_RATE * powf(qy_coarseness(group->format.bits), 1.5f);
        qy_learn_range(group, &t->findings.groups[i], adam, rate * fmaxf(own, least),
                       t->range_moments + 4 * i);
    }
    for (int i = 0; i < fit->plan->encodings.count; i++) {
        qy_encoding *e = &fit->plan->encodings.at[i];
        if (!t->findings.scale_grads[i]) continue;
        const float own = SCALE_RATE / (float)e->format.hi;
        qy_learn_scales(e, t->findings.scale_grads[i], adam, rate * fmaxf(own, least),
                        t->scale_moments[i]);
    }
}

void qy_trainer_refresh(qy_trainer *t) {
    const qy_fit *fit = t->fit;
    for (int i = 0; i < fit->plan->encodings.count; i++)
        qy_follow_gains(&fit->plan->encodings.at[i], t->gains);
    qy_run_refresh(t->run);
}

void qy_trainer_update(qy_trainer *t) {
    const qy_fit *fit = t->fit;
    qy_findings_gather(fit, t->run, &t->findings);
    const double damping = qy_uses(fit, QY_DAMPING) ? elapsed(t) : 0;
    int count;
    const qy_parameter *parameters = qy_run_parameters(t->run, &count);
    for (int i = 0; i < count; i++)
        qy_optimizer_step(&t->optimizer, &parameters[i], t->step, pace(t), damping);

    const qy_range_mode ranges = t->ranges_held ? QY_RANGES_FIXED : fit->job.options.ranges;
    if (ranges == QY_RANGES_LEARN) learn_ranges(t);
    for (int i = 0; ranges == QY_RANGES_EMA && i < fit->plan->groups.count; i++)
        qy_average_range(&fit->plan->groups.at[i], &t->findings.groups[i]);
    qy_trainer_refresh(t);
    t->step++;
}

qy_status qy_trainer_predict(qy_trainer *t, const void *const *inputs, int samples,
                             const void **outputs, qy_error *err) {
    if (samples < 1) return qy_fail(err, QY_INVALID_DATA, "the batch is empty");
    const qy_fit *fit = t->fit;
    if (t->batch != samples) QY_TRY(qy_trainer_lower(t, samples, NULL, err));
    for (int i = 0; i < fit->graph->inputs.count; i++)
        memcpy(qy_run_input(t->run, i), inputs[i],
               (size_t)samples * qy_sample_size(fit->graph->inputs.at[i].value));
    QY_TRY(qy_trainer_forward(t, err));
    for (int i = 0; i < fit->graph->outputs.count; i++) outputs[i] = qy_run_output(t->run, i);
    return QY_OK;
}

qy_status qy_trainer_backward(qy_trainer *t, const float *const *output_grads, qy_error *err) {
    const qy_fit *fit = t->fit;
    for (int i = 0; i < fit->graph->outputs.count; i++) {
        float *grad = qy_run_output_grad(t->run, i);
        const size_t count = (size_t)t->batch * qy_value_count(fit->graph->outputs.at[i].value);
        for (size_t k = 0; grad && k < count; k++) {
            grad[k] = output_grads[i] ? output_grads[i][k] : 0;
            if (!isfinite(grad[k]))
                return qy_fail(err, QY_INVALID_DATA,
                               "the gradient of output '%s' is not finite; check the loss",
                               fit->graph->outputs.at[i].name);
        }
    }
    return qy_run_backward(t->run, err);
}

void qy_trainer_hold_ranges(qy_trainer *t, bool held) {
    const qy_plan *plan = t->fit->plan;
    t->ranges_held = held;
    for (int i = 0; held && i < plan->encodings.count; i++)
        qy_pin_scales(plan, &plan->encodings.at[i]);
}
