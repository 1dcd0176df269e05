// Writes a plan into a copy of its graph: grids on tensors, codes in constants, BatchNorm folded.
#include <math.h>

#include "passes/passes.h"
#include "plan/draft.h"
#include "plan/kinds.h"
#include "plan/requantize.h"

typedef struct {
    qy_plan *plan;
    qy_builder b;     // on the copy, whose ids are the plan's until it is tidied
    qy_arena scratch; // for one constant at a time
} freezer;

static qy_node *copy_of(const freezer *f, const qy_node *node) {
    return f->b.graph->nodes.at[node->id];
}

static qy_status set_coded(freezer *f, qy_node *node, int operand, qy_value *coded) {
    QY_TRY(f->b.status);
    qy_set_operand(node, operand, coded);
    qy_arena_destroy(&f->scratch);
    return QY_OK;
}

static void bypass(freezer *f, qy_node *node) {
    qy_value *from = node->in[0], *to = node->out[0];
    from->name = to->name;
    from->grid = to->grid;
    qy_replace_value(f->b.graph, to, from);
    qy_remove_node(f->b.graph, node);
}

// Groups.

static qy_status freeze_member(freezer *f, qy_value *value, const qy_group *group) {
    const qy_grid grid = {
        .format = group->format, .axis = -1, .count = 1, .qparams = &group->qparams};
    if (qy_is_constant(value))
        return qy_code_operand(f->b.graph, value->uses->node, value->uses->operand, &grid,
                               f->b.err);
    qy_set_grid(&f->b, value, &grid);
    return f->b.status;
}

// Weights.

static qy_status weight_grid(freezer *f, const qy_encoding *e, qy_grid *grid) {
    const qy_shape *shape = &qy_encoded_weight(e)->shape;
    // A grid has a step for each tap of a block, where the encoding has one for them all.
    const int64_t taps = e->blocks > 1 ? (int64_t)qy_shape_span(shape, 2, shape->rank) : 1;
    *grid = (qy_grid){.format = e->format, .axis = -1, .count = 1};
    if (e->n_scales > 1) {
        grid->axis = e->blocks > 1;
        grid->block = e->blocks > 1 ? e->run / taps : 0;
        grid->count = (size_t)(e->channels * e->blocks * taps);
    }
    qy_qparams *steps;
    QY_NEW(steps, &f->scratch, grid->count, f->b.err);
    for (size_t i = 0; i < grid->count; i++)
        steps[i].scale = e->scale[i / (size_t)taps % e->n_scales];
    grid->qparams = steps;
    return QY_OK;
}

static qy_status freeze_weight(freezer *f, const qy_encoding *e) {
    qy_grid grid;
    QY_TRY(weight_grid(f, e, &grid));
    return set_coded(f, copy_of(f, e->layer), 1,
                     qy_rounded_constant(&f->b, e->layer->in[1], &grid, e->gain));
}

// Tables.

// A table shares its codes with the layer, or the earlier lookup, whose encoding it has.
static qy_status code_table(freezer *f, const qy_embedding *table, qy_value **out) {
    const qy_node *lookup = copy_of(f, table->lookup);
    qy_encoding *e = table->encoding;
    if (e && e->layer != table->lookup) {
        *out = copy_of(f, e->layer)->in[qy_has_weight(e->layer) ? 1 : 0];
        return QY_OK;
    }
    qy_grid grid;
    if (e) qy_encoding_update(f->plan, e);
    if (e) QY_TRY(weight_grid(f, e, &grid));
    *out = qy_rounded_constant(&f->b, lookup->in[0], e ? &grid : lookup->out[0]->grid, NULL);
    return f->b.status;
}

static qy_status freeze_table(freezer *f, const qy_embedding *table) {
    qy_value *coded;
    QY_TRY(code_table(f, table, &coded));
    return qy_freeze_table(f->b.graph, table, coded, f->b.err);
}

// Biases. A float cannot count to 2^31, so they are rounded in double.

