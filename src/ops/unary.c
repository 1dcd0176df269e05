// Functions of one tensor, element by element. Each is given by its image, by its value, in terms
// of `x` and the attributes `a`, and by its slope, which may also use the value `y`. Slopes at
// kinks are those of PyTorch, so that training runs can be compared.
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

#define DESCRIBE(op, more_traits, ...)                                                             \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 1,                                                         \
                              .max_in = 1,                                                         \
                              .attrs_size = sizeof(qy_unary_attrs),                                \
                              .traits = QY_ELEMENTWISE | (more_traits),                            \
                              __VA_ARGS__}

// What an operator can give.
#define ANY .image = {0, 0}
#define FROM(lowest) .image = {lowest, INFINITY}
#define WITHIN(lowest, highest) .image = {lowest, highest}

#define OF_FLOATS(op, image, value, slope)                                                         \
    FORWARD(op, value)                                                                             \
    BACKWARD(op, slope)                                                                            \
    DESCRIBE(op, 0, image, .infer = qy_infer_like_float_input, .eval = op##_floats,                \
             .grad = op##_grad)

#define OF_NUMBERS(op, image, value, slope, integer)                                               \
    FORWARD(op, value)                                                                             \
    BACKWARD(op, slope)                                                                            \
    EITHER_TYPE(op, integer)                                                                       \
    DESCRIBE(op, 0, image, .infer = qy_infer_like_input, .eval = op##_eval, .grad = op##_grad)

// Flat wherever it has a slope, so no gradient flows.
#define STAIRCASE(op, value, integer)                                                              \
    FORWARD(op, value)                                                                             \
    EITHER_TYPE(op, integer)                                                                       \
    DESCRIBE(op, QY_JUMPS, .infer = qy_infer_like_input, .eval = op##_eval)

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

OF_NUMBERS(relu, ANY, (x < 0 ? 0 : x), (x > 0 ? 1 : 0), QY_MAX(x, 0));
OF_NUMBERS(clip, ANY, qy_clip(x, a.alpha, a.beta), between(x, a.alpha, a.beta), // as ReLU6
           QY_CLAMP(x, qy_to_integer(a.alpha), qy_to_integer(a.beta)));
OF_NUMBERS(neg, ANY, -x, -1, -(uint64_t)x);
OF_NUMBERS(abs, FROM(0), fabsf(x), sign(x), x < 0 ? -(uint64_t)x : (uint64_t)x);

OF_FLOATS(leaky_relu, ANY, x > 0 ? x : a.alpha * x, x > 0 ? 1 : a.alpha);
OF_FLOATS(elu, ANY, (x > 0 ? x : a.alpha * (qy_exp(x) - 1)) * a.beta,
          (x > 0 ? 1 : a.alpha * qy_exp(x)) * a.beta);
OF_FLOATS(celu, ANY, x > 0 ? x : a.alpha * (qy_exp(x / a.alpha) - 1),
          x > 0 ? 1 : qy_exp(x / a.alpha));
OF_FLOATS(sigmoid, WITHIN(0, 1), qy_sigmoid(x), (1 - y) * y);
OF_FLOATS(tanh, WITHIN(-1, 1), qy_tanh(x), 1 - square(y));
OF_FLOATS(hard_sigmoid, WITHIN(0, 1), qy_clip((x * a.alpha) + a.beta, 0, 1),
          between((x * a.alpha) + a.beta, 0, 1) * a.alpha);
OF_FLOATS(hard_swish, FROM(-0.375F), qy_clip(x + 3, 0, 6) * x / 6, hard_swish_slope(x));
OF_FLOATS(silu, FROM(-0.279F), qy_sigmoid(x) * x, silu_slope(x));
OF_FLOATS(mish, FROM(-0.309F), mish_gate(x) * x, mish_slope(x));
OF_FLOATS(gelu, FROM(-0.171F), normal_share(x) * x, normal_share(x) + normal_density(x) * x);
OF_FLOATS(gelu_tanh, FROM(-0.171F), tanh_gate(x) * x, qy_finite_or_zero(gelu_tanh_slope(x)));
OF_FLOATS(softplus, FROM(0), softplus(x), qy_sigmoid(x));
OF_FLOATS(softsign, WITHIN(-1, 1), x / (1 + fabsf(x)), 1 / square(1 + fabsf(x)));

OF_FLOATS(erf, WITHIN(-1, 1), qy_erf(x), qy_exp(-square(x)) * (float)M_2_SQRTPI);
OF_FLOATS(exp, FROM(0), qy_exp(x), qy_finite_or_zero(y));
OF_FLOATS(log, ANY, logf(x), qy_finite_or_zero(1 / x));
OF_FLOATS(sqrt, FROM(0), sqrtf(x), qy_finite_or_zero(0.5f / y));
OF_FLOATS(rsqrt, ANY, 1 / sqrtf(x), qy_finite_or_zero(-0.5f * y / x));
OF_FLOATS(reciprocal, ANY, 1 / x, qy_finite_or_zero(-square(y)));
OF_FLOATS(sin, WITHIN(-1, 1), sinf(x), cosf(x));
OF_FLOATS(cos, WITHIN(-1, 1), cosf(x), -sinf(x));
OF_FLOATS(tan, ANY, tanf(x), 1 + square(y));
OF_FLOATS(atan, ANY, atanf(x), 1 / (1 + square(x)));

STAIRCASE(sign, sign(x), (x > 0) - (x < 0));
STAIRCASE(floor, floorf(x), x);
STAIRCASE(ceil, ceilf(x), x);
STAIRCASE(round, rintf(x), x); // ties go to even
