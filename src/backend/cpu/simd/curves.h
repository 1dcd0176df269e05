// Activations and their slopes, on vectors. At a kink each slope is that of the reference operator.
#pragma once

#include "backend/cpu/pass.h"
#include "backend/cpu/simd/vector.h"

// exp(x) = power * (1 + rest). Keeping the two apart lets tanh be accurate near 0.
typedef struct {
    vec power, rest;
} exponential;

// x = k ln 2 + r with |r| <= ln 2 / 2, where Taylor's series to r^7 is good to 2e-8.
INLINE exponential exponential_of(vec x) {
    static const float ln2_head = 0.693359375f, ln2_tail = -2.12194440e-4f;
    x = clamp(x, splat(-87), splat(87));
    const vec k = vec_round(keep(is_number(x), x) * (float)M_LOG2E);
    const vec r = vec_fma(k, splat(-ln2_tail), vec_fma(k, splat(-ln2_head), x));
    static const float terms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1};
    vec series = splat(1.f / 5040);
    for (size_t i = 0; i < QY_COUNT(terms); i++) series = vec_fma(series, r, splat(terms[i]));
    return (exponential){(vec)((__builtin_convertvector(k, ivec) + 127) << 23), series * r};
}

// Results too near the subnormals become 0, as in the reference.
INLINE vec exp_of(vec x) {
    const exponential e = exponential_of(x);
    return keep(~(x < -86.5f), vec_fma(e.power, e.rest, e.power));
}

INLINE vec sigmoid_of(vec z) {
    const exponential e = exponential_of(-z);
    return 1 / vec_fma(e.power, e.rest, e.power + 1);
}

INLINE vec tanh_of(vec z) {
    const exponential e = exponential_of(z + z);
    const vec less_one = vec_fma(e.power, e.rest, e.power - 1);
    return less_one / (less_one + 2);
}

typedef struct {
    vec value, slope;
} curve_point;

// z times the standard normal distribution's share below z. The tail is the Chebyshev fit of Press
// et al., as in the reference.
INLINE curve_point gelu_at(vec z) {
    static const float fit[] = {-0.82215223f, 1.48851587f, -1.13520398f, 0.27886807f, -0.18628806f,
                                0.09678418f,  0.37409196f, 1.00002368f,  -1.26551223f};
    const vec t = 1 / vec_fma(vec_max(-z, z), splat(0.5f * (float)M_SQRT1_2), splat(1));
    const vec exponent = -0.5f * z * z;
    vec series = splat(0.17087277f);
    for (size_t i = 0; i < QY_COUNT(fit); i++) series = vec_fma(series, t, splat(fit[i]));
    const vec tail = 0.5f * t * exp_of(series + exponent), share = choose(z < 0, tail, 1 - tail);
    return (curve_point){z * share, vec_fma(z * 0.39894228f, exp_of(exponent), share)};
}

// (1 + tanh(sqrt(2 / pi) * (z + 0.044715 * z^3))) / 2 is a sigmoid, which is flat past +-20.
INLINE curve_point gelu_tanh_at(vec z) {
    const float linear = 1.59576912f, cubic = 0.0713548163f;
    const vec near = clamp(z, splat(-20), splat(20)), square = near * near;
    const vec gate =
        keep(~(z < -20), sigmoid_of(near * vec_fma(square, splat(cubic), splat(linear))));
    const vec steepness = vec_fma(square, splat(3 * cubic), splat(linear));
    return (curve_point){z * gate, vec_fma(near * steepness, gate * (1 - gate), gate)};
}

// A caller that ignores the slope does not pay for it.
INLINE curve_point curve_at(qy_activation_kind curve, vec alpha, vec beta, vec z) {
    const vec zero = splat(0), one = splat(1);
    switch (curve) {
    case QY_ACT_CLIP: break;
    case QY_ACT_LEAKY_RELU: {
        const vec slope = choose(z > 0, one, alpha);
        return (curve_point){z * slope, slope};
    }
    case QY_ACT_SIGMOID: {
        const vec s = sigmoid_of(z);
        return (curve_point){s, s * (1 - s)};
    }
    case QY_ACT_TANH: {
        const vec t = tanh_of(z);
        return (curve_point){t, 1 - t * t};
    }
    case QY_ACT_SILU: {
        const vec s = sigmoid_of(z);
        return (curve_point){z * s, s * vec_fma(z, 1 - s, one)};
    }
    case QY_ACT_HARD_SIGMOID: {
        const vec line = alpha * z + beta;
        return (curve_point){clamp(line, zero, one), keep((line > 0) & (line < 1), alpha)};
    }
    case QY_ACT_HARD_SWISH: {
        const vec gate = clamp(z * (1.f / 6) + 0.5f, zero, one);
        return (curve_point){z * gate, gate + keep((z > -3) & (z < 3), z * (1.f / 6))};
    }
    case QY_ACT_GELU: return gelu_at(z);
    case QY_ACT_GELU_TANH: return gelu_tanh_at(z);
    }
    return (curve_point){clamp(z, alpha, beta), keep((z > alpha) & (z < beta), one)};
}
