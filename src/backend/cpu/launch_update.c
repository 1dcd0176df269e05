// The kernels that move parameters and ranges.
#include "backend/cpu/launch.h"
#include "backend/updates.h"

enum { STRETCH = 4096 }; // elements that a thread takes at a time

typedef struct {
    const qy_optimizer_descriptor *d;
    qy_optimizer_arguments a;
} optimizer_job;

static void descend(const optimizer_job *job, size_t start, size_t count, float rate) {
    float *restrict x = job->a.x + start, *restrict mean = job->a.mean + start;
    const float *restrict grad = job->a.grad + start;
    if (!job->a.square) {
        for (size_t i = 0; i < count; i++) x[i] -= rate * qy_sgd_direction(grad[i], mean + i);
        return;
    }
    float *restrict square = job->a.square + start;
    const qy_adam adam = job->a.update->adam;
    const float keep = job->d->decays ? 1 - rate * QY_WEIGHT_DECAY : 1;
    for (size_t i = 0; i < count; i++)
        x[i] = keep * x[i] - rate * qy_adam_direction(adam, grad[i], mean + i, square + i);
}

static void descend_stretches(const void *context, qy_part part) {
    const optimizer_job *job = context;
    const float rate = job->a.update->rate * (job->d->in_steps ? *job->a.step : 1);
    const size_t start = part.begin * STRETCH;
    descend(job, start, QY_MIN(part.end * STRETCH, job->d->count) - start, rate);
}

static void damp(float *restrict x, size_t count, float step, qy_format format, float pull) {
    for (size_t i = 0; i < count; i++)
        x[i] += pull * (qy_nearest_weight(x[i], step, &format) - x[i]);
}

static void descend_runs(const void *context, qy_part part) {
    const optimizer_job *job = context;
    const qy_update *u = job->a.update;
    for (size_t index = part.begin; index < part.end; index++) {
        const qy_weight_run run = qy_weight_run_at(&job->d->layout, (int64_t)index);
        const float step = qy_weight_step(job->a.gain, job->a.scale, run);
        if (step == 0) continue;
        descend(job, run.start, run.count, qy_rate_on_grid(job->d, &job->a, step));
        if (u->damping > 0)
            damp(job->a.x + run.start, run.count, step, job->d->layout.format,
                 u->rate * u->damping);
    }
}

static qy_status optimizer(const qy_cpu_call *call) {
    const qy_optimizer_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_optimizer_arguments, a, call);
    const optimizer_job job = {d, a};
    const int threads = call->team.threads;
    if (a.update->rate == 0) return QY_OK;
    if (a.scale)
        qy_parallel(threads, qy_weight_runs(&d->layout), d->layout.run, descend_runs, &job);
    else
        qy_parallel(threads, (d->count + STRETCH - 1) / STRETCH, STRETCH, descend_stretches, &job);
    return QY_OK;
}

static qy_status adaround(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_adaround_arguments, a, call);
    const qy_update u = *a.update;
    for (int64_t index = 0; index < qy_weight_runs(call->descriptor); index++) {
        const qy_weight_run run = qy_weight_run_at(call->descriptor, index);
        const float unit = qy_weight_step(a.gain, a.scale, run);
        if (unit == 0) continue;
#pragma omp simd
        for (size_t i = run.start; i < run.start + run.count; i++) qy_adaround(&a, &u, i, unit);
    }
    return QY_OK;
}

static qy_status learn_ranges(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_ranges_arguments, a, call);
    for (size_t i = 0; i < *(const size_t *)call->descriptor; i++) qy_learn_range(&a, i);
    return QY_OK;
}

static qy_status average_ranges(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_ranges_arguments, a, call);
    for (size_t i = 0; i < *(const size_t *)call->descriptor; i++) qy_average_range(&a, i);
    return QY_OK;
}

static qy_status learn_scales(const qy_cpu_call *call) {
    const qy_scales_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_scales_arguments, a, call);
    for (size_t i = 0; i < d->count; i++) qy_learn_scale(d, &a, i);
    return QY_OK;
}

static qy_status follow_factor(const qy_cpu_call *call) {
    const float *x = call->arguments[1];
    qy_range range = {INFINITY, -INFINITY};
    for (size_t i = 0; i < *(const size_t *)call->descriptor; i++)
        range = (qy_range){fminf(range.lo, x[i]), fmaxf(range.hi, x[i])};
    qy_group_cover(call->arguments[0], range);
    return QY_OK;
}

static qy_status follow_gains(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_weight_arrays, a, call);
    qy_follow_gains(call->descriptor, &a);
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_OPTIMIZER = {optimizer};
const qy_cpu_kernel qy_cpu_ADAROUND = {adaround};
const qy_cpu_kernel qy_cpu_LEARN_RANGES = {learn_ranges};
const qy_cpu_kernel qy_cpu_AVERAGE_RANGES = {average_ranges};
const qy_cpu_kernel qy_cpu_LEARN_SCALES = {learn_scales};
const qy_cpu_kernel qy_cpu_FOLLOW_FACTOR = {follow_factor};
const qy_cpu_kernel qy_cpu_FOLLOW_GAINS = {follow_gains};
