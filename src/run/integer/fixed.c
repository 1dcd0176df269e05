// The order of the operations below is that of LiteRT and gemmlowp: each step rounds.
#include "run/integer/fixed.h"

#include <math.h>

#define ONE_IN_Q(n) (INT32_C(1) << (31 - (n)))

static int32_t in_q(int integer_bits, double real) {
    return (int32_t)llround(ldexp(real, 31 - integer_bits));
}

static int headroom(int32_t x) { return x > 0 ? __builtin_clz((uint32_t)x) - 1 : 30; }

static int32_t half_sum(int32_t a, int32_t b) { return (int32_t)(((int64_t)a + b + 1) / 2); }

qy_multiplier qy_multiplier_for(double real) {
    if (!isfinite(real)) return (qy_multiplier){0};
    int exponent;
    const int64_t fraction = llround(ldexp(frexp(real, &exponent), 31));
    if (fraction > INT32_MAX) return qy_multiplier_for(ldexp(1, exponent));
    return exponent < -31 ? (qy_multiplier){0} : (qy_multiplier){(int32_t)fraction, exponent};
}

int32_t qy_rescale_wide(int64_t x, qy_multiplier m) {
    const int64_t fraction = QY_MIN(((int64_t)m.fraction + (1 << 15)) >> 16, INT16_MAX);
    const int bits = QY_MAX(15 - m.exponent, 1);
    const int64_t most = INT64_C(1) << 47;
    return (int32_t)((QY_CLAMP(x, -most, most) * fraction + (INT64_C(1) << (bits - 1))) >> bits);
}

// A Taylor series of degree 4 around -1/8, for a Q0 in [-1/4, 0).
static int32_t exp_near_zero(int32_t a) {
    const int32_t x = a + ONE_IN_Q(3), square = qy_high_product(x, x);
    const int32_t cube = qy_high_product(square, x), fourth = qy_high_product(square, square);
    const int32_t upper = qy_high_product(qy_shift_down(fourth, 2) + cube, in_q(0, 1.0 / 3));
    const int32_t at_centre = in_q(0, exp(-0.125));
    return at_centre + qy_high_product(at_centre, x + qy_shift_down(upper + square, 1));
}

// What is left beyond the last quarter is a sum of powers of two, each a factor.
int32_t qy_fixed_exp(int32_t x) {
    if (x >= 0) return INT32_MAX;
    const int32_t quarter = ONE_IN_Q(5) / 4, fraction = (x & (quarter - 1)) - quarter;
    const uint32_t quarters = (uint32_t)(fraction - x) / (uint32_t)quarter;
    int32_t y = exp_near_zero(qy_shift_up(fraction, 5));
    for (int bit = 0; bit < 7; bit++)
        if (quarters >> bit & 1) y = qy_high_product(y, in_q(0, exp(-ldexp(0.25, bit))));
    return y;
}

// 1 / (1 + x) for a Q0 in [0, 1), by three steps of Newton's method.
static int32_t reciprocal_of_one_plus(int32_t x) {
    const int32_t half = half_sum(x, INT32_MAX);
    int32_t y = in_q(2, 48.0 / 17) + qy_high_product(half, in_q(2, -32.0 / 17));
    for (int i = 0; i < 3; i++)
        y += qy_shift_up(qy_high_product(y, ONE_IN_Q(2) - qy_high_product(half, y)), 2);
    return qy_shift_up(y, 1);
}

qy_multiplier qy_fixed_reciprocal(int32_t x, int integer_bits) {
    const int shift = headroom(x) + 1;
    const int32_t beyond_one = (int32_t)((uint32_t)x << shift & INT32_MAX);
    return (qy_multiplier){reciprocal_of_one_plus(beyond_one), shift - integer_bits};
}

// x = r * 2^power with r within a factor of 2^(1/4) of 2^(-1/4); log(r) is a Padé approximant.
int32_t qy_fixed_log(int32_t x) {
    const double root = pow(2, 0.25);
    const int32_t sqrt_half = in_q(0, sqrt(0.5)), centre = in_q(0, 1 / root);
    const int32_t quarter = ONE_IN_Q(6) / 4;
    const int high = headroom(x), low = headroom(qy_high_product(x, sqrt_half));
    const int32_t from_high = qy_shift_up(qy_high_product(qy_shift_up(x, high), sqrt_half), 1);
    const int32_t from_low = qy_shift_up(x, low), r = QY_MIN(from_high, from_low);
    const int32_t power =
        QY_MAX((11 - high) * ONE_IN_Q(6) + quarter, (12 - low) * ONE_IN_Q(6) - quarter);

    const int32_t p = half_sum(r, centre), q = 2 * (r - centre), square = qy_high_product(q, q);
    const int32_t above = qy_high_product(q, r) +
                          qy_high_product(qy_high_product(q, square), in_q(0, 11 * root / 240));
    const int32_t series =
        in_q(0, 2 / root - root) + q + qy_high_product(in_q(0, root / 20), square);
    const int32_t below = qy_high_product(p, series) + qy_high_product(in_q(0, root / 4), q);
    const int32_t log_r = qy_high_product(qy_shift_down(above, 6), reciprocal_of_one_plus(below));
    return qy_shift_up(qy_high_product(power, in_q(0, log(2))) + log_r, 1);
}

// Five steps of Newton's method in Q3, after a shift by whole pairs of bits.
qy_multiplier qy_fixed_rsqrt(int32_t x) {
    if (x <= 1) return (qy_multiplier){INT32_MAX, 0};
    int down = 11;
    for (; x >= 1 << 29; x /= 4) down++;
    const int pairs = headroom(x) / 2 - 1;
    const int32_t half = qy_shift_down(x << 2 * pairs >> 1, 1);
    int32_t y = ONE_IN_Q(3);
    for (int i = 0; i < 5; i++) {
        const int32_t cube = qy_shift_up(qy_high_product(qy_high_product(y, y), y), 6);
        y = qy_shift_up(qy_high_product(in_q(3, 1.5), y) - qy_high_product(half, cube), 3);
    }
    y = qy_high_product(y, in_q(0, sqrt(0.5)));
    down -= pairs;
    return (qy_multiplier){qy_shift_up(y, QY_MAX(-down, 0)), -QY_MAX(down, 0)};
}
