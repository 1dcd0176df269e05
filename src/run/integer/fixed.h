// LiteRT's fixed-point arithmetic, in its default build, which rounds twice. Qn is a signed 32-bit
// number with n integer bits. Where LiteRT overflows, these wrap or saturate, and never trap.
#pragma once

#include "base/size.h"

// real = fraction / 2^31 * 2^exponent, with the fraction's size in [2^30, 2^31), or 0.
typedef struct {
    int32_t fraction;
    int exponent;
} qy_multiplier;

qy_multiplier qy_multiplier_for(double real);

// The product of a Qm and a Qn as a Q(m + n), with ties going up.
static inline int32_t qy_high_product(int32_t a, int32_t b) {
    const int64_t product = ((int64_t)a * b + (INT64_C(1) << 30)) >> 31;
    return (int32_t)QY_MIN(product, INT32_MAX);
}

// x / 2^bits, with ties going away from zero.
static inline int32_t qy_shift_down(int32_t x, int bits) {
    if (bits <= 0) return x;
    bits = QY_MIN(bits, 62);
    return (int32_t)((x + (INT64_C(1) << (bits - 1)) - (x < 0)) >> bits);
}

// x * 2^bits, saturating, for up to 31 bits.
static inline int32_t qy_shift_up(int32_t x, int bits) {
    const int64_t wide = x * (INT64_C(1) << bits);
    return (int32_t)QY_CLAMP(wide, INT32_MIN, INT32_MAX);
}

// The two steps above, in a form that compilers turn into vector code.
static inline int32_t qy_rescale(int32_t x, qy_multiplier m) {
    const int up = QY_CLAMP(m.exponent, 0, 31), down = QY_CLAMP(-m.exponent, 0, 31);
    const int64_t product = (int64_t)(int32_t)((uint32_t)x << up) * m.fraction;
    const int32_t high = (int32_t)((uint64_t)(product + (1 << 30)) >> 31);
    const int32_t mask = (int32_t)((1u << down) - 1);
    return (high >> down) + ((high & mask) > (mask >> 1) + (high < 0));
}

// For sums of 16-bit products: rounds once, with only 16 bits of the fraction.
int32_t qy_rescale_wide(int64_t x, qy_multiplier m);

// exp(x) as a Q0, for a Q5 that is at most 0.
int32_t qy_fixed_exp(int32_t x);
// log(x) as a Q5, for a Q12 that is at least 1.
int32_t qy_fixed_log(int32_t x);
// 1 / x, for a positive number with `integer_bits`.
qy_multiplier qy_fixed_reciprocal(int32_t x, int integer_bits);
// 1 / sqrt(x), for a positive integer.
qy_multiplier qy_fixed_rsqrt(int32_t x);
