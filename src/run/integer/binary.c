// Arithmetic on two broadcast operands.
#include "run/integer/step.h"

typedef struct {
    const int32_t *index[2]; // NULL for an operand that has the result's shape
    qy_multiplier operand[2], result;
    int32_t headroom; // what the operands of a sum are multiplied by, before their scales are
} arithmetic;

static inline int32_t aligned(const arithmetic *p, int operand, int32_t x) {
    return qy_rescale(x * p->headroom, p->operand[operand]);
}

static inline int32_t add(const arithmetic *p, int32_t a, int32_t b) {
    return qy_rescale(aligned(p, 0, a) + aligned(p, 1, b), p->result);
}

static inline int32_t sub(const arithmetic *p, int32_t a, int32_t b) {
    return qy_rescale(aligned(p, 0, a) - aligned(p, 1, b), p->result);
}

static int32_t squared_difference(const arithmetic *p, int32_t a, int32_t b) {
    const int64_t difference = aligned(p, 0, a) - aligned(p, 1, b);
    return qy_rescale((int32_t)(difference * difference), p->result);
}

static int32_t mul(const arithmetic *p, int32_t a, int32_t b) {
    return qy_rescale(a * b, p->result);
}

static int32_t prelu(const arithmetic *p, int32_t x, int32_t slope) {
    return x >= 0 ? qy_rescale(x, p->operand[0]) : mul(p, x, slope);
}

// LiteRT stops at a divisor of 0, where this saturates. Its last shift overflows on the smallest
// quotients, which is why Quantry never writes a DIV; what x86 then does is followed here.
static int32_t divide(const arithmetic *p, int32_t a, int32_t b) {
    if (b == 0) return a * INT16_MAX;
    if (b < 0) return divide(p, -a, -b);
    const qy_multiplier inverse = qy_fixed_reciprocal(b, 31);
    const int headroom = __builtin_clrsb(a);
    const int32_t quotient = qy_rescale(a, (qy_multiplier){inverse.fraction, headroom});
    const int exponent = p->result.exponent + inverse.exponent - headroom;
    if (exponent > -32) return qy_rescale(quotient, (qy_multiplier){p->result.fraction, exponent});
    const int32_t product = qy_high_product(quotient, p->result.fraction);
    return (product >> -exponent % 32) + (product >= 0);
}

#define RUN(name)                                                                                  \
    QY_WIDE static void run_##name(const qy_int_step *step, const qy_int_call *call) {             \
        const arithmetic p = *(const arithmetic *)step->data;                                      \
        const int16_t *a = call->in[0], *b = call->in[1];                                          \
        int16_t *y = call->out;                                                                    \
        const size_t count = qy_value_count(step->result);                                         \
        const bool plain = !p.index[0] && !p.index[1];                                             \
        for (size_t i = 0; plain && i < count; i++)                                                \
            y[i] = qy_int_clamp(step, name(&p, a[i], b[i]));                                       \
        for (size_t i = 0; !plain && i < count; i++) {                                             \
            const int32_t left = p.index[0] ? a[p.index[0][i]] : a[i];                             \
            const int32_t right = p.index[1] ? b[p.index[1][i]] : b[i];                            \
            y[i] = qy_int_clamp(step, name(&p, left, right));                                      \
        }                                                                                          \
    }

RUN(add)
RUN(sub)
RUN(squared_difference)
RUN(mul)
RUN(prelu)
RUN(divide)

// Both operands are brought to a scale of twice the larger one, with room to spare below the point.
static void prepare_sum(qy_int_step *step, arithmetic *p, double a, double b, double y) {
    const bool squares = step->result->producer->op == &qy_op_mul;
    const bool wide = qy_int_is_wide(step->node->in[0]) || qy_int_is_wide(step->node->in[1]);
    const double common = 2 * QY_MAX(a, b);
    p->headroom = 1 << (squares ? 7 : wide ? 15 : 20);
    p->operand[0] = qy_multiplier_for(a / common);
    p->operand[1] = qy_multiplier_for(b / common);
    const double unit = squares ? common / p->headroom : 1;
    p->result = qy_multiplier_for(common * unit / (p->headroom * y));
    step->run = squares ? run_squared_difference : step->node->op == &qy_op_add ? run_add : run_sub;
}

qy_status qy_int_prepare_binary(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_node *node = step->node;
    arithmetic *p;
    QY_NEW(p, arena, 1, err);
    step->data = p;
    for (int i = 0; i < 2; i++) {
        const qy_value *x = node->in[i];
        if (x->grid->count > 1)
            return qy_fail(err, QY_UNSUPPORTED, "an operand has several scales");
        if (qy_value_count(x) != qy_value_count(step->result))
            QY_TRY(qy_int_broadcast(&x->shape, &step->result->shape, arena, &p->index[i], err));
    }
    const double a = qy_int_step_of(node->in[0]).scale, b = qy_int_step_of(node->in[1]).scale;
    const double y = qy_int_step_of(step->result).scale;
    if (qy_has_trait(node, QY_SUMS)) {
        prepare_sum(step, p, a, b, y);
        return QY_OK;
    }
    const bool divides = node->op == &qy_op_div;
    p->operand[0] = qy_multiplier_for(a / y);
    p->result = qy_multiplier_for(divides ? a / (b * y) : a * b / y);
    step->run = divides ? run_divide : node->op == &qy_op_mul ? run_mul : run_prelu;
    return QY_OK;
}
