// The fused pass and its gradient. Each loop is compiled for clipping, which is nearly every pass,
// for clipping with remainders, and for any curve.
#pragma once

#include "backend/cpu/simd/prologues.h"

typedef struct {
    const qy_fused_fake_quant *pass;
    qy_stripes stripes;
    const float *gain, *offset, *centre, *factors; // patterns
    float *y;
    uint8_t *bytes;
    const qy_fused_fake_quant_grad *grad;
} pass_job;

// A job as local values, which the compiler can keep in registers across stores.
typedef struct {
    const float *u; // of the current stripe
    const float *addend, *gain, *offset;
    qy_byte_tensor terms[2];
    qy_activation_kind curve;
    bool rounds;
    vec alpha, beta, scale, lo, hi;
} pass_view;

static pass_job pass_job_make(const qy_fused_fake_quant *pass, qy_team team) {
    pass_job job = {pass, qy_stripes_make(pass->count, pass->channels, team.scratch)};
    job.gain = qy_stripes_repeat(&job.stripes, 0, pass->gain, 1);
    job.offset = qy_stripes_repeat(&job.stripes, 1, pass->offset, 0);
    return job;
}

INLINE pass_view view_of(const pass_job *job, qy_activation_kind curve) {
    const qy_fused_fake_quant *pass = job->pass;
    return (pass_view){
        .addend = pass->addend,
        .gain = job->gain,
        .offset = job->offset,
        .terms = {pass->terms[0], pass->terms[1]},
        .curve = curve,
        .rounds = pass->rounding.scale > 0,
        .alpha = splat(pass->activation.alpha),
        .beta = splat(pass->activation.beta),
        .scale = splat(pass->rounding.scale),
        .lo = splat(pass->rounding.lo),
        .hi = splat(pass->rounding.hi),
    };
}

INLINE vec load_term(const qy_byte_tensor *term, size_t at, size_t n) {
    return (load_bytes(term->bytes + at, n) + term->rounding.lo) * term->rounding.scale;
}

INLINE const float *u_of(const pass_job *job, size_t start, size_t length,
                         const qy_stripe_sums *tally) {
    if (job->pass->prologue.kind) return prologue(job->pass, start, length, tally);
    return job->pass->x ? job->pass->x + start : NULL;
}

// For the n elements at `at`, which stand at `i` in their stripe.
INLINE vec z_at(const pass_view *v, size_t at, size_t i, size_t n) {
    if (!v->u) return load_term(&v->terms[0], at, n) + load_term(&v->terms[1], at, n);
    const vec z = vec_fma(load(v->u + i, n), load(v->gain + i, LANES), load(v->offset + i, LANES));
    return v->addend ? z + load(v->addend + at, n) : z;
}

INLINE curve_point activate(const pass_view *v, size_t at, size_t i, size_t n) {
    return curve_at(v->curve, v->alpha, v->beta, z_at(v, at, i, n));
}

INLINE vec remainder_of(vec exact, vec code, vec slope) {
    const vec clamped = choose(exact > code, splat(QY_CLAMPED), splat(-QY_CLAMPED));
    const vec steps = vec_round((exact - code) * QY_FULL_STEP);
    return choose(code == vec_round(exact), steps, clamped) +
           choose(slope > 0, splat(QY_ON_GRID), splat(QY_ON_GRID + QY_FLAT));
}

INLINE void forward_stripes(const pass_job *job, qy_part part, qy_activation_kind curve,
                            uint8_t *remainders) {
    const qy_stripe_sums tally = qy_stripe_sums_of(&job->stripes, part.index);
    pass_view v = view_of(job, curve);
    float *y = job->y;
    uint8_t *bytes = job->bytes;
    vec least = splat(INFINITY), most = splat(-INFINITY);
    for (size_t stripe = part.begin; stripe < part.end; stripe++) {
        const size_t start = stripe * job->stripes.width;
        const size_t length = qy_stripe_length(&job->stripes, stripe);
        v.u = u_of(job, start, length, &tally);
        EACH_VECTOR(i, n, length, {
            const curve_point point = activate(&v, start + i, i, n);
            vec a = point.value;
            if (n < LANES) a = choose(first_lanes(n), a, splat(NAN));
            least = vec_min(a, least);
            most = vec_max(a, most);
            if (v.rounds) {
                // Keep the division: a * (1 / scale) can fall on the other side of a tie.
                const vec exact = a / v.scale;
                const vec code = keep(is_number(a), clamp(vec_round(exact), v.lo, v.hi));
                if (remainders)
                    store_bytes(remainders + start + i, remainder_of(exact, code, point.slope), n);
                if (bytes) store_bytes(bytes + start + i, code - v.lo, n);
                a = code * v.scale;
            }
            if (y) store(y + start + i, a, n);
        });
    }
    qy_extremes found = {INFINITY, -INFINITY};
    for (int i = 0; i < LANES; i++)
        found = (qy_extremes){QY_MIN(found.lo, least[i]), QY_MAX(found.hi, most[i])};
    *tally.extremes = found;
}

static void forward_part(const void *context, qy_part part) {
    const pass_job *job = context;
    const qy_activation_kind curve = job->pass->activation.kind;
    if (job->pass->remainders)
        forward_stripes(job, part, QY_ACT_CLIP, job->pass->remainders);
    else if (curve == QY_ACT_CLIP)
        forward_stripes(job, part, QY_ACT_CLIP, NULL);
    else
        forward_stripes(job, part, curve, NULL);
}

