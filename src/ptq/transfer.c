// Parameters are matched by the hashes of their untrained numbers, and tensors by signature.
#include "ptq/transfer.h"

#include <string.h>

typedef struct {
    qy_transfer_source *source;
    qy_arena *arena;
    qy_error *err;
    qy_fit *fit;
    qy_signature *signatures;
    QY_LIST(qy_choice) choices;
} receiver;

static void destroy_fit(void *r) { qy_fit_destroy(((receiver *)r)->fit); }

// Planning.

static qy_status plan(receiver *r, const qy_job *job) {
    qy_fit_destroy(r->fit);
    QY_TRY(qy_fit_create(job, &r->fit, r->err));
    return qy_sign_tensors(r->fit, r->arena, &r->signatures, r->err);
}

static const qy_unit *counterpart_of(const receiver *r, const qy_node *node) {
    const qy_plan *plan = r->source->fit->plan;
    for (int i = 0; i < plan->units.count; i++) {
        const qy_node *main = plan->units.at[i].nodes[0];
        if (main->op == node->op && plan->units.at[i].widths.activations &&
            r->source->signatures[main->out[0]->id].hash == r->signatures[node->out[0]->id].hash)
            return &plan->units.at[i];
    }
    return NULL;
}

static qy_sides smoothing_of(const qy_job *job, const qy_node *node) {
    qy_sides sides = QY_NEITHER_SIDE;
    for (int i = 0; qy_is_layer(node) && i < job->n_choices; i++)
        if (strcmp(job->choices[i].node, node->name) == 0) sides = job->choices[i].smooth;
    return sides;
}

// A search or a recipe may have chosen widths and smoothers by the names of the source's nodes.
static qy_status match_choices(receiver *r, qy_job *job) {
    const qy_plan *plan = r->fit->plan;
    for (const qy_unit *unit = plan->units.at; unit != QY_END(plan->units); unit++) {
        const qy_node *main = unit->nodes[0];
        const bool is_own = unit->widths.activations && main->op != &qy_op_requantize;
        const qy_unit *theirs = is_own ? counterpart_of(r, main) : NULL;
        if (!theirs) continue;
        const qy_sides sides = smoothing_of(&r->source->fit->job, theirs->nodes[0]);
        if (theirs->widths.weights == unit->widths.weights && sides == smoothing_of(job, main) &&
            theirs->widths.activations == unit->widths.activations)
            continue;
        for (int i = 0; i < unit->n_nodes; i++) {
            const char *name = qy_strdup(r->arena, unit->nodes[i]->name);
            if (!name) return qy_no_memory(r->err);
            QY_PUSH(r->choices, r->arena, r->err,
                    (qy_choice){name, theirs->widths, sides, unit->nodes[i]->op});
        }
    }
    job->choices = r->choices.at;
    job->n_choices = r->choices.count;
    return QY_OK;
}

static bool is_cache_port(const qy_signature *signatures, const qy_port *port) {
    return port->value->dtype == QY_F32 && signatures[port->value->id].learned;
}

static const qy_group *group_of(const qy_plan *plan, const qy_value *value) {
    const int index = plan->group_of[value->id];
    return index < 0 ? NULL : &plan->groups.at[index];
}

// Joins each cache's output to its input, where the plan has left them apart.
static qy_status match_ends(const receiver *r, qy_job *job) {
    const qy_graph *graph = r->fit->graph;
    QY_LIST(qy_feedback) pairs = {0};
    bool apart = false;
    for (int input = 0; input < graph->inputs.count; input++) {
        const qy_value *x = graph->inputs.at[input].value;
        if (!is_cache_port(r->signatures, &graph->inputs.at[input])) continue;
        for (int output = 0; output < graph->outputs.count; output++) {
            const qy_value *y = graph->outputs.at[output].value;
            if (r->signatures[x->id].hash != r->signatures[y->id].hash) continue;
            apart |= group_of(r->fit->plan, x) != group_of(r->fit->plan, y);
            QY_PUSH(pairs, r->arena, r->err, (qy_feedback){output, input});
        }
    }
    if (!apart) return QY_OK;
    job->feedback = pairs.at;
    job->n_feedback = pairs.count;
    return QY_OK;
}

