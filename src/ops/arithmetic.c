// Arithmetic on two tensors that broadcast. Each operator is given by its value, its derivatives
// with respect to `a` and `b`, its value for integers, and its facts.
#include "ops/arrays.h"
#include "ops/infer.h"

// The result is wrapped to its type afterwards.
typedef uint64_t integer_form(int64_t a, int64_t b, bool *fault);

static qy_status infer_as(qy_node *node, qy_dtype dtype, qy_error *err) {
    qy_shape shape;
    QY_TRY(qy_broadcast(&node->in[0]->shape, &node->in[1]->shape, &shape, err));
    return qy_set_result(node, dtype, shape, err);
}

static qy_status infer(qy_node *node, qy_error *err) {
    qy_dtype dtype;
    QY_TRY(qy_common_dtype(node->in[0]->dtype, node->in[1]->dtype, &dtype, err));
    return infer_as(node, dtype, err);
}

static qy_walk walk_of(const qy_call *c) {
    return QY_WALK(&c->out[0].shape, &c->in[0].shape, &c->in[1].shape);
}

static void eval(const qy_call *c, qy_pairwise *floats, integer_form *integers) {
    if (qy_is_float(c->out[0].dtype)) {
        qy_zip(floats, c->out, &c->in[0], &c->in[1]);
        return;
    }
    const int64_t *a = c->in[0].data, *b = c->in[1].data;
    int64_t *y = c->out[0].data;
    for (qy_walk w = walk_of(c); !w.done; qy_walk_next(&w)) {
        for (int64_t i = 0; i < w.row.size; i++) {
            const uint64_t result =
                integers(a[qy_walk_at(&w, 1, i)], b[qy_walk_at(&w, 2, i)], c->fault);
            y[w.at[0] + i] = qy_wrap(result, c->out[0].dtype);
        }
    }
}

static void grad(const qy_call *c, qy_pairwise *by_a, qy_pairwise *by_b) {
    const qy_tensor da = qy_grad_of(&c->in[0]), db = qy_grad_of(&c->in[1]), dy = qy_grad_of(c->out);
    qy_accumulate_zip(by_a, &da, &c->in[0], &c->in[1], &dy);
    qy_accumulate_zip(by_b, &db, &c->in[0], &c->in[1], &dy);
}

