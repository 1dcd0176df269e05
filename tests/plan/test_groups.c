// Units, shared grids and the bounds of ranges, each on the smallest graph that shows it.
#include "rig.h"

#define PICTURE QY_SHAPE(1, 4, 4, 4)

static void assert_near(double got, double want, double tolerance) {
    if (!(fabs(got - want) <= tolerance)) fail_msg("%g is not %g", got, want);
}

static float lowest(const qy_group *g) {
    return (float)(g->format.lo - g->qparams.zero) * g->qparams.scale;
}

static void a_unit_ships_as_layer_then_activation_then_slices(void **state) {
    (void)state;
    rig t;
    rig_open(&t, 0);
    qy_value *product = conv(&t, input(&t, PICTURE));
    qy_value *normed = norm(&t, slice(&t, product, 3, 0, -1));
    qy_value *y = OP(&t, relu, NULL, normed);
    output(&t, y);
    plan(&t, "neutron-c");
    assert_int_equal(t.plan->units.count, 1);
    assert_int_equal(t.plan->groups.count, 2);
    for (int i = 1; i <= 4; i++) assert_null(group(&t, normed->producer->in[i]));
    assert_ptr_equal(t.plan->encodings.at[0].norm, normed->producer);

    freeze(&t);
    const qy_node *layer = t.frozen->first, *relu = layer->next, *cut = relu->next;
    assert_ptr_equal(relu->op, &qy_op_relu);
    assert_ptr_equal(cut, t.frozen->last);
    assert_null(layer->out[0]->grid);
    assert_true(relu->out[0]->grid && qy_grid_equal(relu->out[0]->grid, cut->out[0]->grid));
    assert_int_equal(layer->in[2]->grid->format.bits, 32);
    rig_close(&t);
}

static void an_activation_moves_onto_the_branches_where_the_target_asks(void **state) {
    (void)state;
    static const struct {
        const char *target;
        const qy_op *op;
        int n_units;
    } rows[] = {{"neutron-c", &qy_op_relu, 3},
                {"neutron-c", &qy_op_sigmoid, 3},
                {"neutron-c", &qy_op_hard_swish, 4},
                {"qnn-htp", &qy_op_relu, 4}};
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        rig t;
        rig_open(&t, 0);
        qy_value *x = input(&t, PICTURE);
        qy_value *joined = concat(&t, conv(&t, x), norm(&t, conv(&t, x)));
        output(&t, QY_APPLY(&t.b, rows[i].op, NULL, joined));
        plan(&t, rows[i].target);
        assert_int_equal(t.plan->units.count, rows[i].n_units);
        for (int k = 0; k < 2; k++)
            assert_ptr_equal(group(&t, joined->producer->in[k]), group(&t, joined));
        rig_close(&t);
    }
}

static void in_a_training_step_all_members_have_one_grid_and_one_trace(void **state) {
    (void)state;
    rig t;
    rig_open(&t, 0);
    qy_value *narrow = input(&t, QY_SHAPE(1, 2)), *wide = input(&t, QY_SHAPE(1, 2));
    output(&t, concat(&t, narrow, wide));
    plan(&t, "qnn-htp");
    assert_int_equal(t.plan->groups.count, 1);
    qy_run *run;
    const qy_run_config config = {t.graph, t.plan, .samples = 1, .threads = 1, .train = true};
    assert_ok(qy_run_create(&config, &run, &t.err), &t.err);
    const float x[] = {-0.31F, 0.52F, -0.11F, 7.3F};
    for (int step = 1; step <= 3; step++) {
        qy_group_set_range(group(&t, wide), -1, 8 * (float)step);
        for (int i = 0; i < 2; i++) memcpy(qy_run_input(run, i), x + 2 * i, 2 * sizeof *x);
        assert_ok(qy_run_forward(run, false, &t.err), &t.err);
        assert_ok(qy_run_sync(run, &t.err), &t.err);
        const float *y = qy_run_output(run, 0), scale = group(&t, wide)->qparams.scale;
        for (int i = 0; i < 4; i++) assert_near(y[i], rintf(x[i] / scale) * scale, 1e-6);
        assert_near(qy_run_groups(run)->lo, x[0], 0);
        assert_near(qy_run_groups(run)->hi, x[3], 0);
    }
    qy_run_destroy(run);
    rig_close(&t);
}

static void unlike_grids_meet_at_a_requantize(void **state) {
    (void)state;
    rig t;
    rig_open(&t, 0);
    qy_value *x = input(&t, PICTURE);
    qy_value *gate = OP(&t, sigmoid, NULL, conv(&t, x)), *wide = conv(&t, x);
    qy_value *joined = concat(&t, gate, wide);
    output(&t, joined);
    plan(&t, "neutron-c");
    assert_true(group(&t, gate)->fixed);
    assert_false(group(&t, joined)->fixed);
    assert_non_null(qy_producer_if(joined->producer->in[0], &qy_op_requantize));
    assert_ptr_equal(joined->producer->in[1], wide);
    rig_close(&t);
}

