// Brings the grids of a frozen graph to the types that TFLite has, and fills in those that it
// needs.
#include <math.h>
#include <stdlib.h>

#include "formats/tflite/lower.h"

qy_grid qy_tfl_grid(int bits, const qy_qparams *step) {
    return (qy_grid){qy_format_make(bits, true, bits == 16, false), -1, 0, 1, step};
}

// Rounding before such a node gives the same as rounding after it.
static bool only_picks(const qy_node *node) {
    const qy_op *op = node->op;
    return op->traits & QY_SELECTS || op == &qy_op_relu || op == &qy_op_clip || op == &qy_op_pad;
}

static bool lacks_grid(const qy_value *value) {
    return value && value->dtype == QY_F32 && !value->grid;
}

// Whether the node's result can stay on the grid of its first operand.
static bool passes_on(const qy_node *node) {
    const bool joins =
        node->op == &qy_op_concat || (node->op->traits & QY_ELEMENTWISE && node->n_in > 1);
    return node->op == &qy_op_requantize || (only_picks(node) && !joins);
}

static bool is_only_passed_on(const qy_value *value) {
    for (const qy_use *use = value->uses; use; use = use->next)
        if (!passes_on(use->node)) return false;
    return true;
}

// Other tools leave a reshape, or an output, in float after a dequantize. It needs none.
static void spread_forward(qy_graph *graph) {
    for (qy_node *node = graph->first; node; node = node->next) {
        if (!passes_on(node) || qy_is_constant(node->in[0])) continue;
        for (int i = 0; i < node->n_out; i++)
            if (lacks_grid(node->out[i]) && is_only_passed_on(node->out[i]))
                node->out[i]->grid = node->in[0]->grid;
    }
}

// The grid on which all of a value's readers put it, or NULL.
static const qy_grid *grid_ahead(const qy_value *value) {
    const qy_grid *grid = NULL;
    for (const qy_use *use = value->uses; use; use = use->next) {
        const qy_grid *next = use->node->out[0]->grid;
        const bool passes = only_picks(use->node) || use->node->op == &qy_op_requantize;
        if (!passes || !next || (grid && !qy_grid_equal(grid, next))) return NULL;
        grid = next;
    }
    return value->n_ports ? NULL : grid;
}

// Covers the inside of a unit, and an input that is quantized as it enters. What a recipe left in
// float begins at a dequantize, and stays as it is.
static void spread_backward(qy_builder *b) {
    for (int i = b->graph->values.count - 1; i >= 0; i--) {
        qy_value *value = b->graph->values.at[i];
        const qy_node *maker = value->producer;
        const bool ends_floats = maker && !only_picks(maker) && maker->op != &qy_op_requantize &&
                                 value->uses && value->uses->node->op == &qy_op_requantize &&
                                 lacks_grid(maker->in[0]);
        if (lacks_grid(value) && grid_ahead(value) && !ends_floats)
            qy_on_grid(b, value, grid_ahead(value));
    }
}

static qy_status fit_activation(qy_builder *b, qy_value *value) {
    const qy_format *format = &value->grid->format;
    qy_qparams step = value->grid->qparams[0];
    if (format->lo == 0) step.zero -= 1 << (format->bits - 1);
    const bool whole = (int64_t)format->hi - format->lo >= (INT64_C(1) << format->bits) - 2;
    if (qy_is_constant(value) && value->grid->count > 1)
        return qy_fail(b->err, QY_UNSUPPORTED, "TFLite has scales per channel only for weights");
    if ((format->bits != 8 && format->bits != 16) || (!whole && !qy_is_constant(value)))
        return qy_fail(b->err, QY_UNSUPPORTED,
                       "TFLite's activations have 8 or 16 bits, not codes from %d to %d",
                       format->lo, format->hi);
    if (format->bits == 16 && step.zero != 0)
        return qy_fail(b->err, QY_UNSUPPORTED,
                       "TFLite's 16-bit activations are symmetric, and this one has an offset; "
                       "quantize the float model again, with a .tflite among the outputs");
    const qy_grid grid = qy_tfl_grid(format->bits, &step);
    qy_on_grid(b, value, &grid);
    return b->status;
}

