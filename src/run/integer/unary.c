// Functions of one tensor. Each runs as a table of its value at every code, which is filled in
// beforehand by whichever method LiteRT has for that function and width.
#include <math.h>

#include "run/integer/step.h"

typedef struct {
    const qy_node *node;
    qy_qparams in, out;
    bool wide;
    double (*real)(double); // computes in float, as LiteRT does
    qy_int_curve curve;
} function;

static double real_sigmoid(double x) { return 1.0f / (1.0f + expf((float)-x)); }
static double real_tanh(double x) { return tanhf((float)x); }
static double real_elu(double x) { return x < 0 ? expm1f((float)x) : x; }
static double real_exp(double x) { return expf((float)x); }
static double real_log(double x) { return x > 0 ? logf((float)x) : -INFINITY; }
static double real_rsqrt(double x) { return x > 0 ? 1.0f / sqrtf((float)x) : INFINITY; }

static double real_gelu(double x) { return 0.5f * (float)x * erfcf((float)x * (float)-M_SQRT1_2); }

static double real_gelu_tanh(double wide) {
    const float x = (float)wide, root = (float)(M_2_SQRTPI * M_SQRT1_2);
    return 0.5f * x * (1.0f + tanhf(root * (x + 0.044715f * x * x * x)));
}

static int32_t saturate(double x) { return (int32_t)fmin(fmax(x, -0x1p30), 0x1p30); }

static double narrow(double x, bool single) { return single ? (float)x : x; }

// The value at x in codes of `scale`. Outside its domain a function has the furthest code.
static double code_at(double (*real)(double), double x, double scale, bool single) {
    const double lowest = narrow(scale * INT16_MIN, single);
    const double highest = narrow(scale * INT16_MAX, single);
    double y = real(narrow(x, single));
    if (isinf(y) && x <= 0) y = y < 0 ? lowest : highest;
    return narrow(y * narrow(65536 / narrow(highest - lowest, single), single), single);
}

// Each knot is moved by half the error that a straight piece would have in its middle.
void qy_int_curve_fit(qy_int_curve *curve, double (*real)(double), double lo, double hi,
                      double scale, bool single) {
    const int pieces = QY_COUNT(curve->knots) - 1;
    const double step = narrow(hi - lo, single) / pieces;
    for (int i = 0; i <= pieces; i++) {
        const double x = i < pieces ? narrow(lo + narrow(i * step, single), single) : hi;
        const double next = lo + narrow((i + 1) * step, single);
        const double here = round(code_at(real, x, scale, single));
        const double middle = round(code_at(real, x + step / 2, scale, single));
        const double ends = narrow(code_at(real, next, scale, single) + here, single);
        const double error = i < pieces ? round(ends / 2) - middle : 0;
        const double knot = isfinite(error) ? here - round(error / 2) : here;
        curve->knots[i] = (int16_t)fmin(fmax(knot, INT16_MIN), INT16_MAX);
    }
}

int32_t qy_int_curve_at(const qy_int_curve *curve, int32_t code) {
    code = QY_CLAMP(code, INT16_MIN, INT16_MAX);
    const int16_t *knot = &curve->knots[256 + (code >> 7)];
    const int16_t slope = (int16_t)(knot[1] - knot[0]);
    return (int16_t)(knot[0] + ((slope * (code & 127) + 64) >> 7));
}

static int32_t look_up(const function *f, int32_t x) {
    if (f->wide) return qy_int_curve_at(&f->curve, x);
    return saturate(roundf((float)f->real(f->in.scale * (float)x) * (1 / f->out.scale)));
}

static int32_t rescale(const function *f, int32_t x) {
    return qy_rescale(x, qy_multiplier_for((double)f->in.scale / f->out.scale));
}

static int32_t absolute(const function *f, int32_t x) { return rescale(f, x < 0 ? -x : x); }

static int32_t leaky_relu(const function *f, int32_t x) {
    const float alpha = ((const qy_unary_attrs *)f->node->attrs)->alpha;
    if (x >= 0) return rescale(f, x);
    return qy_rescale(x, qy_multiplier_for((double)f->in.scale * alpha / f->out.scale));
}

// LiteRT truncates this one.
static int32_t square_root(const function *f, int32_t x) {
    return saturate(sqrtf(f->in.scale * (float)QY_MAX(x, 0)) / f->out.scale);
}

static int32_t inverse_root(const function *f, int32_t x) {
    enum { SPARE_BITS = 20 };
    if (f->wide) return look_up(f, x);
    if (x <= 0) return INT16_MAX;
    qy_multiplier root = qy_fixed_rsqrt(x);
    qy_multiplier scale = qy_multiplier_for(1.0 / (sqrt((double)f->in.scale) * f->out.scale));
    root.exponent += SPARE_BITS;
    scale.exponent -= SPARE_BITS;
    return qy_rescale(qy_rescale(1, root), scale);
}

static int32_t to_int16(int64_t x) { return (int32_t)QY_CLAMP(x, INT16_MIN, INT16_MAX); }

// The product with a multiplier's fraction, in 16-bit arithmetic.
static int32_t short_product(int32_t x, qy_multiplier m) {
    const int32_t fraction = to_int16(((int64_t)m.fraction + (1 << 15)) >> 16);
    return to_int16((x * fraction + (1 << 14)) >> 15);
}

