// Operators that combine many elements: sums, means and softmaxes.
#include <math.h>
#include <string.h>

#include "ops/arrays.h"
#include "run/integer/step.h"

typedef struct {
    const int32_t *targets; // for each element, the result that it counts towards
    qy_multiplier multiplier;
} summation;

static void run_sum(const qy_int_step *step, const qy_int_call *call) {
    const summation *s = step->data;
    const int16_t *x = call->in[0];
    const size_t count = qy_value_count(call->node->in[0]), results = qy_value_count(step->result);
    int64_t *sums = memset(call->scratch, 0, results * sizeof *sums);
    for (size_t i = 0; i < count; i++) sums[s->targets[i]] += x[i];
    for (size_t i = 0; i < results; i++)
        ((int16_t *)call->out)[i] = qy_int_clamp(step, qy_rescale((int32_t)sums[i], s->multiplier));
}

// The division goes into the multiplier, whose fraction is cut off and not rounded.
static qy_multiplier divided(qy_multiplier m, int64_t count) {
    const int bits = QY_MIN(63 - __builtin_clzll((uint64_t)count), 31 + m.exponent);
    return (qy_multiplier){(int32_t)(((int64_t)m.fraction << bits) / count), m.exponent - bits};
}

qy_status qy_int_prepare_sum(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_value *x = step->node->in[0];
    const unsigned axes = ((const qy_reduce_attrs *)step->node->attrs)->axes;
    const qy_shape kept = qy_collapse(&x->shape, axes);
    summation *s;
    QY_NEW(s, arena, 1, err);
    QY_TRY(qy_int_broadcast(&kept, &x->shape, arena, &s->targets, err));
    s->multiplier =
        qy_multiplier_for((double)qy_int_step_of(x).scale / qy_int_step_of(step->result).scale);
    if (step->node->op == &qy_op_reduce_mean && qy_value_count(x))
        s->multiplier =
            divided(s->multiplier, (int64_t)(qy_value_count(x) / qy_shape_count(&kept)));
    step->data = s;
    step->scratch = qy_shape_count(&kept) * sizeof(int64_t);
    step->run = run_sum;
    return QY_OK;
}

// Everything is a function of an element's gap: how far it lies below the largest of its row.
typedef struct softmax softmax;
struct softmax {
    void (*run_row)(const softmax *s, const int16_t *x, int32_t largest, int16_t *y);
    size_t length;
    int32_t lo, hi;
    qy_multiplier multiplier; // 8 bits: from gaps to Q5; 16 bits: to codes of `exp`
    // 8 bits
    int32_t widest;         // larger gaps count for nothing
    int32_t exps[256];      // Q0
    qy_multiplier to_codes; // from Q5 to gaps
    // 16 bits
    qy_int_curve exp, reciprocal;
};

static int32_t sum_of_exps(const softmax *s, const int16_t *x, int32_t largest) {
    int64_t sum = 0;
    for (size_t i = 0; i < s->length; i++) sum += qy_shift_down(s->exps[largest - x[i]], 12);
    return (int32_t)QY_MIN(sum, INT32_MAX); // a Q12
}

static void narrow_softmax(const softmax *s, const int16_t *x, int32_t largest, int16_t *y) {
    const qy_multiplier inverse = qy_fixed_reciprocal(sum_of_exps(s, x, largest), 12);
    const int bits = s->hi - s->lo > UINT8_MAX ? 16 : 8;
    for (size_t i = 0; i < s->length; i++) {
        const int32_t share = qy_high_product(inverse.fraction, s->exps[largest - x[i]]);
        // Of a 16-bit result, too, the lowest code stands for 0.
        const int32_t code = s->lo + qy_shift_down(share, 31 - bits - inverse.exponent);
        y[i] = (int16_t)QY_MIN(code, s->hi);
    }
}

