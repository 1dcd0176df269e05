// The fused passes of every table, against the reference operators and the formulas of fake
// quantization.
#include <float.h>
#include <string.h>

#include "ops/ops.h"
#include "support/check.h"
#include "support/tables.h"

// Below, at and above every vector width; the last two fold their sums, and use several threads.
static const struct {
    size_t rows, channels;
} sizes[] = {{1, 1},   {3, 1},  {1, 4},   {1, 16},   {5, 3},    {2, 17},   {31, 8},
             {33, 24}, {9, 58}, {3, 320}, {2, 1001}, {2500, 7}, {5000, 48}};

static const struct {
    const qy_op *op;
    qy_activation activation;
} curves[] = {
    {&qy_op_clip, {QY_ACT_CLIP, 0, 1.5f}},
    {&qy_op_identity, {QY_ACT_CLIP, -INFINITY, INFINITY}},
    {&qy_op_leaky_relu, {QY_ACT_LEAKY_RELU, 0.1f}},
    {&qy_op_sigmoid, {QY_ACT_SIGMOID}},
    {&qy_op_tanh, {QY_ACT_TANH}},
    {&qy_op_silu, {QY_ACT_SILU}},
    {&qy_op_hard_sigmoid, {QY_ACT_HARD_SIGMOID, 0.25f, 0.5f}},
    {&qy_op_hard_swish, {QY_ACT_HARD_SWISH}},
    {&qy_op_gelu, {QY_ACT_GELU}},
    {&qy_op_gelu_tanh, {QY_ACT_GELU_TANH}},
};

typedef struct {
    const qy_kernels *table;
    size_t count, channels;
    qy_team team;
    qy_arena arena;
    qy_random random;
} bench;

static void for_each_bench(void (*check)(bench *)) {
    for (int t = 0; table_at(t); t++) {
        for (size_t s = 0; s < QY_COUNT(sizes); s++) {
            bench b = {table_at(t), sizes[s].rows * sizes[s].channels, sizes[s].channels,
                       {3},         qy_arena_make((qy_allocator){0}),  qy_random_make(2, s)};
            b.team.scratch = poisoned(&b.arena, qy_fake_quant_scratch(b.count, b.channels, 3));
            check(&b);
            qy_arena_destroy(&b.arena);
        }
    }
}

// Multiples of 1/16, so that z is exact, and often on a kink or a tie.
static float *coarse(bench *b, size_t count) {
    float *x = normal_floats(&b->arena, &b->random, count);
    for (size_t i = 0; i < count; i++) x[i] = roundf(x[i] * 16) / 16;
    return x;
}

static float *blank(bench *b) { return poisoned(&b->arena, b->count * sizeof(float)); }

// The activation's value, and its gradient from `dy`, by the reference operator.
static void activate(bench *b, const qy_fused_fake_quant *p, const qy_op *op, float *a, float *dy,
                     float *dz) {
    float *z = blank(b);
    for (size_t i = 0, c = 0; i < b->count; i++, c = i % b->channels)
        z[i] = p->x[i] * p->gain[c] + p->offset[c] + (p->addend ? p->addend[i] : 0);
    const qy_shape shape = QY_SHAPE((int64_t)b->count);
    const qy_unary_attrs attrs = {p->activation.alpha, p->activation.beta};
    const qy_call call = {&attrs, &(qy_tensor){QY_F32, shape, b->count, z, dz},
                          &(qy_tensor){QY_F32, shape, b->count, a, dy}, 1, 1};
    op->eval(&call);
    if (dz) op->grad(&call);
}

static qy_fused_fake_quant random_pass(bench *b, size_t curve) {
    return (qy_fused_fake_quant){.count = b->count,
                                 .channels = b->channels,
                                 .x = coarse(b, b->count),
                                 .addend = curve % 2 ? NULL : coarse(b, b->count),
                                 .gain = coarse(b, b->channels),
                                 .offset = coarse(b, b->channels),
                                 .activation = curves[curve].activation};
}

