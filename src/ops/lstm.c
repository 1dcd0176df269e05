// The cell of a long short-term memory, with gates i, o, f and the candidate g:
//
//     c' = f * c + i * g,  h' = o * tanh(c')
//
// Through the peepholes, i and f also see c, and o sees c'.
#include "ops/recurrent.h"

enum { INPUT, OUTPUT, FORGET, CANDIDATE, GATES };

typedef struct {
    float i, f, g;
} inflow;

// Of unit j, from one sequence's sums.
QY_INLINE inflow inflow_of(const float *sums, int64_t n, int64_t j, float clip, bool coupled) {
    const float i = qy_gate(sums[INPUT * n + j], clip), f = qy_gate(sums[FORGET * n + j], clip);
    return (inflow){i, coupled ? 1 - i : f, qy_candidate(sums[CANDIDATE * n + j], clip)};
}

// y += x * the gate's peephole weights
static void peep(const qy_step_in_time *s, int gate, float *y, const float *x) {
    if (s->peepholes) qy_add_products(y, s->peepholes + gate * s->hidden, x, s->hidden);
}

QY_WIDE static void forward_one(const qy_step_in_time *s, int64_t b) {
    const int64_t n = s->hidden, cells = s->batch * n;
    const float clip = s->clip, *c = s->before + cells + b * n;
    const bool coupled = s->attrs->input_forget;
    float *sums = s->gates + b * GATES * n, *next_h = s->after + b * n, *next_c = next_h + cells;
    if (s->r_bias) qy_add_scaled(sums, 1, s->r_bias, GATES * n);
    peep(s, INPUT, sums + INPUT * n, c);
    peep(s, FORGET, sums + FORGET * n, c);
    for (int64_t j = 0; j < n; j++) {
        const inflow in = inflow_of(sums, n, j, clip, coupled);
        next_c[j] = in.f * c[j] + in.i * in.g;
    }
    const float bound = s->attrs->cell_clip;
    for (int64_t j = 0; j < n && bound > 0; j++) next_c[j] = qy_clip(next_c[j], -bound, bound);
    peep(s, OUTPUT, sums + OUTPUT * n, next_c);
    for (int64_t j = 0; j < n; j++)
        next_h[j] = qy_gate(sums[OUTPUT * n + j], clip) * qy_tanh(next_c[j]);
}

static void forward(const qy_step_in_time *s) {
    const int64_t n = s->hidden;
    qy_gemm(s->gates, GATES * n, qy_by_rows(s->before, n), qy_by_columns(s->r, n), s->batch,
            GATES * n, n);
    for (int64_t b = 0; b < s->batch; b++) forward_one(s, b);
}

// `dc` goes from the gradient of c' to that of c.
QY_WIDE static void through_inflow(const qy_step_in_time *s, const float *restrict sums,
                                   const float *restrict c, float *restrict dc, float *restrict di,
                                   float *restrict df, float *restrict dg) {
    const int64_t n = s->hidden;
    const float clip = s->clip;
    const bool coupled = s->attrs->input_forget;
    for (int64_t j = 0; j < n; j++) {
        const inflow in = inflow_of(sums, n, j, clip, coupled);
        const float by_i = coupled ? in.g - c[j] : in.g, by_f = coupled ? 0 : c[j];
        di[j] = dc[j] * by_i * qy_gate_slope(sums[INPUT * n + j], clip, in.i);
        df[j] = dc[j] * by_f * qy_gate_slope(sums[FORGET * n + j], clip, in.f);
        dg[j] = dc[j] * in.i * qy_candidate_slope(sums[CANDIDATE * n + j], clip, in.g);
        dc[j] *= in.f;
    }
}

QY_WIDE static void backward_one(const qy_step_in_time *s, int64_t b) {
    const int64_t n = s->hidden, cell = (s->batch + b) * n;
    const float clip = s->clip, *sums = s->gates + b * GATES * n, *next_c = s->after + cell;
    const float *d_next_h = s->d_after + b * n, *d_next_c = s->d_after + cell;
    float *d_sums = s->d_gates + b * GATES * n, *dc = s->d_before + cell;
    for (int64_t j = 0; j < n; j++) {
        const float sum = sums[OUTPUT * n + j], o = qy_gate(sum, clip), t = qy_tanh(next_c[j]);
        d_sums[OUTPUT * n + j] = d_next_h[j] * t * qy_gate_slope(sum, clip, o);
        dc[j] = d_next_c[j] + d_next_h[j] * o * (1 - t * t);
    }
    peep(s, OUTPUT, dc, d_sums + OUTPUT * n);
    for (int64_t j = 0; j < n && s->attrs->cell_clip > 0; j++)
        if (fabsf(next_c[j]) >= s->attrs->cell_clip) dc[j] = 0;
    through_inflow(s, sums, s->before + cell, dc, d_sums + INPUT * n, d_sums + FORGET * n,
                   d_sums + CANDIDATE * n);
    peep(s, INPUT, dc, d_sums + INPUT * n);
    peep(s, FORGET, dc, d_sums + FORGET * n);
}

static void backward(const qy_step_in_time *s) {
    const int64_t n = s->hidden;
    for (int64_t b = 0; b < s->batch; b++) backward_one(s, b);
    qy_fill(s->d_before, 0, s->batch * n);
    qy_gemm(s->d_before, n, qy_by_rows(s->d_gates, GATES * n), qy_by_rows(s->r, n), s->batch, n,
            GATES * n);
}

static const qy_cell lstm_cell = {.gates = GATES, .states = 2, forward, backward};

QY_RECURRENT(lstm, 8, 3);
