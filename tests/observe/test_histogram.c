// The calibrators, on distributions whose answers are known.
#include "support/check.h"

#include <math.h>

#include "backend/cpu/launch.h"
#include "base/random.h"
#include "observe/histogram.h"

enum { BINS = 4096, DRAWS = 400000 };

typedef struct {
    qy_histogram h;
    double counts[BINS + QY_SPARE_BINS], sums[3 * (BINS + 1)];
} observer;

static void add_within(qy_histogram *h, float x, qy_range bounds) {
    const qy_histogram_descriptor descriptor = {1, 1, 1, bounds};
    qy_range extremes = {x, x}, seen = {0};
    void *arguments[] = {&x, &extremes, &(int){1}, &seen, h, h->counts};
    assert_int_equal(
        qy_cpu_HISTOGRAM.run(&(qy_cpu_call){&descriptor, arguments, QY_COUNT(arguments)}), QY_OK);
}

static void add(observer *o, float x) { add_within(&o->h, x, (qy_range){-INFINITY, INFINITY}); }

static observer *observe_normal(void) {
    observer *o = test_calloc(1, sizeof *o);
    o->h = (qy_histogram){.n_bins = BINS, .counts = o->counts};
    qy_random random = qy_random_make(0, 0);
    for (int i = 0; i < DRAWS; i++) add(o, qy_random_normal(&random));
    return o;
}

// The best uniform quantizer of a unit normal has these steps (Max, 1960, table II).
static void least_error_finds_the_optimal_step(void **state) {
    (void)state;
    static const struct {
        int bits;
        float step;
    } rows[] = {{3, 0.6508f}, {4, 0.3534f}, {5, 0.1934f}}; // for 7, 15 and 31 levels
    observer *o = observe_normal();
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        const qy_format format = qy_format_make(rows[i].bits, true, true, true);
        const qy_range range = qy_least_error_range(&o->h, &format, 1, o->sums);
        assert_float_equal(qy_choose_qparams(&format, range.lo, range.hi).scale, rows[i].step,
                           0.04f * rows[i].step);
    }
    test_free(o);
}

static void percentiles_are_the_normal_quantiles(void **state) {
    (void)state;
    observer *o = observe_normal();
    const qy_range range = qy_percentile_range(&o->h, 0.001);
    assert_float_equal(range.lo, -3.0902f, 0.05f);
    assert_float_equal(range.hi, 3.0902f, 0.05f);
    test_free(o);
}

static void an_outlier_widens_only_the_extremes(void **state) {
    (void)state;
    observer *o = observe_normal();
    add(o, 30);
    add(o, INFINITY);
    add(o, NAN);
    assert_true(o->h.hi == 30);
    double total = 0;
    for (int i = 0; i < BINS; i++) total += o->counts[i];
    assert_true(total + o->h.zeros == DRAWS + 1); // merging bins loses nothing
    assert_float_equal(qy_percentile_range(&o->h, 0.001).hi, 3.0902f, 0.05f);
    const qy_format int4 = qy_format_make(4, true, false, false);
    const float entropy = qy_entropy_range(&o->h, &int4).hi;
    assert_true(entropy > 2 && entropy < 6);
    assert_true(qy_least_error_range(&o->h, &int4, 1, o->sums).hi < 4);
    test_free(o);
}

static void values_beyond_what_matters_count_at_the_bound(void **state) {
    (void)state;
    qy_histogram h = {0};
    add_within(&h, -1e9f, (qy_range){-8, 6});
    add_within(&h, 9, (qy_range){-8, 6});
    assert_true(h.lo == -8 && h.hi == 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(least_error_finds_the_optimal_step),
        cmocka_unit_test(percentiles_are_the_normal_quantiles),
        cmocka_unit_test(an_outlier_widens_only_the_extremes),
        cmocka_unit_test(values_beyond_what_matters_count_at_the_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
