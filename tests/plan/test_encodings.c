// The integers that weights and biases become.
#include <stdlib.h>

#include "rig.h"

// A linear layer of four channels, planned and with an input in [-1, 1].
static qy_encoding *plan_linear(rig *t, int64_t width, qy_rules_request rules) {
    rig_open(t, 0);
    qy_value *x = input(t, QY_SHAPE(1, width));
    qy_value *weight = noise(t, QY_SHAPE(4, width), 0, 1);
    output(t, OP(t, linear, NULL, x, weight, noise(t, QY_SHAPE(4), 0, 1)));
    plan_with(t, rules, (qy_plan_request){0});
    return &t->plan->encodings.at[0];
}

static float *numbers(const qy_encoding *e, int operand) { return e->layer->in[operand]->data; }

static void no_sum_can_overflow_32_bits(void **state) {
    (void)state;
    static const struct {
        const char *why;
        int64_t width;
        float weight, bias;
    } rows[] = {
        {"tiny weights beside a large bias", 8, 1e-9F, 5},
        {"a dead channel", 8, 0, -1.5F},
        {"a denormal channel", 8, 1e-40F, 0},
        {"a huge bias", 8, 1, 1e12F},
        {"a row whose products alone would overflow", 200000, 1, 0.5F},
    };
    for (size_t i = 0; i < 2 * QY_COUNT(rows); i++) {
        rig t;
        const int64_t width = rows[i / 2].width;
        qy_encoding *e = plan_linear(&t, width, (qy_rules_request){i % 2 ? "neutron-c" : NULL});
        for (int64_t k = 0; k < width; k++) numbers(e, 1)[k] = rows[i / 2].weight;
        numbers(e, 2)[0] = rows[i / 2].bias;
        freeze(&t);
        const qy_value *x = t.frozen->first->in[0];
        const qy_value *weight = t.frozen->first->in[1], *bias = t.frozen->first->in[2];
        int64_t worst = llabs(qy_code(bias, 0));
        for (int64_t k = 0; k < width; k++) worst += 128 * llabs(qy_code(weight, (size_t)k));
        if (worst > INT32_MAX) fail_msg("%s: the sum overflows", rows[i / 2].why);

        const float step = bias->grid->qparams[0].scale, got = *(const float *)bias->data;
        assert_true(isnormal(step));
        assert_true(step == x->grid->qparams[0].scale * weight->grid->qparams[0].scale);
        if (fabsf(got - rows[i / 2].bias) > 1e-3F * fabsf(got))
            fail_msg("%s: the bias became %g", rows[i / 2].why, got);
        rig_close(&t);
    }
}

static void four_bits_use_the_codes_that_the_target_has(void **state) {
    (void)state;
    static const struct {
        const char *target;
        int32_t lowest;
    } rows[] = {{"onnxruntime", -8}, {"generic", -8}, {"qnn-htp", -8}, {"ethos-u55", -7}};
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        rig t;
        qy_encoding *e = plan_linear(&t, 8, (qy_rules_request){rows[i].target, {4, 8}});
        numbers(e, 1)[0] = -9;
        freeze(&t);
        assert_int_equal(qy_code(t.frozen->first->in[1], 0), rows[i].lowest);
        rig_close(&t);
    }
}

static void block_scales_are_small_multiples_of_their_channels(void **state) {
    (void)state;
    rig t;
    qy_encoding *e = plan_linear(&t, 64, (qy_rules_request){"qnn-htp", {4, 16}, 16});
    for (int i = 0; i < 4 * 64; i++) numbers(e, 1)[i] *= powf(0.3F, floorf((float)(i % 64) / 16));
    freeze(&t);
    const qy_node *layer = t.frozen->first;
    const qy_grid *grid = layer->in[1]->grid;
    assert_int_equal(grid->count, 4 * 4);
    for (int i = 0; i < 4 * 64; i++) {
        const float scale = qy_grid_qparams(grid, &layer->in[1]->shape, (size_t)i).scale;
        const float unit =
            layer->in[2]->grid->qparams[i / 64].scale / layer->in[0]->grid->qparams[0].scale;
        const float multiple = roundf(scale / unit);
        const float *decoded = qy_elements(layer->in[1], &t.frozen->arena);
        assert_true(multiple >= 1 && multiple <= 16 && fabsf(scale / unit - multiple) < 1e-4F);
        assert_true(fabsf(decoded[i] - numbers(e, 1)[i]) < 0.51F * scale);
    }
    rig_close(&t);
}

static void reach_sets_the_scale(void **state) {
    (void)state;
    rig t;
    qy_encoding *e = plan_linear(&t, 8, (qy_rules_request){0});
    e->amax[1] = 0.127F;
    qy_encoding_update(t.plan, e);
    assert_float_equal(e->scale[1], 0.001F, 1e-9F);
    assert_true(e->scale[0] > 0.002F);
    rig_close(&t);
}

static void a_zero_gamma_leaves_beta(void **state) {
    (void)state;
    rig t;
    rig_open(&t, 0);
    qy_value *y =
        norm(&t, convolve(&t, &qy_op_conv_transpose, input(&t, QY_SHAPE(1, 4, 3, 3)), 6, 3, 2));
    memset(y->producer->in[1]->data, 0, 4 * sizeof(float));
    output(&t, y);
    plan(&t, "onnxruntime");
    assert_int_equal(t.plan->encodings.at[0].period, 3);
    calibrate(&t);
    freeze(&t);
    const float *beta = y->producer->in[2]->data, *bias = t.frozen->first->in[2]->data;
    for (int c = 0; c < 4; c++) assert_float_equal(bias[c], beta[c], 1e-4F);
    assert_true(sqnr_db(outputs_of(&t, t.graph), outputs_of(&t, t.frozen)) > 30);
    rig_close(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_sum_can_overflow_32_bits),
        cmocka_unit_test(four_bits_use_the_codes_that_the_target_has),
        cmocka_unit_test(block_scales_are_small_multiples_of_their_channels),
        cmocka_unit_test(reach_sets_the_scale),
        cmocka_unit_test(a_zero_gamma_leaves_beta),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
