// Rounds a weight to its grid, and takes the gradient back through that.
#pragma once

#include "backend/cpu/pass.h"
#include "backend/cpu/simd/vector.h"

typedef struct {
    const qy_weight_grid *grid;
    float *rounded;
    const qy_weight_grad *grad;
} weight_job;

// The elements that share a scale.
typedef struct {
    size_t start, length;
    float gain, scale;
} weight_run;

INLINE weight_run run_at(const qy_weight_grid *grid, size_t index) {
    const size_t c = index / grid->blocks, block = index % grid->blocks;
    return (weight_run){
        .start = c * grid->row + block * grid->run,
        .length = QY_MIN(grid->run, grid->row - block * grid->run),
        .gain = grid->gain[c],
        .scale = grid->scale[c % grid->period * grid->blocks + block],
    };
}

static void round_weight_part(const void *context, qy_part part) {
    const weight_job *job = context;
    const vec lo = splat(job->grid->lo), hi = splat(job->grid->hi);
    for (size_t index = part.begin; index < part.end; index++) {
        const weight_run run = run_at(job->grid, index);
        const float *w = job->grid->weight + run.start;
        float *out = job->rounded + run.start;
        if (fabsf(run.gain) < QY_TINY_GAIN) {
            memcpy(out, w, run.length * sizeof(float));
            continue;
        }
        const float unit = job->grid->as_codes ? 1 : run.scale / run.gain;
        EACH_VECTOR(i, n, run.length, {
            const vec code = clamp(vec_round(load(w + i, n) * run.gain / run.scale), lo, hi);
            store(out + i, code * unit, n);
        });
    }
}

static void round_weight(const qy_weight_grid *grid, float *rounded, qy_team team) {
    const weight_job job = {grid, rounded};
    qy_parallel(team.threads, grid->channels * grid->blocks, grid->run, round_weight_part, &job);
}

static void round_weight_grad_part(const void *context, qy_part part) {
    const weight_job *job = context;
    const qy_weight_grad g = *job->grad;
    const vec lo = splat(job->grid->lo), hi = splat(job->grid->hi);
    for (size_t index = part.begin; index < part.end; index++) {
        const weight_run run = run_at(job->grid, index);
        const float *w = job->grid->weight + run.start, *dy = g.by_rounded + run.start;
        float *dw = g.by_weight + run.start;
        const bool as_it_is = fabsf(run.gain) < QY_TINY_GAIN;
        const float gain = as_it_is ? 0 : run.gain; // 0 is inside every grid
        const float factor = g.factors ? g.factors[index / job->grid->blocks] : 1;
        vec by_scale = {0};
        EACH_VECTOR(i, n, run.length, {
            const vec exact = load(w + i, n) * gain / run.scale, rounded = vec_round(exact);
            const vec code = clamp(rounded, lo, hi), grad = load(dy + i, n) * factor;
            const ivec inside = code == rounded;
            by_scale = vec_fma(grad, code - keep(inside, exact), by_scale);
            store(dw + i, keep(inside, grad) + (g.adds ? load(dw + i, n) : splat(0)), n);
        });
        g.by_run[index] = as_it_is ? 0 : (float)sum_of_lanes(by_scale) / gain;
    }
}

static void round_weight_grad(const qy_weight_grid *grid, const qy_weight_grad *grad,
                              qy_team team) {
    const weight_job job = {grid, .grad = grad};
    qy_parallel(team.threads, grid->channels * grid->blocks, grid->run, round_weight_grad_part,
                &job);
}
