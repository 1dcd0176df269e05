// Gives every tensor that crosses between integer units a member, joins the members that must share
// a grid, and puts a requantize wherever a reader cannot take a tensor as it is.
//
// 1. Units are visited in order, and a requantize goes just before its first reader.
// 2. Ids are those of the graph as it came. New values are known only through their members.
// 3. A float node neither reads nor writes a grid.
#include "plan/kinds.h"
#include "plan/members.h"

// Sharing.

static int count_operands(const qy_joiner *j, const qy_node *node) {
    int count = 0;
    for (int i = 0; i < node->n_in; i++) count += j->operands[i] != NULL;
    return count;
}

static bool picks_from_constants(const qy_joiner *j, const qy_node *node) {
    for (int i = 0; i < node->n_in; i++)
        if (j->operands[i] && qy_member_root(j->operands[i])->kind != QY_OF_CONSTANTS) return false;
    return qy_picks(node);
}

// The operand whose fixed grid all operands have and the output fits, or NULL.
static qy_member *common_fixed_grid(const qy_joiner *j, const qy_node *node) {
    if (!qy_stays_within(node) || qy_padding_value(node) != 0) return NULL;
    qy_member *first = NULL;
    for (int i = 0; i < node->n_in; i++) {
        if (!j->operands[i]) continue;
        if (!first) first = j->operands[i];
        if (qy_member_is_free(j->operands[i]) || !qy_same_fixed_grid(first, j->operands[i]))
            return NULL;
    }
    return first;
}

static qy_status share_with(qy_joiner *j, qy_node *node, int operand, qy_member *output) {
    qy_member *member = j->operands[operand];
    const bool joins = qy_is_constant(member->value) ||
                       (qy_member_is_free(member) && qy_member_is_free(output)) ||
                       qy_same_fixed_grid(member, output);
    if (!joins) {
        QY_TRY(
            qy_member_requantized(j, member->value, node, qy_member_root(output)->format, &member));
        qy_set_operand(node, operand, member->value);
    }
    qy_member_join(member, output);
    qy_member *root = qy_member_root(output);
    if (qy_value_count(member->value) <= qy_value_count(node->out[0])) root->readers--;
    return QY_OK;
}

// Whether sharing the output's grid costs the operand no precision. If nothing else reads it, it
// ends up on that grid anyway, and one rounding is better than two. If the node only moves its
// elements, sharing saves the second rounding altogether.
static bool is_lossless(const qy_node *node, qy_member *member, qy_member *output, int n_operands) {
    if (qy_is_constant(member->value)) return true;
    if (!qy_member_is_free(member) || !qy_member_is_free(output)) return false;
    const bool moves = n_operands == 1 && qy_stays_within(node);
    return moves || qy_member_root(member)->readers == 1;
}

static qy_status share(qy_joiner *j, qy_node *node, qy_sharing sharing, qy_member *output) {
    qy_member *fixed = qy_member_is_free(output) ? common_fixed_grid(j, node) : NULL;
    if (fixed) qy_member_join(output, fixed);
    if (qy_member_is_free(output) && picks_from_constants(j, node))
        qy_member_root(output)->kind = QY_OF_CONSTANTS;
    const int n_operands = count_operands(j, node);
    for (int i = 0; i < node->n_in; i++) {
        if (!j->operands[i]) continue;
        if (fixed || sharing == QY_SHARE_ALWAYS ||
            is_lossless(node, j->operands[i], output, n_operands))
            QY_TRY(share_with(j, node, i, output));
    }
    return QY_OK;
}

// Outputs.

// A mask that is added goes just deep enough for these scores, since devices bring the operands of
// a sum to one scale. One that has other readers, or is no choice of constants, is requantized.
static qy_status follow_scores(qy_joiner *j, qy_node *node, qy_member *output) {
    const qy_node_draft *d = &j->draft->nodes[node->id];
    const qy_masking *masking = &d->masking;
    qy_member *scores = qy_member_root(j->operands[masking->scores]);
    const bool chained = scores->kind == QY_FOLLOWING;
    const qy_lead before = chained ? scores->lead : (qy_lead){0};
    output->kind = QY_FOLLOWING;
    output->leader = chained ? scores->leader : scores;
    output->lead.below = before.below + masking->margin - masking->kept.lo;
    output->lead.above = before.above + masking->kept.hi;

    qy_member *mask = qy_member_root(j->operands[masking->mask]);
    mask->is_mask = true;
    if (d->settings.share != QY_SHARE_NEVER) return QY_OK;
    qy_value *value = node->in[masking->mask];
    if (!qy_is_constant(value) && (mask->kind != QY_OF_CONSTANTS || mask->readers > 1)) {
        QY_TRY(qy_member_requantized(j, value, node, mask->format, &mask));
        qy_set_operand(node, masking->mask, mask->value);
    }
    mask->kind = QY_FOLLOWING;
    mask->leader = output->leader;
    mask->lead = (qy_lead){output->lead.below + before.above, masking->kept.hi, .is_mask = true};
    return QY_OK;
}

