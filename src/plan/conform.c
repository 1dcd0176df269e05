// Adapts a frozen model to rules that it was not planned for. Existing grids are kept, and a
// requantize is added around each node for which the rules want another.
#include <math.h>

#include "plan/clusters.h"
#include "plan/kinds.h"
#include "plan/plan.h"
#include "plan/requantize.h"

typedef struct {
    qy_graph *graph;
    qy_warnings *warnings;
    qy_error *err;
} conformer;

static qy_grid grid_of_one(const qy_format *format, const qy_qparams *step) {
    return (qy_grid){.format = *format, .axis = -1, .count = 1, .qparams = step};
}

static qy_status report(const conformer *c, const qy_node *node, const char *what) {
    return qy_warn(c->warnings, c->err,
                   "node '%s' (%s): %s; quantize for this format from the start to avoid that",
                   node->name, node->op->name, what);
}

// The node computes onto `grid`, and a requantize takes its result to the grid that it had.
static qy_status requantize_after(const conformer *c, qy_node *node, const qy_grid *grid) {
    qy_builder b = qy_builder_make(c->graph, c->err);
    for (int i = 0; i < node->n_out; i++) {
        qy_value *result = node->out[i];
        if (!result->grid || qy_grid_equal(result->grid, grid)) continue;
        qy_value *copy;
        QY_TRY(qy_add_requantize(c->graph, result, node->next, &copy, c->err));
        qy_set_grid(&b, copy, result->grid);
        qy_set_grid(&b, result, grid);
        QY_TRY(b.status);
        copy->name = result->name;
        qy_replace_value(c->graph, result, copy);
        qy_set_operand(copy->producer, 0, result);
    }
    return QY_OK;
}

static qy_status requantize_operand(const conformer *c, qy_node *node, int operand) {
    qy_value *value = node->in[operand], *copy;
    const qy_grid *grid = node->out[0]->grid;
    if (qy_is_constant(value)) return qy_code_operand(c->graph, node, operand, grid, c->err);
    QY_TRY(qy_add_requantize(c->graph, value, node, &copy, c->err));
    copy->grid = grid;
    qy_set_operand(node, operand, copy);
    return QY_OK;
}

// The first operand on another grid than one of the results, or -1.
static int first_unshared(const qy_node *node) {
    const qy_grid *grid = node->in[0]->grid;
    for (int i = 1; grid && i < node->n_out; i++)
        if (node->out[i]->grid && !qy_grid_equal(node->out[i]->grid, grid)) return 0;
    return qy_unshared_operand(node, 0);
}

// Requantizing first changes nothing for a node that only picks the elements of one result. It
// would clip the input of one that averages, and all parts of a split to the range of the first.
static qy_status make_share(const conformer *c, qy_node *node) {
    const int first = first_unshared(node);
    if (first < 0) return QY_OK;
    if ((!qy_picks(node) || node->n_out > 1) && node->in[first]->grid->count == 1)
        QY_TRY(requantize_after(c, node, node->in[first]->grid));
    for (int i = qy_unshared_operand(node, 0); i >= 0; i = qy_unshared_operand(node, i + 1))
        QY_TRY(requantize_operand(c, node, i));
    return report(c, node, "requantized, since its inputs and output must have one grid");
}

// No data is at hand, so the new grid spans all that the activation can tell apart.
static qy_status split_off(const conformer *c, qy_node *activation) {
    const qy_grid *after = activation->out[0]->grid;
    const qy_range range = qy_saturation(activation, after->format.bits, true);
    const bool clamps = qy_clips(activation);
    if (!clamps && !(isfinite(range.lo) && isfinite(range.hi))) return QY_OK;
    qy_format format = after->format;
    format.symmetric = format.bits > 8;
    const qy_qparams step = qy_choose_qparams(&format, range.lo, range.hi);
    const qy_grid before = grid_of_one(&format, &step);
    qy_builder b = qy_builder_make(c->graph, c->err);
    qy_set_grid(&b, activation->in[0], clamps ? after : &before);
    QY_TRY(b.status);
    return report(c, activation, "its input got a grid, since it cannot be fused");
}

static qy_status conform_node(const conformer *c, qy_node *node, const qy_settings *settings) {
    if (qy_is_activation(node) && !node->in[0]->grid && !settings->fusable)
        QY_TRY(split_off(c, node));
    if (settings->share == QY_SHARE_ALWAYS && node->op != &qy_op_requantize)
        QY_TRY(make_share(c, node));
    if (!qy_misses_fixed_step(node, settings)) return QY_OK;
    const qy_format *format = &node->out[0]->grid->format;
    const qy_qparams step = qy_fixed_step(settings, format);
    const qy_grid fixed = grid_of_one(format, &step);
    QY_TRY(requantize_after(c, node, &fixed));
    return report(c, node, "requantized, since its output's grid is fixed");
}

// Other tools leave a last sigmoid or softmax in float. Its grid is fixed, so it needs no data.
static qy_status make_integer(const conformer *c, qy_node *node, const qy_rules *rules) {
    const qy_node *conversion = qy_producer_if(node->in[0], &qy_op_requantize);
    qy_value *x = conversion && !node->in[0]->grid ? conversion->in[0] : NULL;
    if (!x || !x->grid || node->out[0]->grid) return QY_OK;
    const qy_widths widths = {qy_rules_widths(rules).weights, x->grid->format.bits};
    const qy_settings settings = qy_settings_at(rules, node, widths);
    if (settings.integer != QY_INTEGER_ALWAYS || settings.step.scale == 0) return QY_OK;
    const qy_format format = qy_activation_format(&settings, -1);
    const qy_grid fixed = grid_of_one(&format, &settings.step);
    qy_builder b = qy_builder_make(c->graph, c->err);
    qy_set_operand(node, 0, x);
    qy_set_grid(&b, node->out[0], &fixed);
    QY_TRY(b.status);
    return report(c, node, "quantized, since it cannot stay in float");
}

static qy_status conform(const conformer *c, const qy_rules *rules, qy_arena *scratch) {
    qy_clustered *clusters;
    QY_TRY(qy_find_clusters(c->graph, rules, scratch, &clusters, c->err));
    for (int i = 0; i < c->graph->nodes.count; i++) {
        qy_node *node = c->graph->nodes.at[i];
        if (!clusters[i].integer)
            QY_TRY(qy_error_at_node(c->err, make_integer(c, node, rules), node));
        if (!clusters[i].integer || !node->out[0]->grid) continue;
        const qy_settings settings = qy_settings_at(rules, node, clusters[i].widths);
        QY_TRY(qy_error_at_node(c->err, conform_node(c, node, &settings), node));
    }
    return qy_graph_tidy(c->graph, c->err);
}

qy_status qy_conform(qy_graph *frozen, const qy_rules *rules, qy_warnings *warnings,
                     qy_error *err) {
    qy_arena scratch = qy_arena_make(frozen->arena.allocator);
    const qy_status status = conform(&(conformer){frozen, warnings, err}, rules, &scratch);
    qy_arena_destroy(&scratch);
    return status;
}
