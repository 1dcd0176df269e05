// Functions of one tensor, element by element. Each is given by its value, in terms of `x` and the
// attributes `a`; by its slope, which may also use the value `y`; and by its facts. Slopes at kinks
// are those of PyTorch, so that training runs can be compared.
#include "backend/layer_kernels.h"
#include "ops/infer.h"
#include "ops/maths.h"

#define FORWARD(op, value)                                                                         \
    QY_WIDE static void op##_floats(const qy_call *c) {                                            \
        const qy_unary_attrs a = attrs_of(c);                                                      \
        const float *xs = c->in[0].data;                                                           \
        float *ys = c->out[0].data;                                                                \
        for (size_t i = 0, n = c->out[0].count; i < n; i++) {                                      \
            const float x = xs[i];                                                                 \
            (void)a;                                                                               \
            ys[i] = (value);                                                                       \
        }                                                                                          \
    }

#define BACKWARD(op, slope)                                                                        \
    QY_WIDE static void op##_grad(const qy_call *c) {                                              \
        const qy_unary_attrs a = attrs_of(c);                                                      \
        const float *xs = c->in[0].data, *ys = c->out[0].data, *dy = c->out[0].grad;               \
        float *dx = c->in[0].grad;                                                                 \
        for (size_t i = 0, n = dx ? c->out[0].count : 0; i < n; i++) {                             \
            const float x = xs[i], y = ys[i];                                                      \
            (void)a, (void)x, (void)y;                                                             \
            dx[i] += dy[i] * (slope);                                                              \
        }                                                                                          \
    }

// The form for integers, where `x` is an int64_t.
#define EITHER_TYPE(op, value)                                                                     \
    static void op##_eval(const qy_call *c) {                                                      \
        if (qy_is_float(c->in[0].dtype)) {                                                         \
            op##_floats(c);                                                                        \
            return;                                                                                \
        }                                                                                          \
        const qy_unary_attrs a = attrs_of(c);                                                      \
        for (size_t i = 0; i < c->out[0].count; i++) {                                             \
            const int64_t x = ((const int64_t *)c->in[0].data)[i];                                 \
            (void)a;                                                                               \
            ((int64_t *)c->out[0].data)[i] = qy_wrap(value, c->out[0].dtype);                      \
        }                                                                                          \
    }

#define DESCRIBE(op, its_traits, ...)                                                              \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 1,                                                         \
                              .max_in = 1,                                                         \
                              .attrs_size = sizeof(qy_unary_attrs),                                \
                              .traits = QY_ELEMENTWISE | (its_traits),                             \
                              __VA_ARGS__}

