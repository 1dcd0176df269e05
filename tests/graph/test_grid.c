// Grids against the ONNX specification.
#include "support/check.h"

#include <math.h>

#include "graph/grid.h"

static void rounding_follows_quantize_linear(void **state) {
    (void)state;
    static const struct {
        const char *why;
        float x;
        qy_qparams step;
        int want;
    } rows[] = {
        {"a tie goes to the even code below", 5, {2, 0}, 2},
        {"a tie goes to the even code above", 7, {2, 0}, 4},
        {"the zero point is added after rounding", 5, {2, 3}, 5},
        {"it saturates above", INFINITY, {2, 0}, 127},
        {"it saturates below", -3e38f, {1e-9f, 0}, -128},
        {"NaN has the zero point", NAN, {2, -7}, -7},
    };
    const qy_format int8 = qy_format_make(8, true, false, false);
    for (size_t i = 0; i < QY_COUNT(rows); i++)
        if (qy_quantize(rows[i].x, rows[i].step, &int8) != rows[i].want)
            fail_msg("%s", rows[i].why);
}

// The first three are the examples of DynamicQuantizeLinear.
static void a_range_gives_its_step(void **state) {
    (void)state;
    static const struct {
        int bits;
        bool is_signed, symmetric;
        float lo, hi;
        qy_qparams want;
    } rows[] = {
        {8, false, false, -3, 2, {0.0196078438f, 153}},
        {8, false, false, -4, -1, {0.0156862754f, 255}},
        {8, false, false, 1, 4, {0.0156862754f, 0}},
        {8, true, true, -2.54f, 1, {0.02f, 0}},
        {16, false, true, -1, 1, {1 / 32767.0f, 32768}},
    };
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        const qy_format format =
            qy_format_make(rows[i].bits, rows[i].is_signed, rows[i].symmetric, rows[i].symmetric);
        const qy_qparams got = qy_choose_qparams(&format, rows[i].lo, rows[i].hi);
        assert_true(fabsf(got.scale / rows[i].want.scale - 1) < 2e-7f);
        assert_int_equal(got.zero, rows[i].want.zero);
    }
}

static void any_range_gives_a_usable_step(void **state) {
    (void)state;
    static const float ends[] = {0, 1e-44f, -1e-44f, 3e38f, -3e38f, INFINITY, -INFINITY, NAN};
    const qy_format format = qy_format_make(8, true, false, false);
    for (size_t i = 0; i < QY_COUNT(ends) * QY_COUNT(ends); i++) {
        const qy_qparams step =
            qy_choose_qparams(&format, ends[i / QY_COUNT(ends)], ends[i % QY_COUNT(ends)]);
        assert_true(isnormal(step.scale) && step.scale > 0);
        assert_true(step.zero >= -128 && step.zero <= 127);
    }
}

static void blocked_scales_lie_as_in_onnx(void **state) {
    (void)state;
    qy_qparams steps[8]; // [2, 2, 2], for a tensor of [2, 3, 2] in blocks of 2 along axis 1
    for (int i = 0; i < 8; i++) steps[i] = (qy_qparams){1, i};
    const qy_grid grid = {.axis = 1, .block = 2, .count = 8, .qparams = steps};
    static const int want[] = {0, 1, 0, 1, 2, 3, 4, 5, 4, 5, 6, 7};
    for (size_t i = 0; i < QY_COUNT(want); i++)
        assert_int_equal(qy_grid_qparams(&grid, &QY_SHAPE(2, 3, 2), i).zero, want[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_follows_quantize_linear),
        cmocka_unit_test(a_range_gives_its_step),
        cmocka_unit_test(any_range_gives_a_usable_step),
        cmocka_unit_test(blocked_scales_lie_as_in_onnx),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