// Each plan shows more counterparts: smoothers change the signatures after them.
static qy_status plan_alike(receiver *r, const qy_graph *model) {
    enum { MOST_PLANS = 4 };
    qy_job job = r->source->fit->job;
    job.model = model;
    job.is_further_graph = true;
    job.heads = r->source->fit->heads;
    job.feed = NULL;
    job.labels = NULL;
    job.n_choices = job.n_feedback = 0;
    for (int round = 0, known = -1; round < MOST_PLANS && job.n_choices + job.n_feedback > known;
         round++) {
        known = job.n_choices + job.n_feedback;
        QY_TRY(plan(r, &job));
        QY_TRY(match_choices(r, &job));
        QY_TRY(match_ends(r, &job));
    }
    return QY_OK;
}

// Parameters.

static bool is_transferred(const qy_span *span) {
    return strcmp(span->kind, "param") == 0 || strcmp(span->kind, "amax") == 0;
}

static bool is_zero(const qy_span *span) {
    const uint8_t *bytes = span->data;
    return span->size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, span->size - 1) == 0);
}

// Not a bias that fitting added, nor a constant that differs with the export, such as positions.
static bool needs_counterpart(const receiver *r, const qy_span *span) {
    const qy_plan *plan = r->fit->plan;
    for (int i = 0; i < plan->factors.count; i++)
        if (plan->factors.at[i]->data == span->data)
            return qy_is_source_parameter(&r->fit->keys, plan->factors.at[i]);
    return strcmp(span->kind, "param") != 0 || !is_zero(span);
}

// Equal arrays, such as the gains of fresh norms, are taken in their order.
static qy_status copy_parameters(const receiver *r) {
    const qy_store *from = &r->source->fit->fitted, *to = &r->fit->fitted;
    bool *taken;
    QY_NEW(taken, r->arena, from->spans.count, r->err);
    for (const qy_span *span = to->spans.at; span != QY_END(to->spans); span++) {
        if (!is_transferred(span)) continue;
        const qy_span *found = NULL;
        for (int i = 0; i < from->spans.count && !found; i++) {
            const qy_span *other = &from->spans.at[i];
            if (taken[i] || other->label.origin != span->label.origin ||
                other->size != span->size || strcmp(other->kind, span->kind) != 0)
                continue;
            taken[i] = true;
            found = other;
        }
        if (found) memcpy(span->data, found->data, span->size);
        if (found && span->size >> 20) qy_graph_page_out(r->fit->graph);
        if (found && span->size >> 20) qy_graph_page_out(r->source->fit->graph);
        if (found || !needs_counterpart(r, span)) continue;
        return qy_fail(r->err, QY_INVALID_MODEL,
                       "the fitted model has no weight like '%s'; export both from the same "
                       "checkpoint, with the same exporter",
                       span->label.name);
    }
    return QY_OK;
}

// No inner tensor may pass for the float model's once some were equalized.
static void flag_equalized(const receiver *r) {
    const qy_fit *source = r->source->fit;
    if (!memchr(source->rescaled, true, (size_t)source->graph->values.count)) return;
    for (int i = 0; i < r->fit->graph->values.count; i++) {
        const qy_value *value = r->fit->graph->values.at[i];
        r->fit->rescaled[i] = value->producer && value->n_ports == 0;
    }
}

// Ranges.

// Widens `range` to those of the source's tensors with this signature, at this width or, with 0,
// at any.
static void cover(const receiver *r, uint64_t signature, int bits, qy_range *range) {
    const qy_plan *plan = r->source->fit->plan;
    for (int i = 0; i < plan->graph->values.count; i++) {
        if (r->source->signatures[i].hash != signature || plan->group_of[i] < 0) continue;
        const qy_group *group = &plan->groups.at[plan->group_of[i]];
        if (bits && group->format.bits != bits) continue;
        *range = (qy_range){fminf(range->lo, group->lo), fmaxf(range->hi, group->hi)};
    }
}

