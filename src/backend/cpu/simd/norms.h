// The two passes that only a BatchNorm on the batch's statistics needs.
#pragma once

#include "backend/cpu/simd/vector.h"
#include "backend/cpu/stripes.h"

typedef struct {
    qy_stripes stripes;
    const float *x, *pivot;
} moments_job;

static void moments_part(const void *context, qy_part part) {
    const moments_job job = *(const moments_job *)context;
    const qy_stripe_sums tally = qy_stripe_sums_of(&job.stripes, part.index);
    qy_stripe_sums_clear(&job.stripes, tally);
    for (size_t stripe = part.begin; stripe < part.end; stripe++) {
        const float *x = job.x + stripe * job.stripes.width;
        EACH_VECTOR(i, n, qy_stripe_length(&job.stripes, stripe), {
            const vec d = load(x + i, n) - load(job.pivot + i, n);
            accumulate(tally.first + i, d, LANES);
            accumulate(tally.second + i, d * d, LANES);
        });
        if ((stripe + 1) % QY_FOLD_STRIPES == 0) qy_stripe_sums_fold(&job.stripes, tally);
    }
    qy_stripe_sums_fold(&job.stripes, tally);
}

// The float sums are taken about each channel's first element, so that a mean far from zero does
// not swamp the variance, and are moved to the origin in double.
static void moments(const float *x, size_t count, size_t channels, double *sums, qy_team team) {
    moments_job job = {qy_stripes_make(count, channels, team.scratch), x};
    job.pivot = qy_stripes_repeat(&job.stripes, 0, x, 0);
    const int parts =
        qy_parallel(team.threads, job.stripes.n_stripes, job.stripes.width, moments_part, &job);
    const double *about = qy_stripes_total(&job.stripes, parts);
    const size_t rows = count / channels;
    for (size_t c = 0; c < channels; c++) {
        sums[c] = about[c] + (double)rows * x[c];
        sums[channels + c] = about[channels + c] + (about[c] + sums[c]) * x[c];
    }
}

typedef struct {
    qy_stripes stripes;
    qy_norm_grad grad; // with patterns for its numbers by channel
} norm_grad_job;

static void norm_grad_part(const void *context, qy_part part) {
    const norm_grad_job job = *(const norm_grad_job *)context;
    const qy_norm_grad g = job.grad;
    for (size_t stripe = part.begin; stripe < part.end; stripe++) {
        const size_t start = stripe * job.stripes.width;
        EACH_VECTOR(i, n, qy_stripe_length(&job.stripes, stripe), {
            const size_t at = start + i;
            const vec d = load(g.x + at, n) - load(g.centre + i, LANES);
            const vec owed = vec_fma(d, load(g.slope + i, LANES), load(g.offset + i, LANES));
            store_grad(g.dx, at, vec_fma(load(g.dz + at, n), load(g.gain + i, LANES), owed), n);
        });
    }
}

static void norm_grad(const qy_norm_grad *grad, qy_team team) {
    norm_grad_job job = {qy_stripes_make(grad->count, grad->channels, team.scratch), *grad};
    job.grad.gain = qy_stripes_repeat(&job.stripes, 0, grad->gain, 0);
    job.grad.centre = qy_stripes_repeat(&job.stripes, 1, grad->centre, 0);
    job.grad.slope = qy_stripes_repeat(&job.stripes, 2, grad->slope, 0);
    job.grad.offset = qy_stripes_repeat(&job.stripes, 3, grad->offset, 0);
    qy_parallel(team.threads, job.stripes.n_stripes, job.stripes.width, norm_grad_part, &job);
}
