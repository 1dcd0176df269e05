// The training loop: steps, trials on the held-out samples, checkpoints, and the choice of what to
// keep. Everything that a later step depends on is in a checkpoint or follows from the step's
// number, so a resumed run ends in the same bytes as one that never stopped.
#include "train/train.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "ptq/fit_score.h"
#include "ptq/states.h"
#include "train/augment.h"
#include "train/exchange.h"
#include "train/resume.h"
#include "train/trainer.h"

enum { TRIALS = 8, CURVE_POINTS = 128, TIMED_STEPS = 1024, USUAL_CHECKPOINT_EVERY = 500 };
enum { REESTIMATE_FROM_STEPS = 100, SETTLING_BATCHES = 16, AVERAGED_BATCHES = 48 };
#define DIVERGED 1e4 // times the first loss

// Checkpoints hold this as run/summary and run/curve, so its layout is part of their format.
typedef struct {
    double first_loss, smooth_loss, best_demerit;
    int64_t best_step, n_points;
    qy_curve_point curve[CURVE_POINTS + TRIALS + 2];
} record;

typedef struct {
    qy_fit *fit;
    qy_trainer *trainer;
    qy_history *history;
    qy_schedule schedule;
    qy_batches held_out;
    qy_loss loss;
    qy_augmenter augmenter;
    qy_resumer resumer;
    record record;
    bool diverged;
    bool is_loaded; // the coming step's batch
    double step_ms[TIMED_STEPS];
    int64_t n_timed;
} loop;

static double now_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return 1e3 * (double)t.tv_sec + 1e-6 * (double)t.tv_nsec;
}

// True `times` times in a run, evenly spaced.
static bool is_due(const loop *l, int times) {
    return l->trainer->step % qy_ceil_div(l->schedule.steps, times) == 0;
}

static void add_point(loop *l, double held_out) {
    record *r = &l->record;
    if ((uint64_t)r->n_points >= QY_COUNT(r->curve)) { // the run has been extended
        r->n_points = QY_COUNT(r->curve) / 2;
        for (int64_t i = 0; i < r->n_points; i++) r->curve[i] = r->curve[2 * i];
    }
    const int64_t step = l->trainer->step;
    r->curve[r->n_points++] =
        (qy_curve_point){step, step ? r->smooth_loss : NAN, qy_trainer_rate(l->trainer), held_out};
}

// Completes a batch whose inputs are read. The teacher must see the float model's states first.
static qy_status load_targets(loop *l, const qy_batch *batch, qy_error *err) {
    const qy_trainer *t = l->trainer;
    QY_TRY(qy_loss_load(&l->loss, t->run, batch, err));
    return t->windows.length ? qy_windows_stream(&t->windows, t->run, err) : QY_OK;
}

static qy_status read_inputs(loop *l, const int64_t *samples, qy_error *err) {
    return qy_source_read(&l->fit->samples.source, samples, l->schedule.share,
                          qy_run_inputs(l->trainer->run), err);
}

static qy_status measure_held_out(loop *l, double *mean, qy_error *err) {
    qy_batches *held = &l->held_out;
    double total = 0;
    while (qy_next_batch(held, err)) {
        const qy_batch batch = {held->current, held->valid};
        QY_TRY(load_targets(l, &batch, err));
        QY_TRY(qy_run_forward(l->trainer->run, false, err));
        total += qy_loss_sum(&l->loss);
    }
    QY_TRY(held->status);
    *mean = qy_sum_over_ranks(&l->fit->job.ranks, total) / (double)held->count;
    return QY_OK;
}

// What the best step has least of: the held-out loss, unless the user has a metric. A metric that
// counts often ties, and the loss then decides.
static qy_status measure_demerit(loop *l, double *loss, double *demerit, qy_error *err) {
    const qy_job *job = &l->fit->job;
    QY_TRY(measure_held_out(l, loss, err));
    *demerit = *loss;
    if (!job->metric) return QY_OK;
    qy_score score = {0};
    QY_TRY(qy_trainer_sync(l->trainer, err));
    if (job->ranks.rank == 0) QY_TRY(qy_fit_score(l->fit, l->schedule.n_held, &score, err));
    const double value = qy_sum_over_ranks(&job->ranks, score.metric.value);
    *demerit = (job->metric->kind->lower_is_better ? value : -value) + 1e-9 * *loss / (1 + *loss);
    return QY_OK;
}

