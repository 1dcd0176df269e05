// On seeded random graphs, for every target: rewrites keep the function, the plan obeys the rules,
// and the frozen model is what the plan simulates.
#include "plan/clusters.h"
#include "plan/kinds.h"
#include "rig.h"

enum { GRAPHS = 60, STEPS = 9, CHANNELS = 4, SIDE = 4 };

static int pick(rig *t, int count) { return (int)qy_random_below(&t->random, count); }

static qy_value *activate(rig *t, qy_value *x) {
    static const qy_op *const ops[] = {&qy_op_relu, &qy_op_clip,       &qy_op_sigmoid,
                                       &qy_op_tanh, &qy_op_hard_swish, &qy_op_silu};
    const qy_unary_attrs bounds = {pick(t, 2) ? 0 : -0.5F, 6};
    return built(t, QY_APPLY(&t->b, ops[pick(t, QY_COUNT(ops))], &bounds, x));
}

static qy_value *layer(rig *t, qy_value *x) {
    const qy_op *op = pick(t, 4) ? &qy_op_conv : &qy_op_conv_transpose;
    const int kernel = 1 + 2 * pick(t, 2);
    qy_value *y = convolve(t, op, x, CHANNELS, kernel, 1 << pick(t, 3));
    const bool sliced = pick(t, 3) == 0;
    if (sliced) y = slice(t, y, 3, 0, -1);
    if (pick(t, 2)) y = norm(t, y);
    if (pick(t, 2)) y = activate(t, y);
    const qy_pad_attrs padding = {.value = (float)pick(t, 3)};
    return sliced ? OP(t, pad, &padding, y, QY_INTS(&t->b, 0, 0, 0, 0, 0, 0, 0, 1)) : y;
}

static qy_value *pool(rig *t, qy_value *x) {
    qy_window_attrs window = qy_window_make(2);
    for (int i = 0; i < 2; i++) {
        window.kernel[i] = 3;
        window.pad_begin[i] = window.pad_end[i] = 1;
    }
    return pick(t, 2) ? OP(t, max_pool, &window, x) : OP(t, avg_pool, &window, x);
}

// Every step gives a tensor of the input's shape.
static qy_value *step(rig *t, qy_value *x, qy_value *other) {
    switch (pick(t, 14)) {
    case 0: return activate(t, x);
    case 1: return OP(t, add, NULL, x, other);
    case 2: return OP(t, mul, NULL, x, other);
    case 3: return OP(t, maximum, NULL, x, pick(t, 2) ? other : qy_scalar(&t->b, 0.1F));
    case 4: return slice(t, concat(t, x, other), 1, 2, 2 + CHANNELS);
    case 5: {
        qy_value *branch = conv(t, x);
        return slice(t, activate(t, concat(t, branch, conv(t, other))), 1, 1, 1 + CHANNELS);
    }
    case 6: return pool(t, x);
    case 7: return OP(t, transpose, (&(qy_perm){4, {0, 1, 3, 2}}), x);
    case 8: return OP(t, sqrt, NULL, OP(t, add, NULL, OP(t, abs, NULL, x), qy_scalar(&t->b, 1)));
    case 9: return OP(t, softmax, &(qy_axis_attrs){3}, x);
    case 10: return OP(t, matmul, NULL, x, other);
    case 11: return norm(t, x);
    default: return layer(t, x);
    }
}

static void grow(rig *t) {
    qy_value *made[STEPS + 1] = {input(t, QY_SHAPE(1, CHANNELS, SIDE, SIDE))};
    for (int i = 1; i <= STEPS; i++) {
        qy_value *x = made[pick(t, 3) ? i - 1 : pick(t, i)];
        t->b.name = i % 3 ? "" : "chosen";
        made[i] = step(t, x, made[pick(t, i)]);
    }
    output(t, made[STEPS]);
    output(t, made[1 + pick(t, STEPS)]);
    assert_ok(qy_graph_tidy(t->graph, &t->err), &t->err);
}