static qy_status set_bias(freezer *f, qy_node *node, const float *bias, const qy_grid *grid,
                          qy_shape shape) {
    const size_t count = qy_shape_count(&shape);
    int32_t *codes;
    QY_NEW(codes, &f->scratch, count, f->b.err);
    for (size_t i = 0; i < count; i++) {
        const double code = rint((double)bias[i] / qy_grid_qparams(grid, &shape, i).scale);
        codes[i] = (int32_t)fmin(fmax(code, grid->format.lo), grid->format.hi);
    }
    const char *name =
        node->in[2] ? node->in[2]->name : qy_sprintf(&f->scratch, "%s.bias", node->name);
    if (!name) return qy_no_memory(f->b.err);
    qy_value *coded = qy_coded_constant(&f->b, shape, grid, codes);
    qy_set_name(&f->b, coded, name);
    return set_coded(f, node, 2, coded);
}

static qy_status freeze_layer(freezer *f, qy_encoding *e) {
    qy_encoding_update(f->plan, e);
    QY_TRY(freeze_weight(f, e));
    if (!e->norm && !e->layer->in[2]) return QY_OK;
    const bool per_channel = e->period > 1;
    qy_grid grid = {qy_format_make(e->bias_bits, true, true, false), per_channel ? 0 : -1};
    grid.count = per_channel ? (size_t)e->channels : 1;
    qy_qparams *steps;
    QY_NEW(steps, &f->scratch, grid.count, f->b.err);
    const float input = f->plan->groups.at[e->input_group].qparams.scale;
    for (size_t c = 0; c < grid.count; c++)
        steps[c].scale = input * qy_channel_scale(e, (int64_t)c);
    grid.qparams = steps;
    return set_bias(f, copy_of(f, e->layer), e->bias, &grid, QY_SHAPE(e->channels));
}

// Its bias stays float, and a BatchNorm in its unit is folded.
static qy_status freeze_dynamic_layer(freezer *f, qy_encoding *e) {
    qy_node *layer = copy_of(f, e->layer);
    qy_encoding_update(f->plan, e);
    QY_TRY(freeze_weight(f, e));
    qy_builder b = qy_builder_at(f->b.graph, layer, f->b.err);
    b.name = qy_sprintf(&b.graph->arena, "%s/input", layer->name);
    if (!b.name) return qy_no_memory(b.err);
    qy_value *rounded = QY_APPLY(&b, &qy_op_dynamic_quantize, NULL, layer->in[0]);
    qy_value *bias = e->norm ? qy_constant(&b, QY_F32, QY_SHAPE(e->channels), e->bias) : NULL;
    QY_TRY(b.status);
    qy_set_operand(layer, 0, rounded);
    if (bias) qy_set_operand(layer, 2, bias);
    if (bias) bypass(f, copy_of(f, e->norm));
    return QY_OK;
}

// Where the weight is an activation, no encoding can widen its scale for the bias's sake. The bias
// then gets a coarser step than the product's, rather than a wrong value.
static qy_status freeze_bias_of_product(freezer *f, qy_node *node) {
    const qy_value *bias = node->in[2];
    const qy_range range = qy_data_range(bias);
    qy_qparams step = {node->in[0]->grid->qparams[0].scale};
    if (node->in[1] && node->in[1]->grid) step.scale *= node->in[1]->grid->qparams[0].scale;
    step.scale = fmaxf(step.scale, fminf(fmaxf(-range.lo, range.hi), 1e30F) / 0x1p30F);
    const qy_grid grid = {qy_format_make(32, true, true, false), -1, .count = 1, .qparams = &step};
    return set_bias(f, node, bias->data, &grid, bias->shape);
}

// Units.

// f(slice(y)) = slice(f(y)), and only the latter is a cluster that devices recognise.
static qy_status hoist(freezer *f, qy_node *main, qy_node *activation) {
    qy_builder b = qy_builder_at(f->b.graph, activation, f->b.err);
    b.before = main->next;
    qy_value *product = main->out[0];
    qy_value *result = QY_APPLY(&b, activation->op, activation->attrs, product);
    QY_TRY(b.status);
    result->grid = activation->out[0]->grid;
    bypass(f, activation);
    qy_replace_value(b.graph, product, result);
    qy_set_operand(result->producer, 0, product);
    return QY_OK;
}

