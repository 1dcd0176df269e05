// The prologues of the fused pass: norms, softmax, and arithmetic with broadcasting. Each takes one
// stripe, which holds whole rows and stays in the cache for the rest of the pass.
#pragma once

#include <float.h>

#include "backend/cpu/simd/curves.h"
#include "backend/cpu/stripes.h"

INLINE float fold_lanes(vec a, bool largest) {
    float lanes[LANES];
    store(lanes, a, LANES);
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] = largest ? QY_MAX(lanes[i], lanes[i + half]) : lanes[i] + lanes[i + half];
    return lanes[0];
}

// The sum of a * b, or of a if b is NULL. A long row is summed in pieces, which bounds the error.
INLINE float row_sum(const float *a, const float *b, size_t length) {
    enum { PIECE = 4096 };
    double total = 0;
    for (size_t start = 0; start < length; start += PIECE) {
        vec sum = {0};
        EACH_VECTOR(i, n, QY_MIN(PIECE, length - start), {
            const vec term = load(a + start + i, n);
            sum = b ? vec_fma(term, load(b + start + i, n), sum) : sum + term;
        });
        total += fold_lanes(sum, false);
    }
    return (float)total;
}

// Returns 1 / std.
static float normalize_row(const qy_prologue *p, const float *x, size_t length, float *u) {
    if (p->kind == QY_PROLOGUE_LAYER_NORM) {
        const float mean = row_sum(x, NULL, length) / (float)length;
        EACH_VECTOR(i, n, length, store(u + i, load(x + i, n) - mean, n));
        x = u;
    }
    float gain = 1 / sqrtf(row_sum(x, x, length) / (float)length + p->epsilon);
    if (!(gain <= FLT_MAX)) gain = 0;
    EACH_VECTOR(i, n, length, store(u + i, load(x + i, n) * gain, n));
    return gain;
}

static void softmax_row(const float *x, size_t length, float *u) {
    vec most = splat(-INFINITY);
    EACH_VECTOR(i, n, length, {
        const vec a = load(x + i, n);
        most = vec_max(n < LANES ? choose(first_lanes(n), a, most) : a, most);
    });
    const float largest = fold_lanes(most, true);
    EACH_VECTOR(i, n, length, store(u + i, exp_of(load(x + i, n) - largest), n));
    const float share = 1 / row_sum(u, NULL, length);
    EACH_VECTOR(i, n, length, store(u + i, load(u + i, n) * share, n));
}

// In place, from du to dx:
//     a norm:   dx = (du - mean(du) - u * mean(du * u)) / std, without mean(du) for RMS
//     softmax:  dx = (du - sum(du * u)) * u
static void row_grad(qy_prologue_kind kind, const float *u, float gain, size_t length, float *d) {
    const float along_u = row_sum(d, u, length);
    if (kind == QY_PROLOGUE_SOFTMAX) {
        EACH_VECTOR(i, n, length, store(d + i, (load(d + i, n) - along_u) * load(u + i, n), n));
        return;
    }
    const float mean =
        kind == QY_PROLOGUE_LAYER_NORM ? row_sum(d, NULL, length) / (float)length : 0;
    const float slope = along_u / (float)length;
    EACH_VECTOR(i, n, length,
                store(d + i, (load(d + i, n) - mean - load(u + i, n) * slope) * gain, n));
}

// The gradient of a division by 0 is 0, as in the reference.
INLINE vec combine(qy_prologue_kind kind, vec a, vec b, bool is_grad) {
    if (kind == QY_PROLOGUE_ADD) return a + b;
    if (kind == QY_PROLOGUE_SUB) return a - b;
    if (kind == QY_PROLOGUE_MUL) return a * b;
    return is_grad ? keep(b != 0, a / b) : a / b;
}

// Combines elements [start, start + length) of a tensor, which lie at `from`, with `other`.
static void combine_stripe(const qy_fused_fake_quant *pass, const float *from, size_t start,
                           size_t length, float *to, bool is_grad) {
    const qy_prologue p = pass->prologue;
    const size_t span = p.run > 1 ? p.run : p.repeats; // over which `other` is read in one way
    for (size_t done = 0, count; done < length; done += count) {
        const size_t at = start + done;
        const float *other = pass->other + at / (p.repeats * p.run) % p.runs * p.run + at % p.run;
        count = QY_MIN(span - at % span, length - done);
        EACH_VECTOR(i, n, count, {
            const vec b = p.run > 1 ? load(other + i, n) : splat(*other);
            store(to + done + i, combine(p.kind, load(from + done + i, n), b, is_grad), n);
        });
    }
}

INLINE bool works_on_rows(qy_prologue_kind kind) { return kind < QY_PROLOGUE_ADD; }

// Returns u for the stripe at `start`.
static const float *prologue(const qy_fused_fake_quant *pass, size_t start, size_t length,
                             const qy_stripe_sums *tally) {
    const qy_prologue *p = &pass->prologue;
    const float *x = pass->x + start;
    if (!works_on_rows(p->kind)) {
        combine_stripe(pass, x, start, length, tally->u, false);
        return tally->u;
    }
    for (size_t at = 0, row = 0; at < length; at += pass->channels, row++) {
        if (p->kind == QY_PROLOGUE_SOFTMAX)
            softmax_row(x + at, pass->channels, tally->u + at);
        else
            tally->gains[row] = normalize_row(p, x + at, pass->channels, tally->u + at);
    }
    return tally->u;
}

// Turns that stripe's dL/du, which lies in `dx`, into dL/dx.
static void prologue_grad(const qy_fused_fake_quant *pass, const qy_fused_fake_quant_grad *grad,
                          size_t start, size_t length, const qy_stripe_sums *tally) {
    const qy_prologue_kind kind = pass->prologue.kind;
    float *d = grad->dx.floats + start;
    for (size_t at = 0, row = 0; works_on_rows(kind) && at < length; at += pass->channels, row++)
        row_grad(kind, tally->u + at, tally->gains[row], pass->channels, d + at);
    if (grad->other_grad)
        EACH_VECTOR(
            i, n, length,
            store(grad->other_grad + start + i, load(d + i, n) * load(pass->x + start + i, n), n));
    if (kind == QY_PROLOGUE_MUL || kind == QY_PROLOGUE_DIV)
        combine_stripe(pass, d, start, length, d, true);
}
