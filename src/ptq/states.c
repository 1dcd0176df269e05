#include "ptq/states.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "score/noise.h"

// These only spare trials, and keep a state whole where cutting it gains little.
#define RUNAWAY 8    // times the median element's peak
#define CLEAR_GAIN 2 // times less error
enum { LIMITS = 9 }; // that are tried, from a state's peak down to that median
enum { FEWEST_STEPS = 64 };

typedef struct {
    const qy_port *input;
    size_t count;
    uint8_t *recorded; // [samples][qy_state_size]
    // For one that runs away; otherwise 0.
    float peak, median, steps; // the last: of its grid, from 0 to its limit
    float limit;
} state;

static void keep_within(float limit, float *x, size_t count) {
    for (size_t i = 0; i < count; i++) x[i] = fminf(fmaxf(x[i], -limit), limit);
}

static qy_status record(const qy_fit *fit, const state *states, qy_arena *scratch, qy_error *err) {
    const qy_job *job = &fit->job;
    const qy_trial trial = {.feed = job->feed,
                            .count = fit->samples.count,
                            .feedback = job->feedback,
                            .n_feedback = job->n_feedback,
                            .threads = job->options.threads,
                            .backend = job->options.backend,
                            .progress = job->progress};
    qy_runner runner = {job->model, &trial, .batches.phase = "streaming"};
    QY_TRY(qy_runner_open(&runner, scratch, err));
    while (qy_runner_next(&runner, err))
        for (int i = 0; i < job->n_feedback; i++) {
            const size_t size = qy_state_size(job, i);
            memcpy(states[i].recorded + (size_t)runner.batches.done * size,
                   runner.batches.inputs[job->feedback[i].input], size);
            if (states[i].limit) keep_within(states[i].limit, runner.states[i], states[i].count);
        }
    return runner.batches.status;
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static qy_status look_for_runaway(const qy_fit *fit, int input, int64_t samples, state *s,
                                  qy_arena *scratch, qy_error *err) {
    const int index = fit->plan->group_of[fit->graph->inputs.at[input].value->id];
    const qy_group *group = index < 0 ? NULL : &fit->plan->groups.at[index];
    if (!group || group->fixed || group->calibrator || s->count == 0) return QY_OK;
    float *peaks;
    QY_NEW(peaks, scratch, s->count, err);
    const float *x = (const float *)s->recorded;
    for (int64_t k = 0; k < samples; k++, x += s->count)
        for (size_t i = 0; i < s->count; i++) peaks[i] = fmaxf(peaks[i], fabsf(x[i]));
    qsort(peaks, s->count, sizeof *peaks, ascending);
    const float peak = peaks[s->count - 1], median = peaks[s->count / 2];
    if (median == 0 || peak < RUNAWAY * median || !isfinite(peak)) return QY_OK;
    const int bits = group->format.bits;
    s->peak = peak;
    s->median = median;
    s->steps = ldexpf(1, bits - 1) / (bits >= QY_WIDE_BITS ? QY_HEADROOM : 1);
    return QY_OK;
}

static float limit_of(const state *s, int trial) {
    return s->peak * powf(s->median / s->peak, (float)trial / (LIMITS - 1));
}

// A batch is as many streams. The last is the float model's own, and each other has its states
// within one of the limits, and rounded as a grid for that limit would.
static void carry_over(const qy_job *job, const state *states, qy_run *run) {
    for (int i = 0; i < job->n_feedback; i++) {
        const state *s = &states[i];
        float *x = qy_run_input(run, job->feedback[i].input);
        memcpy(x, qy_run_output(run, job->feedback[i].output),
               (LIMITS + 1) * qy_state_size(job, i));
        for (int trial = 0; s->peak && trial < LIMITS; trial++, x += s->count) {
            const float limit = limit_of(s, trial), step = limit / s->steps;
            keep_within(limit, x, s->count);
            for (size_t k = 0; k < s->count; k++) x[k] = step * rintf(x[k] / step);
        }
    }
}

// noise[trial][output], for the outputs that are no states.
static void compare(const qy_job *job, const qy_run *run, qy_noise *noise) {
    const int outputs = job->model->outputs.count;
    for (int i = 0; i < outputs; i++) {
        const qy_value *value = job->model->outputs.at[i].value;
        if (!qy_is_float(value->dtype) || qy_feeds_back(job->feedback, job->n_feedback, i))
            continue;
        const size_t count = qy_value_count(value);
        const float *y = qy_run_output(run, i);
        for (int trial = 0; trial < LIMITS; trial++)
            qy_noise_add(&noise[trial * outputs + i], y + LIMITS * count, y + trial * count, count);
    }
}

static qy_status choose_trial(const qy_fit *fit, const state *states, int64_t samples, int *best,
                              qy_arena *scratch, qy_error *err) {
    const qy_job *job = &fit->job;
    const int outputs = job->model->outputs.count;
    const qy_run_config config = {job->model, .samples = LIMITS + 1,
                                  .threads = job->options.threads, .backend = job->options.backend};
    qy_run *run;
    qy_noise *noise;
    QY_NEW(noise, scratch, LIMITS * outputs, err);
    QY_TRY(qy_run_open(&config, scratch, &run, err));
    for (int64_t step = 0; step < samples; step++) {
        int64_t repeated[LIMITS + 1];
        for (int k = 0; k <= LIMITS; k++) repeated[k] = step;
        QY_TRY(qy_feed_read(job->feed, repeated, LIMITS + 1, qy_run_inputs(run), err));
        if (step > 0) carry_over(job, states, run);
        QY_TRY(qy_run_forward(run, false, err));
        compare(job, run, noise);
        QY_TRY(qy_progress_report(&job->progress, "limiting", step + 1, samples, err));
    }
    double errors[LIMITS] = {0};
    for (int i = 0; i < LIMITS * outputs; i++) errors[i / outputs] += qy_noise_ratio(&noise[i]);
    *best = 0;
    for (int trial = 1; trial < LIMITS; trial++)
        if (errors[trial] < errors[*best] && CLEAR_GAIN * errors[trial] < errors[0]) *best = trial;
    return QY_OK;
}

static qy_status limit_runaways(const qy_fit *fit, state *states, qy_arena *scratch,
                                qy_error *err) {
    const qy_job *job = &fit->job;
    const int64_t samples =
        QY_MIN(QY_MIN(fit->samples.count - fit->samples.n_held, 8 * job->options.samples),
               qy_affordable(job->model) / (LIMITS + 1));
    if (samples < FEWEST_STEPS) return QY_OK;
    bool any = false;
    for (int i = 0; i < job->n_feedback; i++) {
        QY_TRY(look_for_runaway(fit, job->feedback[i].input, samples, &states[i], scratch, err));
        any |= states[i].peak > 0;
    }
    int trial = 0;
    if (any) QY_TRY(choose_trial(fit, states, samples, &trial, scratch, err));
    if (trial == 0) return QY_OK;
    for (state *s = states; s != states + job->n_feedback; s++) {
        if (!s->peak) continue;
        s->limit = limit_of(s, trial);
        QY_TRY(qy_warn(job->warnings, err,
                       "a few elements of state '%s' grow to %.5g, so its range is cut near %.3g, "
                       "which brings the outputs nearer to the float model's; `--without "
                       "clipping` keeps it whole",
                       s->input->name, s->peak, s->limit));
    }
    return record(fit, states, scratch, err);
}

static qy_status prepare(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    const qy_job *job = &fit->job;
    qy_cached_input *cached;
    state *states;
    QY_NEW(cached, &fit->arena, job->model->inputs.count, err);
    QY_NEW(states, scratch, job->n_feedback, err);
    for (int i = 0; i < job->n_feedback; i++) {
        const qy_port *input = &job->model->inputs.at[job->feedback[i].input];
        states[i] = (state){input, qy_value_count(input->value)};
        QY_NEW(states[i].recorded, &fit->arena, (size_t)fit->samples.count * qy_state_size(job, i),
               err);
        cached[job->feedback[i].input] =
            (qy_cached_input){states[i].recorded, qy_state_size(job, i)};
    }
    QY_TRY(record(fit, states, scratch, err));
    if (job->options.effort != QY_EFFORT_FAST && !job->options.calibrator &&
        qy_uses(fit, QY_CLIPPING))
        QY_TRY(limit_runaways(fit, states, scratch, err));
    fit->samples.source.cached = cached;
    return QY_OK;
}

qy_status qy_prepare_states(qy_fit *fit, qy_error *err) {
    if (!fit->job.n_feedback || fit->samples.source.cached) return QY_OK;
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = prepare(fit, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