// After the slope come the traits, and then any other fields of the descriptor.
#define OF_FLOATS(op, value, slope, ...)                                                           \
    FORWARD(op, value)                                                                             \
    BACKWARD(op, slope)                                                                            \
    DESCRIBE(op, __VA_ARGS__, .infer = qy_infer_like_float_input, .eval = op##_floats,             \
             .grad = op##_grad)

#define OF_NUMBERS(op, value, integer, slope, ...)                                                 \
    FORWARD(op, value)                                                                             \
    BACKWARD(op, slope)                                                                            \
    EITHER_TYPE(op, integer)                                                                       \
    DESCRIBE(op, __VA_ARGS__, .infer = qy_infer_like_input, .eval = op##_eval, .grad = op##_grad)

// Flat wherever it has a slope, so no gradient flows.
#define STAIRCASE(op, value, integer)                                                              \
    FORWARD(op, value)                                                                             \
    EITHER_TYPE(op, integer)                                                                       \
    DESCRIBE(op, QY_JUMPS, .infer = qy_infer_like_input, .eval = op##_eval)

// Defines op_tails, a `saturation`: the function is flat below `lo` and above `hi`.
#define TAILS(op, lo, hi)                                                                          \
    static qy_range op##_tails(const qy_node *node, float flat, bool fixed) {                      \
        const qy_unary_attrs a = *(const qy_unary_attrs *)node->attrs;                             \
        (void)a, (void)flat, (void)fixed;                                                          \
        return (qy_range){lo, hi};                                                                 \
    }

static qy_unary_attrs attrs_of(const qy_call *c) {
    return c->attrs ? *(const qy_unary_attrs *)c->attrs : (qy_unary_attrs){0};
}

QY_INLINE float between(float x, float lo, float hi) { return x > lo && x < hi ? 1 : 0; }

QY_INLINE float sign(float x) { return x > 0 ? 1 : x < 0 ? -1 : x; }

QY_INLINE float softplus(float x) { return QY_MAX(x, 0) + log1pf(qy_exp(-fabsf(x))); }

// tanh(softplus(x)), without the logarithm.
QY_INLINE float mish_gate(float x) {
    const float e = qy_exp(QY_MIN(x, 20)), n = e * (e + 2);
    return n / (n + 2);
}

// The standard normal distribution: its share below x, and its density.
QY_INLINE float normal_share(float x) {
    const float tail = 0.5f * qy_erfc(fabsf(x) * (float)M_SQRT1_2);
    return x < 0 ? tail : 1 - tail;
}

QY_INLINE float normal_density(float x) { return 0.39894228f * qy_exp(-0.5f * x * x); }

// (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2, which is a sigmoid.
static const float gate_linear = 1.59576912f, gate_cubic = 0.0713548163f;

QY_INLINE float tanh_gate(float x) { return qy_sigmoid(x * (gate_linear + gate_cubic * x * x)); }

QY_INLINE float gelu_tanh_slope(float x) {
    const float gate = tanh_gate(x);
    return gate + x * gate * (1 - gate) * (gate_linear + 3 * gate_cubic * x * x);
}

QY_INLINE float mish_slope(float x) {
    const float gate = mish_gate(x);
    return gate + x * (1 - gate * gate) * qy_sigmoid(x);
}

QY_INLINE float silu_slope(float x) {
    const float gate = qy_sigmoid(x);
    return gate * (1 + x * (1 - gate));
}

QY_INLINE float hard_swish_slope(float x) { return x <= -3 ? 0 : x < 3 ? x / 3 + 0.5f : 1; }

QY_INLINE float square(float x) { return x * x; }

static unsigned clip_traits(const qy_node *node) {
    const qy_unary_attrs *a = node->attrs;
    return a->alpha <= 0 && a->beta >= 0 ? QY_STAYS_WITHIN : 0;
}

TAILS(relu, 0, INFINITY)
OF_NUMBERS(relu, (x < 0 ? 0 : x), QY_MAX(x, 0), (x > 0 ? 1 : 0),
           QY_CLIPS | QY_STAYS_WITHIN | QY_HOMOGENEOUS | QY_FUSES, .fused_kind = QY_ACT_CLIP,
           .saturation = relu_tails);

TAILS(clip, fminf(a.alpha, a.beta), a.beta)
OF_NUMBERS(clip, qy_clip(x, a.alpha, a.beta),
           QY_CLAMP(x, qy_to_integer(a.alpha), qy_to_integer(a.beta)), between(x, a.alpha, a.beta),
           QY_CLIPS | QY_FUSES, .fused_kind = QY_ACT_CLIP, .more_traits = clip_traits,
           .saturation = clip_tails);

OF_FLOATS(leaky_relu, x > 0 ? x : a.alpha * x, x > 0 ? 1 : a.alpha, QY_HOMOGENEOUS | QY_FUSES,
          .fused_kind = QY_ACT_LEAKY_RELU);

TAILS(elu, -flat, INFINITY)
OF_FLOATS(elu, (x > 0 ? x : a.alpha * (qy_exp(x) - 1)) * a.beta,
          (x > 0 ? 1 : a.alpha * qy_exp(x)) * a.beta, 0, .saturation = elu_tails);
OF_FLOATS(celu, x > 0 ? x : a.alpha * (qy_exp(x / a.alpha) - 1), x > 0 ? 1 : qy_exp(x / a.alpha),
          0);

// With a range of its own, a sigmoid that stays near 0 has finer steps down there.
TAILS(sigmoid, fixed ? -flat : -2 * flat, flat)
OF_FLOATS(sigmoid, qy_sigmoid(x), (1 - y) * y, QY_FUSES, .fused_kind = QY_ACT_SIGMOID,
          .image = {0, 1}, .saturation = sigmoid_tails);

TAILS(tanh, -flat / 2, flat / 2)
OF_FLOATS(tanh, qy_tanh(x), 1 - square(y), QY_FUSES, .fused_kind = QY_ACT_TANH, .image = {-1, 1},
          .saturation = tanh_tails);

TAILS(hard_sigmoid, a.alpha > 0 ? -a.beta / a.alpha : -INFINITY,
      a.alpha > 0 ? (1 - a.beta) / a.alpha : INFINITY)
OF_FLOATS(hard_sigmoid, qy_clip((x * a.alpha) + a.beta, 0, 1),
          between((x * a.alpha) + a.beta, 0, 1) * a.alpha, QY_FUSES,
          .fused_kind = QY_ACT_HARD_SIGMOID, .image = {0, 1}, .saturation = hard_sigmoid_tails);

TAILS(hard_swish, -3, INFINITY)
OF_FLOATS(hard_swish, qy_clip(x + 3, 0, 6) * x / 6, hard_swish_slope(x), QY_FUSES,
          .fused_kind = QY_ACT_HARD_SWISH, .image = {-0.375F, INFINITY},
          .saturation = hard_swish_tails);

TAILS(silu, -flat - QY_GATED_TAIL, INFINITY)
OF_FLOATS(silu, qy_sigmoid(x) * x, silu_slope(x), QY_FUSES, .fused_kind = QY_ACT_SILU,
          .image = {-0.279F, INFINITY}, .saturation = silu_tails);
OF_FLOATS(mish, mish_gate(x) * x, mish_slope(x), 0, .image = {-0.309F, INFINITY},
          .saturation = silu_tails);

TAILS(gelu, -sqrtf(2 * flat) - 0.5F, INFINITY)
OF_FLOATS(gelu, normal_share(x) * x, normal_share(x) + normal_density(x) * x, QY_FUSES,
          .fused_kind = QY_ACT_GELU, .image = {-0.171F, INFINITY}, .saturation = gelu_tails);
OF_FLOATS(gelu_tanh, tanh_gate(x) * x, qy_finite_or_zero(gelu_tanh_slope(x)), QY_FUSES,
          .fused_kind = QY_ACT_GELU_TANH, .image = {-0.171F, INFINITY}, .saturation = gelu_tails);

TAILS(softplus, -2 * flat, INFINITY)
OF_FLOATS(softplus, softplus(x), qy_sigmoid(x), 0, .image = {0, INFINITY},
          .saturation = softplus_tails);
OF_FLOATS(softsign, x / (1 + fabsf(x)), 1 / square(1 + fabsf(x)), 0, .image = {-1, 1});

TAILS(erf, -sqrtf(flat), sqrtf(flat))
OF_FLOATS(erf, qy_erf(x), qy_exp(-square(x)) * (float)M_2_SQRTPI, 0, .image = {-1, 1},
          .saturation = erf_tails);

OF_NUMBERS(neg, -x, -(uint64_t)x, -1, 0);
OF_NUMBERS(abs, fabsf(x), x < 0 ? -(uint64_t)x : (uint64_t)x, sign(x), 0, .image = {0, INFINITY});
OF_FLOATS(exp, qy_exp(x), qy_finite_or_zero(y), 0, .image = {0, INFINITY});
OF_FLOATS(log, logf(x), qy_finite_or_zero(1 / x), QY_POLE);
OF_FLOATS(sqrt, sqrtf(x), qy_finite_or_zero(0.5f / y), QY_KEEPS_ZERO, .image = {0, INFINITY});
OF_FLOATS(rsqrt, 1 / sqrtf(x), qy_finite_or_zero(-0.5f * y / x), QY_POLE);
OF_FLOATS(reciprocal, 1 / x, qy_finite_or_zero(-square(y)), QY_POLE);
OF_FLOATS(sin, sinf(x), cosf(x), 0, .image = {-1, 1});
OF_FLOATS(cos, cosf(x), -sinf(x), 0, .image = {-1, 1});
OF_FLOATS(tan, tanf(x), 1 + square(y), 0);
OF_FLOATS(atan, atanf(x), 1 / (1 + square(x)), 0);

STAIRCASE(sign, sign(x), (x > 0) - (x < 0));
STAIRCASE(floor, floorf(x), x);
STAIRCASE(ceil, ceilf(x), x);
STAIRCASE(round, rintf(x), x); // ties go to even