// The 8 leading bits of the significand, by the C library's rounding.
static void assert_nearest_bf16(const char *what, const qy_bf16 *got, const float *x,
                                size_t count) {
    for (size_t i = 0; i < count; i++) {
        int exponent;
        const float fraction = frexpf(x[i], &exponent);
        const float want = ldexpf(nearbyintf(ldexpf(fraction, 8)), exponent - 8);
        float value;
        memcpy(&value, &(uint32_t){(uint32_t)got[i] << 16}, sizeof value);
        if (value != want) fail_msg("%s: %.9g became %.9g, not %.9g", what, x[i], value, want);
    }
}

static qy_bf16 *blank_bf16(bench *b) { return poisoned(&b->arena, b->count * sizeof(qy_bf16)); }

static const qy_qparams step = {0.125f, -3};
static const qy_format format = {4, -8, 7};
static const qy_rounding rounding = {0.125f, -5, 10};

static size_t n_curves(const bench *b) { return b->count > 20000 ? 2 : QY_COUNT(curves); }

static void check_forward(bench *b) {
    for (size_t curve = 0; curve < n_curves(b); curve++) {
        qy_fused_fake_quant pass = random_pass(b, curve);
        float *want = blank(b), *a = blank(b), *y = blank(b);
        activate(b, &pass, curves[curve].op, want, NULL, NULL);
        b->table->pass(&pass, a, NULL, b->team);
        assert_close(curves[curve].op->name, a, want, b->count, 4 * FLT_EPSILON);

        pass.rounding = rounding;
        uint8_t *bytes = poisoned(&b->arena, b->count);
        const qy_extremes found = b->table->pass(&pass, y, bytes, b->team);
        qy_extremes all = {INFINITY, -INFINITY};
        for (size_t i = 0; i < b->count; i++) {
            all = (qy_extremes){fminf(all.lo, a[i]), fmaxf(all.hi, a[i])};
            want[i] = (qy_quantize(a[i], step, &format) - step.zero) * step.scale;
        }
        assert_close("rounded", y, want, b->count, 0);
        b->table->widen(bytes, b->count, rounding, a, b->team);
        assert_close("from bytes", a, want, b->count, 0);
        qy_bf16 *codes = blank_bf16(b);
        b->table->widen_to_bf16(bytes, b->count, rounding, codes, b->team);
        for (size_t i = 0; i < b->count; i++) want[i] /= step.scale;
        assert_nearest_bf16("from bytes", codes, want, b->count);
        assert_true(found.lo == all.lo && found.hi == all.hi);
    }
}

static void check_byte_terms(bench *b) {
    qy_fused_fake_quant of_floats = {b->count, 1, .activation = curves[0].activation,
                                     .rounding = rounding};
    qy_fused_fake_quant of_bytes = of_floats;
    float *floats[2];
    for (int t = 0; t < 2; t++) {
        const qy_rounding grid = {0.007f * (float)(t + 1), t ? -200 : 0, t ? 55 : 255};
        uint8_t *bytes = poisoned(&b->arena, b->count);
        floats[t] = blank(b);
        for (size_t i = 0; i < b->count; i++) {
            bytes[i] = qy_random_below(&b->random, 256);
            floats[t][i] = (bytes[i] + grid.lo) * grid.scale;
        }
        of_bytes.terms[t] = (qy_byte_tensor){bytes, grid};
    }
    of_floats.x = floats[0];
    of_floats.addend = floats[1];
    float *got = blank(b), *want = blank(b), *dy = coarse(b, b->count);
    b->table->pass(&of_bytes, got, NULL, b->team);
    b->table->pass(&of_floats, want, NULL, b->team);
    assert_close("a sum of bytes", got, want, b->count, 0);
    b->table->pass_grad(&of_bytes, &(qy_fused_fake_quant_grad){dy, .dx.floats = got}, b->team);
    b->table->pass_grad(&of_floats, &(qy_fused_fake_quant_grad){dy, .dx.floats = want}, b->team);
    assert_close("its gradient", got, want, b->count, 0);
}

