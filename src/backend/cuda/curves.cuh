// Activations and their slopes. At a kink each slope is that of the reference operator.
#pragma once

#include "backend/cuda/call.cuh"

struct curve_point {
    float value, slope;
};

static DEVICE float sigmoid(float z) { return 1 / (1 + expf(-z)); }

static DEVICE curve_point gelu_at(float z) {
    const float share = 0.5f * erfcf(-z * 0.70710678f);
    return {z * share, share + z * 0.39894228f * expf(-0.5f * z * z)};
}

// (1 + tanh(sqrt(2 / pi) * (z + 0.044715 * z^3))) / 2 is a sigmoid, which is flat past +-20.
static DEVICE curve_point gelu_tanh_at(float z) {
    const float linear = 1.59576912f, cubic = 0.0713548163f, near = clamp(z, -20, 20);
    const float gate = sigmoid(near * (linear + cubic * near * near));
    return {z * gate, gate + near * (linear + 3 * cubic * near * near) * gate * (1 - gate)};
}

static DEVICE curve_point curve_at(qy_activation f, float z) {
    switch (f.kind) {
    case QY_ACT_CLIP: break;
    case QY_ACT_LEAKY_RELU: return z > 0 ? curve_point{z, 1} : curve_point{z * f.alpha, f.alpha};
    case QY_ACT_SIGMOID: {
        const float s = sigmoid(z);
        return {s, s * (1 - s)};
    }
    case QY_ACT_TANH: {
        const float t = tanhf(z);
        return {t, 1 - t * t};
    }
    case QY_ACT_SILU: {
        const float s = sigmoid(z);
        return {z * s, s * (1 + z * (1 - s))};
    }
    case QY_ACT_HARD_SIGMOID: {
        const float line = f.alpha * z + f.beta;
        return {clamp(line, 0, 1), line > 0 && line < 1 ? f.alpha : 0};
    }
    case QY_ACT_HARD_SWISH: {
        const float gate = clamp(z * (1.f / 6) + 0.5f, 0, 1);
        return {z * gate, gate + (z > -3 && z < 3 ? z * (1.f / 6) : 0)};
    }
    case QY_ACT_GELU: return gelu_at(z);
    case QY_ACT_GELU_TANH: return gelu_tanh_at(z);
    }
    return {clamp(z, f.alpha, f.beta), z > f.alpha && z < f.beta ? 1.f : 0.f};
}
