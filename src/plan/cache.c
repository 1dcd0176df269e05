// Gives attention's keys and values the width of the cache.
//
// The cache is all that only moves elements on the way to the second operand of attention's two
// products. A graph without cache ports has such nodes too, so it is fitted and scored with the
// rounding that a cache will add.
#include "ops/ops.h"
#include "plan/draft.h"
#include "plan/kinds.h"

enum { MOST_STEPS = 12 }; // between a product and its softmax

static bool is_softmax(const qy_node *node) { return qy_has_trait(node, QY_SOFTMAX); }

static bool passes_scores(const qy_node *node) {
    return qy_picks(node) || qy_has_trait(node, QY_ELEMENTWISE);
}

static bool leads_to_softmax(const qy_node *node) {
    for (int step = 0; step < MOST_STEPS; step++) {
        const qy_use *use = qy_sole_use(node->out[0]);
        if (!use || is_softmax(use->node)) return use != NULL;
        node = use->node;
        if (!passes_scores(node)) break;
    }
    return false;
}

static const qy_node *producer_of_data(const qy_node *node) {
    for (int i = 0; i < node->n_in; i++)
        if (qy_takes_activation(node, i) && node->in[i]->source == QY_SAMPLED)
            return node->in[i]->producer;
    return NULL;
}

static bool follows_softmax(const qy_node *node) {
    node = node->in[0]->producer;
    for (int step = 0; node && step < MOST_STEPS && passes_scores(node); step++)
        node = producer_of_data(node);
    return node && is_softmax(node);
}

static bool reads_cache(const qy_draft_plan *draft, const qy_use *use) {
    const qy_node *node = use->node;
    // Exporters put part of attention's scale on the keys.
    if (node->op == &qy_op_mul && qy_value_count(node->in[!use->operand]) == 1) {
        use = qy_sole_use(node->out[0]);
        if (!use) return false;
        node = use->node;
    }
    if (draft->nodes[node->id].is_cache) return true;
    return node->op == &qy_op_matmul && use->operand == 1 &&
           (leads_to_softmax(node) || follows_softmax(node));
}

static bool only_shows(const qy_node *node) {
    while (qy_picks(node) && node->n_out == 1 && qy_sole_use(node->out[0]))
        node = qy_sole_use(node->out[0])->node;
    return qy_picks(node) && node->n_out == 1 && !node->out[0]->uses;
}

static bool moves_cache(const qy_draft_plan *draft, const qy_node *node) {
    const qy_value *x = node->in[0], *y = node->out[0];
    if (!draft->nodes[node->id].integer || !qy_picks(node) || node->n_out > 1) return false;
    // A slice of queries, keys and values together would put them all on one narrow grid.
    if (x->producer && qy_value_count(y) < qy_value_count(x) && !qy_sole_use(x)) return false;
    bool any = false;
    for (const qy_use *use = y->uses; use; use = use->next) {
        if (!qy_reads_elements(use) || only_shows(use->node)) continue;
        if (!reads_cache(draft, use)) return false;
        any = true;
    }
    return any;
}

// An output may show the new entries alone, before they join the cache.
static bool shows_cache(const qy_draft_plan *draft, const qy_value *value) {
    for (;; value = value->producer->in[0]) {
        for (const qy_use *use = value->uses; use; use = use->next)
            if (draft->nodes[use->node->id].is_cache) return true;
        if (!value->producer) return false;
        if (draft->nodes[value->producer->id].is_cache) return true;
        if (!qy_picks(value->producer)) return false;
    }
}

qy_status qy_narrow_cache(qy_draft_plan *draft) {
    const qy_plan_request *request = draft->request;
    const qy_graph *graph = draft->graph;
    QY_NEW(draft->cache_outputs, draft->scratch, graph->outputs.count, draft->err);
    if (!request->cache_bits) return QY_OK;
    const qy_widths widths = {qy_rules_widths(request->rules).weights, request->cache_bits};
    QY_TRY_AT(qy_rules_require(request->rules, widths, false, draft->err), draft->err,
              "--cache-bits %d needs activations of that width", request->cache_bits);
    bool found = false;
    for (const qy_node *node = graph->last; node; node = node->previous) {
        if (!moves_cache(draft, node)) continue;
        qy_node_draft *d = &draft->nodes[node->id];
        d->settings = qy_settings_at(request->rules, node, widths);
        found = d->is_cache = d->settings.widths_chosen = true;
    }
    for (int i = 0; i < graph->outputs.count; i++)
        draft->cache_outputs[i] = shows_cache(draft, graph->outputs.at[i].value);
    if (found) return QY_OK;
    return qy_fail(draft->err, QY_INVALID_ARGUMENT,
                   "--cache-bits: the model has no attention whose keys and values %s holds as "
                   "integers; leave the option out",
                   qy_rules_target(request->rules));
}
