// The corners that random operands miss: values worked out from the ONNX specification, gradients
// at kinks as PyTorch has them, faults in the data, and what `infer` refuses. Ordinary values are
// compared with ONNX Runtime, through the command, in tests/formats/onnx.
#include "graph/transposed_weight.h"
#include "harness.h"

#define X(...) LIST(QY_F32, __VA_ARGS__)
#define N(...) LIST(QY_I64, __VA_ARGS__)
#define ROW(...)                                                                                   \
    {                                                                                              \
        SAMPLED, QY_F32, {3, {1, 1, sizeof((double[]){__VA_ARGS__}) / sizeof(double)}},            \
            (const double[]) {                                                                     \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

typedef struct {
    const char *why;
    use use;
    operand want;
} corner;

static void expect_tensor(trial *t, const corner *row, const qy_tensor *got) {
    const qy_tensor want = make_tensor(t, &row->want);
    if (got->dtype != want.dtype || !qy_shape_equal(&got->shape, &want.shape))
        fail_msg("%s: got %s %s", row->why, qy_dtype_name(got->dtype),
                 qy_shape_text(&got->shape).text);
    for (size_t i = 0; i < want.count; i++) {
        const double a = element(got, i), b = element(&want, i);
        if (a != b && !(qy_is_float(want.dtype) && fabs(a - b) <= 1e-6 * fabs(b)))
            fail_msg("%s: element %zu is %.9g, not %.9g", row->why, i, a, b);
    }
}

static const corner values[] = {
    {"ties round to even", {"round", NULL, {X(0.5, 1.5, -2.5)}}, X(0, 2, -2)},
    {"crossed bounds give the upper", {"clip", ATTRS(unary, 2, 1), {X(0, 3)}}, X(1, 1)},
    {"infinite bounds on integers", {"clip", ATTRS(unary, -INFINITY, 4), {N(-7, 9)}}, N(-7, 4)},
    {"silu far out", {"silu", NULL, {X(-3e38, 3e38)}}, X(0, 3e38)},
    {"gelu far out", {"gelu", NULL, {X(-3e38, 3e38)}}, X(0, 3e38)},
    {"softplus far out", {"softplus", NULL, {X(-1e4, 1e4)}}, X(0, 1e4)},
    {"a cast truncates", {"cast", ATTRS(cast, QY_I64), {X(-1.9, 1.9, NAN)}}, N(-1, 1, 0)},
    {"a cast wraps", {"cast", ATTRS(cast, QY_I8), {N(200, -129)}}, LIST(QY_I8, -56, 127)},
    {"any fraction is true", {"cast", ATTRS(cast, QY_BOOL), {X(0.1, 0)}}, LIST(QY_BOOL, 1, 0)},
    {"sums wrap", {"add", NULL, {LIST(QY_U8, 250), LIST(QY_U8, 10)}}, LIST(QY_U8, 4)},
    {"division truncates", {"div", NULL, {N(-7, 7, -0x1p63), N(2, -2, -1)}}, N(-3, -3, -0x1p63)},
    {"mod follows the divisor", {"mod", NULL, {N(-4, 7, 6), N(3, -3, -3)}}, N(2, -2, 0)},
    {"fmod follows the dividend", {"fmod", NULL, {N(-4, 7), N(3, -3)}}, N(-1, 1)},
    {"integer powers", {"pow", NULL, {N(3, 2, -1), N(4, -1, -3)}}, N(81, 0, -1)},
    {"NaN is unordered", {"less_equal", NULL, {X(NAN, 1), X(1)}}, LIST(QY_BOOL, 0, 1)},
    {"a mask leaves exact zeros",
     {"softmax", AXIS(0), {X(1e4, -INFINITY, 1e4, -1e4)}},
     X(0.5, 0, 0.5, 0)},
    {"the maximum of nothing", {"reduce_max", ATTRS(reduce, 1, true), {F(0)}}, X(-INFINITY)},
    {"the minimum of no bytes",
     {"reduce_min", ATTRS(reduce, 1, true), {{SAMPLED, QY_U8, DIMS(0)}}},
     LIST(QY_U8, 255)},
    {"the first of equals", {"arg_max", ATTRS(reduce, 1, true), {X(1, 3, 3)}}, N(1)},
    {"sorted, and the first of equals", {"top_k", ATTRS(top_k, 0, 3), {X(1, 3, 2, 3)}}, N(1, 3, 2)},
    {"the smallest", {"top_k", ATTRS(top_k, 0, 2, true), {X(2, 3, 1)}}, N(2, 0)},
    {"the last of equals", {"arg_max", ATTRS(reduce, 1, true, true), {X(1, 3, 3)}}, N(2)},
    {"a product over nothing", {"matmul", NULL, {F(2, 0), F(0)}}, X(0, 0)},
    {"padding is no maximum",
     {"max_pool", LINE(1, 1, .kernel = {2}, .pad_begin = {1}), {ROW(-3, -5)}},
     ROW(-3, -3)},
    {"no window starts in the end's padding",
     {"max_pool", LINE(2, 1, .kernel = {2}, .pad_end = {1}, .ceil_mode = true), {ROW(1, 2, 3, 4)}},
     ROW(2, 4)},
    {"padding counts, but no overhang",
     {"avg_pool",
      LINE(2, 1, .kernel = {3}, .pad_begin = {1}, .ceil_mode = 1, .count_padding = 1),
      {ROW(3, 6, 9)}},
     ROW(3, 7.5)},
    {"taps are not flipped",
     {"conv_transpose", LINE(2, 1, .groups = 1), {ROW(1, 10), ROW(1, 2, 3)}},
     ROW(1, 2, 13, 20, 30)},
    {"the whole axis backward",
     {"slice", NULL, {N(1, 2, 3), INTS(0x1p63), INTS(-0x1p63), NONE, INTS(-1)}},
     N(3, 2, 1)},
    {"backward to the end, as in ONNX Runtime",
     {"slice", NULL, {N(1, 2, 3), INTS(1), INTS(0x1p63), NONE, INTS(-1)}},
     N(2, 1)},
    {"a step past the end",
     {"slice", NULL, {N(1, 2, 3), INTS(1), INTS(3), NONE, INTS(0x1p63)}},
     N(2)},
    {"reflections bounce",
     {"pad", ATTRS(pad, QY_PAD_REFLECT), {N(1, 2, 3), INTS(4, 1)}},
     N(1, 2, 3, 2, 1, 2, 3, 2)},
    {"cropping comes first",
     {"pad", ATTRS(pad, QY_PAD_WRAP), {N(1, 2, 3), INTS(-1, 1)}},
     N(2, 3, 2)},
    {"cropping past the other end",
     {"pad", ATTRS(pad, .value = 9), {N(1, 2, 3), INTS(-4, 2)}},
     N(9)},
    {"half pixels",
     {"resize", ATTRS(resize, QY_RESIZE_LINEAR), {X(1, 2), NONE, REALS(2)}},
     X(1, 1.25, 1.75, 2)},
    {"the last write wins", {"scatter_elements", NULL, {X(0, 0), N(1, -1), X(5, 6)}}, X(0, 6)},
    {"a range downward",
     {"range", NULL, {ONE(QY_I64, 10), ONE(QY_I64, 4), ONE(QY_I64, -3)}},
     N(10, 7)},
};

static void values_follow_onnx(void **state) {
    (void)state;
    for (const corner *row = values; row < values + QY_COUNT(values); row++) {
        trial t;
        trial_run(&t, &row->use);
        expect_tensor(&t, row, &t.out[0]);
        trial_end(&t);
    }
}

// Of the first operand, under an output gradient of 1. Where PyTorch has infinity or NaN, we have
// 0.
static const corner gradients[] = {
    {"relu at 0", {"relu", NULL, {X(0)}}, X(0)},
    {"relu6 at its ends", {"clip", ATTRS(unary, 0, 6), {X(0, 3, 6)}}, X(0, 1, 0)},
    {"leaky_relu at 0", {"leaky_relu", ATTRS(unary, 0.25f), {X(0)}}, X(0.25)},
    {"abs at 0", {"abs", NULL, {X(0)}}, X(0)},
    {"equal operands share", {"maximum", NULL, {X(1), X(1)}}, X(0.5)},
    {"equal extremes share", {"reduce_min", ATTRS(reduce, 1), {X(1, 2, 1)}}, X(0.5, 0, 0.5)},
    {"a window's first maximum takes all",
     {"max_pool", LINE(1, 1, .kernel = {2}), {ROW(4, 4, 4)}},
     ROW(1, 1, 0)},
    {"sqrt at 0", {"sqrt", NULL, {X(0, 4)}}, X(0, 0.25)},
    {"log at 0", {"log", NULL, {X(0)}}, X(0)},
    {"a root at 0", {"pow", NULL, {X(0, 0), X(0.5, 0)}}, X(0, 0)},
    {"division by 0", {"div", NULL, {X(1), X(0)}}, X(0)},
    {"the length of 0", {"reduce_l2", ATTRS(reduce, 1), {X(0, 0)}}, X(0, 0)},
    {"a masked softmax", {"softmax", AXIS(0), {X(-INFINITY, 1)}}, X(0, 0)},
};

static void gradients_at_kinks_follow_pytorch(void **state) {
    (void)state;
    for (const corner *row = gradients; row < gradients + QY_COUNT(gradients); row++) {
        trial t;
        trial_run(&t, &row->use);
        trial_grad(&t, 0, false);
        expect_tensor(&t, row, &(qy_tensor){QY_F32, t.in[0].shape, t.in[0].count, t.in[0].grad});
        trial_end(&t);
    }
}

static void bad_data_is_a_fault(void **state) {
    (void)state;
    const use faulty[] = {
        {"gather", NULL, {F(3), N(3)}},
        {"gather_elements", NULL, {F(3), N(-4)}},
        {"gather_nd", NULL, {F(3, 2), N(0, 2)}},
        {"scatter_nd", NULL, {F(3), OF(QY_I64, (1, 1), 3), F(1)}},
        {"div", NULL, {N(1), N(0)}},
        {"mod", NULL, {N(1), N(0)}},
    };
    for (size_t i = 0; i < QY_COUNT(faulty); i++) {
        trial t;
        trial_run(&t, &faulty[i]);
        if (!t.fault) fail_msg("%s saw no fault", faulty[i].op);
        trial_end(&t);
    }
}

static const struct {
    qy_status status;
    const char *words;
    use use;
} refusals[] = {
    {QY_UNSUPPORTED, "must be float, not int64", {"sigmoid", NULL, {N(1)}}},
    {QY_INVALID_MODEL, "cannot broadcast [2, 3] with [2]", {"add", NULL, {F(2, 3), F(2)}}},
    {QY_INVALID_MODEL, "cannot combine float32 with int64", {"mul", NULL, {F(1), N(1)}}},
    {QY_OVER_LIMIT, "over the limit", {"add", NULL, {F(40000, 1), F(40000)}}},
    {QY_INVALID_MODEL,
     "into 4 groups",
     {"conv", LINE(1, 1, .groups = 4), {F(1, 6, 3), F(4, 1, 1)}}},
    {QY_INVALID_MODEL,
     "has 3 channels",
     {"conv", LINE(1, 1, .groups = 1), {F(1, 3, 3), F(4, 2, 1)}}},
    {QY_INVALID_MODEL,
     "the stride is 0",
     {"conv", LINE(0, 1, .groups = 1), {F(1, 1, 3), F(1, 1, 1)}}},
    {QY_INVALID_MODEL, "the bias has shape [2]", {"linear", NULL, {F(3), F(4, 3), F(2)}}},
    {QY_UNSUPPORTED, "1 or 2 axes", {"max_pool", ATTRS(window, 3), {F(1, 1, 2, 2, 2)}}},
    {QY_INVALID_MODEL, "input is too small", {"avg_pool", LINE(1, 2, .kernel = {3}), {F(1, 1, 4)}}},
    {QY_INVALID_MODEL, "cannot multiply [2, 3] by [2, 3]", {"matmul", NULL, {F(2, 3), F(2, 3)}}},
    {QY_INVALID_MODEL, "the variance", {"batch_norm", NULL, {F(1, 2), F(2), F(2), F(2), F(3)}}},
    {QY_INVALID_MODEL, "does not broadcast", {"layer_norm", NULL, {F(2, 1), F(3)}}},
    {QY_INVALID_MODEL, "axis 2 is out of range", {"reduce_sum", ATTRS(reduce, 4), {F(2, 3)}}},
    {QY_INVALID_MODEL, "cannot take 4 of 3", {"top_k", ATTRS(top_k, 0, 4), {F(3)}}},
    {QY_INVALID_MODEL, "is empty", {"arg_max", ATTRS(reduce, 1), {F(0)}}},
    {QY_INVALID_MODEL, "cannot reshape [2, 3]", {"reshape", NULL, {F(2, 3), INTS(4, -1)}}},
    {QY_INVALID_MODEL, "cannot reshape [2, 3]", {"reshape", NULL, {F(2, 3), INTS(-1, -1)}}},
    {QY_UNSUPPORTED, "sizes depend on the data", {"reshape", NULL, {F(2, 3), N(6)}}},
    {QY_INVALID_MODEL, "cannot squeeze axis 0", {"squeeze", ATTRS(axes, 1), {F(2)}}},
    {QY_OVER_LIMIT, "rank 9", {"unsqueeze", ATTRS(axes, 0xff), {F(2)}}},
    {QY_INVALID_MODEL, "each axis", {"transpose", PERM(0, 0), {F(2, 2)}}},
    {QY_INVALID_MODEL, "cannot join", {"concat", AXIS(0), {F(2, 3), F(2, 4)}}},
    {QY_INVALID_MODEL, "do not add up", {"split", NULL, {F(5), INTS(7, -2)}, 2}},
    {QY_INVALID_MODEL, "must not be 0", {"slice", NULL, {F(5), INTS(0), INTS(5), NONE, INTS(0)}}},
    {QY_INVALID_MODEL, "cannot pad axis 0", {"pad", NULL, {F(2), INTS(-2, -1)}}},
    {QY_INVALID_MODEL, "divisible by 4", {"depth_to_space", ATTRS(block, 2), {F(1, 6, 1, 1)}}},
    {QY_INVALID_MODEL, "scales or sizes", {"resize", NULL, {F(2)}}},
    {QY_INVALID_MODEL, "do not fit", {"gather_nd", NULL, {F(2), N(0, 0)}}},
    {QY_INVALID_MODEL, "never reaches", {"range", NULL, {INTS(0), INTS(5), INTS(0)}}},
    {QY_INVALID_MODEL, "the input weight", {"gru", NULL, {F(1, 1, 2), F(1, 6, 3), F(1, 6, 2)}, 2}},
};

static void infer_refuses_with_a_reason(void **state) {
    (void)state;
    for (size_t i = 0; i < QY_COUNT(refusals); i++) {
        trial t;
        qy_value *out[MAX_RESULTS];
        const qy_status status = trial_build(&t, &refusals[i].use, out);
        assert_refused(status, refusals[i].status, &t.err, refusals[i].words);
        trial_end(&t);
    }
}

static void transposed_weights_swap_within_groups(void **state) {
    (void)state;
    const char onnx[] = "aAbBcCdDeEfFgGhHiIjJkKlL"; // [4, 3, 2] in two groups
    char ours[sizeof onnx] = {0};
    const qy_shape shape = qy_swap_transposed_weight(&QY_SHAPE(4, 3, 2), 2, 1, onnx, ours);
    assert_true(qy_shape_equal(&shape, &QY_SHAPE(6, 2, 2)));
    assert_string_equal(ours, "aAdDbBeEcCfFgGjJhHkKiIlL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_follow_onnx),
        cmocka_unit_test(gradients_at_kinks_follow_pytorch),
        cmocka_unit_test(bad_data_is_a_fault),
        cmocka_unit_test(infer_refuses_with_a_reason),
        cmocka_unit_test(transposed_weights_swap_within_groups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