static void an_optional_concat_shares_only_where_nothing_is_lost(void **state) {
    (void)state;
    rig t;
    rig_open(&t, 0);
    qy_value *x = input(&t, PICTURE);
    qy_value *read_once = OP(&t, transpose, (&(qy_perm){4, {0, 1, 3, 2}}), conv(&t, x));
    qy_value *read_twice = conv(&t, x);
    qy_value *joined = concat(&t, read_once, read_twice);
    output(&t, joined);
    output(&t, conv(&t, read_twice));
    plan(&t, "onnxruntime");
    assert_ptr_equal(group(&t, read_once), group(&t, joined));
    assert_ptr_not_equal(group(&t, read_twice), group(&t, joined));
    assert_null(find(t.graph, &qy_op_requantize));
    rig_close(&t);
}

static void a_float_chain_has_a_border_on_either_side_and_no_grid_inside(void **state) {
    (void)state;
    rig t;
    rig_open(&t, 0);
    qy_value *square = OP(&t, pow, NULL, conv(&t, input(&t, PICTURE)), qy_scalar(&t.b, 2));
    qy_value *sum = OP(&t, add, NULL, square, qy_scalar(&t.b, 1e-6F));
    qy_value *root = OP(&t, sqrt, NULL, sum);
    qy_value *y = conv(&t, root);
    output(&t, y);
    plan(&t, "onnxruntime");
    assert_true(!group(&t, square) && !group(&t, sum) && !group(&t, root));
    assert_non_null(qy_producer_if(square->producer->in[0], &qy_op_requantize));
    assert_non_null(qy_producer_if(y->producer->in[0], &qy_op_requantize));
    rig_close(&t);
}

static void a_range_stops_where_its_readers_see_no_difference(void **state) {
    (void)state;
    static const struct {
        const qy_op *op;
        qy_unary_attrs attrs;
        float lo, hi;
    } rows[] = {
        {&qy_op_relu, {0}, 0, 100},
        {&qy_op_clip, {-1, 6}, -1, 6},
        {&qy_op_hard_swish, {0}, -3, 100},
        {&qy_op_hard_sigmoid, {0.2F, 0.5F}, -2.5F, 2.5F},
        {&qy_op_sigmoid, {0}, -6.24F, 6.24F}, // 1 / (1 + e^6.24) is half of 1/256
        {&qy_op_leaky_relu, {0.1F}, -100, 100},
    };
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        rig t;
        rig_open(&t, 0);
        qy_value *product = conv(&t, input(&t, PICTURE));
        qy_value *moved = OP(&t, flatten, &(qy_axis_attrs){1}, product);
        output(&t, QY_APPLY(&t.b, rows[i].op, &rows[i].attrs, moved));
        plan(&t, "qnn-htp");
        qy_group *g = group(&t, product);
        qy_group_set_range(g, -100, 100);
        assert_near(g->lo, rows[i].lo, 0.01);
        assert_near(g->hi, rows[i].hi, 0.01);
        rig_close(&t);
    }
}

static void a_floor_is_on_the_grid(void **state) {
    (void)state;
    qy_group g = {qy_format_make(8, true, false, false), .floor = -3, .ceiling = INFINITY};
    for (int hi = 1; hi < 40; hi++) {
        qy_group_set_range(&g, -50, (float)hi);
        assert_true(lowest(&g) <= -3 + g.qparams.scale / 50);
        assert_true(g.qparams.scale < 1.07F * (float)(hi + 3) / 255);
    }
}

static void padding_is_covered_unless_it_is_there_to_lose(void **state) {
    (void)state;
    static const struct {
        float value;
        bool pooled;
        float lo, hi;
    } rows[] = {{2, false, 0, 2}, {-5, true, -5, 1}, {-1e9F, true, 0, 1}, {-3.4e38F, true, 0, 1}};
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        rig t;
        rig_open(&t, 0);
        qy_value *x = input(&t, PICTURE);
        qy_value *y = OP(&t, pad, &(qy_pad_attrs){.value = rows[i].value}, x,
                         QY_INTS(&t.b, 0, 0, 0, 1, 0, 0, 0, 1));
        qy_window_attrs window = qy_window_make(2);
        window.kernel[0] = window.kernel[1] = 2;
        output(&t, rows[i].pooled ? OP(&t, max_pool, &window, y) : y);
        plan(&t, "ethos-u85");
        qy_group_set_range(group(&t, x), 0, 1);
        assert_near(group(&t, y)->lo, rows[i].lo, 0);
        assert_near(group(&t, y)->hi, rows[i].hi, 0);
        rig_close(&t);
    }
}

typedef enum { ADDED, CHOSEN, SAMPLED, ADDED_TWICE, SUBTRACTED, THEN_SCALED } mask_kind;

