// The cell of a gated recurrent unit, with gates z and r and the candidate g:
//
//     h' = (1 - z) * g + z * h
//
// The state's share of g is (r * h) R + bias or, under `linear_before_reset` as in PyTorch,
// r * (h R + bias). The memo keeps what r was multiplied by.
#include "ops/recurrent.h"

enum { UPDATE, RESET, CANDIDATE, GATES };

// y [batch, count * hidden] += x R + bias, for `count` gates from `first` on.
static void project(const qy_step_in_time *s, float *y, int64_t stride, const float *x, int first,
                    int count) {
    const int64_t n = s->hidden;
    qy_gemm(y, stride, qy_by_rows(x, n), qy_by_columns(s->r + first * n * n, n), s->batch,
            count * n, n);
    for (int64_t b = 0; b < s->batch && s->r_bias; b++)
        qy_add_scaled(y + b * stride, 1, s->r_bias + first * n, count * n);
}

static void project_back(const qy_step_in_time *s, float *dx, const float *dy, int64_t stride,
                         int first, int count) {
    const int64_t n = s->hidden;
    qy_gemm(dx, n, qy_by_rows(dy, stride), qy_by_rows(s->r + first * n * n, n), s->batch, n,
            count * n);
}

// y += r * memo
QY_WIDE static void add_reset(const qy_step_in_time *s, float *y, int64_t stride) {
    const int64_t n = s->hidden;
    const float clip = s->clip;
    for (int64_t b = 0; b < s->batch; b++) {
        const float *sums = s->gates + (b * GATES + RESET) * n, *memo = s->memo + b * n;
        for (int64_t j = 0; j < n; j++) y[b * stride + j] += qy_gate(sums[j], clip) * memo[j];
    }
}

QY_WIDE static void blend(const qy_step_in_time *s, int64_t b) {
    const int64_t n = s->hidden;
    const float clip = s->clip, *sums = s->gates + b * GATES * n, *h = s->before + b * n;
    float *next_h = s->after + b * n;
    for (int64_t j = 0; j < n; j++) {
        const float z = qy_gate(sums[UPDATE * n + j], clip);
        next_h[j] = (1 - z) * qy_candidate(sums[CANDIDATE * n + j], clip) + z * h[j];
    }
}

static void forward(const qy_step_in_time *s) {
    const int64_t n = s->hidden, plane = s->batch * n;
    float *candidates = s->gates + CANDIDATE * n;
    project(s, s->gates, GATES * n, s->before, UPDATE, 2);
    if (s->attrs->linear_before_reset) {
        qy_fill(s->memo, 0, plane);
        project(s, s->memo, n, s->before, CANDIDATE, 1);
        add_reset(s, candidates, GATES * n);
    } else {
        memcpy(s->memo, s->before, plane * sizeof *s->memo);
        qy_fill(s->spare, 0, plane);
        add_reset(s, s->spare, n);
        project(s, candidates, GATES * n, s->spare, CANDIDATE, 1);
    }
    for (int64_t b = 0; b < s->batch; b++) blend(s, b);
}

QY_WIDE static void blend_back(const qy_step_in_time *s, int64_t b, float *restrict dz,
                               float *restrict dg, float *restrict dh) {
    const int64_t n = s->hidden;
    const float clip = s->clip, *sums = s->gates + b * GATES * n, *h = s->before + b * n;
    const float *d_next = s->d_after + b * n;
    for (int64_t j = 0; j < n; j++) {
        const float z_sum = sums[UPDATE * n + j], g_sum = sums[CANDIDATE * n + j];
        const float z = qy_gate(z_sum, clip), g = qy_candidate(g_sum, clip);
        dz[j] = d_next[j] * (h[j] - g) * qy_gate_slope(z_sum, clip, z);
        dg[j] = d_next[j] * (1 - z) * qy_candidate_slope(g_sum, clip, g);
        dh[j] = d_next[j] * z;
    }
}

// From the gradient of r * memo, which may be in `spare`, to that of r's sum, and to that of the
// memo in `spare`.
QY_WIDE static void reset_back(const qy_step_in_time *s, const float *dy, int64_t stride) {
    const int64_t n = s->hidden;
    const float clip = s->clip;
    for (int64_t b = 0; b < s->batch; b++) {
        const float *sums = s->gates + (b * GATES + RESET) * n, *memo = s->memo + b * n;
        float *dr = s->d_gates + (b * GATES + RESET) * n, *d_memo = s->spare + b * n;
        memmove(d_memo, dy + b * stride, n * sizeof *dy);
        for (int64_t j = 0; j < n; j++) {
            const float r = qy_gate(sums[j], clip);
            dr[j] = d_memo[j] * memo[j] * qy_gate_slope(sums[j], clip, r);
            d_memo[j] *= r;
        }
    }
}

static void backward(const qy_step_in_time *s) {
    const int64_t n = s->hidden, plane = s->batch * n;
    const float *d_candidates = s->d_gates + CANDIDATE * n;
    for (int64_t b = 0; b < s->batch; b++) {
        float *d_sums = s->d_gates + b * GATES * n;
        blend_back(s, b, d_sums + UPDATE * n, d_sums + CANDIDATE * n, s->d_before + b * n);
    }
    if (s->attrs->linear_before_reset) {
        reset_back(s, d_candidates, GATES * n);
        project_back(s, s->d_before, s->spare, n, CANDIDATE, 1);
    } else {
        qy_fill(s->spare, 0, plane);
        project_back(s, s->spare, d_candidates, GATES * n, CANDIDATE, 1);
        reset_back(s, s->spare, n);
        qy_add_scaled(s->d_before, 1, s->spare, plane);
    }
    project_back(s, s->d_before, s->d_gates, GATES * n, UPDATE, 2);
}

static const qy_cell gru_cell = {.gates = GATES, .states = 1, forward, backward};

QY_RECURRENT(gru, 6, 2);
