#include "train/trainer.h"

#include "ptq/lsq.h"
#include "ptq/rates.h"
#include "train/exchange.h"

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
    for (int i = 0; i < plan->encodings.count; i++) {
        qy_encoding *e = &plan->encodings.at[i];
        QY_TRY(qy_store_floats(&t->state, arena, "amax_moments",
                               fit->keys.parameters[e->layer->in[1]->id], 2 * e->n_scales,
                               &t->scale_moments[i], err));
        if (fit->job.options.ranges != QY_RANGES_EMA) qy_pin_scales(plan, e);
    }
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

static void emit_loss(void *context, qy_program *program, const qy_slot *outputs,
                      const qy_slot *grads) {
    const qy_trainer *t = context;
    qy_emit_loss(t->loss, program, outputs, grads);
    if (t->windows.length) qy_windows_attach(&t->windows, program, grads);
}

static void emit_lsq(qy_trainer *t, qy_program *program, const qy_run *run, qy_slot update) {
    const qy_plan *plan = t->fit->plan;
    const qy_fit_options *options = &t->fit->job.options;
    const float least = options->has_rate || options->norm == QY_NORM_TRAIN ? CHASING_RATE : 0;
    float *shares = qy_program_alloc(program, plan->groups.count, sizeof *shares);
    for (int i = 0; shares && i < plan->groups.count; i++) {
        // A narrow range has far to go, and a wide one is near its best already.
        const float own = RANGE_RATE * powf(qy_coarseness(plan->groups.at[i].format.bits), 1.5f);
        if (qy_range_can_learn(plan, &plan->groups.at[i])) shares[i] = fmaxf(own, least);
    }
    qy_emit_range_update(program, QY_KERNEL_LEARN_RANGES, run, plan, shares, t->range_moments,
                         &t->update);
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_encoding *e = &plan->encodings.at[i];
        const qy_scales_descriptor d = {e->n_scales,
                                        fmaxf(SCALE_RATE / (float)e->format.hi, least)};
        if (!qy_run_scale_grads(run, i)) continue;
        QY_EMIT(program, LEARN_SCALES, &d, QY_MIRROR(program, e->amax, d.count, QY_UPDATED),
                QY_MIRROR(program, e->scale, d.count, QY_WRITTEN),
                QY_MIRROR(program, qy_run_scale_grads(run, i), d.count, 0),
                QY_MIRROR(program, t->scale_moments[i], 2 * d.count, QY_UPDATED), update);
    }
}

static void emit_update(void *context, qy_program *program, const qy_run *run) {
    qy_trainer *t = context;
    const qy_plan *plan = t->fit->plan;
    const qy_slot update = QY_MIRROR(program, &t->update, 1, QY_FED);
    qy_emit_all_reduce(program, t->fit, run);
    int count;
    const qy_parameter *parameters = qy_run_parameters(run, &count);
    for (int i = 0; i < count; i++)
        qy_emit_optimizer(&t->optimizer, program, &parameters[i], update);

    if (t->fit->job.options.ranges == QY_RANGES_LEARN) emit_lsq(t, program, run, update);
    if (t->fit->job.options.ranges == QY_RANGES_EMA)
        qy_emit_range_update(program, QY_KERNEL_AVERAGE_RANGES, run, plan, NULL, NULL, &t->update);
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_encoding *e = &plan->encodings.at[i];
        if (!e->norm || !qy_run_scale_grads(run, i)) continue;
        QY_MIRROR(program, e->amax, e->n_scales, QY_UPDATED);
        qy_emit_on_encoding(program, QY_KERNEL_FOLLOW_GAINS, plan, e);
    }
}

static qy_status lower(qy_trainer *t, int batch, const qy_loss *loss, qy_error *err) {
    const qy_job *job = &t->fit->job;
    qy_arena_destroy(&t->lowered);
    t->batch = 0;
    t->loss = loss;
    t->windows = (qy_windows){0};
    if (loss) QY_TRY(qy_windows_open(loss, &t->lowered, &t->windows, err));
    qy_run_config config = qy_fit_config(t->fit, batch);
    config.train = true;
    config.input_grads = t->windows.length > 0; // or an output of the state alone would have none
    config.callers_outputs = !loss;
    config.trains = t->optimizer.trains;
    config.fixed_scales = job->options.ranges != QY_RANGES_LEARN;
    if (job->options.norm == QY_NORM_TRAIN) config.ranks = job->ranks;
    config.hooks = (qy_run_hooks){.loss = loss ? emit_loss : NULL, emit_update, t};
    config.to = loss ? loss->results.values.at : NULL;
    config.n_to = loss ? loss->results.values.count : 0;
    QY_TRY(qy_run_open(&config, &t->lowered, &t->run, err));
    t->batch = batch;
    return QY_OK;
}