static qy_status copy_range(const receiver *r, qy_group *group) {
    qy_range range = {INFINITY, -INFINITY};
    for (int pass = 0; pass < 2 && range.lo > range.hi; pass++)
        for (int i = 0; i < group->n_members; i++)
            if (group->members[i]->source == QY_SAMPLED)
                cover(r, r->signatures[group->members[i]->id].hash, pass ? 0 : group->format.bits,
                      &range);
    if (range.lo > range.hi) range = (qy_range){group->floor, group->ceiling};
    if (!isfinite(range.lo) || !isfinite(range.hi))
        return qy_fail(r->err, QY_INVALID_MODEL,
                       "the fitted model has no tensor like '%s', so it has no range; fit an "
                       "export that computes it too, with the same inputs and attention",
                       group->members[0]->name);
    qy_group_set_range(group, range.lo, range.hi);
    return QY_OK;
}

// The first graph to show a cache sets its grid. `fit` is NULL for the source, which stays as is.
static qy_status settle_port(qy_transfer_source *s, qy_fit *fit, const qy_port *port,
                             uint64_t signature, bool is_input, qy_error *err) {
    const qy_plan *plan = fit ? fit->plan : s->fit->plan;
    const qy_group *group = group_of(plan, port->value);
    const qy_format format = group ? group->format : (qy_format){0};
    const char *name = qy_strdup(s->arena, port->name);
    if (!name) return qy_no_memory(err);
    int index = 0;
    while (index < s->ports.count && s->ports.at[index].signature != signature) index++;
    if (index == s->ports.count)
        QY_PUSH(s->ports, s->arena, err,
                (qy_cache_port){signature, name, format, group ? group->qparams : (qy_qparams){0}});
    qy_cache_port *first = &s->ports.at[index];
    first->is_read |= is_input;
    if (!qy_format_equal(&first->format, &format))
        first->misfit = name;
    else if (fit && group)
        qy_group_fix_qparams(&fit->plan->groups.at[group - plan->groups.at], first->qparams);
    if (!fit || !first->is_read || !first->misfit) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED,
                   "'%s' and '%s' hold the same cache in different formats; give --cache-bits",
                   first->misfit, first->name);
}

static qy_status settle_ports(qy_transfer_source *s, qy_fit *fit, const qy_signature *signatures,
                              qy_error *err) {
    const qy_graph *graph = fit ? fit->graph : s->fit->graph;
    for (int i = 0; i < graph->inputs.count + graph->outputs.count; i++) {
        const int output = i - graph->inputs.count;
        const qy_port *port = output < 0 ? &graph->inputs.at[i] : &graph->outputs.at[output];
        if (is_cache_port(signatures, port))
            QY_TRY(settle_port(s, fit, port, signatures[port->value->id].hash, output < 0, err));
    }
    return QY_OK;
}

qy_status qy_transfer_open(const qy_fit *fit, qy_arena *arena, qy_transfer_source *out,
                           qy_error *err) {
    qy_signature *signatures;
    QY_TRY(qy_sign_tensors(fit, arena, &signatures, err));
    *out = (qy_transfer_source){fit, arena, signatures};
    return settle_ports(out, NULL, signatures, err);
}

qy_status qy_transfer_fit(qy_transfer_source *source, const qy_graph *model, qy_arena *home,
                          qy_fit **out, qy_error *err) {
    receiver *r;
    QY_NEW(r, home, 1, err);
    *r = (receiver){source, home, err};
    QY_TRY(qy_arena_defer(home, destroy_fit, r, err));
    QY_TRY(plan_alike(r, model));
    QY_TRY(copy_parameters(r));
    qy_plan_follow_factors(r->fit->plan);
    flag_equalized(r);
    qy_plan *planned = r->fit->plan;
    for (int i = 0; i < planned->groups.count; i++)
        if (!planned->groups.at[i].fixed) QY_TRY(copy_range(r, &planned->groups.at[i]));
    *out = r->fit;
    return settle_ports(source, r->fit, r->signatures, err);
}
