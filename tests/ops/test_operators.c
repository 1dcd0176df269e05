// Holds every operator to the contract of graph/op.h: gradients against finite differences, other
// layouts against transposing, traits against what they promise, and safety on mangled operands.
#include "uses.h"

#define FOR_EACH_USE(u) for (const use *(u) = uses; (u) < uses + QY_COUNT(uses); (u)++)

static void expect_near(const use *u, const char *what, double got, double want, double tolerance) {
    if (!(fabs(got - want) <= tolerance))
        fail_msg("row %d, %s: %s is %g, not %g", (int)(u - uses), u->op, what, got, want);
}

static void every_operator_has_a_row(void **state) {
    (void)state;
    for (const qy_op *const *op = qy_ops; *op; op++) {
        int rows = 0;
        FOR_EACH_USE(u) rows += qy_op_named(u->op) == *op;
        if (rows == 0) fail_msg("%s has no row in uses.h", (*op)->name);
    }
    assert_null(qy_op_named("convolution"));
}

// The sum of y * dy, whose gradient the operator computes.
static double loss(trial *t) {
    t->node->op->eval(&t->call);
    double sum = 0;
    for (int k = 0; k < t->call.n_out; k++)
        for (size_t i = 0; i < t->out[k].count; i++)
            sum += element(&t->out[k], i) * t->out[k].grad[i];
    return sum;
}

// Beside a kink the two one-sided slopes differ, and either may be the true one.
static void check_slopes(trial *t, const use *u, const qy_tensor *x, float start) {
    const double level = loss(t);
    float *data = x->data;
    for (size_t i = 0; i < x->count; i++) {
        const float was = data[i], step = 0x1p-8f;
        data[i] = was + step;
        const double right = (loss(t) - level) / (data[i] - was);
        data[i] = was - step;
        const double left = (loss(t) - level) / (data[i] - was);
        data[i] = was;
        const double slope = (left + right) / 2;
        expect_near(u, "a gradient", x->grad[i] - start, slope,
                    2e-3 * (1 + fabs(slope)) + fabs(right - left) / 2);
    }
}

static void gradients_match_finite_differences(void **state) {
    (void)state;
    FOR_EACH_USE(u) {
        trial t;
        trial_run(&t, u);
        assert_false(t.fault);
        trial_grad(&t, 1, true);
        for (int k = 0; k < t.call.n_in; k++)
            if (t.in[k].grad) check_slopes(&t, u, &t.in[k], 1);
        trial_end(&t);
    }
}

static void unwanted_gradients_are_left_out(void **state) {
    (void)state;
    FOR_EACH_USE(u) {
        trial t;
        trial_run(&t, u);
        trial_grad(&t, 0, true);
        for (int k = 0; k < t.call.n_in; k++) {
            if (!t.in[k].grad || !t.node->op->grad) continue;
            const qy_tensor *last = &t.in[t.call.n_in - 1];
            t.in[k].grad = NULL;
            if (last->grad) memset(last->grad, 0, last->count * sizeof(float));
            t.node->op->grad(&t.call);
            if (last->grad) check_slopes(&t, u, last, 0);
        }
        trial_end(&t);
    }
}

// Element by element, gradient and all. A lower rank is filled up as in broadcasting.
static qy_tensor transposed(trial *t, const qy_tensor *x, const qy_perm *perm) {
    qy_shape from = {.rank = perm->rank};
    for (int a = 0, lacking = perm->rank - x->shape.rank; a < from.rank; a++)
        from.dim[a] = a < lacking ? 1 : x->shape.dim[a - lacking];
    qy_tensor y = blank_tensor(t, x->dtype, qy_shape_permute(&from, perm));
    if (x->grad) y.grad = filled(t, y.count, 0);
    const size_t size = qy_element_size(x->dtype);
    for (size_t i = 0; i < y.count; i++) {
        size_t source = 0;
        for (int a = 0; a < from.rank; a++)
            source += i / qy_shape_span(&y.shape, a + 1, from.rank) % y.shape.dim[a] *
                      qy_shape_span(&from, perm->axis[a] + 1, from.rank);
        memcpy((char *)y.data + i * size, (const char *)x->data + source * size, size);
        if (x->grad) y.grad[i] = x->grad[source];
    }
    return y;
}