static void narrow_log_softmax(const softmax *s, const int16_t *x, int32_t largest, int16_t *y) {
    const int32_t log_sum = qy_fixed_log(sum_of_exps(s, x, largest));
    const int32_t lowest = qy_rescale((int32_t)((int64_t)log_sum + INT32_MIN), s->to_codes);
    for (size_t i = 0; i < s->length; i++) {
        const int32_t gap = largest - x[i];
        int32_t code = s->lo;
        if (gap <= s->widest && -gap > lowest)
            code = qy_shift_down((int32_t)((int64_t)qy_rescale(-gap, s->multiplier) - log_sum), 22);
        y[i] = (int16_t)QY_CLAMP(code, s->lo, s->hi);
    }
}

static void wide_softmax(const softmax *s, const int16_t *x, int32_t largest, int16_t *y) {
    int64_t sum = 0;
    for (size_t i = 0; i < s->length; i++) {
        const int32_t scaled = qy_rescale(x[i] - largest, s->multiplier);
        y[i] = (int16_t)qy_int_curve_at(&s->exp, QY_MIN(scaled, 0) + INT16_MAX);
        sum += y[i];
    }
    const int top_bit = 63 - __builtin_clzll((uint64_t)QY_MAX(sum, 2));
    const int64_t mantissa = (sum * (INT64_C(1) << 17) >> top_bit) + 1; // a spare bit rounds it
    const int64_t inverse = qy_int_curve_at(&s->reciprocal, (int32_t)(mantissa >> 1) - (3 << 15));
    for (size_t i = 0; i < s->length; i++) {
        const int64_t code = (y[i] * inverse + (INT64_C(1) << (top_bit - 1))) >> top_bit;
        y[i] = (int16_t)QY_CLAMP(code, 0, INT16_MAX);
    }
}

static void run_softmax(const qy_int_step *step, const qy_int_call *call) {
    const softmax *s = step->data;
    for (size_t at = 0; at < qy_value_count(step->result); at += s->length) {
        const int16_t *x = (const int16_t *)call->in[0] + at;
        int32_t largest = INT16_MIN;
        for (size_t i = 0; i < s->length; i++) largest = QY_MAX(largest, x[i]);
        s->run_row(s, x, largest, (int16_t *)call->out + at);
    }
}

static void prepare_narrow(softmax *s, float scale) {
    s->multiplier = qy_multiplier_for(fmin(ldexp(scale, 26), INT32_MAX));
    s->widest = (int32_t)fmin(ldexp(31, 26 - s->multiplier.exponent), UINT8_MAX);
    s->to_codes = qy_multiplier_for(ldexp(1, 31 - s->multiplier.exponent) / s->multiplier.fraction);
    for (int32_t gap = 0; gap <= s->widest; gap++)
        s->exps[gap] = qy_fixed_exp(qy_rescale(-gap, s->multiplier));
}

static double reciprocal_of_one_plus(double x) { return 1 / (1 + x); }

static void prepare_wide(softmax *s, float scale) {
    const double steps = UINT16_MAX;
    s->multiplier = qy_multiplier_for(scale / (10 / steps));
    qy_int_curve_fit(&s->exp, exp, -10, 0, 2 / steps, false);
    qy_int_curve_fit(&s->reciprocal, reciprocal_of_one_plus, 0, 1, 2 / steps, false);
}

qy_status qy_int_prepare_softmax(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_value *x = step->node->in[0];
    const bool wide = qy_int_is_wide(x);
    softmax *s;
    QY_NEW(s, arena, 1, err);
    s->length = (size_t)x->shape.dim[x->shape.rank - 1];
    s->lo = step->lo;
    s->hi = step->hi;
    s->run_row = wide                               ? wide_softmax
                 : step->node->op == &qy_op_softmax ? narrow_softmax
                                                    : narrow_log_softmax;
    (wide ? prepare_wide : prepare_narrow)(s, qy_int_step_of(x).scale);
    step->data = s;
    step->run = run_softmax;
    return QY_OK;
}
