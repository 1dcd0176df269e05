// Narrows each group to the values that can occur and that can matter.
//
// Forwards, an operator limits what its output can be. Backwards, a reader limits what it can tell
// apart: a ReLU sees nothing below 0, so codes spent there are wasted. A group takes the hull of
// its members, since all of them lie on its grid.
#include <math.h>

#include "ops/ops.h"
#include "plan/draft.h"
#include "plan/kinds.h"

static const qy_range everything = {-INFINITY, INFINITY}, nothing = {INFINITY, -INFINITY};

static qy_range hull(qy_range a, qy_range b) {
    return (qy_range){fminf(a.lo, b.lo), fmaxf(a.hi, b.hi)};
}

static qy_range clamped(qy_range a, qy_range to) {
    return (qy_range){QY_CLAMP(a.lo, to.lo, to.hi), QY_CLAMP(a.hi, to.lo, to.hi)};
}

// Forwards.

static qy_range image_of(const qy_node *node, const qy_range *possible) {
    if (qy_clips(node)) return clamped(possible[node->in[0]->id], qy_clip_bounds(node));
    if (node->op->image.lo < node->op->image.hi) return node->op->image;
    if (!qy_stays_within(node)) return everything;
    qy_range range = {fminf(0, qy_padding_value(node)), fmaxf(0, qy_padding_value(node))};
    for (int i = 0; i < node->n_in; i++)
        if (qy_takes_activation(node, i)) range = hull(range, possible[node->in[i]->id]);
    return range;
}

// A value that is computed from shapes has other data at another binding, so its present data is
// used only where no bound is known.
static qy_range or_its_data(qy_range range, const qy_value *value) {
    const bool known = isfinite(range.lo) && isfinite(range.hi);
    if (!known && value->data && value->dtype == QY_F32 && qy_value_count(value) > 0)
        return qy_data_range(value);
    return range;
}

static void find_possible(const qy_graph *graph, qy_range *possible) {
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        bool is_activation = false;
        for (const qy_use *use = value->uses; use; use = use->next)
            is_activation |= qy_takes_activation(use->node, use->operand);
        possible[i] = is_activation ? or_its_data(everything, value) : everything;
    }
    for (const qy_node *node = graph->first; node; node = node->next) {
        const qy_range image = image_of(node, possible);
        for (int i = 0; i < node->n_out; i++)
            possible[node->out[i]->id] = or_its_data(image, node->out[i]);
    }
}

// Backwards.

enum { FLOAT_BITS = 24 };

static qy_range saturation_in(const qy_plan *plan, const qy_node *node, int most_bits) {
    const int index = plan->group_of[node->out[0]->id];
    if (index < 0) return qy_saturation(node, most_bits, true);
    const qy_group *group = &plan->groups.at[index];
    return qy_saturation(node, QY_MIN(group->format.bits, most_bits), group->fixed);
}

// What a value has, however wide the grid that it was then put on.
static int bits_behind(const qy_plan *plan, const qy_value *value) {
    if (qy_producer_if(value, &qy_op_requantize)) value = value->producer->in[0];
    const int index = plan->group_of[value->id];
    return index < 0 ? FLOAT_BITS : QY_MAX(plan->groups.at[index].format.bits, 8);
}

// The gate in x * gate(x), as in a decomposed swish: an activation onto [0, 1]. NULL if there is
// none.
static const qy_node *own_gate(const qy_node *node, int operand) {
    if (node->op != &qy_op_mul || !node->in[!operand]) return NULL;
    const qy_node *gate = node->in[!operand]->producer;
    if (!gate || !qy_is_activation(gate) || gate->in[0] != node->in[operand]) return NULL;
    return gate->op->image.lo == 0 && gate->op->image.hi == 1 ? gate : NULL;
}

