// With H = m m' + S, where m is the mean, a shrinkage of s replaces the covariance S with
//
//     (1 - s) S  +  s (1 - s) K  +  s s D
//
// K takes all pairs of channels to have one pattern over their taps: it is the Kronecker product of
// the channels' covariance and the taps'. D takes the channels to be independent, and keeps what S
// has for the taps of each. For a linear layer K is S, and D is its diagonal.
//
// What GPTQ leaves of an element's rounding error meets the part of that element which the elements
// before it cannot predict. So the best s is the one whose predictions hold best on other patches.
#include "ptq/shrinkage.h"

#include <math.h>
#include <string.h>

#include "backend/cpu/gemm.h"
#include "ptq/cholesky.h"

static const float rungs[] = {0.02f, 0.06f, 0.15f, 0.3f, 0.5f, 0.7f, 0.85f, 0.95f};
enum { TESTED_ELEMENTS = 512 }; // blocks are tested until they have so many between them
enum { FEW_HELD = 8 };          // patches
// So many more patches are taken to have shown that C predicts nothing. Without them, four patches
// cost MLPerf Tiny's autoencoder 3 dB; convolutions hold so many that they hardly count.
#define DOUBTING_PATCHES 16.0

typedef struct {
    const qy_hessian *m;

    // The block at hand.
    int64_t group, chunk, n;
    const float *h, *mean;
    float *by_channel, *by_tap; // the factors of K; upper triangle and whole
    float variance, power;      // of an element, on average

    // For testing it on the held patches.
    float *rows; // [n][stride]: the shrunk block, the held patches, and C
    int64_t stride;
    float *scratch, *effects, *predicted;
} shrinker;

static float covariance(const shrinker *s, int64_t i, int64_t j) {
    return s->h[QY_MIN(i, j) * s->m->width + QY_MAX(i, j)] - s->mean[i] * s->mean[j];
}

static void open_block(shrinker *s, int64_t block) {
    const qy_hessian *m = s->m;
    s->group = block / m->chunks, s->chunk = block % m->chunks;
    s->n = qy_hessian_extent(m, s->chunk);
    s->h = qy_hessian_block(m, s->group, s->chunk);
    s->mean = m->mean + qy_hessian_start(m, s->group, s->chunk);
    const int64_t taps = m->taps, channels = s->n / taps;
    float trace = 1e-30f;
    s->power = 0;
    for (int64_t i = 0; i < s->n; i++) {
        trace += fmaxf(covariance(s, i, i), 0);
        s->power += s->h[i * (m->width + 1)] / (float)s->n;
    }
    s->variance = trace / (float)s->n;
    for (int64_t pair = 0; pair < taps * taps; pair++) {
        float sum = 0;
        for (int64_t first = 0; first < s->n; first += taps)
            sum += covariance(s, first + pair / taps, first + pair % taps);
        s->by_tap[pair] = QY_CLAMP(sum / trace, -1, 1); // of a constant input, both are only noise
    }
    for (int64_t a = 0; a < channels; a++) {
        for (int64_t b = a; b < channels; b++) {
            float sum = 0;
            for (int64_t t = 0; t < taps; t++) sum += covariance(s, a * taps + t, b * taps + t);
            s->by_channel[a * channels + b] = sum;
        }
    }
}

// Writes the upper triangle, which may replace the block's own. The diagonal gains a little, for an
// input that was quiet in the samples may not always be. It gains a share of the power too, which
// outweighs the sums' rounding errors, and stands in for the variance that a few patches cannot
// show.
static void shrink_block(const shrinker *s, float by, float *out, int64_t stride) {
    const int64_t taps = s->m->taps, channels = s->n / taps;
    const float unseen = 1e-4f + 1 / ((float)s->m->seen * (float)s->m->seen);
    for (int64_t i = 0; i < s->n; i++) {
        const float *h = s->h + i * s->m->width, *by_tap = s->by_tap + i % taps * taps;
        const float ridge =
            by * (0.03f * covariance(s, i, i) + 0.01f * s->variance) + unseen * (h[i] + s->power);
        for (int64_t own = i / taps, b = own; b < channels; b++) {
            const float kept = 1 - by + (b == own ? by * by : 0);
            const float pattern = by * (1 - by) * s->by_channel[own * channels + b];
            for (int64_t j = QY_MAX(b * taps, i); j < (b + 1) * taps; j++)
                out[i * stride + j] = kept * h[j] + (1 - kept) * s->mean[i] * s->mean[j] +
                                      pattern * by_tap[j - b * taps];
        }
        out[i * stride + i] += ridge;
    }
}

// Factors the shrunk block as U' U. Beside U it leaves T, where U' T = the held patches, and then
// the same for `channels` columns of C.
static bool factor(const shrinker *s, float by, int64_t channels) {
    const qy_hessian *m = s->m;
    const int64_t held = m->held.count, size = m->groups * m->encoding->row;
    const float *patches = m->held.inputs + qy_hessian_start(m, s->group, s->chunk);
    shrink_block(s, by, s->rows, s->stride);
    for (int64_t i = 0; i < s->n; i++) {
        float *beside = s->rows + i * s->stride + s->n;
        for (int64_t p = 0; p < held; p++) beside[p] = patches[p * size + i];
        memcpy(beside + held, s->h + i * m->width + m->chunk, (size_t)channels * sizeof *beside);
    }
    return qy_cholesky(s->rows, s->n, s->n + held + channels, s->stride, s->scratch);
}

