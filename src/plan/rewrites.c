// The rewrites that a target asks for before planning. All keep the graph's function.
#include <string.h>

#include "ops/ops.h"
#include "passes/decompose.h"
#include "passes/passes.h"
#include "passes/roll.h"
#include "passes/sinusoids.h"
#include "plan/draft.h"
#include "plan/kinds.h"

static bool wants_decomposed(const void *rules, const qy_node *node) {
    const qy_settings settings = qy_settings_for(rules, node);
    return settings.decompose && !settings.keep_float && settings.integer != QY_INTEGER_NEVER;
}

static bool wants_tabulated(const void *rules, const qy_node *node) {
    return !qy_settings_for(rules, node).keep_float;
}

// The integer LSTM has 8-bit weights and results.
static bool wants_rolled(const void *context, const qy_node *node) {
    const qy_plan_request *request = context;
    for (int i = 0; i < request->n_choices; i++)
        if (strcmp(request->choices[i].node, node->name) == 0) return false;
    const qy_settings settings = qy_settings_for(request->rules, node);
    return settings.whole && !qy_why_float(&settings) && settings.widths.weights == 8 &&
           settings.widths.activations == 8;
}

static bool could_absorb(const qy_rules *rules, const qy_value *branch, const qy_node *activation) {
    const qy_node *producer = branch->producer;
    if (qy_producer_if(branch, &qy_op_batch_norm)) producer = qy_fold_target(producer);
    if (!producer || !qy_sole_use(branch)) return false;
    const qy_settings settings = qy_settings_for(rules, producer);
    return !settings.keep_float && qy_op_set_has(&settings.fuses, activation->op);
}

// The activation after a concat, if the target would fuse it into every branch.
static qy_node *movable_activation(const qy_rules *rules, const qy_node *concat) {
    const qy_use *use = qy_sole_use(concat->out[0]);
    if (!use || !qy_is_activation(use->node)) return NULL;
    const qy_settings settings = qy_settings_for(rules, use->node);
    if (!settings.fusable || settings.keep_float) return NULL;
    if (!qy_settings_for(rules, concat).moves_activations) return NULL;
    for (int i = 0; i < concat->n_in; i++)
        if (!could_absorb(rules, concat->in[i], use->node)) return NULL;
    return use->node;
}

// f(concat(a, b)) = concat(f(a), f(b))
static qy_status move_onto_branches(qy_graph *graph, qy_node *concat, qy_node *activation,
                                    qy_error *err) {
    qy_builder b = qy_builder_at(graph, activation, err);
    b.before = concat;
    for (int i = 0; i < concat->n_in; i++) {
        qy_value *branch = QY_APPLY(&b, activation->op, activation->attrs, concat->in[i]);
        QY_TRY(b.status);
        branch->producer->aliases = activation->aliases;
        qy_set_operand(concat, i, branch);
    }
    concat->out[0]->name = activation->out[0]->name;
    qy_replace_value(graph, activation->out[0], concat->out[0]);
    qy_remove_node(graph, activation);
    return QY_OK;
}

qy_status qy_rewrite_for_target(qy_graph *graph, const qy_plan_request *request, qy_error *err) {
    const qy_rules *rules = request->rules;
    QY_TRY(qy_tabulate_sinusoids(graph, wants_tabulated, rules, err));
    QY_TRY(qy_decompose(graph, wants_decomposed, rules, err));
    if (!request->trains) QY_TRY(qy_roll_lstms(graph, wants_rolled, request, err));
    for (qy_node *node = graph->first; node; node = node->next) {
        qy_node *activation = node->op == &qy_op_concat ? movable_activation(rules, node) : NULL;
        if (activation) QY_TRY(move_onto_branches(graph, node, activation, err));
    }
    return qy_graph_tidy(graph, err);
}