// Runs the trial's node again on transposed tensors. Returns false if it declines.
static bool check_layout(trial *t, const use *u, const qy_perm *perm) {
    const qy_op *op = t->node->op;
    const bool elementwise = op->traits & QY_ELEMENTWISE;
    void *attrs = memcpy(trial_memory(t, op->attrs_size), t->node->attrs, op->attrs_size);
    if (!elementwise && !(op->permute && op->permute(t->node, perm, attrs))) return false;
    qy_tensor in[MAX_OPERANDS] = {0}, want_in[MAX_OPERANDS] = {0};
    qy_tensor out[MAX_RESULTS] = {0}, want_out[MAX_RESULTS] = {0};
    for (int k = 0; k < t->call.n_in; k++) {
        const bool moves = elementwise || qy_operand_role(t->node, k) == QY_ACTIVATION;
        in[k] = want_in[k] = moves ? transposed(t, &t->in[k], perm) : t->in[k];
        if (in[k].grad) in[k].grad = filled(t, in[k].count, 0);
    }
    for (int k = 0; k < t->call.n_out; k++) {
        want_out[k] = transposed(t, &t->out[k], perm);
        out[k] = blank_tensor(t, want_out[k].dtype, want_out[k].shape);
        out[k].grad = want_out[k].grad;
    }
    const qy_call call = {attrs, in, out, t->call.n_in, t->call.n_out, t->call.scratch, &t->fault};
    op->eval(&call);
    if (op->grad && out[0].grad) op->grad(&call);
    for (int k = 0; k < call.n_out; k++)
        for (size_t i = 0; i < out[k].count; i++)
            expect_near(u, "a value", element(&out[k], i), element(&want_out[k], i), 1e-5);
    for (int k = 0; k < call.n_in; k++)
        for (size_t i = 0; in[k].grad && want_in[k].grad && i < in[k].count; i++)
            expect_near(u, "a gradient", in[k].grad[i], want_in[k].grad[i], 1e-4);
    return true;
}

static void other_layouts_give_the_transposed_result(void **state) {
    (void)state;
    int checked = 0;
    FOR_EACH_USE(u) {
        trial t;
        trial_run(&t, u);
        trial_grad(&t, 0, true);
        const int rank = t.out[0].shape.rank;
        if (t.node && rank >= 2 && rank >= t.in[0].shape.rank) {
            const qy_perm last = qy_perm_channels_last(rank);
            qy_perm rotated = {.rank = rank};
            for (int a = 0; a < rank; a++) rotated.axis[a] = (a + 1) % rank;
            checked += check_layout(&t, u, &last) + check_layout(&t, u, &rotated);
        }
        trial_end(&t);
    }
    assert_true(checked > (int)QY_COUNT(uses));
}

static bool is_among_activations(const trial *t, double value) {
    for (int k = 0; k < t->call.n_in; k++)
        for (size_t i = 0; qy_operand_role(t->node, k) == QY_ACTIVATION && i < t->in[k].count; i++)
            if (element(&t->in[k], i) == value) return true;
    return value == 0;
}

static void traits_keep_their_promises(void **state) {
    (void)state;
    FOR_EACH_USE(u) {
        trial t;
        trial_run(&t, u);
        const qy_op *op = qy_op_named(u->op);
        const qy_tensor *y = &t.out[0];
        if (op->traits & QY_ELEMENTWISE) assert_null(op->scratch);
        if (op->traits & QY_VIEW)
            assert_memory_equal(y->data, t.in[0].data, y->count * qy_element_size(y->dtype));
        for (size_t i = 0; op->traits & QY_SELECTS && i < y->count; i++)
            assert_true(is_among_activations(&t, element(y, i)));
        trial_end(&t);
    }
}