// A grid rounds a divisor's small guard away, and runtimes disagree on what 0 / 0 is. So a divisor
// that is never negative stays at least one step above 0.
static qy_status keep_off_zero(freezer *f, qy_node *quotient) {
    qy_value *divisor = quotient->in[1];
    const qy_grid *grid = divisor->grid;
    if (!grid || divisor->source != QY_SAMPLED || grid->qparams[0].zero != grid->format.lo)
        return QY_OK;
    qy_builder b = qy_builder_at(f->b.graph, quotient, f->b.err);
    b.name = qy_sprintf(&b.graph->arena, "%s/divisor", quotient->name);
    if (!b.name) return qy_no_memory(b.err);
    const qy_unary_attrs positive = {grid->qparams[0].scale, INFINITY};
    qy_value *kept = qy_on_grid(&b, QY_APPLY(&b, &qy_op_clip, &positive, divisor), grid);
    QY_TRY(b.status);
    qy_set_operand(quotient, 1, kept);
    return QY_OK;
}

// Leaves the main node, its activation, and then any slices, on the unit's grid.
static qy_status freeze_unit(freezer *f, const qy_unit *unit) {
    qy_node *main = copy_of(f, unit->nodes[0]), *last = copy_of(f, unit->nodes[unit->n_nodes - 1]);
    const int encoding = f->plan->encoding_of[main->id];
    if (encoding >= 0)
        QY_TRY(freeze_layer(f, &f->plan->encodings.at[encoding]));
    else if (main->n_in > 2 && main->in[2] && qy_operand_role(main, 2) == QY_BIAS)
        QY_TRY(freeze_bias_of_product(f, main));
    else if (main->op == &qy_op_div)
        QY_TRY(keep_off_zero(f, main));

    const qy_grid *grid = last->out[0]->grid;
    const bool activated = last != main && qy_is_activation(last);
    bool sliced = false;
    for (int i = 1; i < unit->n_nodes - activated; i++) {
        qy_node *node = copy_of(f, unit->nodes[i]);
        if (node->op == &qy_op_slice) {
            node->out[0]->grid = grid;
            sliced = true;
        } else {
            bypass(f, node);
        }
    }
    if (!activated) main->out[0]->grid = grid;
    return activated && sliced ? hoist(f, main, last) : QY_OK;
}

static qy_status freeze(freezer *f) {
    const qy_plan *plan = f->plan;
    qy_graph *frozen = f->b.graph;
    for (int i = 0; i < plan->graph->values.count; i++)
        if (plan->group_of[i] >= 0)
            QY_TRY(freeze_member(f, frozen->values.at[i], &plan->groups.at[plan->group_of[i]]));
    for (int i = 0; i < plan->units.count; i++) {
        const qy_unit *unit = &plan->units.at[i];
        if (unit->widths.activations)
            QY_TRY(qy_error_at_node(f->b.err, freeze_unit(f, unit), unit->nodes[0]));
    }
    for (qy_encoding *e = plan->encodings.at; e != QY_END(plan->encodings); e++)
        if (e->input_group < 0)
            QY_TRY(qy_error_at_node(f->b.err, freeze_dynamic_layer(f, e), e->layer));
    for (const qy_embedding *t = plan->tables.at; t != QY_END(plan->tables); t++)
        QY_TRY(qy_error_at_node(f->b.err, freeze_table(f, t), t->lookup));
    QY_TRY(qy_graph_tidy(frozen, f->b.err));
    QY_TRY(qy_fold_batch_norms(frozen, f->b.err));          // those of layers that stay float
    return qy_graph_own_constants(frozen, false, f->b.err); // since the fit may go on
}

qy_status qy_freeze(qy_plan *plan, qy_graph **out, qy_error *err) {
    qy_graph *frozen;
    *out = NULL;
    QY_TRY(qy_graph_copy(plan->graph, &frozen, err));
    freezer f = {plan, qy_builder_make(frozen, err), qy_arena_make(frozen->arena.allocator)};
    const qy_status status = freeze(&f);
    qy_arena_destroy(&f.scratch);
    if (status == QY_OK)
        *out = frozen;
    else
        qy_graph_destroy(frozen);
    return status;
}
