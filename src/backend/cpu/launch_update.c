// The kernels that move parameters and ranges.
#include "backend/cpu/launch.h"

#define MOMENTUM 0.9f
#define WEIGHT_DECAY 0.01f // AdamW's
#define AVERAGING 0.01f
enum { STRETCH = 4096 }; // elements that a thread takes at a time

typedef struct {
    const qy_optimizer_descriptor *d;
    qy_optimizer_arguments a;
} optimizer_job;

static void descend(const optimizer_job *job, size_t start, size_t count, float rate) {
    float *restrict x = job->a.x + start, *restrict mean = job->a.mean + start;
    const float *restrict grad = job->a.grad + start;
    if (!job->a.square) {
        for (size_t i = 0; i < count; i++) {
            mean[i] = MOMENTUM * mean[i] + grad[i] + 1e-30f; // never denormal
            x[i] -= rate * mean[i];
        }
        return;
    }
    float *restrict square = job->a.square + start;
    const qy_adam adam = job->a.update->adam;
    const float keep = job->d->decays ? 1 - rate * WEIGHT_DECAY : 1;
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
        // Weights make up for the activations too, so they move as if they were as narrow as those.
        const float widened = ldexpf(fabsf(step), job->d->spare_bits);
        descend(job, run.start, run.count, u->rate * fminf(widened, 4 * *job->a.step));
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

// x^n for n below 32, without a loop that depends on n, so that callers vectorise.
static float whole_power(float x, int n) {
    float result = 1;
    for (int bit = 0; bit < 5; bit++, x = x * x + 1e-7f * 1e-7f) result *= n >> bit & 1 ? x : 1;
    return result;
}

static qy_status adaround(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_adaround_arguments, a, call);
    const qy_update u = *a.update;
    for (int64_t index = 0; index < qy_weight_runs(call->descriptor); index++) {
        const qy_weight_run run = qy_weight_run_at(call->descriptor, index);
        const float unit = qy_weight_step(a.gain, a.scale, run);
        if (unit == 0) continue;
#pragma omp simd
        for (size_t i = run.start; i < run.start + run.count; i++) {
            const float side = 2 * a.places[i] - 1;
            const float outward =
                2 * (float)u.sharpness * side * whole_power(fabsf(side), u.sharpness - 2);
            const float slope = a.grad[i] * unit - u.penalty * outward;
            const float up = qy_adam_direction(u.adam, slope, a.mean + i, a.square + i);
            const float place = a.places[i] - u.rounding_rate * up;
            a.places[i] = QY_CLAMP(place, 0, 1);
            a.weight[i] = (a.below[i] + a.places[i]) * unit;
        }
    }
    return QY_OK;
}

// With L levels, scale = (hi - lo) / L and zero = lowest - lo / scale. The chain rule through both
// leaves each end with the gradient of the values that it clips, and a share of the rounding
// errors.
static void learn_range(qy_group *group, const qy_group_trace *trace, qy_adam adam, float share,
                        float *moments) {
    if (group->format.symmetric) {
        const float up = qy_adam_direction(adam, (float)trace->scale_grad * group->qparams.scale,
                                           moments, moments + 1);
        qy_group_set_range(group, group->lo * (1 - share * up), group->hi * (1 - share * up));
        return;
    }
    const double scale = group->qparams.scale, width = (double)group->hi - group->lo;
    const double levels = (double)group->format.hi - group->format.lo;
    const double by_hi =
        (trace->scale_grad + trace->zero_grad * group->lo / (scale * scale)) / levels;
    const double by_lo = -by_hi - trace->zero_grad / scale;
    const float hi_up = qy_adam_direction(adam, (float)(by_hi * width), moments, moments + 1);
    const float lo_up = qy_adam_direction(adam, (float)(by_lo * width), moments + 2, moments + 3);
    const float stride = share * (float)width;
    qy_group_set_range(
        group, group->lo < 0 ? fminf(group->lo - stride * lo_up, group->lo / 2) : group->lo,
        group->hi > 0 ? fmaxf(group->hi - stride * hi_up, group->hi / 2) : group->hi);
}

static qy_status learn_ranges(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_ranges_arguments, a, call);
    for (size_t i = 0; a.update->moves_ranges && i < *(const size_t *)call->descriptor; i++)
        if (a.shares[i] > 0 && a.groups[i].lo < a.groups[i].hi)
            learn_range(&a.groups[i], &a.traces[i], a.update->adam,
                        a.update->range_rate * a.shares[i], a.moments + 4 * i);
    return QY_OK;
}

static float toward(float from, float to) {
    return isfinite(to) ? from + AVERAGING * (to - from) : from;
}

static qy_status average_ranges(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_ranges_arguments, a, call);
    for (size_t i = 0; a.update->moves_ranges && i < *(const size_t *)call->descriptor; i++) {
        qy_group *group = &a.groups[i];
        if (a.traces[i].lo > a.traces[i].hi) continue;
        qy_group_set_range(group, toward(group->lo, fmaxf(a.traces[i].lo, group->floor)),
                           toward(group->hi, fminf(a.traces[i].hi, group->ceiling)));
    }
    return QY_OK;
}

static qy_status learn_scales(const qy_cpu_call *call) {
    const qy_scales_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_scales_arguments, a, call);
    const float share = a.update->range_rate * d->share;
    for (size_t i = 0; a.update->moves_ranges && i < d->count; i++)
        a.amax[i] *= 1 - share * qy_adam_direction(a.update->adam, a.grads[i] * a.scale[i],
                                                   a.moments + 2 * i, a.moments + 2 * i + 1);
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
