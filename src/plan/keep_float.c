// Finds the nodes that must stay float whatever the target offers, because half a step of rounding
// error in their result would be a large error in the model's output:
//
// 1. Numbers that become integers again, such as ids that were fed as floats.
// 2. What keeps a float divisor, or a logarithm's argument, away from 0: a grid rounds 1e-6 to 0.
// 3. Positions from a sort that become floats, as a detector's class numbers do beside its boxes.
#include "ops/ops.h"
#include "plan/draft.h"
#include "plan/kinds.h"

typedef enum { ROBUST, MUST_NOT_VANISH, MUST_BE_EXACT } need;

static bool casts_to_integer(const qy_node *node) {
    const qy_dtype to = node->out[0]->dtype;
    return node->op == &qy_op_cast && !qy_is_float(to) && to != QY_BOOL;
}

static bool has_pole_at_zero(const qy_node *node, int operand) {
    const bool is_last = operand + 1 == node->n_in || !qy_takes_activation(node, operand + 1);
    return is_last && qy_has_trait(node, QY_POLE);
}

// Whether a 0 among the node's operands can come out as a 0.
static bool passes_zeros(const qy_node *node) {
    return qy_has_trait(node, QY_KEEPS_ZERO) || (qy_picks(node) && !qy_has_trait(node, QY_GUARDS));
}

static need need_of_use(const qy_draft_plan *draft, const qy_use *use, const need *needs) {
    const qy_node *reader = use->node;
    if (!qy_takes_activation(reader, use->operand)) return ROBUST;
    if (casts_to_integer(reader)) return MUST_BE_EXACT;
    const need passed = needs[reader->id];
    if (passed == MUST_BE_EXACT && (reader->op->traits & QY_ELEMENTWISE || qy_picks(reader)))
        return MUST_BE_EXACT;
    if (!draft->nodes[reader->id].integer && has_pole_at_zero(reader, use->operand))
        return MUST_NOT_VANISH;
    return passed == MUST_NOT_VANISH && passes_zeros(reader) ? MUST_NOT_VANISH : ROBUST;
}

static const char *why_float(const qy_node *node, need of_result) {
    if (casts_to_integer(node) || of_result == MUST_BE_EXACT)
        return "it leads to integers that rounding would change";
    return of_result == MUST_NOT_VANISH ? "a grid would round it to 0 before a division or a log"
                                        : NULL;
}

static qy_status keep_positions(qy_draft_plan *draft) {
    const qy_node **sorts = qy_find_sorts(draft->graph, draft->scratch);
    bool *holds; // by value id: such floats
    if (!sorts) return qy_no_memory(draft->err);
    QY_NEW(holds, draft->scratch, draft->graph->values.count, draft->err);
    for (const qy_node *node = draft->graph->first; node; node = node->next) {
        if (!sorts[node->id]) continue;
        const qy_dtype from = node->in[0]->dtype;
        bool has_some = node->op == &qy_op_cast && !qy_is_float(from) && from != QY_BOOL;
        for (int i = 0; qy_picks(node) && i < node->n_in; i++)
            has_some |= node->in[i] && holds[node->in[i]->id];
        qy_node_draft *d = &draft->nodes[node->id];
        if (!has_some || !qy_is_float(node->out[0]->dtype)) continue;
        for (int i = 0; i < node->n_out; i++) holds[node->out[i]->id] = true;
        if (d->integer) d->reason = "it holds positions that rounding would change";
        d->integer = false;
    }
    return QY_OK;
}

qy_status qy_keep_float(qy_draft_plan *draft) {
    need *needs;
    QY_TRY(keep_positions(draft));
    QY_NEW(needs, draft->scratch, draft->graph->nodes.count, draft->err);
    for (const qy_node *node = draft->graph->last; node; node = node->previous) {
        qy_node_draft *d = &draft->nodes[node->id];
        // Products are most of the work, so they are quantized whatever follows them.
        if (qy_is_layer(d->head) || qy_is_integer_product(node)) continue;
        for (int i = 0; i < node->n_out; i++)
            for (const qy_use *use = node->out[i]->uses; use; use = use->next)
                needs[node->id] = QY_MAX(needs[node->id], need_of_use(draft, use, needs));
        const char *reason = why_float(node, needs[node->id]);
        if (!reason || !d->integer) continue;
        d->integer = false;
        d->reason = reason;
    }
    return QY_OK;
}