static void check_unit(const rig *t, const qy_unit *unit) {
    const qy_node *main = unit->nodes[0], *last = unit->nodes[unit->n_nodes - 1];
    if (main->op == &qy_op_requantize) {
        assert_ptr_not_equal(group(t, main->in[0]), group(t, main->out[0]));
        return;
    }
    const bool integer = unit->widths.activations;
    for (int i = 0; i < main->n_in; i++)
        if (qy_takes_activation(main, i)) assert_int_equal(group(t, main->in[i]) != NULL, integer);
    for (int i = 0; i < unit->n_nodes - 1; i++) assert_null(group(t, unit->nodes[i]->out[0]));
    assert_int_equal(group(t, last->out[0]) != NULL, integer);
    assert_int_equal(unit->reason == NULL, integer);
}

static void check_frozen_node(const rig *t, const qy_node *node, const qy_clustered *cluster) {
    assert_ptr_not_equal(node->op, &qy_op_batch_norm);
    if (!cluster->integer || node->op == &qy_op_requantize) return;
    const qy_settings settings = qy_settings_at(t->rules, node, cluster->widths);
    assert_int_not_equal(settings.integer, QY_INTEGER_NEVER);
    if (settings.share == QY_SHARE_ALWAYS) assert_int_equal(qy_unshared_operand(node, 0), -1);
    assert_false(qy_misses_fixed_step(node, &settings));
    if (node != cluster->main) {
        const qy_settings main = qy_settings_at(t->rules, cluster->main, cluster->widths);
        assert_true(settings.fusable && qy_op_set_has(&main.fuses, node->op));
    }
    for (int i = 0; i < node->n_in; i++) {
        if (!qy_takes_activation(node, i) || !node->in[i]->grid) continue;
        const qy_format wanted = qy_activation_format(&settings, i);
        assert_true(qy_format_serves(&node->in[i]->grid->format, &wanted));
    }
    if (qy_is_layer(node) && settings.finest == QY_PER_TENSOR)
        assert_true(node->in[1]->grid && node->in[1]->grid->count == 1);
}

static void check_rules(rig *t) {
    for (int i = 0; i < t->plan->units.count; i++) check_unit(t, &t->plan->units.at[i]);
    qy_clustered *clusters;
    assert_ok(qy_find_clusters(t->frozen, t->rules, &t->graph->arena, &clusters, &t->err), &t->err);
    for (const qy_node *node = t->frozen->first; node; node = node->next)
        check_frozen_node(t, node, &clusters[node->id]);

    const int n_nodes = t->frozen->nodes.count;
    assert_ok(qy_conform(t->frozen, t->rules, NULL, &t->err), &t->err);
    assert_int_equal(t->frozen->nodes.count, n_nodes);
}

static void expect_db(double db, double least, const char *what, const char *target, int seed) {
    if (!(db > least)) fail_msg("%s: %.1f dB on %s with seed %d", what, db, target, seed);
}

static void try_graph(int seed, const char *target, qy_widths widths, qy_widths chosen) {
    rig t;
    rig_open(&t, (uint64_t)seed);
    grow(&t);
    const results original = outputs_of(&t, t.graph);
    assert_ok(qy_simplify(t.graph, &t.err), &t.err);
    if (seed % 2) assert_ok(qy_fold_batch_norms(t.graph, &t.err), &t.err);
    plan_with(&t, (qy_rules_request){target, widths},
              (qy_plan_request){.choices = &(qy_choice){"chosen", chosen},
                                .n_choices = chosen.weights > 0});
    expect_db(sqnr_db(original, outputs_of(&t, t.graph)), 90, "rewritten", target, seed);

    calibrate(&t);
    freeze(&t);
    const results frozen = outputs_of(&t, t.frozen);
    const results simulated = evaluate(&t, t.graph, t.plan, false);
    // The two may round a tie differently, and that one step then spreads.
    expect_db(sqnr_db(simulated, frozen), 35, "frozen against simulated", target, seed);
    expect_db(sqnr_db(original, frozen), 20, "frozen against float", target, seed);
    check_rules(&t);
    rig_close(&t);
}

static void every_plan_obeys_its_target(void **state) {
    (void)state;
    const qy_widths none = {0}, wide = {8, 16};
    for (int seed = 0; seed < GRAPHS; seed++) {
        for (int i = 0; qy_target_name(i); i++) try_graph(seed, qy_target_name(i), none, none);
        try_graph(seed, "qnn-htp", (qy_widths){16, 16}, none);
        try_graph(seed, "qnn-htp", none, wide);
        try_graph(seed, "ethos-u85", wide, none);
        try_graph(seed, "ethos-u85", wide, (qy_widths){8, 8});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_plan_obeys_its_target)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