// The start is kept even with nothing held out, to fall back on if the loss diverges.
static qy_status hold_trial(loop *l, qy_error *err) {
    double held_out = NAN, demerit = NAN;
    if (l->schedule.n_held) QY_TRY(measure_demerit(l, &held_out, &demerit, err));
    add_point(l, held_out);
    if (l->trainer->step > 0 && !(demerit < l->record.best_demerit)) return QY_OK;
    l->record.best_demerit = demerit;
    l->record.best_step = l->trainer->step;
    QY_TRY(qy_trainer_sync(l->trainer, err));
    qy_store_save(&l->fit->fitted, l->resumer.best);
    return QY_OK;
}

static qy_status load_batch(loop *l, int64_t step, const int64_t **samples, qy_error *err) {
    qy_fit *fit = l->fit;
    const int share = l->schedule.share;
    *samples = qy_schedule_batch(&l->schedule, step);
    const qy_windows *windows = &l->trainer->windows;
    if (windows->length) *samples = qy_windows_choose(windows, *samples, l->schedule.n_train);
    QY_TRY(read_inputs(l, *samples, err));
    if (!windows->length && (step + 1) % (l->schedule.n_train / l->schedule.batch) != 0)
        qy_feed_expect(fit->job.feed, *samples + l->schedule.batch, share);
    for (int i = 0; l->augmenter.original && i < share; i++) {
        const int64_t drawn = step * l->schedule.batch + (int64_t)fit->job.ranks.rank * share + i;
        qy_augment(&l->augmenter, l->trainer->run, i,
                   qy_random_make(~fit->job.options.seed, (uint64_t)drawn));
    }
    return QY_OK;
}

static qy_status load_step(loop *l, qy_error *err) {
    qy_batch batch = {NULL, l->schedule.share, l->augmenter.original != NULL,
                      1.0 / l->schedule.batch};
    QY_TRY(load_batch(l, l->trainer->step, &batch.samples, err));
    QY_TRY(load_targets(l, &batch, err));
    return qy_run_send_inputs(l->trainer->run, err);
}

// The next batch is loaded while the device works, unless a trial needs the inputs before that
// step, or its states will come from the model that this one leaves.
static qy_status run_step(loop *l, qy_error *err) {
    qy_trainer *t = l->trainer;
    if (!l->is_loaded) QY_TRY(load_step(l, err));
    QY_TRY(qy_trainer_start_step(t, err));
    l->is_loaded = t->step < l->schedule.steps && !is_due(l, TRIALS) && !t->windows.length;
    if (l->is_loaded) QY_TRY(load_step(l, err));
    return qy_run_finish(t->run, err);
}

static qy_status take_step(loop *l, qy_error *err) {
    qy_trainer *t = l->trainer;
    record *r = &l->record;
    const double start = now_ms();
    QY_TRY(run_step(l, err));
    const double loss =
        qy_sum_over_ranks(&l->fit->job.ranks, qy_loss_sum(&l->loss)) / l->schedule.batch;
    if (t->step == 1) r->first_loss = r->smooth_loss = loss;
    r->smooth_loss += (loss - r->smooth_loss) / (double)QY_MIN(t->step, 20);
    l->diverged = !(r->smooth_loss <= DIVERGED * fmax(r->first_loss, 1));
    if (l->diverged) {
        t->step--; // that step does not count
    } else if (is_due(l, TRIALS) || t->step == l->schedule.steps) {
        QY_TRY(qy_trainer_sync(t, err));
        l->diverged = !qy_trainer_is_finite(t);
    }
    l->step_ms[l->n_timed++ % TIMED_STEPS] = now_ms() - start;
    return QY_OK;
}

static qy_status save(const loop *l, qy_error *err) {
    if (l->fit->job.options.checkpoint) QY_TRY(qy_trainer_sync(l->trainer, err));
    return qy_save_run(&l->resumer, &l->trainer->state, err);
}