#define VALUE(op, value)                                                                           \
    QY_PAIRWISE(op##_floats, value)                                                                \
    static void op##_eval(const qy_call *c) { eval(c, op##_floats, op##_integers); }

#define SLOPES(op, by_a, by_b)                                                                     \
    QY_PAIRWISE(op##_by_a, qy_finite_or_zero(by_a))                                                \
    QY_PAIRWISE(op##_by_b, qy_finite_or_zero(by_b))                                                \
    static void op##_grad(const qy_call *c) { grad(c, op##_by_a, op##_by_b); }

#define DESCRIBE(op, ...)                                                                          \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 2,                                                         \
                              .max_in = 2,                                                         \
                              .infer = infer,                                                      \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              __VA_ARGS__}

#define INTEGERS(op, value)                                                                        \
    static uint64_t op##_integers(int64_t a, int64_t b, bool *fault) {                             \
        (void)fault;                                                                               \
        return (value);                                                                            \
    }

#define TRAITS(more) .traits = (QY_ELEMENTWISE | (more)) // NOLINT(bugprone-macro-parentheses)

#define ARITHMETIC(op, value, by_a, by_b, integer, ...)                                            \
    INTEGERS(op, integer)                                                                          \
    VALUE(op, value)                                                                               \
    SLOPES(op, by_a, by_b)                                                                         \
    DESCRIBE(op, __VA_ARGS__)

// Rounds toward zero.
static uint64_t quotient(int64_t a, int64_t b, bool *fault) {
    if (b == 0) *fault = true;
    if (b == 0 || b == -1) return (uint64_t)a * (uint64_t)b; // INT64_MIN / -1 would trap
    return a / b;
}

static int64_t rest(int64_t a, int64_t b, bool *fault) {
    return (int64_t)((uint64_t)a - quotient(a, b, fault) * (uint64_t)b);
}

static int64_t integer_modulus(int64_t a, int64_t b, bool *fault) {
    const int64_t r = rest(a, b, fault);
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

QY_INLINE float modulus(float a, float b) {
    const float r = fmodf(a, b);
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

// Equals share the gradient, as in PyTorch.
QY_INLINE float exceeds(float a, float b) { return a > b ? 1 : a == b ? 0.5f : 0; }

ARITHMETIC(mul, (a * b), b, a, ((uint64_t)a * (uint64_t)b),
           TRAITS(QY_SCALES | QY_COMMUTES | QY_KEEPS_ZERO));
ARITHMETIC(div, a / b, 1 / b, -a / b / b, quotient(a, b, fault), TRAITS(QY_SCALES | QY_POLE));
ARITHMETIC(mod, modulus(a, b), 1, -floorf(a / b), integer_modulus(a, b, fault), TRAITS(QY_JUMPS));
ARITHMETIC(fmod, fmodf(a, b), 1, -truncf(a / b), rest(a, b, fault), TRAITS(QY_JUMPS));
ARITHMETIC(minimum, QY_MIN(a, b), exceeds(b, a), exceeds(a, b), QY_MIN(a, b),
           TRAITS(QY_SELECTS | QY_TAKES_MIN | QY_COMMUTES));
ARITHMETIC(maximum, QY_MAX(a, b), exceeds(a, b), exceeds(b, a), QY_MAX(a, b),
           TRAITS(QY_SELECTS | QY_TAKES_MAX | QY_COMMUTES | QY_GUARDS));
ARITHMETIC(prelu, a > 0 ? a : a * b, a > 0 ? 1 : b, a > 0 ? 0 : a,
           (uint64_t)(a > 0 ? 1 : b) * (uint64_t)a, TRAITS(QY_HOMOGENEOUS), .parameters = 1 << 1);

// Sums pass the gradient on without a look at their operands.
static void sum_grad(const qy_call *c, float sign_of_b) {
    const qy_tensor da = qy_grad_of(&c->in[0]), db = qy_grad_of(&c->in[1]), dy = qy_grad_of(c->out);
    qy_accumulate(&da, 1, &dy);
    qy_accumulate(&db, sign_of_b, &dy);
}

#define SUM(op, sign_of_b, more)                                                                   \
    INTEGERS(op, (uint64_t)a + (uint64_t)(sign_of_b) * (uint64_t)b)                                \
    VALUE(op, a + (sign_of_b)*b)                                                                   \
    static void op##_grad(const qy_call *c) { sum_grad(c, sign_of_b); }                            \
    DESCRIBE(op, TRAITS(QY_SUMS | QY_HOMOGENEOUS | (more)))

SUM(add, 1, QY_COMMUTES);
SUM(sub, -1, 0);

// pow alone takes operands of unlike types. Its result has the type of the base.

static qy_status pow_infer(qy_node *node, qy_error *err) {
    return infer_as(node, node->in[0]->dtype, err);
}

static uint64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    uint64_t result = 1, factor = base;
    for (uint64_t bits = exponent; bits; bits >>= 1, factor *= factor)
        if (bits & 1) result *= factor;
    return result;
}

QY_INLINE float power(float a, float b) { return b == 2 ? a * a : b == 1 ? a : powf(a, b); }

QY_INLINE float power_by_base(float a, float b) { return b * power(a, b - 1); }

INTEGERS(pow, integer_power(a, b))
VALUE(pow, power(a, b))
SLOPES(pow, power_by_base(a, b), power(a, b) * logf(a))

static double number_at(const qy_tensor *x, int64_t i) {
    if (qy_is_float(x->dtype)) return ((const float *)x->data)[i];
    return (double)((const int64_t *)x->data)[i];
}

static void any_pow_eval(const qy_call *c) {
    const qy_tensor *a = &c->in[0], *b = &c->in[1], *y = c->out;
    if (qy_is_float(a->dtype) == qy_is_float(b->dtype)) {
        pow_eval(c);
        return;
    }
    for (qy_walk w = walk_of(c); !w.done; qy_walk_next(&w)) {
        for (int64_t i = 0; i < w.row.size; i++) {
            const double result =
                pow(number_at(a, qy_walk_at(&w, 1, i)), number_at(b, qy_walk_at(&w, 2, i)));
            if (qy_is_float(y->dtype))
                ((float *)y->data)[w.at[0] + i] = (float)result;
            else
                ((int64_t *)y->data)[w.at[0] + i] = qy_wrap(qy_to_integer(result), y->dtype);
        }
    }
}

static void any_pow_grad(const qy_call *c) {
    const qy_tensor *a = &c->in[0], *b = &c->in[1];
    if (qy_is_float(a->dtype) && qy_is_float(b->dtype)) {
        pow_grad(c);
        return;
    }
    for (qy_walk w = walk_of(c); a->grad && !w.done; qy_walk_next(&w)) {
        for (int64_t i = 0; i < w.row.size; i++) {
            const int64_t at = qy_walk_at(&w, 1, i);
            const float slope = power_by_base(number_at(a, at), number_at(b, qy_walk_at(&w, 2, i)));
            a->grad[at] += c->out[0].grad[w.at[0] + i] * qy_finite_or_zero(slope);
        }
    }
}

static unsigned pow_traits(const qy_node *node) {
    const qy_value *exponent = node->in[1];
    const bool known = qy_is_constant(exponent) && exponent->dtype == QY_F32;
    return known && qy_data_range(exponent).lo < 0 ? QY_POLE : 0;
}

const qy_op qy_op_pow = {
    .name = "pow",
    .min_in = 2,
    .max_in = 2,
    .roles = {QY_ACTIVATION, QY_STATE},
    .traits = QY_ELEMENTWISE | QY_KEEPS_ZERO,
    .more_traits = pow_traits,
    .infer = pow_infer,
    .eval = any_pow_eval,
    .grad = any_pow_grad,
};
