// LiteRT's LSTM with int8 weights and results, and 16-bit gates and cell. Its sigmoid and tanh are
// gemmlowp's, on 16-bit numbers; here a Qn is such a number with n integer bits.
#include <math.h>

#include "run/integer/step.h"

enum { INPUT, OUTPUT, FORGET, CANDIDATE, GATES };
enum { GATE_BITS = 3, ONE = INT16_MAX, ONE_IN_Q2 = 1 << 13 };

static int32_t narrow(int64_t x) { return (int32_t)QY_CLAMP(x, INT16_MIN, INT16_MAX); }
static int32_t times(int32_t a, int32_t b) { return narrow((a * b + (1 << 14)) >> 15); }
static int32_t in_q(int bits, double real) { return (int32_t)lround(ldexp(real, 15 - bits)); }

// Of a number with `bits` integer bits that is at most 0, by the steps of qy_fixed_exp.
static int32_t short_exp(int32_t a, int bits) {
    if (a == 0) return ONE;
    const int32_t quarter = 1 << (13 - bits), fraction = (a & (quarter - 1)) - quarter;
    if (a < -128 * quarter) return 0;
    const int32_t x = fraction * (1 << bits) + in_q(0, 0.125), square = times(x, x);
    const int32_t higher = qy_shift_down(times(square, square), 2) + times(square, x);
    const int32_t series = x + qy_shift_down(times(higher, in_q(0, 1.0 / 3)) + square, 1);
    int32_t y = in_q(0, exp(-0.125));
    y = narrow(y + times(y, series));
    for (int bit = 0; bit < 7; bit++)
        if ((fraction - a) / quarter >> bit & 1) y = times(y, in_q(0, exp(-ldexp(0.25, bit))));
    return y;
}

// 2 / (1 + x) as a Q2, for a Q0 in [0, 1], by Newton's method.
static int32_t two_over_one_plus(int32_t x) {
    const int32_t half = (x + ONE + 1) / 2;
    int32_t y = in_q(2, 48.0 / 17) + times(half, in_q(2, -32.0 / 17));
    for (int i = 0; i < 3; i++) y += narrow(4 * (int64_t)times(y, ONE_IN_Q2 - times(half, y)));
    return y;
}

static int32_t short_sigmoid(int32_t x) {
    const int32_t y = narrow(2 * (int64_t)two_over_one_plus(short_exp(x < 0 ? x : -x, GATE_BITS)));
    return x == 0 ? 1 << 14 : x > 0 ? y : ONE - y;
}

static int32_t short_tanh(int32_t x, int bits) {
    const int32_t y =
        narrow(4 * (int64_t)(two_over_one_plus(short_exp(x < 0 ? x : -x, bits + 1)) - ONE_IN_Q2));
    return x == 0 ? 0 : x > 0 ? y : -y;
}

typedef struct {
    qy_multiplier driven[GATES], recurrent[GATES], result;
    int32_t cell_clip;
    int cell_bits;
    int16_t sigmoid[1 << 16], tanh[1 << 16], cell_tanh[1 << 16]; // by the code's bits
} layer;

static int32_t dot(const int16_t *x, const int16_t *weights, int64_t count, int32_t bias) {
    uint32_t sum = (uint32_t)bias;
    for (int64_t i = 0; i < count; i++) sum += (uint32_t)(x[i] * weights[i]);
    return (int32_t)sum;
}

// One step of one sequence. `last` is NULL at the first.
static void advance(const qy_int_step *step, const qy_int_call *call, const int16_t *x,
                    const int16_t *last, int16_t *cell, int16_t *h) {
    const layer *l = step->data;
    const int64_t width = call->node->in[0]->shape.dim[2], hidden = step->result->shape.dim[3];
    const int16_t *weights = call->in[1], *recurrent = call->in[2];
    for (int64_t j = 0; j < hidden; j++) {
        int32_t gates[GATES];
        for (int k = 0; k < GATES; k++) {
            const int64_t row = k * hidden + j;
            const int32_t bias = qy_code(call->node->in[3], (size_t)row);
            int64_t sum =
                narrow(qy_rescale(dot(x, weights + row * width, width, bias), l->driven[k]));
            if (last)
                sum += qy_rescale(dot(last, recurrent + row * hidden, hidden, 0), l->recurrent[k]);
            gates[k] = (k == CANDIDATE ? l->tanh : l->sigmoid)[(uint16_t)narrow(sum)];
        }
        const int32_t kept = last ? qy_shift_down(gates[FORGET] * cell[j], 15) : 0;
        int32_t c =
            narrow(kept + qy_shift_down(gates[INPUT] * gates[CANDIDATE], 15 + l->cell_bits));
        if (l->cell_clip > 0) c = QY_CLAMP(c, -l->cell_clip, l->cell_clip);
        cell[j] = (int16_t)c;
        h[j] = qy_int_clamp(step, qy_rescale(gates[OUTPUT] * l->cell_tanh[(uint16_t)c], l->result));
    }
}

static void run(const qy_int_step *step, const qy_int_call *call) {
    const int64_t *dim = call->node->in[0]->shape.dim, hidden = step->result->shape.dim[3];
    for (int64_t row = 0; row < dim[0] * dim[1]; row++) {
        int16_t *h = (int16_t *)call->out + row * hidden;
        advance(step, call, (const int16_t *)call->in[0] + row * dim[2],
                row < dim[1] ? NULL : h - dim[1] * hidden,
                (int16_t *)call->scratch + row % dim[1] * hidden, h);
    }
}

// LiteRT works its factors out in float.
qy_status qy_int_prepare_lstm(qy_int_step *step, qy_arena *arena, qy_error *err) {
    qy_value *const *in = step->node->in;
    const qy_recurrent_attrs *a = step->node->attrs;
    const float x = qy_int_step_of(in[0]).scale, h = qy_int_step_of(step->result).scale;
    const int64_t hidden = step->result->shape.dim[3];
    layer *l;
    QY_NEW(l, arena, 1, err);
    for (int k = 0; k < GATES; k++) {
        l->driven[k] = qy_multiplier_for(in[1]->grid->qparams[k * hidden].scale * x * 0x1p12F);
        l->recurrent[k] = qy_multiplier_for(in[2]->grid->qparams[k * hidden].scale * h * 0x1p12F);
    }
    l->result = qy_multiplier_for((float)(0x1p-30 / h));
    l->cell_bits = 15 + a->cell_exponent;
    if (a->cell_clip > 0)
        l->cell_clip = (int32_t)fminf(ldexpf(a->cell_clip, -a->cell_exponent), ONE);
    for (int32_t code = INT16_MIN; code <= INT16_MAX; code++) {
        l->sigmoid[(uint16_t)code] = (int16_t)short_sigmoid(code);
        l->tanh[(uint16_t)code] = (int16_t)short_tanh(code, GATE_BITS);
        l->cell_tanh[(uint16_t)code] = (int16_t)short_tanh(code, l->cell_bits);
    }
    step->data = l;
    step->scratch = (size_t)(in[0]->shape.dim[1] * hidden) * sizeof(int16_t);
    step->run = run;
    return QY_OK;
}
