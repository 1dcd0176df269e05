// Factors: vectors that a node multiplies by or adds, and that fitting may change.
//
// Equalization needs somewhere to put each channel's scale. Where a layer borders on nothing that
// can take one, a rule may ask for a smoother there: a multiplication by ones, in 16 bits.
#include "passes/passes.h"
#include "plan/draft.h"
#include "plan/kinds.h"

static qy_status add_smoother(qy_draft_plan *draft, const qy_node *layer, qy_value *x, bool after,
                              qy_value **out) {
    const qy_widths wide = {qy_rules_widths(draft->request->rules).weights, QY_MAX_BITS};
    QY_TRY_AT(qy_rules_require(draft->request->rules, wide, false, draft->err), draft->err,
              "'smooth' multiplies in 16 bits");
    const int axis = qy_channel_axis(layer);
    qy_shape shape = {.rank = axis == x->shape.rank - 1 ? 1 : x->shape.rank};
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = shape.rank == 1 || i == axis ? x->shape.dim[axis] : 1;
    qy_builder b = qy_builder_at(draft->graph, (qy_node *)layer, draft->err);
    if (after) b.before = x->producer->next;
    b.name = qy_sprintf(draft->scratch, "%s/smooth_%s", layer->name, after ? "output" : "input");
    if (!b.name) return qy_no_memory(draft->err);
    qy_value *ones = qy_constant(&b, QY_F32, shape, NULL);
    for (int64_t c = 0; ones && c < x->shape.dim[axis]; c++) ((float *)ones->data)[c] = 1;
    *out = QY_APPLY(&b, &qy_op_mul, NULL, x, ones);
    QY_TRY(b.status);
    QY_PUSH(draft->smoothers, draft->scratch, draft->err, (*out)->producer);
    return QY_OK;
}

// Layers that read one tensor, such as attention's three projections, share its smoother.
static qy_status smooth_input(qy_draft_plan *draft, qy_node *layer, qy_value **smoothed) {
    qy_value *x = layer->in[0], *own = NULL, **shared = x->id < 0 ? &own : &smoothed[x->id];
    const qy_use *reader = *shared ? (*shared)->uses : NULL;
    if (!reader || qy_channel_axis(reader->node) != qy_channel_axis(layer))
        QY_TRY(add_smoother(draft, layer, x, false, shared));
    qy_set_operand(layer, 0, *shared);
    return QY_OK;
}

// It goes after the BatchNorm and the ReLU, which scales pass through.
static qy_status smooth_output(qy_draft_plan *draft, const qy_node *layer) {
    qy_value *y = layer->out[0], *smoothed;
    for (const qy_use *next = qy_sole_use(y); next; next = qy_sole_use(y)) {
        const bool passes = qy_is_activation(next->node) && qy_scaled_operands(next->node);
        if (!passes && qy_fold_target(next->node) != layer) break;
        y = next->node->out[0];
    }
    QY_TRY(add_smoother(draft, layer, y, true, &smoothed));
    smoothed->name = y->name;
    qy_replace_value(draft->graph, y, smoothed);
    return QY_OK;
}

qy_status qy_add_smoothers(qy_draft_plan *draft) {
    const qy_plan_request *request = draft->request;
    qy_value **smoothed;
    QY_NEW(smoothed, draft->scratch, draft->graph->values.count, draft->err);
    for (qy_node *node = draft->graph->first; node; node = node->next) {
        if (!qy_is_layer(node) || node->in[0]->source != QY_SAMPLED) continue;
        const qy_choice *choice = qy_choice_for(draft, node);
        const qy_sides sides = qy_settings_for(request->rules, node).smooth |
                               (choice ? choice->smooth : QY_NEITHER_SIDE);
        qy_status status = sides & QY_INPUT_SIDE ? smooth_input(draft, node, smoothed) : QY_OK;
        if (status == QY_OK && sides & QY_OUTPUT_SIDE) status = smooth_output(draft, node);
        QY_TRY(qy_error_at_node(draft->err, status, node));
    }
    return qy_graph_tidy(draft->graph, draft->err);
}

static bool is_vector(const qy_value *value) {
    for (int i = 0; i < value->shape.rank; i++)
        if (value->shape.dim[i] > 1) return (size_t)value->shape.dim[i] == qy_value_count(value);
    return false;
}

qy_status qy_list_factors(const qy_draft_plan *draft, qy_plan *plan) {
    for (int i = 0; i < draft->members.count; i++) {
        const qy_member *member = draft->members.at[i];
        qy_value *value = member->value;
        const bool is_alone = member->parent == member && member->kind == QY_OF_CONSTANTS &&
                              plan->groups.at[member->group].n_members == 1;
        if (!is_alone || member->is_mask || !qy_is_constant(value) || !is_vector(value)) continue;
        const qy_node *reader = value->uses->node;
        const qy_range range = qy_data_range(value);
        if (qy_has_trait(reader, QY_SUMS | QY_SCALES) && qy_has_trait(reader, QY_COMMUTES) &&
            range.lo > -1e30F && range.hi < 1e30F)
            QY_PUSH(plan->factors, &plan->graph->arena, draft->err, value);
    }
    return QY_OK;
}

void qy_plan_follow_factors(const qy_plan *plan) {
    for (int i = 0; i < plan->factors.count; i++) {
        qy_group *group = &plan->groups.at[plan->group_of[plan->factors.at[i]->id]];
        qy_group_cover(group, qy_data_range(plan->factors.at[i]));
    }
}
