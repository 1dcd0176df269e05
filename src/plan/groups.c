// Gives every tensor that crosses between integer units a member, joins the members that must share
// a grid, and puts a requantize wherever a reader cannot take a tensor as it is.
//
// 1. Units are visited in order, and a requantize goes just before its first reader.
// 2. Ids are those of the graph as it came. New values are known only through their members.
// 3. A float node neither reads nor writes a grid.
#include "plan/draft.h"
#include "plan/kinds.h"
#include "plan/requantize.h"

// What stands for a value of the graph as it came.
typedef struct {
    qy_member *own;      // NULL if it is float
    qy_member *variants; // requantized copies that any reader may take
    qy_value *floats;    // its dequantized copy
    int readers;
} source;

typedef struct {
    qy_draft_plan *draft;
    qy_error *err;
    source *sources;
    qy_member **operands; // of the unit at hand
} joiner;

// Sets.

qy_member *qy_member_root(qy_member *member) {
    while (member->parent != member) {
        member->parent = member->parent->parent;
        member = member->parent;
    }
    return member;
}

static qy_status add_member(joiner *j, qy_value *value, qy_format format, qy_member **out) {
    qy_member *member;
    QY_NEW(member, j->draft->scratch, 1, j->err);
    *member = (qy_member){.parent = member, .value = value, .format = format};
    member->kind = value->data ? QY_OF_CONSTANTS : QY_OBSERVED;
    member->readers = value->id < 0 ? 1 : j->sources[value->id].readers;
    QY_PUSH(j->draft->members, j->draft->scratch, j->err, member);
    *out = member;
    return QY_OK;
}

static bool is_free(qy_member *member) { return qy_member_root(member)->kind <= QY_OF_CONSTANTS; }

// The joined set has the range that `into` has or, if both are free, an observed one.
static void join(qy_member *member, qy_member *into) {
    qy_member *from = qy_member_root(member), *root = qy_member_root(into);
    if (from == root) return;
    if (root->kind == QY_OF_CONSTANTS) root->kind = from->kind;
    if (from->format.symmetric && root->kind == QY_OBSERVED) root->format = from->format;
    root->format.min_scale = QY_MAX(root->format.min_scale, from->format.min_scale);
    if (!root->calibrator) root->calibrator = from->calibrator;
    root->readers += from->readers;
    from->parent = root;
}

static bool same_fixed_grid(qy_member *a, qy_member *b) {
    a = qy_member_root(a);
    b = qy_member_root(b);
    return a == b ||
           (a->kind == QY_FIXED && b->kind == QY_FIXED && qy_format_equal(&a->format, &b->format) &&
            a->step.scale == b->step.scale && a->step.zero == b->step.zero);
}

// A free set turns symmetric for a reader that needs it, which costs less than a requantize.
static bool make_serve(qy_member *member, const qy_format *wanted) {
    qy_member *root = qy_member_root(member);
    if (qy_format_serves(&root->format, wanted)) return true;
    if (!qy_format_serves(wanted, &root->format) || !is_free(root)) return false;
    root->format = *wanted;
    return true;
}

// Requantizing.

static qy_status requantized(joiner *j, qy_value *value, qy_node *before, qy_format format,
                             qy_member **out) {
    qy_value *copy;
    QY_TRY(qy_add_requantize(j->draft->graph, value, before, &copy, j->err));
    return add_member(j, copy, format, out);
}

static qy_status as_floats(joiner *j, qy_value *value, qy_node *reader, qy_value **out) {
    source *s = &j->sources[value->id];
    if (s->own && !s->floats)
        QY_TRY(qy_add_requantize(j->draft->graph, value, reader, &s->floats, j->err));
    *out = s->own ? s->floats : value;
    return QY_OK;
}

static qy_status own_copy_of_constant(joiner *j, const qy_value *constant, qy_format format,
                                      qy_member **out) {
    qy_builder b = qy_builder_make(j->draft->graph, j->err);
    qy_value *copy = qy_constant(&b, QY_F32, constant->shape, constant->data);
    QY_TRY(b.status);
    copy->name = constant->name;
    return add_member(j, copy, format, out);
}

static qy_status as_integers(joiner *j, qy_value *value, qy_node *reader, qy_format format,
                             qy_member **out) {
    if (qy_is_constant(value)) return own_copy_of_constant(j, value, format, out);
    source *s = &j->sources[value->id];
    *out = s->own;
    if (s->own && make_serve(s->own, &format)) return QY_OK;
    for (*out = s->variants; *out; *out = (*out)->next_variant)
        if (make_serve(*out, &format)) return QY_OK;
    QY_TRY(requantized(j, value, reader, format, out));
    (*out)->readers = s->readers;
    (*out)->next_variant = s->variants;
    s->variants = *out;
    return QY_OK;
}

// Sharing.

static int count_operands(const joiner *j, const qy_node *node) {
    int count = 0;
    for (int i = 0; i < node->n_in; i++) count += j->operands[i] != NULL;
    return count;
}

