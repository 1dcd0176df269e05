// The vectorised functions and the matrix product, against the C library and plain loops in double
// precision.
#include "base/random.h"
#include "ops/rows.h"
#include "support/check.h"

static void expect_close(const char *name, float x, float got, double want) {
    if (!(fabs(got - want) <= 6 * FLT_EPSILON * fabs(want) + 1e-37))
        fail_msg("%s(%.9g) is %.9g, not %.9g", name, x, got, want);
}

static void functions_are_within_a_few_last_places(void **state) {
    (void)state;
    for (int k = 0; k < 200000; k++) {
        const float x = (k % 2 ? -88.0f : 88.0f) * (float)exp(-1e-4 * k);
        expect_close("exp", x, qy_exp(x), exp((double)x));
        expect_close("sigmoid", x, qy_sigmoid(x), 1 / (1 + exp((double)-x)));
        expect_close("tanh", x, qy_tanh(x), tanh((double)x));
        expect_close("erf", x, qy_erf(x), erf((double)x));
    }
}

static void functions_keep_their_limits(void **state) {
    (void)state;
    assert_true(qy_exp(0) == 1 && qy_exp(-INFINITY) == 0 && qy_exp(89) == INFINITY);
    assert_true(qy_sigmoid(-INFINITY) == 0 && qy_sigmoid(INFINITY) == 1);
    assert_true(qy_tanh(-INFINITY) == -1 && qy_erf(INFINITY) == 1);
    assert_true(isnan(qy_exp(NAN)) && isnan(qy_tanh(NAN)) && isnan(qy_erf(NAN)));
}

// Added one by one as floats, these would be off by several per cent.
static void long_sums_do_not_drift(void **state) {
    (void)state;
    static float x[1 << 22];
    qy_fill(x, 0.1f, QY_COUNT(x));
    assert_true(fabs(qy_sum(x, QY_COUNT(x)) / 0x1p22 - 0.1) < 1e-6);
}

enum { MAX_SIDE = 20, MAX_DEPTH = 260 };

static void check_product(qy_matrix a, qy_matrix b, int m, int n, int k) {
    float y[MAX_SIDE][MAX_SIDE];
    qy_fill(*y, 1, sizeof y / sizeof(float));
    qy_gemm(*y, MAX_SIDE, a, b, m, n, k);
    for (int i = 0; i < MAX_SIDE; i++) {
        for (int j = 0; j < MAX_SIDE; j++) {
            double want = 1, magnitude = 1;
            for (int l = 0; i < m && j < n && l < k; l++) {
                const double term = (double)qy_matrix_at(a, i, l) * qy_matrix_at(b, l, j);
                want += term;
                magnitude += fabs(term);
            }
            assert_true(fabs(y[i][j] - want) <= (1 + sqrt(k)) * FLT_EPSILON * magnitude);
        }
    }
}

// Sizes for the plain loop and for oneDNN, below and above its tiles, in each layout.
static void products_match_plain_loops(void **state) {
    (void)state;
    static const int sides[] = {1, 3, 4, 5, 16, 17}, depths[] = {0, 1, 9, 256, 257};
    static float a[MAX_SIDE * MAX_DEPTH], b[MAX_SIDE * MAX_DEPTH];
    qy_random random = qy_random_make(3, 0);
    for (size_t i = 0; i < QY_COUNT(a); i++) {
        a[i] = qy_random_normal(&random);
        b[i] = qy_random_normal(&random);
    }
    for (size_t i = 0; i < QY_COUNT(sides) * QY_COUNT(sides); i++) {
        const int m = sides[i / QY_COUNT(sides)], n = sides[i % QY_COUNT(sides)];
        for (const int *k = depths; k < depths + QY_COUNT(depths); k++) {
            check_product(qy_by_rows(a, *k), qy_by_rows(b, n), m, n, *k);
            check_product(qy_by_rows(a, *k), qy_by_columns(b, *k), m, n, *k);
            check_product(qy_by_columns(a, m), qy_by_rows(b, n), m, n, *k);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_within_a_few_last_places),
        cmocka_unit_test(functions_keep_their_limits),
        cmocka_unit_test(long_sums_do_not_drift),
        cmocka_unit_test(products_match_plain_loops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