static qy_value *masked(rig *t, qy_value *scores, mask_kind kind, float depth) {
    float causal[16];
    int64_t visible[16];
    for (int i = 0; i < 16; i++) {
        visible[i] = i % 4 <= i / 4;
        causal[i] = visible[i] ? 0 : depth;
    }
    qy_value *condition = qy_constant(&t->b, QY_BOOL, QY_SHAPE(4, 4), visible);
    qy_value *mask = qy_constant(&t->b, QY_F32, QY_SHAPE(4, 4), causal);
    if (kind == CHOSEN) return OP(t, where, NULL, condition, scores, qy_scalar(&t->b, depth));
    if (kind == SUBTRACTED) return OP(t, sub, NULL, scores, OP(t, neg, NULL, mask));
    if (kind == THEN_SCALED)
        return OP(t, mul, NULL, masked(t, scores, CHOSEN, depth), qy_scalar(&t->b, 0.125F));
    if (kind == ADDED_TWICE) scores = OP(t, add, NULL, scores, mask);
    if (kind == SAMPLED) {
        qy_value *always = OP(t, less, NULL, input(t, QY_SHAPE(4, 4)), qy_scalar(&t->b, 2));
        mask = OP(t, where, NULL, always, mask, qy_scalar(&t->b, 0));
    }
    return OP(t, add, NULL, scores, mask);
}

static void a_mask_hides_its_scores_however_large_they_are(void **state) {
    (void)state;
    static const struct {
        mask_kind kind;
        float depth, gain;
    } rows[] = {{ADDED, -INFINITY, 1},   {ADDED, -1e4F, 30},      {ADDED, -100, 1},
                {CHOSEN, -1e9F, 1},      {CHOSEN, -INFINITY, 30}, {SAMPLED, -3.4e38F, 1},
                {ADDED_TWICE, -1e4F, 1}, {SUBTRACTED, -1e4F, 1},  {THEN_SCALED, -1e20F, 8}};
    for (size_t i = 0; i < 2 * QY_COUNT(rows); i++) {
        rig t;
        rig_open(&t, 0);
        qy_value *scores = OP(&t, mul, NULL, input(&t, PICTURE), qy_scalar(&t.b, rows[i / 2].gain));
        output(&t, OP(&t, softmax, &(qy_axis_attrs){3},
                      masked(&t, scores, rows[i / 2].kind, rows[i / 2].depth)));
        plan(&t, i % 2 ? "ethos-u85" : "onnxruntime");
        calibrate(&t);
        freeze(&t);
        const results got = outputs_of(&t, t.frozen);
        for (size_t k = 0; k < got.count; k++)
            if (k % 4 > k % 16 / 4) assert_near(got.at[k], 0, 0);
        const double db = sqnr_db(outputs_of(&t, t.graph), got);
        if (!(db > 28)) fail_msg("row %zu: %.1f dB", i / 2, db);
        rig_close(&t);
    }
}

static void a_state_and_its_update_have_one_grid(void **state) {
    (void)state;
    static const char *const targets[] = {"onnxruntime", "litert"}; // the second fixes tanh's
    for (size_t i = 0; i < QY_COUNT(targets); i++) {
        rig t;
        rig_open(&t, 0);
        qy_value *x = input(&t, PICTURE);
        output(&t, OP(&t, tanh, NULL, conv(&t, x)));
        const qy_plan_request request = {.feedback = &(qy_feedback){0, 0}, .n_feedback = 1};
        plan_with(&t, (qy_rules_request){targets[i]}, request);
        assert_non_null(group(&t, x));
        assert_ptr_equal(group(&t, t.graph->outputs.at[0].value), group(&t, x));
        rig_close(&t);
    }
}

static void a_reshape_between_wide_layers_is_wide(void **state) {
    (void)state;
    rig t;
    rig_open(&t, 0);
    qy_value *narrow = conv(&t, input(&t, PICTURE));
    t.b.name = "wide";
    qy_value *y = conv(&t, narrow);
    t.b.name = "";
    qy_value *moved = OP(&t, transpose, (&(qy_perm){4, {0, 1, 3, 2}}), y);
    t.b.name = "wide";
    output(&t, conv(&t, moved));
    const qy_plan_request request = {.choices = &(qy_choice){"wide", {8, 16}}, .n_choices = 1};
    plan_with(&t, (qy_rules_request){"qnn-htp"}, request);
    assert_int_equal(group(&t, narrow)->format.bits, 8);
    assert_ptr_equal(group(&t, moved), group(&t, y));
    assert_int_equal(group(&t, moved)->format.bits, 16);
    assert_int_equal(t.graph->nodes.count, 5); // one requantize
    rig_close(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_unit_ships_as_layer_then_activation_then_slices),
        cmocka_unit_test(an_activation_moves_onto_the_branches_where_the_target_asks),
        cmocka_unit_test(in_a_training_step_all_members_have_one_grid_and_one_trace),
        cmocka_unit_test(unlike_grids_meet_at_a_requantize),
        cmocka_unit_test(an_optional_concat_shares_only_where_nothing_is_lost),
        cmocka_unit_test(a_float_chain_has_a_border_on_either_side_and_no_grid_inside),
        cmocka_unit_test(a_range_stops_where_its_readers_see_no_difference),
        cmocka_unit_test(a_floor_is_on_the_grid),
        cmocka_unit_test(padding_is_covered_unless_it_is_there_to_lose),
        cmocka_unit_test(a_mask_hides_its_scores_however_large_they_are),
        cmocka_unit_test(a_state_and_its_update_have_one_grid),
        cmocka_unit_test(a_reshape_between_wide_layers_is_wide),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
