// Takes a graph through the stages of planning, and turns the draft into the plan's flat tables.
#include <math.h>
#include <string.h>

#include "ops/ops.h"
#include "plan/draft.h"
#include "plan/kinds.h"

// No softmax needs a mask that depends on the sample to go deeper than this.
#define DEEPEST_MASK (-1e4F)

static qy_status new_index(qy_arena *arena, int count, int **out, qy_error *err) {
    QY_NEW(*out, arena, count, err);
    memset(*out, -1, (size_t)count * sizeof **out);
    return QY_OK;
}

// Groups.

static qy_status list_groups(const qy_draft_plan *draft, qy_plan *plan) {
    qy_arena *arena = &plan->graph->arena;
    for (int i = 0; i < draft->members.count; i++) draft->members.at[i]->group = -1;
    for (int i = 0; i < draft->members.count; i++) {
        qy_member *root = qy_member_root(draft->members.at[i]);
        if (root->group < 0) {
            root->group = plan->groups.count;
            const bool fixed = root->kind != QY_OBSERVED;
            QY_PUSH(plan->groups, arena, draft->err,
                    (qy_group){root->format, fixed, root->calibrator});
        }
        plan->group_of[draft->members.at[i]->value->id] = root->group;
        plan->groups.at[root->group].n_members++;
    }
    for (int i = 0; i < plan->groups.count; i++) {
        qy_group *group = &plan->groups.at[i];
        QY_NEW(group->members, arena, group->n_members, draft->err);
        group->n_members = 0;
    }
    for (int i = 0; i < draft->members.count; i++) {
        qy_value *value = draft->members.at[i]->value;
        qy_group *group = &plan->groups.at[plan->group_of[value->id]];
        group->members[group->n_members++] = value;
    }
    return QY_OK;
}

static void link_masks(const qy_draft_plan *draft, qy_plan *plan) {
    for (int i = 0; i < draft->members.count; i++) {
        qy_member *member = draft->members.at[i];
        qy_group *group = &plan->groups.at[qy_member_root(member)->group];
        if (member->is_mask && member->kind != QY_FOLLOWING) {
            group->floor = fmaxf(group->floor, DEEPEST_MASK);
            group->must_reach_lo = fmaxf(group->must_reach_lo, DEEPEST_MASK);
        }
        if (member->parent != member || member->kind != QY_FOLLOWING) continue;
        qy_group *leader = &plan->groups.at[qy_member_root(member->leader)->group];
        group->lead = member->lead;
        if (leader->first_follower)
            group->next_follower = (int)(leader + leader->first_follower - group);
        leader->first_follower = (int)(group - leader);
    }
}

static void start_ranges(const qy_draft_plan *draft, qy_plan *plan) {
    for (int i = 0; i < draft->members.count; i++) {
        const qy_member *root = draft->members.at[i];
        if (root->parent != root) continue;
        qy_group *group = &plan->groups.at[root->group];
        if (root->kind == QY_FIXED) qy_group_fix_qparams(group, root->step);
        if (root->kind == QY_OBSERVED) qy_group_fix_range(group, -1, 1);
        if (root->kind == QY_OF_CONSTANTS) qy_group_fix_range(group, -INFINITY, INFINITY);
    }
}

bool qy_holds_fine_input(const qy_plan *plan, const qy_group *group) {
    for (int i = 0; i < group->n_members && group->format.bits >= 8; i++)
        if (group->members[i]->id < plan->graph->inputs.count) return true;
    return false;
}

// Units and encodings.

static qy_status add_encoding(const qy_draft_plan *draft, qy_plan *plan, const qy_unit *unit,
                              const qy_settings *settings) {
    qy_node *layer = unit->nodes[0], *norm = NULL;
    for (int i = 1; i < unit->n_nodes; i++)
        if (unit->nodes[i]->op == &qy_op_batch_norm) norm = unit->nodes[i];
    qy_encoding encoding;
    QY_TRY(qy_encoding_make(layer, norm, settings, &plan->graph->arena, &encoding, draft->err));
    encoding.input_group = plan->group_of[layer->in[0]->id];
    qy_encoding_update(plan, &encoding);
    plan->encoding_of[layer->id] = plan->encodings.count;
    QY_PUSH(plan->encodings, &plan->graph->arena, draft->err, encoding);
    return QY_OK;
}

static qy_widths requantize_widths(const qy_draft_plan *draft, const qy_plan *plan,
                                   const qy_node *node) {
    int group = plan->group_of[node->out[0]->id];
    if (group < 0) group = plan->group_of[node->in[0]->id];
    const int weights = qy_rules_widths(draft->request->rules).weights;
    return (qy_widths){weights, plan->groups.at[group].format.bits};
}

// `drafts` is by the nodes' final ids, with NULL for a requantize that planning added.
static qy_status add_unit(const qy_draft_plan *draft, qy_plan *plan, qy_node *head,
                          const qy_node_draft *const *drafts) {
    const qy_node_draft *d = drafts[head->id];
    qy_unit unit = {.n_nodes = 1, .reason = d ? d->reason : NULL};
    for (const qy_node_draft *at = d; at && at->next; at = drafts[at->next->id]) unit.n_nodes++;
    QY_NEW(unit.nodes, &plan->graph->arena, unit.n_nodes, draft->err);
    for (int i = 0; i < unit.n_nodes; i++) {
        unit.nodes[i] = i == 0 ? head : drafts[unit.nodes[i - 1]->id]->next;
        plan->unit_of[unit.nodes[i]->id] = plan->units.count;
    }
    if (!d) unit.widths = requantize_widths(draft, plan, head);
    unit.smooths = d && d->smooths;
    if (d && d->integer) unit.widths = d->settings.widths;
    QY_PUSH(plan->units, &plan->graph->arena, draft->err, unit);
    if (!d || !(d->integer || d->is_dynamic) || !qy_is_layer(head)) return QY_OK;
    return add_encoding(draft, plan, &unit, &d->settings);
}