static qy_range seen_by(const qy_plan *plan, const qy_node *node, int operand,
                        const qy_range *relevant) {
    if (!qy_takes_activation(node, operand)) return everything;
    if (qy_clips(node)) return clamped(relevant[node->out[0]->id], qy_clip_bounds(node));
    const qy_node *gate = own_gate(node, operand);
    if (gate) {
        const float further = gate->op == &qy_op_sigmoid ? QY_GATED_TAIL : 0;
        const int bits = bits_behind(plan, node->in[operand]);
        return (qy_range){saturation_in(plan, gate, bits).lo - further, INFINITY};
    }
    if (!qy_picks(node)) return saturation_in(plan, node, FLOAT_BITS);
    qy_range range = nothing;
    for (int i = 0; i < node->n_out; i++) range = hull(range, relevant[node->out[i]->id]);
    return range;
}

static void find_relevant(const qy_plan *plan, qy_range *relevant) {
    const qy_graph *graph = plan->graph;
    for (int i = 0; i < graph->values.count; i++)
        relevant[i] = graph->values.at[i]->n_ports ? everything : nothing;
    for (const qy_node *node = graph->last; node; node = node->previous) {
        for (int i = 0; i < node->n_out; i++) {
            qy_range *range = &relevant[node->out[i]->id];
            if (range->lo > range->hi) *range = (qy_range){0, 0}; // nothing reads it
        }
        for (int i = 0; i < node->n_in; i++) {
            if (!node->in[i] || !qy_reads_elements(&node->uses[i])) continue;
            qy_range *range = &relevant[node->in[i]->id];
            *range = hull(*range, seen_by(plan, node, i, relevant));
        }
    }
}

// Numbers that no observer sees: constants, rows of tables, what follows from shapes, and padding.

static bool only_feeds_maxima(const qy_node *node) {
    if (qy_has_trait(node, QY_TAKES_MAX)) return true;
    for (const qy_use *use = node->out[0]->uses; use; use = use->next)
        if (qy_reads_elements(use) && !qy_has_trait(use->node, QY_TAKES_MAX)) return false;
    return !node->out[0]->n_ports;
}

// Makes the range cover these numbers, with two exceptions. One as large as 1e30 stands for
// infinity. A very negative one before a max pool can never be the maximum.
static void reach_for(qy_group *group, const float *numbers, size_t count, const qy_node *reader,
                      qy_range relevant) {
    const float huge = 1e30F, lowest = only_feeds_maxima(reader) ? -1e3F : -huge;
    for (size_t i = 0; i < count; i++) {
        const float x = QY_CLAMP(numbers[i], relevant.lo, relevant.hi);
        if (x > lowest) group->must_reach_lo = fminf(group->must_reach_lo, x);
        if (x < huge) group->must_reach_hi = fmaxf(group->must_reach_hi, x);
    }
}

static void bound_group(qy_group *group, const qy_range *possible, const qy_range *relevant) {
    qy_range bounds = nothing;
    for (int i = 0; i < group->n_members; i++) {
        const qy_value *value = group->members[i];
        const qy_range seen =
            relevant[value->id].lo <= relevant[value->id].hi ? relevant[value->id] : everything;
        bounds = hull(bounds, clamped(possible[value->id], seen));
        if (value->data && value->uses)
            reach_for(group, value->data, qy_value_count(value), value->uses->node, seen);
        if (!value->producer) continue;
        const float ends[] = {possible[value->id].lo, possible[value->id].hi};
        if (qy_is_lookup(value->producer)) reach_for(group, ends, 2, value->producer, seen);
        const float padding = qy_padding_value(value->producer);
        if (padding != 0) reach_for(group, &padding, 1, value->producer, seen);
    }
    group->floor = bounds.lo;
    group->ceiling = bounds.hi;
}

qy_status qy_bound_groups(qy_plan *plan, qy_arena *scratch, qy_error *err) {
    qy_range *possible, *relevant;
    QY_NEW(possible, scratch, plan->graph->values.count, err);
    QY_NEW(relevant, scratch, plan->graph->values.count, err);
    find_possible(plan->graph, possible);
    find_relevant(plan, relevant);
    for (int i = 0; i < plan->groups.count; i++)
        bound_group(&plan->groups.at[i], possible, relevant);
    return QY_OK;
}