static qy_extremes pass_forward(const qy_fused_fake_quant *pass, float *y, uint8_t *bytes,
                                qy_team team) {
    pass_job job = pass_job_make(pass, team);
    job.y = y;
    job.bytes = bytes;
    const int parts =
        qy_parallel(team.threads, job.stripes.n_stripes, job.stripes.width, forward_part, &job);
    qy_extremes all = {INFINITY, -INFINITY};
    for (int part = 0; part < parts; part++) {
        const qy_extremes *found = qy_stripe_sums_of(&job.stripes, part).extremes;
        all = (qy_extremes){QY_MIN(all.lo, found->lo), QY_MAX(all.hi, found->hi)};
    }
    return all;
}

// dL/dscale, and the gradient that clamping stopped.
typedef struct {
    vec by_scale, stopped;
} step_sums;

// The straight-through gradient, which passes where the rounded code needed no clamping.
INLINE vec through_rounding(const pass_view *v, vec a, vec dy, step_sums *sums) {
    const vec exact = a / v->scale, rounded = vec_round(exact);
    const vec code = vec_min(vec_max(rounded, v->lo), v->hi);
    const ivec inside = code == rounded;
    if (sums) {
        sums->by_scale = vec_fma(dy, code - keep(inside, exact), sums->by_scale);
        sums->stopped += keep(~inside, dy);
    }
    return keep(inside, dy);
}

// The same from a remainder, and on through the activation.
INLINE vec through_remainder(const pass_view *v, vec byte, vec dy, step_sums *sums) {
    const ivec flat = byte >= splat(QY_FLAT);
    const vec steps = byte - choose(flat, splat(QY_ON_GRID + QY_FLAT), splat(QY_ON_GRID));
    const ivec inside = (steps > splat(-QY_CLAMPED)) & (steps < splat(QY_CLAMPED));
    if (sums) {
        const vec end = choose(steps > 0, v->hi, v->lo);
        const vec by_scale = choose(inside, steps * (-1 / QY_FULL_STEP), end);
        sums->by_scale = vec_fma(dy, by_scale, sums->by_scale);
        sums->stopped += keep(~inside, dy);
    }
    return keep(inside & ~flat, dy);
}

INLINE void backward_stripes(const pass_job *job, qy_part part, qy_stripe_sums tally,
                             qy_activation_kind curve, const uint8_t *remainders) {
    pass_view v = view_of(job, curve);
    const qy_fused_fake_quant_grad g = *job->grad;
    const float *centre = job->centre, *factors = job->factors;
    step_sums sums = {0};
    for (size_t stripe = part.begin; stripe < part.end; stripe++) {
        const size_t start = stripe * job->stripes.width;
        const size_t length = qy_stripe_length(&job->stripes, stripe);
        v.u = u_of(job, start, length, &tally);
        EACH_VECTOR(i, n, length, {
            const size_t at = start + i;
            step_sums *wanted = g.scale_grad ? &sums : NULL;
            vec dz = load(g.dy + at, n);
            if (g.more_dy) dz += load(g.more_dy + at, n);
            if (remainders) {
                dz = through_remainder(&v, load_bytes(remainders + at, n), dz, wanted);
            } else {
                const curve_point a = activate(&v, at, i, n);
                dz = (v.rounds ? through_rounding(&v, a.value, dz, wanted) : dz) * a.slope;
            }
            if (g.sums) accumulate(tally.first + i, dz, LANES);
            if (g.sums && !remainders)
                accumulate(tally.second + i, dz * (load(v.u + i, n) - load(centre + i, LANES)),
                           LANES);
            store_grad(g.dx, at, g.factors ? dz * load(factors + i, LANES) : dz, n);
        });
        if (job->pass->prologue.kind) prologue_grad(job->pass, &g, start, length, &tally);
    }
    tally.totals[2 * job->stripes.channels] += sum_of_lanes(sums.by_scale);
    tally.totals[2 * job->stripes.channels + 1] += sum_of_lanes(sums.stopped);
}

static void backward_part(const void *context, qy_part part) {
    const pass_job *job = context;
    const qy_activation_kind curve = job->pass->activation.kind;
    const qy_stripe_sums tally = qy_stripe_sums_of(&job->stripes, part.index);
    qy_stripe_sums_clear(&job->stripes, tally);
    for (size_t begin = part.begin; begin < part.end; begin += QY_FOLD_STRIPES) {
        const qy_part some = {begin, QY_MIN(begin + QY_FOLD_STRIPES, part.end)};
        if (job->pass->remainders)
            backward_stripes(job, some, tally, QY_ACT_CLIP, job->pass->remainders);
        else if (curve == QY_ACT_CLIP)
            backward_stripes(job, some, tally, QY_ACT_CLIP, NULL);
        else
            backward_stripes(job, some, tally, curve, NULL);
        if (job->grad->sums) qy_stripe_sums_fold(&job->stripes, tally);
    }
}

static void pass_backward(const qy_fused_fake_quant *pass, const qy_fused_fake_quant_grad *grad,
                          qy_team team) {
    pass_job job = pass_job_make(pass, team);
    job.grad = grad;
    job.centre = qy_stripes_repeat(&job.stripes, 2, grad->centre, 0);
    job.factors = qy_stripes_repeat(&job.stripes, 3, grad->factors, 1);
    const int parts =
        qy_parallel(team.threads, job.stripes.n_stripes, job.stripes.width, backward_part, &job);
    const double *totals = qy_stripes_total(&job.stripes, parts);
    if (grad->sums) memcpy(grad->sums, totals, 2 * pass->channels * sizeof(double));
    if (grad->scale_grad) {
        *grad->scale_grad += totals[2 * pass->channels];
        *grad->zero_grad -= pass->rounding.scale * totals[2 * pass->channels + 1];
    }
}