static qy_status after_step(loop *l, qy_error *err) {
    const qy_job *job = &l->fit->job;
    const int64_t step = l->trainer->step, steps = l->schedule.steps;
    if (step < steps && is_due(l, TRIALS))
        QY_TRY(hold_trial(l, err));
    else if (step < steps && is_due(l, CURVE_POINTS))
        add_point(l, NAN);

    const qy_tick tick = {"training", step, steps, l->record.smooth_loss,
                          qy_trainer_rate(l->trainer)};
    const bool stop =
        qy_any_rank(&job->ranks, qy_progress_tick(&job->progress, &tick, err) != QY_OK);
    const int64_t every =
        job->options.checkpoint_every ? job->options.checkpoint_every : USUAL_CHECKPOINT_EVERY;
    if (stop || step == steps || step % every == 0) QY_TRY(save(l, err));
    if (!stop) return QY_OK;
    return qy_fail(err, QY_INTERRUPTED, "interrupted at step %" PRId64 " of %" PRId64, step, steps);
}

// The running statistics rest on the last few batches, under weights that were still moving. This
// averages them over more batches, under the final weights.
static qy_status reestimate(loop *l, qy_arena *scratch, qy_error *err) {
    const qy_fit *fit = l->fit;
    qy_store statistics = {0};
    for (const qy_node *node = fit->graph->first; node; node = node->next)
        for (int i = 3; node->op == &qy_op_batch_norm && i < 5; i++)
            if (qy_is_constant(node->in[i]))
                QY_TRY(qy_store_add(
                    &statistics, scratch,
                    (qy_span){.data = node->in[i]->data, qy_sample_size(node->in[i])}, err));
    const size_t count = statistics.size / sizeof(float);
    float *latest, *mean;
    QY_NEW(latest, scratch, count, err);
    QY_NEW(mean, scratch, count, err);
    for (int i = 0; count > 0 && i < SETTLING_BATCHES + AVERAGED_BATCHES; i++) {
        const int64_t *samples;
        QY_TRY(load_batch(l, l->schedule.steps + i, &samples, err));
        QY_TRY(qy_run_forward(l->trainer->run, true, err));
        QY_TRY(qy_trainer_sync(l->trainer, err));
        qy_store_save(&statistics, (uint8_t *)latest);
        for (size_t k = 0; i >= SETTLING_BATCHES && k < count; k++)
            mean[k] += (latest[k] - mean[k]) / (float)(i + 1 - SETTLING_BATCHES);
    }
    if (count == 0) return QY_OK;
    qy_store_load(&statistics, (const uint8_t *)mean);
    qy_trainer_refresh(l->trainer);
    return QY_OK;
}

