// Decides which nodes compute in integers, at what widths, and which the device runs as one.
#include <limits.h>

#include "ops/ops.h"
#include "passes/passes.h"
#include "plan/draft.h"
#include "plan/kinds.h"

static qy_node_draft *draft_of(const qy_draft_plan *draft, const qy_node *node) {
    return &draft->nodes[node->id];
}

// What the rules say of each node by itself.

static const char *why_float(const qy_node *node, const qy_settings *settings) {
    if (qy_why_float(settings)) return qy_why_float(settings);
    if (node->op == &qy_op_batch_norm) return "it has no layer to fold into";
    if (qy_is_layer(node) && qy_value_count(node->in[1]) == 0) return "its weight is empty";
    for (int i = 0; i < node->n_in; i++) {
        const bool bias = node->in[i] && qy_operand_role(node, i) == QY_BIAS;
        if (bias && !qy_is_constant(node->in[i])) return "its bias is not a constant";
    }
    return NULL;
}

static void set_widths(qy_draft_plan *draft, const qy_node *node, qy_widths widths) {
    qy_settings *settings = &draft_of(draft, node)->settings;
    if (settings->widths.weights != widths.weights ||
        settings->widths.activations != widths.activations)
        *settings = qy_settings_at(draft->request->rules, node, widths);
}

static qy_status consult_rules(qy_draft_plan *draft) {
    const qy_plan_request *request = draft->request;
    for (qy_node *node = draft->graph->first; node; node = node->next) {
        qy_node_draft *d = draft_of(draft, node);
        d->head = node;
        if (!qy_computes_floats(node)) continue;
        d->settings = qy_settings_for(request->rules, node);
        const qy_choice *choice = qy_choice_for(draft, node);
        if (choice && !choice->widths.activations) {
            d->settings.keep_float = true;
            d->reason = "this end of the model would cause much of the error";
            continue;
        }
        if (choice) {
            set_widths(draft, node, choice->widths);
            d->settings.widths_chosen = true;
            d->settings.weights_chosen = true;
            d->settings.keep_float = false;
        }
        d->reason = why_float(node, &d->settings);
        d->is_dynamic = !d->reason && d->settings.dynamic && node->op == &qy_op_linear &&
                        qy_is_constant(node->in[1]);
        if (d->is_dynamic) d->reason = "it quantizes its input at run time";
        d->integer = !d->reason;
    }
    for (int i = 0; i < draft->smoothers.count; i++) {
        const qy_node *node = draft->smoothers.at[i];
        qy_settings *settings = &draft_of(draft, node)->settings;
        set_widths(draft, node, (qy_widths){settings->widths.weights, QY_MAX_BITS});
        settings->widths_chosen = draft_of(draft, node)->smooths = true;
    }
    return QY_OK;
}

// Units.

static qy_node *last_of_unit(const qy_draft_plan *draft, qy_node *head) {
    qy_node *node = head;
    while (draft_of(draft, node)->next) node = draft_of(draft, node)->next;
    return node;
}

// Takes into the unit of `head` the chain of sole readers that leads on to `end`.
static void absorb(qy_draft_plan *draft, qy_node *head, const qy_node *end) {
    const qy_node_draft *main = draft_of(draft, head);
    for (qy_node *node = last_of_unit(draft, head); node != end;) {
        qy_node *next = qy_sole_use(node->out[0])->node;
        draft_of(draft, node)->next = next;
        qy_node_draft *d = draft_of(draft, next);
        d->head = head;
        d->integer = main->integer;
        d->reason = main->reason;
        set_widths(draft, next, main->settings.widths);
        node = next;
    }
}

static bool asks_other_width(const qy_settings *own, const qy_settings *of_main) {
    return own->widths_chosen && own->widths.activations != of_main->widths.activations;
}

static void absorb_norms(qy_draft_plan *draft) {
    for (qy_node *node = draft->graph->first; node; node = node->next) {
        qy_node *layer = qy_fold_target(node);
        if (layer && qy_computes_floats(layer)) absorb(draft, layer, node);
    }
}

// The sole reader of a node's output, unless the rules treat it otherwise than the unit of `main`.
static qy_node *fusable_reader(const qy_draft_plan *draft, const qy_node *node,
                               const qy_node_draft *main) {
    const qy_use *use = qy_sole_use(node->out[0]);
    if (!use || use->operand != 0) return NULL;
    const qy_node_draft *d = draft_of(draft, use->node);
    return d->integer && !asks_other_width(&d->settings, &main->settings) ? use->node : NULL;
}

static void absorb_activation(qy_draft_plan *draft, qy_node *head) {
    const qy_node_draft *main = draft_of(draft, head);
    if (!main->integer || main->head != head || head->n_out != 1) return;
    qy_node *reader = fusable_reader(draft, last_of_unit(draft, head), main);
    while (reader && qy_is_layer(head) && qy_has_trait(reader, QY_CROPS))
        reader = fusable_reader(draft, reader, main);
    if (reader && qy_is_activation(reader) && draft_of(draft, reader)->settings.fusable &&
        qy_op_set_has(&main->settings.fuses, reader->op))
        absorb(draft, head, reader);
}

// Nodes whose type depends on their neighbours. An optional node is not worth quantizing between
// float ones, and a node that only moves elements takes the narrower of its input's width and its
// readers'.

typedef enum { WANT_INTEGERS, WANT_EITHER, WANT_FLOATS } preference;