static bool has_floats(const trial *t) {
    return t->node && qy_is_float(t->in[0].dtype) && qy_is_float(t->out[0].dtype);
}

static void outputs_stay_within_their_stated_bounds(void **state) {
    (void)state;
    FOR_EACH_USE(u) {
        trial t;
        trial_run(&t, u);
        qy_range bounds = {-INFINITY, INFINITY};
        if (has_floats(&t) && qy_stays_within(t.node)) {
            const float padding = qy_padding_value(t.node);
            bounds = (qy_range){fminf(0, padding), fmaxf(0, padding)};
            for (int k = 0; k < t.call.n_in; k++) {
                for (size_t i = 0; qy_takes_activation(t.node, k) && i < t.in[k].count; i++) {
                    bounds.lo = fminf(bounds.lo, (float)element(&t.in[k], i));
                    bounds.hi = fmaxf(bounds.hi, (float)element(&t.in[k], i));
                }
            }
        }
        const qy_range image = qy_op_named(u->op)->image;
        if (image.lo < image.hi) bounds = image;
        for (size_t i = 0; has_floats(&t) && i < t.out[0].count; i++) {
            const double y = element(&t.out[0], i);
            expect_near(u, "a value", y, QY_CLAMP(y, bounds.lo, bounds.hi), 1e-6);
        }
        trial_end(&t);
    }
}

// Doubling is exact in floats, so the outputs must double exactly.
static void homogeneous_operators_commute_with_a_scale(void **state) {
    (void)state;
    int checked = 0;
    FOR_EACH_USE(u) {
        trial t;
        trial_run(&t, u);
        const int scaled = has_floats(&t) ? qy_scaled_operands(t.node) : 0;
        const qy_tensor *y = &t.out[0];
        const size_t size = scaled ? y->count * sizeof(float) : 0;
        const float *before = memcpy(trial_memory(&t, size), y->data, size);
        for (int k = 0; k < scaled; k++)
            for (size_t i = 0; i < t.in[k].count; i++) ((float *)t.in[k].data)[i] *= 2;
        if (scaled) t.node->op->eval(&t.call);
        for (size_t i = 0; scaled && i < y->count; i++)
            expect_near(u, "a value", element(y, i), 2 * before[i], 0);
        checked += scaled > 0;
        trial_end(&t);
    }
    assert_true(checked > 20);
}

static double value_at(trial *t, float x) {
    *(float *)t->in[0].data = x;
    t->node->op->eval(&t->call);
    return element(&t->out[0], 0);
}

// Past its saturation, an activation changes by less than a step of an 8-bit grid over [-1, 1].
static void activations_are_flat_where_they_saturate(void **state) {
    (void)state;
    int checked = 0;
    FOR_EACH_USE(u) {
        trial t;
        trial_run(&t, u);
        const bool saturates = has_floats(&t) && t.node->op->saturation;
        const qy_range ends = saturates ? qy_saturation(t.node, 8, true) : (qy_range){NAN, NAN};
        if (isfinite(ends.lo))
            expect_near(u, "the low end", value_at(&t, ends.lo), value_at(&t, ends.lo - 50),
                        0x1p-7);
        if (isfinite(ends.hi))
            expect_near(u, "the high end", value_at(&t, ends.hi), value_at(&t, ends.hi + 50),
                        0x1p-7);
        checked += saturates;
        trial_end(&t);
    }
    assert_true(checked > 10);
}

// What a damaged or odd file might hold in place of a size or an index.
static double odd_number(qy_random *random) {
    static const double odd[] = {0, 0, 1, 1, 2, 3, -1, -2, 7, -9, 0x1p31, 0x1p63, -0x1p63};
    return odd[qy_random_below(random, QY_COUNT(odd))];
}

