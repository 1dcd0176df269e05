// Tells the recipe's review what the plan made of each node and port.
#include "plan/draft.h"
#include "plan/kinds.h"
#include "target/review.h"

static void describe_result(const qy_plan *plan, const qy_value *value, qy_outcome *o) {
    const int index = plan->group_of[value->id];
    if (index < 0) return;
    const qy_group *group = &plan->groups.at[index];
    o->has_grid = true;
    o->is_observed = !group->fixed;
    o->calibrator = group->calibrator;
    if (o->port) o->widths.activations = group->format.bits;
}

static qy_outcome of_node(const qy_plan *plan, const qy_node *node) {
    const qy_unit *unit = &plan->units.at[plan->unit_of[node->id]];
    const int encoding = plan->encoding_of[node->id];
    qy_outcome o = {.node = node,
                    .computes_floats = qy_computes_floats(node),
                    .widths = unit->widths,
                    .reason = unit->reason,
                    .has_weights = encoding >= 0,
                    .has_blocks = encoding >= 0 && plan->encodings.at[encoding].blocks > 1};
    if (node->op == &qy_op_batch_norm && node != unit->nodes[0]) o.folds_into = unit->nodes[0];
    describe_result(plan, unit->nodes[unit->n_nodes - 1]->out[0], &o);
    return o;
}

static qy_outcome of_port(const qy_plan *plan, const qy_port *port, bool is_input) {
    qy_outcome o = {
        .port = port, .is_input = is_input, .computes_floats = port->value->dtype == QY_F32};
    describe_result(plan, port->value, &o);
    return o;
}

// A search's choices override the recipe, which was reviewed in the plan before the search.
qy_status qy_review_recipe(const qy_draft_plan *draft, const qy_plan *plan) {
    const qy_plan_request *request = draft->request;
    if (!qy_rules_have_recipe(request->rules) || !request->warnings || request->n_choices)
        return QY_OK;
    const qy_graph *graph = plan->graph;
    QY_LIST(qy_outcome) all = {0};
    for (const qy_node *node = graph->first; node; node = node->next)
        if (node->op != &qy_op_requantize)
            QY_PUSH(all, draft->scratch, draft->err, of_node(plan, node));
    for (int i = 0; i < graph->inputs.count; i++)
        QY_PUSH(all, draft->scratch, draft->err, of_port(plan, &graph->inputs.at[i], true));
    for (int i = 0; i < graph->outputs.count; i++)
        QY_PUSH(all, draft->scratch, draft->err, of_port(plan, &graph->outputs.at[i], false));
    return qy_recipe_review(request->rules, graph, all.at, all.count, draft->scratch,
                            request->warnings, draft->err);
}