static qy_status grid_output(qy_joiner *j, qy_node *head, qy_value *value, qy_member **out) {
    const qy_node_draft *nodes = j->draft->nodes, *main = &nodes[head->id];
    QY_TRY(qy_member_add(j, value, qy_activation_format(&main->settings, -1), out));
    j->sources[value->id].own = *out;
    if (value->producer != head)
        QY_TRY(qy_member_fix(j, *out, &nodes[value->producer->id].settings));
    QY_TRY(qy_member_fix(j, *out, &main->settings));
    const bool follows = main->masking.margin > 0 && qy_member_is_free(*out);
    return follows ? follow_scores(j, head, *out) : QY_OK;
}

// Units.

static qy_status read_operands(qy_joiner *j, qy_node *node) {
    const qy_node_draft *d = &j->draft->nodes[node->id];
    const bool shares = d->settings.share != QY_SHARE_NEVER;
    for (int i = 0; i < node->n_in; i++) {
        qy_value *value = node->in[i];
        j->operands[i] = NULL;
        if (!value || !qy_reads_elements(&node->uses[i]) || d->is_table) continue;
        if (d->integer && d->head == node && qy_takes_activation(node, i)) {
            const qy_format format = qy_activation_format(&d->settings, shares ? -1 : i);
            QY_TRY(qy_as_integers(j, value, node, format, &j->operands[i]));
            value = j->operands[i]->value;
        } else {
            QY_TRY(qy_as_floats(j, value, node, &value));
        }
        qy_set_operand(node, i, value);
    }
    return QY_OK;
}

static qy_status visit(qy_joiner *j, qy_node *node) {
    const qy_node_draft *nodes = j->draft->nodes, *d = &nodes[node->id];
    QY_TRY(read_operands(j, node));
    if (!d->integer || d->head != node) return QY_OK;
    const qy_node *last = node;
    while (nodes[last->id].next) last = nodes[last->id].next;

    const qy_sharing sharing = d->settings.share;
    qy_member *first = NULL;
    for (int i = 0; i < last->n_out; i++) {
        if (last->out[i]->dtype != QY_F32) continue;
        qy_member *output;
        QY_TRY(grid_output(j, node, last->out[i], &output));
        if (first && sharing != QY_SHARE_NEVER) qy_member_join(output, first);
        if (!first) first = output;
    }
    return first && sharing != QY_SHARE_NEVER ? share(j, node, sharing, first) : QY_OK;
}

static qy_status prepare(qy_joiner *j) {
    const qy_graph *graph = j->draft->graph;
    int most_operands = 0;
    for (const qy_node *node = graph->first; node; node = node->next)
        most_operands = QY_MAX(most_operands, node->n_in);
    QY_NEW(j->operands, j->draft->scratch, most_operands, j->err);
    QY_NEW(j->sources, j->draft->scratch, graph->values.count, j->err);
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        j->sources[i].readers = value->n_ports;
        for (const qy_use *use = value->uses; use; use = use->next)
            j->sources[i].readers += qy_reads_elements(use);
    }
    return QY_OK;
}

qy_status qy_join_groups(qy_draft_plan *draft) {
    qy_joiner j = {.draft = draft, .err = draft->err};
    const qy_graph *graph = draft->graph;
    QY_TRY(prepare(&j));
    QY_TRY(qy_grid_inputs(&j));
    for (int i = 0; i < graph->nodes.count; i++)
        QY_TRY(qy_error_at_node(j.err, visit(&j, graph->nodes.at[i]), graph->nodes.at[i]));
    return qy_grid_outputs(&j);
}