typedef struct {
    use use;
    double values[MAX_OPERANDS][16];
    union {
        qy_resize_attrs largest;
        int64_t words[sizeof(qy_resize_attrs) / sizeof(int64_t)];
        qy_window_attrs window;
        qy_norm_attrs norm;
        int first;
    } attrs;
} mangled;

static void mangle_attrs(mangled *m, size_t size, qy_random *random) {
    const int64_t number = (int64_t)fmin(odd_number(random), 0x1p62);
    const size_t first_size = offsetof(qy_window_attrs, kernel) / sizeof(int64_t);
    const size_t n_sizes = offsetof(qy_window_attrs, auto_pad) / sizeof(int64_t) - first_size;
    if (size == sizeof(qy_window_attrs) && qy_random_below(random, 4))
        m->attrs.words[first_size + qy_random_below(random, n_sizes)] = number;
    else if (size == sizeof(qy_norm_attrs))
        m->attrs.norm.groups = m->attrs.norm.axis = (int)number;
    else if (size >= sizeof(int))
        m->attrs.first = (int)number; // an axis, a set of axes, a rank, a mode or a type
}

static void mangle_operand(operand *o, double *values, qy_random *random) {
    const size_t count = qy_shape_count(&o->shape);
    const int64_t choice = qy_random_below(random, 6);
    if (o->values && count && count <= 16 && choice < 4) {
        memmove(values, o->values, count * sizeof *values);
        values[qy_random_below(random, count)] = odd_number(random);
        o->values = values;
        return;
    }
    o->values = NULL;
    o->hi = o->lo + 3;
    if (choice == 0)
        o->dtype = qy_is_float(o->dtype) ? QY_I32 : QY_F32;
    else if (choice == 1)
        o->shape.rank = (int)qy_random_below(random, o->shape.rank + 2);
    else
        o->shape.dim[qy_random_below(random, o->shape.rank + 1)] = qy_random_below(random, 4);
}

static void mangle(mangled *m, const use *u, qy_random *random) {
    const size_t size = qy_op_named(u->op)->attrs_size;
    *m = (mangled){.use = *u};
    if (u->attrs) memcpy(&m->attrs, u->attrs, size);
    m->use.attrs = &m->attrs;
    int n_in = MAX_OPERANDS;
    while (u->in[n_in - 1].kind == ABSENT) n_in--;
    for (int64_t changes = 1 + qy_random_below(random, 2); changes > 0; changes--) {
        const int64_t k = qy_random_below(random, n_in + 1);
        if (k == n_in)
            mangle_attrs(m, size, random);
        else
            mangle_operand(&m->use.in[k], m->values[k], random);
    }
}

// Whatever `infer` lets through must run. The sanitizers' build sees any step out of bounds.
static void mangled_operands_are_refused_or_run(void **state) {
    (void)state;
    qy_random random = qy_random_make(7, 0);
    int refused = 0, run = 0;
    FOR_EACH_USE(u) {
        for (int attempt = 0; attempt < 30; attempt++) {
            mangled m;
            trial t;
            qy_value *out[MAX_RESULTS];
            mangle(&m, u, &random);
            if (trial_build(&t, &m.use, out) != QY_OK) {
                assert_true(strlen(t.err.message) > 10);
                refused++;
            } else if (qy_value_count(out[0]) < 10000) {
                trial_eval(&t, out);
                trial_grad(&t, 0, false);
                run++;
            }
            trial_end(&t);
        }
    }
    assert_true(refused > 500 && run > 500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operator_has_a_row),
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(unwanted_gradients_are_left_out),
        cmocka_unit_test(other_layouts_give_the_transposed_result),
        cmocka_unit_test(traits_keep_their_promises),
        cmocka_unit_test(outputs_stay_within_their_stated_bounds),
        cmocka_unit_test(homogeneous_operators_commute_with_a_scale),
        cmocka_unit_test(activations_are_flat_where_they_saturate),
        cmocka_unit_test(mangled_operands_are_refused_or_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