// x times a gate, which is x / 3 saturated to [-1, 1] and then moved to [0, 1].
static int32_t hard_swish(const function *f, int32_t x) {
    const float fine = f->in.scale / 128;
    const qy_multiplier to_result = qy_multiplier_for(fine / f->out.scale);
    const qy_multiplier to_gate = qy_multiplier_for(fine / (3.0f / 32768));
    x = to_int16(x * 128);
    int32_t gate = to_int16(qy_shift_up(x, QY_CLAMP(to_gate.exponent - 1, 0, 31)));
    gate = short_product(gate, to_gate);
    gate = to_gate.exponent > 0 ? to_int16(2 * gate) : qy_shift_down(gate, -to_gate.exponent);
    gate = (gate + (1 << 15)) >> 1;
    return qy_shift_down(gate * short_product(x, to_result) / (1 << 15), -to_result.exponent);
}

static double logistic_at(double i) { return 65536 / (1 + exp(-i / 24)); }

// Knot i of LiteRT's one table for both functions below: the sigmoid at i / 24, raised by half of
// what a straight piece loses in its middle.
static int32_t logistic_knot(int32_t i) {
    const double sag = logistic_at(i + 0.5) - (logistic_at(i) + logistic_at(i + 1)) / 2;
    return i == 255 ? UINT16_MAX : (int32_t)round(logistic_at(i) + sag / 2);
}

// The sigmoid of |x| (or with 8 `bits`, of 2 |x|), with 16 + `bits` fractional bits, or `beyond`.
static int32_t logistic_of_size(const function *f, int32_t *x, int bits, int32_t beyond) {
    double multiplier = f->in.scale * 4096.0 * 3;
    const float exponent = log2f(f->in.scale) + 12;
    int shift = 0;
    if (fabsf(exponent) < 1e-3f || (bits == 8 && fabsf(exponent - 1) < 1e-3f))
        multiplier = exponent < 0.5f ? 3 : 6;
    else
        for (; multiplier <= 32767.0 / 2 && shift <= 30; shift++) multiplier *= 2;
    *x = (int32_t)(((int64_t)*x * saturate(multiplier) + (INT64_C(1) << shift) / 2) >> shift);
    const int64_t size = *x < 0 ? -(int64_t)*x : *x;
    if (size >> bits >= 255) return beyond;
    const int32_t piece = (int32_t)(size >> bits), first = logistic_knot(piece);
    return (first << bits) + (int32_t)(size % (1 << bits)) * (logistic_knot(piece + 1) - first);
}

static int32_t sigmoid(const function *f, int32_t x) {
    if (!f->wide) return look_up(f, x);
    const int32_t y = logistic_of_size(f, &x, 9, INT16_MAX << 10);
    return (x >= 0 ? y + (1 << 9) : (1 << 25) - y + (1 << 9) - 1) >> 10;
}

static int32_t hyperbolic_tangent(const function *f, int32_t x) {
    if (!f->wide) return look_up(f, x);
    const int32_t y = logistic_of_size(f, &x, 8, UINT16_MAX << 8) - (1 << 23);
    return (x >= 0 ? y + (1 << 7) : (1 << 7) - 1 - y) >> 8;
}

typedef struct {
    const qy_op *op;
    int32_t (*at)(const function *f, int32_t x); // from and to codes less their zero points
    double (*real)(double);
} method;

static const method methods[] = {
    {&qy_op_requantize, rescale},
    {&qy_op_relu, rescale},
    {&qy_op_clip, rescale},
    {&qy_op_abs, absolute},
    {&qy_op_leaky_relu, leaky_relu},
    {&qy_op_hard_swish, hard_swish},
    {&qy_op_sqrt, square_root},
    {&qy_op_rsqrt, inverse_root, real_rsqrt},
    {&qy_op_sigmoid, sigmoid, real_sigmoid},
    {&qy_op_tanh, hyperbolic_tangent, real_tanh},
    {&qy_op_elu, look_up, real_elu},
    {&qy_op_exp, look_up, real_exp},
    {&qy_op_log, look_up, real_log},
    {&qy_op_gelu, look_up, real_gelu},
    {&qy_op_gelu_tanh, look_up, real_gelu_tanh},
};

static const method *method_for(const qy_op *op) {
    for (size_t i = 0; i < QY_COUNT(methods); i++)
        if (methods[i].op == op) return &methods[i];
    return NULL;
}

bool qy_int_is_unary(const qy_op *op) { return method_for(op) != NULL; }

static void run_table(const qy_int_step *step, const qy_int_call *call) {
    const int16_t *table = step->data, *x = call->in[0];
    int16_t *y = call->out;
    for (size_t i = 0, count = qy_value_count(step->result); i < count; i++) y[i] = table[x[i]];
}

qy_status qy_int_prepare_unary(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_value *x = step->node->in[0];
    const method *m = method_for(step->node->op);
    function f = {step->node, qy_int_step_of(x), qy_int_step_of(step->result), qy_int_is_wide(x),
                  m->real};
    if (f.wide && f.real)
        qy_int_curve_fit(&f.curve, f.real, f.in.scale * INT16_MIN, f.in.scale * INT16_MAX,
                         f.out.scale, true);
    const int32_t reach = f.wide ? 32768 : 256;
    int16_t *table;
    QY_NEW(table, arena, 2 * reach, err);
    for (int32_t code = -reach; code < reach; code++)
        table[reach + code] = qy_int_clamp(step, m->at(&f, code));
    step->data = table + reach;
    step->run = run_table;
    return QY_OK;
}