static qy_status list_units(const qy_draft_plan *draft, qy_plan *plan, qy_node *const *drafted,
                            int n_drafted) {
    const qy_node_draft **drafts;
    QY_NEW(drafts, draft->scratch, plan->graph->nodes.count, draft->err);
    for (int i = 0; i < n_drafted; i++) drafts[drafted[i]->id] = &draft->nodes[i];
    for (qy_node *node = plan->graph->first; node; node = node->next)
        if (plan->unit_of[node->id] < 0) QY_TRY(add_unit(draft, plan, node, drafts));
    return QY_OK;
}

static qy_status warn_of_unused_blocks(const qy_draft_plan *draft, const qy_plan *plan,
                                       int n_drafted) {
    bool asked = false, used = false;
    for (int i = 0; i < n_drafted; i++) asked |= draft->nodes[i].settings.block_size > 0;
    for (int i = 0; i < plan->encodings.count; i++) used |= plan->encodings.at[i].blocks > 1;
    for (int i = 0; i < plan->tables.count; i++)
        used |= plan->tables.at[i].encoding && plan->tables.at[i].encoding->blocks > 1;
    if (!asked || used) return QY_OK;
    return qy_warn(draft->request->warnings, draft->err,
                   "no layer has per-block weights: the target or an output format has none at "
                   "these widths, or no layer's input channels make several blocks");
}

static qy_status warn_of_symbolic_sizes(const qy_draft_plan *draft) {
    const qy_rules *rules = draft->request->rules;
    if (!qy_settings_at(rules, NULL, qy_rules_widths(rules)).fixed_shapes) return QY_OK;
    for (int i = 0; i < draft->graph->inputs.count; i++) {
        const qy_port *port = &draft->graph->inputs.at[i];
        if (port->value->symbolic)
            return qy_warn(draft->request->warnings, draft->err,
                           "input '%s' is %s, and %s needs every size fixed; export the model with "
                           "fixed sizes, or fix them in the written file with "
                           "onnxruntime.tools.make_dynamic_shape_fixed",
                           port->name, qy_shape_text(&port->shape).text, qy_rules_target(rules));
    }
    return QY_OK;
}

static qy_status tabulate(const qy_draft_plan *draft, qy_plan *plan) {
    qy_graph *graph = plan->graph;
    const int n_drafted = graph->nodes.count;
    qy_node **drafted =
        qy_duplicate(draft->scratch, graph->nodes.at, (size_t)n_drafted * sizeof *drafted);
    if (!drafted) return qy_no_memory(draft->err);
    QY_TRY(qy_graph_tidy(graph, draft->err));

    QY_TRY(new_index(&graph->arena, graph->values.count, &plan->group_of, draft->err));
    QY_TRY(new_index(&graph->arena, graph->nodes.count, &plan->unit_of, draft->err));
    QY_TRY(new_index(&graph->arena, graph->nodes.count, &plan->encoding_of, draft->err));
    QY_TRY(list_groups(draft, plan));
    QY_TRY(qy_bound_groups(plan, draft->scratch, draft->err));
    link_masks(draft, plan);
    start_ranges(draft, plan);
    QY_TRY(qy_list_factors(draft, plan));
    QY_TRY(list_units(draft, plan, drafted, n_drafted));
    for (int i = 0; i < n_drafted; i++)
        if (draft->nodes[i].is_table)
            QY_TRY(qy_add_table(plan, drafted[i], &draft->nodes[i].settings, draft->err));
    return warn_of_unused_blocks(draft, plan, n_drafted);
}

const qy_choice *qy_choice_for(const qy_draft_plan *draft, const qy_node *node) {
    const qy_choice *own = qy_map_get(&draft->choices[true], node->name);
    // The parts of a decomposed node share its name, and each may have a choice.
    while (own && (own->op != node->op || strcmp(own->node, node->name) != 0))
        own = own > draft->request->choices ? own - 1 : NULL;
    return own ? own : qy_map_get(&draft->choices[false], node->name);
}

static qy_status make(qy_draft_plan *draft, qy_plan **out) {
    qy_graph *graph = draft->graph;
    for (int i = 0; i < draft->request->n_choices; i++) {
        const qy_choice *choice = &draft->request->choices[i];
        QY_TRY(qy_map_put(&draft->choices[choice->op != NULL], draft->scratch, choice->node,
                          (void *)choice, draft->err));
    }
    const bool checks = !draft->request->borrows_recipe;
    if (checks) QY_TRY(qy_recipe_check(draft->request->rules, graph, draft->err));
    QY_TRY(qy_expose_masks(graph, draft->err));
    QY_TRY(qy_rewrite_for_target(graph, draft->request, draft->err));
    QY_TRY(qy_add_smoothers(draft));
    QY_TRY(warn_of_symbolic_sizes(draft));
    QY_TRY(qy_form_units(draft));
    qy_find_tables(draft);
    QY_TRY(qy_find_masks(draft));
    QY_TRY(qy_join_groups(draft));
    QY_NEW(*out, &graph->arena, 1, draft->err);
    (*out)->graph = graph;
    QY_TRY(tabulate(draft, *out));
    return checks ? qy_review_recipe(draft, *out) : QY_OK;
}

qy_status qy_plan_make(qy_graph *graph, const qy_plan_request *request, qy_plan **out,
                       qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    qy_draft_plan draft = {graph, request, &scratch, err};
    const qy_status status = make(&draft, out);
    qy_arena_destroy(&scratch);
    if (status != QY_OK) *out = NULL;
    return status;
}