static void assert_sum(double got, double want, size_t terms) {
    if (!(fabs(got - want) <= 1e-5 * (fabs(want) + sqrt((double)terms))))
        fail_msg("a sum of %zu terms is %.9g, not %.9g", terms, got, want);
}

// The table of dy/dx, dy/dscale and dy/dzero for a learned step size.
static void check_backward_of(bench *b, size_t curve) {
    qy_fused_fake_quant pass = random_pass(b, curve);
    float *a = blank(b), *da = blank(b), *dz = zeroed(&b->arena, b->count, sizeof(float));
    b->table->pass(&pass, a, NULL, b->team);
    pass.rounding = rounding;
    double by_scale = 0, by_zero = 0, want_scale = 0, want_zero = 0;
    qy_fused_fake_quant_grad grad = {.dy = coarse(b, b->count),
                                     .more_dy = curve % 2 ? coarse(b, b->count) : NULL,
                                     .dx.floats = blank(b),
                                     .factors = curve % 2 ? coarse(b, b->channels) : NULL,
                                     .sums = poisoned(&b->arena, 2 * b->channels * sizeof(double)),
                                     .centre = coarse(b, b->channels),
                                     .scale_grad = &by_scale,
                                     .zero_grad = &by_zero};
    b->table->pass_grad(&pass, &grad, b->team);

    for (size_t i = 0; i < b->count; i++) {
        const float dy = grad.dy[i] + (grad.more_dy ? grad.more_dy[i] : 0);
        const float exact = a[i] / step.scale, code = nearbyintf(exact) + step.zero;
        const bool inside = code >= format.lo && code <= format.hi;
        da[i] = inside ? dy : 0;
        want_scale += dy * (inside ? nearbyintf(exact) - exact
                                   : (code < format.lo ? format.lo : format.hi) - step.zero);
        want_zero += inside ? 0 : -step.scale * dy;
    }
    assert_sum(by_scale, want_scale, 100 * b->count);
    assert_sum(by_zero, want_zero, b->count);

    activate(b, &pass, curves[curve].op, a, da, dz);
    for (size_t c = 0; c < b->channels; c++) {
        double plain = 0, centred = 0;
        for (size_t i = c; i < b->count; i += b->channels) {
            plain += dz[i];
            centred += dz[i] * (pass.x[i] - grad.centre[c]);
            if (grad.factors) dz[i] *= grad.factors[c];
        }
        assert_sum(grad.sums[c], plain, b->count / b->channels);
        assert_sum(grad.sums[b->channels + c], centred, b->count / b->channels);
    }
    assert_close(curves[curve].op->name, grad.dx.floats, dz, b->count, 1e-5);

    const float *floats = grad.dx.floats;
    grad.dx = (qy_grad_out){.bf16 = blank_bf16(b)};
    b->table->pass_grad(&pass, &grad, b->team);
    assert_nearest_bf16(curves[curve].op->name, grad.dx.bf16, floats, b->count);
}

static void check_backward(bench *b) {
    for (size_t curve = 0; curve < n_curves(b); curve++) check_backward_of(b, curve);
}

// Only the scale's gradient is rounded, and the elements' errors add up like noise.
static void check_remainders(bench *b) {
    for (size_t curve = 0; curve < 2; curve++) {
        qy_fused_fake_quant pass = random_pass(b, curve);
        if (curve) pass.x = normal_floats(&b->arena, &b->random, b->count);
        pass.rounding = rounding;
        const float *dy = coarse(b, b->count);
        float *y[2], *dx[2];
        double *sums[2], by_scale[2] = {0}, by_zero[2] = {0}, squares = 0;
        for (int kept = 0; kept < 2; kept++) {
            if (kept) pass.remainders = poisoned(&b->arena, b->count);
            b->table->pass(&pass, y[kept] = blank(b), NULL, b->team);
            if (kept) pass.x = pass.addend = NULL;
            sums[kept] = poisoned(&b->arena, 2 * b->channels * sizeof(double));
            dx[kept] = blank(b);
            const qy_fused_fake_quant_grad grad = {dy, .dx.floats = dx[kept], .sums = sums[kept],
                                                   .scale_grad = &by_scale[kept],
                                                   .zero_grad = &by_zero[kept]};
            b->table->pass_grad(&pass, &grad, b->team);
        }
        assert_close("y", y[1], y[0], b->count, 0);
        assert_close("dx", dx[1], dx[0], b->count, 0);
        assert_memory_equal(sums[1], sums[0], b->channels * sizeof(double));
        assert_true(by_zero[1] == by_zero[0]);
        for (size_t i = 0; i < b->count; i++) squares += dy[i] * dy[i];
        assert_true(fabs(by_scale[1] - by_scale[0]) <= sqrt(squares) / QY_FULL_STEP);
    }
}

