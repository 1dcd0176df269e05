// Arithmetic on single numbers. The functions of floats have no calls or branches, so that loops
// over them vectorise, as loops over the C library's do not.
#pragma once

#include <float.h>
#include <math.h>
#include <string.h>

#include "graph/tensor.h"

// Has a function compiled for AVX2 as well, and chosen at load time. Without fused multiply-adds,
// both forms give the same bits.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define QY_WIDE __attribute__((target_clones("avx2", "default")))
#else
#define QY_WIDE
#endif

#define QY_INLINE static inline __attribute__((always_inline))

// NaN stays NaN. Where lo > hi, the result is hi.
QY_INLINE float qy_clip(float x, float lo, float hi) {
    const float raised = x < lo ? lo : x;
    return raised > hi ? hi : raised;
}

// For slopes at a singularity: one infinite gradient would turn every weight into NaN.
QY_INLINE float qy_finite_or_zero(float x) { return fabsf(x) <= FLT_MAX ? x : 0; }

// terms[0] + terms[1] * x + terms[2] * x^2 + ...
QY_INLINE float qy_polynomial(float x, const float *terms, int count) {
    float sum = terms[count - 1];
#pragma GCC unroll 16
    for (int i = count - 2; i >= 0; i--) sum = sum * x + terms[i];
    return sum;
}

// e^x = 2^n * e^r with |r| <= ln(2) / 2. Results too near the subnormals, which are slow, become 0.
QY_INLINE float qy_exp(float x) {
    static const float series[] = {1,         1,          1.0f / 2,   1.0f / 6,
                                   1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040};
    const float lowest = -86.5f, clipped = qy_clip(x, lowest, 89);
    const float rounder = 0x1.8p23f; // adding it leaves the nearest integer in the low bits
    const float shifted = clipped * (float)M_LOG2E + rounder, n = shifted - rounder;
    const float r = clipped - n * 0.693359375f + n * 2.12194440e-4f; // ln(2), in two parts
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 126) << 23; // 2^(n - 1), since 2^128 is no float
    float half_power;
    memcpy(&half_power, &bits, sizeof bits);
    const float y = qy_polynomial(r, series, QY_COUNT(series)) * 2 * half_power;
    return x < lowest ? 0 : y;
}

QY_INLINE float qy_sigmoid(float x) { return 1 / (1 + qy_exp(-x)); }

// Near 0 the closed form cancels, so the Taylor series stands in; likewise in qy_erf.
QY_INLINE float qy_tanh(float x) {
    static const float series[] = {1, -1.0f / 3, 2.0f / 15, -17.0f / 315, 62.0f / 2835};
    const float near = x * qy_polynomial(x * x, series, QY_COUNT(series));
    const float far = copysignf(1 - 2 / (qy_exp(2 * fabsf(x)) + 1), x);
    return fabsf(x) < 0.3f ? near : far;
}

// 1 - erf(x) for x >= 0: the Chebyshev fit of Press et al., good to 1.2e-7 of its value.
QY_INLINE float qy_erfc(float x) {
    static const float fit[] = {-1.26551223f, 1.00002368f,  0.37409196f, 0.09678418f,  -0.18628806f,
                                0.27886807f,  -1.13520398f, 1.48851587f, -0.82215223f, 0.17087277f};
    const float t = 1 / (1 + 0.5f * x);
    return t * qy_exp(qy_polynomial(t, fit, QY_COUNT(fit)) - x * x);
}

QY_INLINE float qy_erf(float x) {
    static const float series[] = {1, -1.0f / 3, 1.0f / 10, -1.0f / 42, 1.0f / 216, -1.0f / 1320};
    const float near = (float)M_2_SQRTPI * x * qy_polynomial(x * x, series, QY_COUNT(series));
    const float far = copysignf(1 - qy_erfc(fabsf(x)), x);
    return fabsf(x) < 0.5f ? near : far;
}

// Keeps the bits that `dtype` has. Integer operators compute unsigned, where overflow is defined,
// and come back through here.
static inline int64_t qy_wrap(uint64_t x, qy_dtype dtype) {
    switch (dtype) {
    case QY_I32: return (int32_t)x;
    case QY_I16: return (int16_t)x;
    case QY_I8: return (int8_t)x;
    case QY_U32: return (uint32_t)x;
    case QY_U16: return (uint16_t)x;
    case QY_U8: return (uint8_t)x;
    case QY_BOOL: return x != 0;
    default: return (int64_t)x;
    }
}