static bool has_int8_codes(const qy_value *weight) {
    for (size_t i = 0; i < weight->grid->count; i++)
        if (weight->grid->qparams[i].zero != 0) return false;
    return weight->code_type == QY_I8;
}

static bool fits_int8(const qy_value *weight, bool per_channel) {
    const qy_grid *grid = weight->grid;
    if (grid->count > 1 && (!per_channel || grid->axis != 0 || grid->block)) return false;
    if (has_int8_codes(weight)) return true;
    for (size_t i = 0, count = qy_value_count(weight); i < count; i++) {
        const int64_t code =
            (int64_t)qy_code(weight, i) - qy_grid_qparams(grid, &weight->shape, i).zero;
        if (code < INT8_MIN || code > INT8_MAX) return false;
    }
    return true;
}

static float row_reach(const qy_value *weight, size_t row, size_t length) {
    float reach = 0, real;
    for (size_t i = row * length; i < (row + 1) * length; i++) {
        qy_read_reals(weight, i, 1, &real);
        reach = fmaxf(reach, fabsf(real));
    }
    return reach;
}

// Operand 1 of a layer, or a PReLU's slope, becomes a constant of its own on a symmetric int8 grid.
static qy_status fit_weight(qy_builder *b, qy_node *node, qy_warnings *warnings) {
    const qy_value *old = node->in[1];
    const bool per_channel = qy_has_weight(node), keeps = fits_int8(old, per_channel);
    const size_t count = keeps ? old->grid->count : per_channel ? (size_t)old->shape.dim[0] : 1;
    qy_qparams *steps;
    QY_NEW(steps, &b->graph->arena, count, b->err);
    const qy_grid grid = {qy_format_make(8, true, true, !keeps), count > 1 ? 0 : -1, 0, count,
                          steps};
    for (size_t i = 0; i < count; i++) {
        const float reach = keeps ? 0 : row_reach(old, i, qy_value_count(old) / count);
        steps[i] = keeps ? (qy_qparams){old->grid->qparams[i].scale}
                         : qy_choose_qparams(&grid.format, -reach, reach);
    }
    qy_value *weight = keeps && has_int8_codes(old) ? qy_constant_view(b, old, old->shape, &grid)
                                                    : qy_rounded_constant(b, old, &grid, NULL);
    QY_TRY(b->status);
    qy_set_operand(node, 1, weight);
    if (keeps) return QY_OK;
    return qy_warn(warnings, b->err,
                   "node '%s': requantized its weight, since TFLite's are symmetric int8",
                   node->name);
}

static bool needs_int8_operand(const qy_node *node) {
    if (!qy_has_weight(node) && node->op != &qy_op_prelu) return false;
    if (!qy_is_constant(node->in[1]) || !node->in[1]->grid) return false;
    return qy_has_weight(node) || node->in[1]->grid->format.bits != 8;
}

static qy_status fit_node(qy_builder *b, qy_node *node, qy_warnings *warnings) {
    const bool weighted = needs_int8_operand(node);
    if (weighted) QY_TRY(fit_weight(b, node, warnings));
    for (int i = 0; i < (weighted ? 1 : node->n_in); i++) {
        qy_value *x = node->in[i];
        if (qy_is_constant(x) && x->grid && qy_is_float_data(node, i)) QY_TRY(fit_activation(b, x));
    }
    for (int i = 0; i < node->n_out; i++)
        if (node->out[i]->grid) QY_TRY(fit_activation(b, node->out[i]));
    return QY_OK;
}

qy_status qy_tfl_lower_grids(qy_graph *graph, qy_warnings *warnings, qy_error *err) {
    qy_builder b = qy_builder_make(graph, err);
    spread_forward(graph);

    spread_backward(&b);
    QY_TRY(b.status);
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        if (port->value->grid)
            QY_TRY_AT(fit_activation(&b, port->value), err, "input '%s'", port->name);
    }
    for (qy_node *node = graph->first; node; node = node->next)
        QY_TRY(qy_error_at_node(err, fit_node(&b, node, warnings), node));
    return qy_graph_tidy(graph, err);
}