// Finds by bisection the largest batch below `too_many` that a step can be lowered for, or 0. The
// other ranks take no part in that.
static int largest_batch(qy_trainer *t, int too_many, const qy_loss *loss) {
    const qy_ranks ranks = t->fit->job.ranks;
    t->fit->job.ranks.count = 1;
    int fits = 0;
    while (fits + 1 < too_many) {
        qy_loss smaller = loss ? *loss : (qy_loss){0};
        smaller.batch = fits + (too_many - fits) / 2;
        qy_error ignored;
        if (lower(t, smaller.batch, loss ? &smaller : NULL, &ignored) == QY_OK)
            fits = smaller.batch;
        else
            too_many = smaller.batch;
        qy_arena_destroy(&t->lowered);
    }
    t->fit->job.ranks = ranks;
    t->batch = 0;
    t->loss = loss;
    return fits;
}

qy_status qy_trainer_lower(qy_trainer *t, int batch, const qy_loss *loss, qy_error *err) {
    const qy_job *job = &t->fit->job;
    QY_TRY(qy_trainer_sync(t, err));
    const qy_status status = lower(t, batch, loss, err);
    if (status != QY_OUT_OF_MEMORY || !job->options.backend) return status;
    const int most = largest_batch(t, batch, loss);
    if (most == 0) return status;
    // A tenth is left for what the driver takes once a step runs.
    const int64_t rows = qy_feed_rows_per_sample(job->feed) * QY_MAX(job->ranks.count, 1);
    return qy_fail(err, QY_OVER_LIMIT,
                   "a batch of %" PRId64 " does not fit in the GPU's memory; --batch %" PRId64
                   " would",
                   batch * rows, (most - most / 10) * rows);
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

static bool is_live(const qy_trainer *t) {
    return t->fit->job.options.norm == QY_NORM_TRAIN && !t->norms_held;
}

static void begin_update(qy_trainer *t) {
    t->update = (qy_update){
        .adam = qy_adam_at(t->step),
        .rate = (float)qy_trainer_rate(t),
        .damping = qy_uses(t->fit, QY_DAMPING) ? (float)elapsed(t) : 0,
        .moves_ranges = !t->ranges_held,
        .range_rate = t->optimizer.rate > 0 ? (float)pace(t) : 0,
    };
    t->step++;
}

qy_status qy_trainer_start_step(qy_trainer *t, qy_error *err) {
    begin_update(t);
    if (!t->windows.length) return qy_run_start_step(t->run, is_live(t), err);
    QY_TRY(qy_run_forward(t->run, is_live(t), err));
    QY_TRY(qy_windows_backpropagate(&t->windows, t->run, err));
    QY_TRY(qy_run_backward(t->run, err));
    return qy_run_update(t->run, err);
}

void qy_trainer_refresh(qy_trainer *t) {
    const qy_plan *plan = t->fit->plan;
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_weight_layout layout = qy_encoding_layout(&plan->encodings.at[i]);
        const qy_weight_arrays arrays = qy_encoding_arrays(plan, &plan->encodings.at[i]);
        qy_follow_gains(&layout, &arrays);
    }
    qy_run_refresh(t->run);
}

qy_status qy_trainer_predict(qy_trainer *t, const void *const *inputs, int samples, qy_error *err) {
    if (samples < 1) return qy_fail(err, QY_INVALID_DATA, "the batch is empty");
    if (t->batch != samples) QY_TRY(qy_trainer_lower(t, samples, NULL, err));
    QY_TRY(qy_run_write_inputs(t->run, inputs, err));
    return qy_run_forward(t->run, is_live(t), err);
}

qy_status qy_trainer_update(qy_trainer *t, qy_error *err) {
    begin_update(t);
    return qy_run_update(t->run, err);
}

qy_status qy_trainer_sync(const qy_trainer *t, qy_error *err) {
    return t->batch ? qy_run_sync(t->run, err) : QY_OK;
}

bool qy_trainer_is_finite(const qy_trainer *t) {
    const qy_fit *fit = t->fit;
    float sum = 0;
    for (int i = 0; i < fit->plan->groups.count; i++)
        sum += 0 * powf(fit->plan->groups.at[i].qparams.scale, 2);
    // Squares, since a bias's scale is a product of two.
    for (qy_encoding *e = fit->plan->encodings.at; e != QY_END(fit->plan->encodings); e++) {
        qy_encoding_update(fit->plan, e);
        for (size_t i = 0; i < e->n_scales; i++) sum += 0 * (e->scale[i] * e->scale[i]);
        for (int64_t c = 0; c < e->channels; c++) sum += 0 * (e->gain[c] + e->bias[c]);
    }
    int count = 0;
    const qy_parameter *parameters = t->batch ? qy_run_parameters(t->run, &count) : NULL;
    for (int i = 0; i < count; i++) {
        const float *x = parameters[i].value->data;
        const size_t elements = qy_value_count(parameters[i].value);
#pragma omp simd reduction(+ : sum)
        for (size_t k = 0; k < elements; k++) sum += 0 * (x[k] * x[k]);
    }
    return sum == 0;
}

qy_status qy_trainer_hold_ranges(qy_trainer *t, bool held, qy_error *err) {
    const qy_plan *plan = t->fit->plan;
    t->ranges_held = held;
    if (!held) return QY_OK;
    QY_TRY(qy_trainer_sync(t, err));
    for (int i = 0; i < plan->encodings.count; i++) qy_pin_scales(plan, &plan->encodings.at[i]);
    if (t->batch) qy_run_refresh(t->run);
    return QY_OK;
}