static bool picks_from_constants(const joiner *j, const qy_node *node) {
    for (int i = 0; i < node->n_in; i++)
        if (j->operands[i] && qy_member_root(j->operands[i])->kind != QY_OF_CONSTANTS) return false;
    return qy_picks(node);
}

// The operand whose fixed grid all operands have and the output fits, or NULL.
static qy_member *common_fixed_grid(const joiner *j, const qy_node *node) {
    if (!qy_stays_within(node) || qy_padding_value(node) != 0) return NULL;
    qy_member *first = NULL;
    for (int i = 0; i < node->n_in; i++) {
        if (!j->operands[i]) continue;
        if (!first) first = j->operands[i];
        if (is_free(j->operands[i]) || !same_fixed_grid(first, j->operands[i])) return NULL;
    }
    return first;
}

static qy_status share_with(joiner *j, qy_node *node, int operand, qy_member *output) {
    qy_member *member = j->operands[operand];
    const bool joins = qy_is_constant(member->value) || (is_free(member) && is_free(output)) ||
                       same_fixed_grid(member, output);
    if (!joins) {
        QY_TRY(requantized(j, member->value, node, qy_member_root(output)->format, &member));
        qy_set_operand(node, operand, member->value);
    }
    join(member, output);
    qy_member *root = qy_member_root(output);
    if (qy_value_count(member->value) <= qy_value_count(node->out[0])) root->readers--;
    return QY_OK;
}

// An operand that nothing else reads is rounded to the output's grid in the end anyway, and
// rounding it once is better than twice. So is not rounding at all where elements only move.
static bool is_lossless(const qy_node *node, qy_member *member, qy_member *output, int n_operands) {
    if (qy_is_constant(member->value)) return true;
    if (!is_free(member) || !is_free(output)) return false;
    const bool moves = n_operands == 1 && qy_stays_within(node);
    return moves || qy_member_root(member)->readers == 1;
}

static qy_status share(joiner *j, qy_node *node, qy_sharing sharing, qy_member *output) {
    qy_member *fixed = is_free(output) ? common_fixed_grid(j, node) : NULL;
    if (fixed) join(output, fixed);
    if (is_free(output) && picks_from_constants(j, node))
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

static qy_status fix_as_told(joiner *j, qy_member *member, const qy_settings *settings) {
    qy_member *root = qy_member_root(member);
    if (settings->calibrator) root->calibrator = settings->calibrator;
    const qy_range range = settings->range;
    if (range.lo < range.hi && root->kind != QY_FIXED) {
        root->kind = QY_FIXED;
        root->step = qy_step_for_range(&root->format, range.lo, range.hi);
    }
    if (settings->step.scale == 0) return QY_OK;
    if (settings->step.zero < root->format.lo || settings->step.zero > root->format.hi)
        return qy_fail(j->err, QY_INVALID_ARGUMENT,
                       "a rule fixes the zero point at %d, outside the codes %d..%d",
                       settings->step.zero, root->format.lo, root->format.hi);
    root->kind = QY_FIXED;
    root->step = settings->step;
    if (range.lo == range.hi) return QY_OK;
    return qy_warn(j->draft->request->warnings, j->err,
                   "the target fixes the grid of '%s', so the recipe's range is not used there",
                   member->value->name);
}

static void follow_scores(joiner *j, const qy_node_draft *d, qy_member *output) {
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
    const bool shares = d->settings.share != QY_SHARE_NEVER;
    if (shares || !qy_is_constant(j->operands[masking->mask]->value)) return;
    mask->kind = QY_FOLLOWING;
    mask->leader = output->leader;
    mask->lead = (qy_lead){output->lead.below + before.above, masking->kept.hi, .is_mask = true};
}

static qy_status grid_output(joiner *j, qy_node *head, qy_value *value, qy_member **out) {
    const qy_node_draft *nodes = j->draft->nodes, *main = &nodes[head->id];
    QY_TRY(add_member(j, value, qy_activation_format(&main->settings, -1), out));
    j->sources[value->id].own = *out;
    if (value->producer != head) QY_TRY(fix_as_told(j, *out, &nodes[value->producer->id].settings));
    QY_TRY(fix_as_told(j, *out, &main->settings));
    if (main->masking.margin > 0 && is_free(*out)) follow_scores(j, main, *out);
    return QY_OK;
}

// Units.

static qy_status read_operands(joiner *j, qy_node *node) {
    const qy_node_draft *d = &j->draft->nodes[node->id];
    const bool shares = d->settings.share != QY_SHARE_NEVER;
    for (int i = 0; i < node->n_in; i++) {
        qy_value *value = node->in[i];
        j->operands[i] = NULL;
        if (!value || !qy_reads_elements(&node->uses[i])) continue;
        if (d->integer && d->head == node && qy_takes_activation(node, i)) {
            const qy_format format = qy_activation_format(&d->settings, shares ? -1 : i);
            QY_TRY(as_integers(j, value, node, format, &j->operands[i]));
            value = j->operands[i]->value;
        } else {
            QY_TRY(as_floats(j, value, node, &value));
        }
        qy_set_operand(node, i, value);
    }
    return QY_OK;
}

static qy_status visit(joiner *j, qy_node *node) {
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
        if (first && sharing != QY_SHARE_NEVER) join(output, first);
        if (!first) first = output;
    }
    return first && sharing != QY_SHARE_NEVER ? share(j, node, sharing, first) : QY_OK;
}

