// The grids of the model's inputs and outputs: those that the nodes beside them have, unless a
// recipe or a state that is fed back asks for others.
#include "plan/kinds.h"
#include "plan/members.h"

static int outer_bits(const qy_node_draft *d) {
    return d->outer_bits ? d->outer_bits : d->settings.widths.activations;
}

// The format of the node's tensors at a port, which is never the wider one inside a norm.
static qy_format outer_format(const qy_joiner *j, const qy_node_draft *d) {
    if (!d->outer_bits) return qy_activation_format(&d->settings, -1);
    const qy_widths widths = {d->settings.widths.weights, d->outer_bits};
    const qy_settings settings = qy_settings_at(j->draft->request->rules, d->head, widths);
    return qy_activation_format(&settings, -1);
}

// An input's widest reader, or NULL if any reader wants it in float.
static const qy_node_draft *widest_reader(const qy_joiner *j, const qy_value *value) {
    const qy_node_draft *widest = NULL;
    for (const qy_use *use = value->uses; use; use = use->next) {
        if (!qy_reads_elements(use)) continue;
        const qy_node_draft *d = &j->draft->nodes[use->node->id];
        if (!d->integer || !qy_takes_activation(use->node, use->operand)) return NULL;
        if (!widest || outer_bits(d) > outer_bits(widest)) widest = d;
    }
    return widest;
}

static qy_format port_format(const qy_joiner *j, const qy_settings *port) {
    const qy_settings settings = qy_settings_at(j->draft->request->rules, NULL, port->widths);
    return qy_activation_format(&settings, -1);
}

static bool has_range(const qy_settings *settings) {
    return settings->range.lo < settings->range.hi;
}

static qy_status grid_input(qy_joiner *j, const qy_port *port) {
    const qy_settings told = qy_settings_for_port(j->draft->request->rules, port, true);
    const qy_node_draft *reader = widest_reader(j, port->value);
    const bool asked = told.widths_chosen || has_range(&told);
    if (port->value->dtype != QY_F32 || told.keep_float || !(reader || asked)) return QY_OK;
    const qy_format format =
        reader && !told.widths_chosen ? outer_format(j, reader) : port_format(j, &told);
    qy_member **own = &j->sources[port->value->id].own;
    QY_TRY(qy_member_add(j, port->value, format, own));
    return qy_member_fix(j, *own, &told);
}

qy_status qy_grid_inputs(qy_joiner *j) {
    const qy_graph *graph = j->draft->graph;
    for (int i = 0; i < graph->inputs.count; i++) QY_TRY(grid_input(j, &graph->inputs.at[i]));
    return QY_OK;
}

static void show(qy_port *port, qy_value *value) {
    port->value->n_ports--;
    port->value = value;
    value->n_ports++;
}

// Sets `member` to that of the port's value, or NULL.
static qy_status grid_result(qy_joiner *j, qy_port *port, qy_member **member) {
    qy_value *value = port->value;
    *member = j->sources[value->id].own;
    if (value->dtype != QY_F32 || qy_is_constant(value)) return QY_OK;
    qy_settings told = qy_settings_for_port(j->draft->request->rules, port, false);
    if (j->draft->cache_outputs[port - j->draft->graph->outputs.at]) {
        told.widths.activations = j->draft->request->cache_bits;
        told.widths_chosen = true;
    }
    if (told.keep_float) {
        *member = NULL;
        QY_TRY(qy_as_floats(j, value, NULL, &value));
        show(port, value);
        return QY_OK;
    }
    if (!*member && !told.widths_chosen && !has_range(&told)) return QY_OK;
    const qy_member *root = *member ? qy_member_root(*member) : NULL;
    const qy_node_draft *maker = value->producer ? &j->draft->nodes[value->producer->id] : NULL;
    qy_format format = root && !told.widths_chosen ? root->format : port_format(j, &told);
    if (maker && maker->outer_bits && !told.widths_chosen) format = outer_format(j, maker);
    const bool fits = root && qy_format_serves(&root->format, &format) &&
                      (!has_range(&told) || (root->kind == QY_OBSERVED && root->readers == 1));
    if (!fits) {
        QY_TRY(qy_member_requantized(j, value, NULL, format, member));
        show(port, (*member)->value);
    }
    return qy_member_fix(j, *member, &told);
}

static qy_status feed_back(qy_joiner *j, const qy_feedback *feedback, qy_member **results) {
    qy_graph *graph = j->draft->graph;
    qy_member *input = j->sources[graph->inputs.at[feedback->input].value->id].own;
    qy_member **output = &results[feedback->output];
    qy_port *port = &graph->outputs.at[feedback->output];
    if (!input || port->value->dtype != QY_F32 || qy_is_constant(port->value)) return QY_OK;
    const qy_format format = qy_member_root(input)->format;
    const bool joins = *output && ((qy_member_is_free(*output) && qy_member_is_free(input) &&
                                    qy_member_serve(*output, &format)) ||
                                   qy_same_fixed_grid(*output, input));
    if (!joins) {
        QY_TRY(qy_member_requantized(j, port->value, NULL, format, output));
        show(port, (*output)->value);
    }
    qy_member_join(*output, input);
    return QY_OK;
}

qy_status qy_grid_outputs(qy_joiner *j) {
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