static int64_t blocks_between_tests(const qy_hessian *m) {
    return QY_MAX(m->groups * m->chunks / qy_ceil_div(TESTED_ELEMENTS, m->chunk), 1);
}

// The unpredicted part of element i is U[i][i] T[i]. Its power counts in logarithms, or else a
// transformer's few loud channels would decide alone.
static double unpredicted(shrinker *s, int rung) {
    const qy_hessian *m = s->m;
    double sum = 0;
    for (int64_t block = 0; block < m->groups * m->chunks; block += blocks_between_tests(m)) {
        open_block(s, block);
        if (!factor(s, rungs[rung], 0)) return INFINITY;
        for (int64_t i = 0; i < s->n; i++) {
            const float *row = s->rows + i * s->stride;
            double power = 0;
            for (int64_t p = 0; p < m->held.count; p++) power += pow(row[i] * row[s->n + p], 2);
            sum += log(power / (double)m->held.count + 1e-3 * s->variance);
        }
    }
    return sum;
}

// Goes up or down from a rung for as long as that predicts better.
static int climb(shrinker *s, int rung, int step, double least) {
    for (; rung + step >= 0 && rung + step < (int)QY_COUNT(rungs); rung += step) {
        const double next = unpredicted(s, rung + step);
        if (next >= least && isfinite(least)) break;
        least = next;
    }
    return rung;
}

// The first guess grows with the elements to each patch. A handful of held patches can favour less
// by chance, and may only raise it.
static float choose_shrinkage(shrinker *s) {
    const qy_hessian *m = s->m;
    const float scarcity = (float)m->chunk / (float)(m->chunk + m->seen);
    int guess = 0;
    while (guess + 1 < (int)QY_COUNT(rungs) && rungs[guess + 1] <= scarcity) guess++;
    if (m->held.count == 0) return rungs[guess];
    const double at_guess = unpredicted(s, guess);
    const int above = climb(s, guess, 1, at_guess);
    return rungs[above > guess || m->held.count < FEW_HELD ? above : climb(s, guess, -1, at_guess)];
}

// w' d of the held patches, as far as the block at hand causes it.
static void find_effects(const shrinker *s) {
    const qy_hessian *m = s->m;
    const int64_t row = m->encoding->row, channels = m->width - m->chunk;
    const float *w = (const float *)m->encoding->layer->in[1]->data + s->group * channels * row;
    qy_gemm_store(
        s->effects, channels,
        qy_by_rows(m->held.errors + qy_hessian_start(m, s->group, s->chunk), m->groups * row),
        qy_by_columns(w + s->chunk * m->chunk, row), m->held.count, channels, s->n);
}

// The least-squares factor between the effects that C predicts for the held patches and the true.
static float choose_trust(shrinker *s, float by) {
    const qy_hessian *m = s->m;
    const int64_t held = m->held.count, channels = m->width - m->chunk;
    double right = 0, claimed = 0;
    for (int64_t block = 0; block < m->groups * m->chunks; block += blocks_between_tests(m)) {
        open_block(s, block);
        if (!factor(s, by, channels)) continue;
        find_effects(s);
        qy_gemm_store(s->predicted, channels, qy_by_columns(s->rows + s->n, s->stride),
                      qy_by_rows(s->rows + s->n + held, s->stride), held, channels, s->n);
        for (int64_t i = 0; i < held * channels; i++) {
            right += (double)s->predicted[i] * s->effects[i];
            claimed += (double)s->predicted[i] * s->predicted[i];
        }
    }
    if (!(claimed > 0 && isfinite(claimed))) return 0;
    return (float)(QY_CLAMP(right / claimed, 0, 1) / (1 + DOUBTING_PATCHES / (double)held));
}

qy_status qy_shrink_hessian(const qy_hessian *m, qy_arena *scratch, qy_error *err) {
    const int64_t held = m->held.count, channels = m->width - m->chunk;
    shrinker s = {m, .stride = m->width + held};
    QY_NEW(s.by_channel, scratch, (m->chunk / m->taps) * (m->chunk / m->taps), err);
    QY_NEW(s.by_tap, scratch, m->taps * m->taps, err);
    QY_NEW(s.rows, scratch, m->chunk * s.stride, err);
    QY_NEW(s.scratch, scratch, s.stride * 2 * QY_CHOLESKY_PANEL, err);
    QY_NEW(s.effects, scratch, held * channels, err);
    QY_NEW(s.predicted, scratch, held * channels, err);
    const float by = choose_shrinkage(&s);
    const float trust = held && channels ? choose_trust(&s, by) : 0;
    for (int64_t block = 0; block < m->groups * m->chunks; block++) {
        open_block(&s, block);
        float *h = qy_hessian_block(m, s.group, s.chunk);
        shrink_block(&s, by, h, m->width);
        for (int64_t i = 0; i < s.n; i++)
            for (int64_t c = m->chunk; c < m->width; c++) h[i * m->width + c] *= trust;
    }
    return QY_OK;
}