// Ports.

// The settings of an input's widest reader, or NULL if any reader wants it in float.
static const qy_settings *widest_reader(const joiner *j, const qy_value *value) {
    const qy_settings *widest = NULL;
    for (const qy_use *use = value->uses; use; use = use->next) {
        if (!qy_reads_elements(use)) continue;
        const qy_node_draft *d = &j->draft->nodes[use->node->id];
        if (!d->integer || !qy_takes_activation(use->node, use->operand)) return NULL;
        if (!widest || d->settings.widths.activations > widest->widths.activations)
            widest = &d->settings;
    }
    return widest;
}

static qy_format port_format(const joiner *j, const qy_settings *port) {
    const qy_settings settings = qy_settings_at(j->draft->request->rules, NULL, port->widths);
    return qy_activation_format(&settings, -1);
}

static bool has_range(const qy_settings *settings) {
    return settings->range.lo < settings->range.hi;
}

static qy_status grid_input(joiner *j, const qy_port *port) {
    const qy_settings told = qy_settings_for_port(j->draft->request->rules, port, true);
    const qy_settings *reader = widest_reader(j, port->value);
    const bool asked = told.widths_chosen || has_range(&told);
    if (port->value->dtype != QY_F32 || told.keep_float || !(reader || asked)) return QY_OK;
    const qy_format format =
        reader && !told.widths_chosen ? qy_activation_format(reader, -1) : port_format(j, &told);
    qy_member **own = &j->sources[port->value->id].own;
    QY_TRY(add_member(j, port->value, format, own));
    return fix_as_told(j, *own, &told);
}

static void show(qy_port *port, qy_value *value) {
    port->value->n_ports--;
    port->value = value;
    value->n_ports++;
}

// Sets `member` to that of the port's value, or NULL.
static qy_status grid_result(joiner *j, qy_port *port, qy_member **member) {
    qy_value *value = port->value;
    *member = j->sources[value->id].own;
    if (value->dtype != QY_F32 || qy_is_constant(value)) return QY_OK;
    const qy_settings told = qy_settings_for_port(j->draft->request->rules, port, false);
    if (told.keep_float) {
        *member = NULL;
        QY_TRY(as_floats(j, value, NULL, &value));
        show(port, value);
        return QY_OK;
    }
    if (!*member && !told.widths_chosen && !has_range(&told)) return QY_OK;
    const qy_member *root = *member ? qy_member_root(*member) : NULL;
    const qy_format format = root && !told.widths_chosen ? root->format : port_format(j, &told);
    const bool fits = root && qy_format_serves(&root->format, &format) &&
                      (!has_range(&told) || (root->kind == QY_OBSERVED && root->readers == 1));
    if (!fits) {
        QY_TRY(requantized(j, value, NULL, format, member));
        show(port, (*member)->value);
    }
    return fix_as_told(j, *member, &told);
}

static qy_status feed_back(joiner *j, const qy_feedback *feedback, qy_member **results) {
    qy_graph *graph = j->draft->graph;
    qy_member *input = j->sources[graph->inputs.at[feedback->input].value->id].own;
    qy_member **output = &results[feedback->output];
    qy_port *port = &graph->outputs.at[feedback->output];
    if (!input || port->value->dtype != QY_F32 || qy_is_constant(port->value)) return QY_OK;
    const qy_format format = qy_member_root(input)->format;
    const bool joins =
        *output && ((is_free(*output) && is_free(input) && make_serve(*output, &format)) ||
                    same_fixed_grid(*output, input));
    if (!joins) {
        QY_TRY(requantized(j, port->value, NULL, format, output));
        show(port, (*output)->value);
    }
    join(*output, input);
    return QY_OK;
}

static qy_status grid_results(joiner *j) {
    qy_graph *graph = j->draft->graph;
    const qy_plan_request *request = j->draft->request;
    qy_member **results;
    QY_NEW(results, j->draft->scratch, graph->outputs.count, j->err);
    for (int i = 0; i < graph->outputs.count; i++)
        QY_TRY(grid_result(j, &graph->outputs.at[i], &results[i]));
    for (int i = 0; i < request->n_feedback; i++)
        QY_TRY(feed_back(j, &request->feedback[i], results));
    return QY_OK;
}

static qy_status prepare(joiner *j) {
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
    joiner j = {.draft = draft, .err = draft->err};
    const qy_graph *graph = draft->graph;
    QY_TRY(prepare(&j));
    for (int i = 0; i < graph->inputs.count; i++) QY_TRY(grid_input(&j, &graph->inputs.at[i]));
    for (int i = 0; i < graph->nodes.count; i++)
        QY_TRY(qy_error_at_node(j.err, visit(&j, graph->nodes.at[i]), graph->nodes.at[i]));
    return grid_results(&j);
}