// What a node's readers ask of it.
typedef struct {
    preference preference;
    int bits;      // INT_MAX for as many as there are
    int narrowest; // of those that want integers; INT_MAX if none does
} demand;

static bool is_optional(const qy_node_draft *d, const qy_node *node) {
    return d->integer && d->head == node && d->settings.integer != QY_INTEGER_ALWAYS && !d->next &&
           !d->settings.widths_chosen;
}

static bool inherits_width(const qy_node_draft *d, const qy_node *node) {
    return d->integer && d->head == node && !d->settings.widths_chosen &&
           (qy_picks(node) || d->settings.share != QY_SHARE_NEVER);
}

static demand demand_of_use(const qy_draft_plan *draft, const qy_use *use, const demand *demands) {
    const qy_node_draft *d = draft_of(draft, use->node);
    if (!d->integer || !qy_takes_activation(use->node, use->operand))
        return (demand){WANT_FLOATS, INT_MAX, INT_MAX};
    const demand *further = &demands[use->node->id];
    return (demand){
        is_optional(d, use->node) ? further->preference : WANT_INTEGERS,
        inherits_width(d, use->node) ? further->bits : d->settings.widths.activations,
        is_optional(d, use->node) ? further->narrowest : d->settings.widths.activations,
    };
}

// A node that only moves elements stays float if any reader wants floats, since its integer readers
// lose nothing by quantizing after it.
static demand demand_on(const qy_draft_plan *draft, const qy_node *node, const demand *demands) {
    bool wanted[WANT_FLOATS + 1] = {0};
    int bits = 0, narrowest = INT_MAX;
    for (int i = 0; i < node->n_out; i++) {
        if (node->out[i]->n_ports) bits = INT_MAX;
        for (const qy_use *use = node->out[i]->uses; use; use = use->next) {
            if (!qy_reads_elements(use)) continue;
            const demand one = demand_of_use(draft, use, demands);
            wanted[one.preference] = true;
            bits = QY_MAX(bits, one.bits);
            narrowest = QY_MIN(narrowest, one.narrowest);
        }
    }
    if (bits == 0) bits = INT_MAX;
    if (wanted[WANT_FLOATS] && (qy_picks(node) || !wanted[WANT_INTEGERS]))
        return (demand){WANT_FLOATS, bits, INT_MAX};
    return (demand){wanted[WANT_INTEGERS] ? WANT_INTEGERS : WANT_EITHER, bits, narrowest};
}

static void follow_neighbours(qy_draft_plan *draft, qy_node *node, demand wanted) {
    int supplied = 0;                      // the widest integer operand
    bool after_float = qy_is_lookup(node); // its table's grid is a weight's, and no activation's
    for (int i = 0; i < node->n_in; i++) {
        if (!qy_takes_activation(node, i) || !node->in[i]->producer) continue;
        const qy_node_draft *source = draft_of(draft, node->in[i]->producer);
        if (source->integer) supplied = QY_MAX(supplied, source->settings.widths.activations);
        after_float |= source->reason != NULL;
    }
    qy_node_draft *d = draft_of(draft, node);
    // Moving elements that are integers already costs no precision.
    const bool goes_on =
        supplied && (d->settings.integer == QY_INTEGER_PREFERRED || qy_picks(node));
    // A narrow grid between floats and wide readers would undo their width.
    const bool needs_no_grid = wanted.narrowest > d->settings.widths.activations;
    const bool stops =
        wanted.preference == WANT_FLOATS || (needs_no_grid && after_float && !supplied);
    if (is_optional(d, node) && stops && !goes_on) {
        d->integer = false;
        d->among_floats = true;
        d->reason = "a grid would only add error among its float neighbours";
    }
    const int bits = supplied ? QY_MIN(supplied, wanted.bits) : wanted.bits;
    if (inherits_width(d, node) && bits != INT_MAX)
        set_widths(draft, node, (qy_widths){d->settings.widths.weights, bits});
}

// The steps of a decomposed norm divide by small numbers and square large ones, so they take the
// widest activations that the target has. This comes last, so that no neighbour follows them.
static void widen_inside_norm(qy_draft_plan *draft, qy_node *node) {
    qy_node_draft *d = draft_of(draft, node);
    const qy_op *whole = d->head->part_of;
    const qy_widths wide = {d->settings.widths.weights, QY_MAX_BITS};
    qy_error lack;
    if (!d->integer || !whole || !(whole->traits & QY_NORMALIZES)) return;
    if (qy_rules_require(draft->request->rules, wide, false, &lack) != QY_OK) return;
    d->outer_bits = d->settings.widths.activations;
    set_widths(draft, node, wide);
}

qy_status qy_form_units(qy_draft_plan *draft) {
    const qy_graph *graph = draft->graph;
    demand *demands;
    QY_NEW(draft->nodes, draft->scratch, graph->nodes.count, draft->err);
    QY_NEW(demands, draft->scratch, graph->nodes.count, draft->err);
    QY_TRY(consult_rules(draft));
    absorb_norms(draft);
    QY_TRY(qy_keep_float(draft));
    QY_TRY(qy_narrow_cache(draft));
    for (const qy_node *node = graph->last; node; node = node->previous)
        demands[node->id] = demand_on(draft, node, demands);
    for (qy_node *node = graph->first; node; node = node->next) {
        follow_neighbours(draft, node, demands[node->id]);
        absorb_activation(draft, node);
    }
    for (qy_node *node = graph->first; node; node = node->next) widen_inside_norm(draft, node);
    return QY_OK;
}