static int by_size(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static qy_status write_history(loop *l, qy_error *err) {
    qy_history *history = l->history;
    const size_t timed = (size_t)QY_MIN(l->n_timed, TIMED_STEPS);
    qsort(l->step_ms, timed, sizeof *l->step_ms, by_size);
    history->step_ms = timed ? l->step_ms[timed / 2] : NAN;
    history->steps = l->trainer->step;
    for (int64_t i = 0; i < QY_MIN(l->record.n_points, (int64_t)QY_COUNT(l->record.curve)); i++)
        QY_PUSH(history->curve, &l->fit->arena, err, l->record.curve[i]);
    return QY_OK;
}

static qy_status finish(loop *l, qy_arena *scratch, qy_error *err) {
    qy_fit *fit = l->fit;
    const qy_fit_options *options = &fit->job.options;
    if (!l->diverged && options->norm == QY_NORM_TRAIN && options->effort != QY_EFFORT_FAST &&
        l->schedule.steps >= REESTIMATE_FROM_STEPS && qy_uses(fit, QY_REESTIMATION))
        QY_TRY(reestimate(l, scratch, err));
    if (!l->diverged) QY_TRY(hold_trial(l, err));
    QY_TRY(qy_trainer_sync(l->trainer, err));
    QY_TRY(write_history(l, err));

    const bool goes_back = l->diverged || l->schedule.n_held > 0;
    l->history->kept_step = goes_back ? l->record.best_step : l->trainer->step;
    if (goes_back) qy_store_load(&fit->fitted, l->resumer.best);
    if (l->diverged)
        return qy_warn(fit->job.warnings, err,
                       "the loss diverged at step %" PRId64
                       ", so the model is that of step %" PRId64
                       "; lower --lr, or leave it and --optimizer to their defaults",
                       l->trainer->step, l->record.best_step);
    if (l->history->kept_step > 0) return QY_OK;
    return qy_warn(fit->job.warnings, err,
                   "training did not improve on calibration on the held-out samples, so the "
                   "calibrated model is kept; more samples or steps may help");
}

// Calibration comes first, unless a checkpoint replaces it: the optimizer scales by its ranges.
static qy_status open_loop(loop *l, qy_arena *scratch, qy_error *err) {
    qy_fit *fit = l->fit;
    QY_TRY(qy_prepare_states(fit, err));
    QY_TRY(qy_resume_fit(fit, scratch, &l->schedule, &l->resumer, err));
    QY_TRY(qy_augmenter_create(fit, scratch, &l->augmenter, err));
    QY_TRY(qy_loss_create(fit, l->schedule.share, scratch, &l->loss, err));
    if (!l->resumer.resumes) QY_TRY(qy_fit_calibrate(fit, err));

    QY_TRY(qy_trainer_create(fit, scratch, &l->trainer, err));
    qy_store *state = &l->trainer->state;
    record *r = &l->record;
    QY_TRY(qy_store_add(state, scratch, (qy_span){"run", {"summary"}, r, offsetof(record, curve)},
                        err));
    QY_TRY(
        qy_store_add(state, scratch, (qy_span){"run", {"curve"}, r->curve, sizeof r->curve}, err));
    QY_TRY(qy_resume_state(&l->resumer, state, err));
    qy_broadcast_store(&fit->job.ranks, &fit->fitted);
    qy_broadcast_store(&fit->job.ranks, state);

    l->trainer->total = l->schedule.steps;
    QY_TRY(qy_trainer_lower(l->trainer, l->schedule.share, &l->loss, err));
    const qy_schedule *s = &l->schedule;
    l->held_out =
        qy_samples_batches(&fit->samples, s->n_train, s->n_held, s->share, l->trainer->run);
    l->held_out.rank = fit->job.ranks.rank;
    l->held_out.ranks = fit->job.ranks.count;
    QY_TRY(qy_batches_open(&l->held_out, scratch, err));
    return qy_loss_calibrate(&l->loss, l->trainer->run, scratch, err);
}

// The best model's loss under an earlier plan does not compare with those to come.
static qy_status measure_best_again(loop *l, qy_arena *scratch, qy_error *err) {
    uint8_t *latest;
    QY_NEW(latest, scratch, l->fit->fitted.size, err);
    qy_store_save(&l->fit->fitted, latest);
    qy_store_load(&l->fit->fitted, l->resumer.best);
    qy_run_refresh(l->trainer->run);
    double loss;
    QY_TRY(measure_demerit(l, &loss, &l->record.best_demerit, err));
    qy_store_load(&l->fit->fitted, latest);
    qy_run_refresh(l->trainer->run);
    return QY_OK;
}

static qy_status train(qy_fit *fit, qy_arena *scratch, qy_history *out, qy_error *err) {
    loop *l;
    QY_NEW(l, scratch, 1, err);
    l->fit = fit;
    l->history = out;
    QY_TRY(open_loop(l, scratch, err));
    if (l->resumer.saved.replanned && l->schedule.n_held)
        QY_TRY(measure_best_again(l, scratch, err));
    if (!l->resumer.resumes || l->resumer.extends) {
        QY_TRY(hold_trial(l, err));
        QY_TRY(save(l, err));
    }
    while (l->trainer->step < l->schedule.steps && !l->diverged) {
        QY_TRY(take_step(l, err));
        if (!l->diverged) QY_TRY(after_step(l, err));
    }
    return finish(l, scratch, err);
}

qy_status qy_train(qy_fit *fit, qy_history *out, qy_error *err) {
    if (fit->samples.count == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT, "training needs samples; give --data");
    *out = (qy_history){0};
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = train(fit, &scratch, out, err);
    qy_arena_destroy(&scratch);
    return status;
}