// The mean is a thousand deviations from zero, where a plain float sum of squares keeps no digit.
static void check_moments(bench *b) {
    float *x = normal_floats(&b->arena, &b->random, b->count);
    for (size_t i = 0; i < b->count; i++) x[i] += 1000;
    double *sums = poisoned(&b->arena, 2 * b->channels * sizeof(double));
    b->table->moments(x, b->count, b->channels, sums, b->team);
    const size_t rows = b->count / b->channels;
    for (size_t c = 0; c < b->channels; c++) {
        double sum = 0, spread = 0;
        for (size_t i = c; i < b->count; i += b->channels) sum += x[i];
        for (size_t i = c; i < b->count; i += b->channels) spread += pow(x[i] - sum / rows, 2);
        assert_sum(sums[c] - 1000.0 * rows, sum - 1000.0 * rows, rows);
        assert_sum(sums[b->channels + c] - sums[c] * sums[c] / rows, spread, rows);
    }
}

static void check_norm_grad(bench *b) {
    float *dx = coarse(b, b->count), *want = blank(b);
    qy_norm_grad g = {.count = b->count,
                      .channels = b->channels,
                      .dz = dx,
                      .x = coarse(b, b->count),
                      .gain = coarse(b, b->channels),
                      .centre = coarse(b, b->channels),
                      .slope = coarse(b, b->channels),
                      .offset = coarse(b, b->channels),
                      .dx.bf16 = blank_bf16(b)};
    for (size_t i = 0, c = 0; i < b->count; i++, c = i % b->channels)
        want[i] = dx[i] * g.gain[c] + (g.x[i] - g.centre[c]) * g.slope[c] + g.offset[c];
    b->table->norm_grad(&g, b->team);
    assert_nearest_bf16("BatchNorm's gradient", g.dx.bf16, want, b->count);
    g.dx = (qy_grad_out){dx};
    b->table->norm_grad(&g, b->team);
    assert_close("BatchNorm's gradient", dx, want, b->count, 0);
}

// Rows of `channels` weights in two blocks, the second shorter; the first row's gain is 0.
static void check_weights(bench *b) {
    const size_t rows = b->count / b->channels, run = b->channels * 2 / 3 + 1;
    const size_t blocks = qy_ceil_div(b->channels, run), period = rows % 3 ? rows : 3;
    float *gain = normal_floats(&b->arena, &b->random, rows);
    float *scale = zeroed(&b->arena, period * blocks, sizeof(float));
    for (size_t i = 0; i < period * blocks; i++) scale[i] = 0.1f + qy_random_uniform(&b->random);
    gain[0] = 0;
    const float *w = coarse(b, b->count), *dy = coarse(b, b->count);
    const qy_weight_grid grid = {w, gain, scale, rows, b->channels, run, blocks, period, -2, 1};
    float *got = blank(b), *want = blank(b), *dw = coarse(b, b->count), *want_dw = blank(b);
    float *by_run = blank(b), *want_by_run = zeroed(&b->arena, rows * blocks, sizeof(float));
    const qy_weight_grad grad = {dy, coarse(b, rows), dw, .adds = rows % 2, by_run};
    for (size_t i = 0; i < b->count; i++) {
        const size_t c = i / b->channels, block = i % b->channels / run;
        const float s = scale[c % period * blocks + block], exact = w[i] * gain[c] / s;
        const float code = QY_CLAMP(nearbyintf(exact), -2, 1);
        const bool inside = code == nearbyintf(exact);
        want[i] = c ? code * (s / gain[c]) : w[i];
        const float by_rounded = dy[i] * grad.factors[c];
        want_dw[i] = (grad.adds ? dw[i] : 0) + (inside ? by_rounded : 0);
        if (c)
            want_by_run[c * blocks + block] +=
                by_rounded * (inside ? code - exact : code) / gain[c];
    }
    b->table->round_weight(&grid, got, b->team);
    b->table->round_weight_grad(&grid, &grad, b->team);
    assert_close("weight", got, want, b->count, 0);
    assert_close("its gradient", dw, want_dw, b->count, 0);
    assert_close("its scales' gradient", by_run, want_by_run, rows * blocks, 1e-5);
}

