// Spots a concat in which one input is so much narrower than another that it is left few codes, as
// class scores are beside box coordinates.
#include <math.h>
#include <string.h>

#include "ops/ops.h"
#include "plan/kinds.h"
#include "plan/plan.h"

enum { FEWEST_CODES = 12, LEAST_RATIO = 16 };

// The width of the range that was observed, with 0 in it. Copies are not observed, so they take
// their sources'.
static void measure_spans(const qy_graph *graph, const qy_range *extremes, float *spans) {
    for (int i = 0; i < graph->values.count; i++)
        spans[i] = fmaxf(extremes[i].hi, 0) - fminf(extremes[i].lo, 0);
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (!qy_picks(node) || spans[node->out[0]->id] > 0) continue;
        float span = 0;
        for (int i = 0; i < node->n_in; i++)
            if (qy_takes_activation(node, i)) span = fmaxf(span, spans[node->in[i]->id]);
        for (int i = 0; i < node->n_out; i++) spans[node->out[i]->id] = span;
    }
}

// The name that the user knows a value by. It skips requantize nodes, and the copies and transposes
// that a rewrite added under the concat's own name.
static const char *source_name(const qy_value *value, const qy_node *concat) {
    while (value->producer && value->producer->n_in == 1 &&
           (value->producer->op == &qy_op_requantize || strcmp(value->name, concat->name) == 0))
        value = value->producer->in[0];
    return value->name;
}

static qy_status check_concat(const qy_node *concat, const qy_group *group, const float *spans,
                              qy_warnings *warnings, qy_error *err) {
    const qy_value *narrow = NULL, *wide = concat->in[0];
    for (int i = 0; i < concat->n_in; i++) {
        const qy_value *value = concat->in[i];
        const float span = spans[value->id];
        if (span > spans[wide->id]) wide = value;
        if (span > 0 && (!narrow || span < spans[narrow->id])) narrow = value;
    }
    if (!narrow) return QY_OK;
    const float codes = spans[narrow->id] / group->qparams.scale;
    if (codes >= FEWEST_CODES || spans[narrow->id] * LEAST_RATIO > spans[wide->id]) return QY_OK;
    return qy_warn(
        warnings, err,
        "concat '%s': '%s' spans %.3g beside '%s', which spans %.3g, and is left %.0f of "
        "the codes; try --split-outputs, or --widen auto where the target has 16 bits, end the "
        "model before it with --outputs, or give it 'float: true' in a recipe",
        concat->name, source_name(narrow, concat), spans[narrow->id], source_name(wide, concat),
        spans[wide->id], floorf(codes) + 1);
}

static qy_status check_all(const qy_plan *plan, const qy_range *extremes, qy_arena *scratch,
                           qy_warnings *warnings, qy_error *err) {
    float *spans;
    QY_NEW(spans, scratch, plan->graph->values.count, err);
    measure_spans(plan->graph, extremes, spans);
    for (const qy_node *node = plan->graph->first; node; node = node->next) {
        const int group = plan->group_of[node->out[0]->id];
        if (node->op == &qy_op_concat && group >= 0)
            QY_TRY(check_concat(node, &plan->groups.at[group], spans, warnings, err));
    }
    return QY_OK;
}

qy_status qy_check_concat_ranges(const qy_plan *plan, const qy_range *extremes,
                                 qy_warnings *warnings, qy_error *err) {
    qy_arena scratch = qy_arena_make(plan->graph->arena.allocator);
    const qy_status status = check_all(plan, extremes, &scratch, warnings, err);
    qy_arena_destroy(&scratch);
    return status;
}