static void check_transpose(bench *b) {
    const size_t planes = b->count % (2 * b->channels) ? 1 : 2, plane = b->count / planes;
    const size_t rows = plane / b->channels;
    float *x = coarse(b, b->count), *y = blank(b), *want = blank(b);
    for (size_t start = 0; start < b->count; start += plane)
        for (size_t i = 0; i < plane; i++)
            want[start + i % b->channels * rows + i / b->channels] = x[start + i];
    b->table->transpose(x, y, planes, rows, b->channels, b->team);
    assert_close("transposed", y, want, b->count, 0);
}

#define ON_EVERY_BENCH(name, check)                                                                \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        for_each_bench(check);                                                                     \
    }

ON_EVERY_BENCH(a_pass_activates_observes_and_rounds, check_forward)
ON_EVERY_BENCH(a_sum_reads_bytes_as_their_floats, check_byte_terms)
ON_EVERY_BENCH(its_gradient_goes_straight_through, check_backward)
ON_EVERY_BENCH(moments_survive_a_distant_mean, check_moments)
ON_EVERY_BENCH(remainders_stand_in_for_x, check_remainders)
ON_EVERY_BENCH(a_live_norm_completes_its_gradient, check_norm_grad)
ON_EVERY_BENCH(weights_round_by_block, check_weights)
ON_EVERY_BENCH(planes_transpose, check_transpose)

static void odd_numbers_saturate_or_vanish(void **state) {
    (void)state;
    const float x[] = {NAN, INFINITY, -INFINITY, 3e38f, FLT_MIN / 4};
    const float want[] = {0, 1.25f, -0.625f, 1.25f, 0};
    for (int t = 0; table_at(t); t++) {
        qy_arena arena = qy_arena_make((qy_allocator){0});
        const qy_team team = {1, poisoned(&arena, qy_fake_quant_scratch(5, 1, 1))};
        float y[5];
        const qy_fused_fake_quant pass = {5, 1, x, .activation = QY_NO_ACTIVATION,
                                          .rounding = rounding};
        const qy_extremes found = table_at(t)->pass(&pass, y, NULL, team);
        assert_close(table_at(t)->name, y, want, 5, 0);
        assert_true(found.lo == -INFINITY && found.hi == INFINITY);
        qy_arena_destroy(&arena);
    }
    volatile float tiny = FLT_MIN;
    assert_true(tiny / 4 > 0); // the caller has its denormals back
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_activates_observes_and_rounds),
        cmocka_unit_test(a_sum_reads_bytes_as_their_floats),
        cmocka_unit_test(its_gradient_goes_straight_through),
        cmocka_unit_test(remainders_stand_in_for_x),
        cmocka_unit_test(moments_survive_a_distant_mean),
        cmocka_unit_test(a_live_norm_completes_its_gradient),
        cmocka_unit_test(weights_round_by_block),
        cmocka_unit_test(planes_transpose),
        cmocka_unit_test(odd_numbers_saturate_or_vanish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
