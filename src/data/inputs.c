// Gives each input of a graph its array: by name, else by position, else by shape.
#include <string.h>

#include "base/nearest.h"
#include "data/match.h"

typedef struct {
    const qy_data *data;
    const qy_graph *graph;
    const bool *optional;
    bool open;
    const char *batch; // the symbol of the batch axis, once an input has shown it
    qy_match *matches;
} pairing;

static bool is_optional(const pairing *p, int input) {
    return p->graph->inputs.at[input].variable || (p->optional && p->optional[input]);
}

static qy_shape wanted_shape(const pairing *p, int input) {
    const qy_port *port = &p->graph->inputs.at[input];
    if (!p->open) return port->value->shape;
    qy_shape shape = port->shape;
    if (!p->batch || (port->symbols[0] && strcmp(port->symbols[0], p->batch) == 0)) return shape;
    // A recurrent state keeps its batch on an inner axis.
    for (int axis = 1; axis < shape.rank; axis++)
        if (port->symbols[axis] && strcmp(port->symbols[axis], p->batch) == 0) shape.dim[axis] = 1;
    return shape;
}

static bool fits(const pairing *p, const qy_series *series, int input, qy_match *out) {
    const qy_shape wanted = wanted_shape(p, input);
    return qy_match_series(series, &wanted, p->graph->inputs.at[input].dtype, out);
}

static bool is_taken(const pairing *p, const qy_series *series) {
    for (int i = 0; i < p->graph->inputs.count; i++)
        if (p->matches[i].series == series) return true;
    return false;
}

// In the order of all inputs if there are arrays enough, and else of those that need one.
static void pair_by_position(pairing *p) {
    const int n_inputs = p->graph->inputs.count, n_series = p->data->series.count;
    if (n_series > n_inputs) return;
    for (int i = 0, next = 0; i < n_inputs && next < n_series; i++)
        if (n_series == n_inputs || (p->open && !p->graph->inputs.at[i].variable) ||
            !is_optional(p, i))
            p->matches[i].series = &p->data->series.at[next++];
}

// The one free array that fits the input, if it fits no other free input.
static const qy_series *sole_fit(const pairing *p, int input) {
    const qy_series *found = NULL;
    qy_match ignored;
    for (int s = 0; s < p->data->series.count; s++) {
        const qy_series *series = &p->data->series.at[s];
        if (!fits(p, series, input, &ignored) || is_taken(p, series)) continue;
        if (found) return NULL;
        found = series;
    }
    for (int i = 0; found && i < p->graph->inputs.count; i++)
        if (i != input && !p->matches[i].series && fits(p, found, i, &ignored)) return NULL;
    return found;
}

static qy_status pair_by_shape(pairing *p, qy_warnings *warnings, qy_error *err) {
    for (int i = 0; i < p->graph->inputs.count; i++) {
        if (p->matches[i].series || is_optional(p, i)) continue;
        const qy_series *series = p->matches[i].series = sole_fit(p, i);
        if (series && series->name && p->data->series.count > 1)
            QY_TRY(qy_warn(warnings, err, "%s: array '%s' is taken for input '%s', which it fits",
                           p->data->name, series->name, p->graph->inputs.at[i].name));
    }
    return QY_OK;
}

static qy_status refuse_absent(const pairing *p, const qy_port *port, qy_error *err) {
    qy_nearest nearest = {.typed = port->name};
    for (int s = 0; s < p->data->series.count; s++) {
        const qy_series *series = &p->data->series.at[s];
        if (series->name && !is_taken(p, series)) qy_nearest_offer(&nearest, series->name);
    }
    const qy_shape_string shape = qy_shape_text(&port->shape);
    if (nearest.best)
        return qy_fail(err, QY_INVALID_DATA,
                       "has no array named after input '%s' %s; the nearest is '%s'", port->name,
                       shape.text, nearest.best);
    if (p->data->notes.lines.count > 0)
        return qy_fail(err, QY_INVALID_DATA, "has nothing for input '%s' %s (%s)", port->name,
                       shape.text, p->data->notes.lines.at[0]);
    return qy_fail(err, QY_INVALID_DATA,
                   "has nothing for input '%s' %s; give an .npz file with an array named after "
                   "each input, or name the output that feeds a state with --state OUT=IN",
                   port->name, shape.text);
}

static qy_status refuse_misfit(const pairing *p, const qy_series *series, int input,
                               qy_error *err) {
    const char *mend = "samples lie along the first axis, with channels first or last";
    if (series->shapeless) mend = "each must hold all the numbers of one sample";
    if (series->kind == QY_PICTURE_FILES)
        mend = "give --resize or --crop, as height x width, or --letterbox for a detector";
    if (series->takes_any_size) mend = "give the size of the letterbox as --resize";
    if (series->kind == QY_SOUND_FILES)
        mend = "--length N cuts or pads it, and --mono mixes channels, but nothing resamples it or "
               "makes a spectrogram";
    const qy_shape wanted = wanted_shape(p, input);
    return qy_fail(err, QY_INVALID_DATA, "input '%s' %s cannot take %s; %s",
                   p->graph->inputs.at[input].name, qy_shape_text(&wanted).text,
                   qy_series_text(series).text, mend);
}

static qy_status pair_inputs(pairing *p, qy_warnings *warnings, qy_error *err) {
    const qy_data *data = p->data;
    const int n_inputs = p->graph->inputs.count;
    for (int i = 0; i < n_inputs; i++)
        p->matches[i] = (qy_match){.series = qy_series_named(data, p->graph->inputs.at[i].name)};
    if (n_inputs == 1 && data->series.count == 1)
        p->matches[0].series = data->series.at;
    else if (qy_series_are_unnamed(data))
        pair_by_position(p);
    return pair_by_shape(p, warnings, err);
}

qy_status qy_match_inputs(const qy_data *data, const qy_graph *graph, const bool *optional,
                          bool open, qy_warnings *warnings, qy_match *matches, qy_error *err) {
    pairing p = {data, graph, optional, open, .matches = matches};
    QY_TRY(pair_inputs(&p, warnings, err));
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        const qy_series *series = matches[i].series;
        // While sizes are open it is not known yet which inputs may go without an array.
        if (!series && (open || is_optional(&p, i))) continue;
        if (!series) return refuse_absent(&p, port, err);
        if (!fits(&p, series, i, &matches[i])) return refuse_misfit(&p, series, i, err);
        if (!p.batch && !matches[i].whole && port->symbols[0]) p.batch = port->symbols[0];
    }
    return QY_OK;
}

// The size that the data gave to a symbol on another input, or 1.
static int64_t size_of_symbol(const qy_graph *graph, const qy_match *matches, const char *symbol) {
    for (int i = 0; symbol && i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        for (int axis = 0; matches[i].series && axis < port->shape.rank; axis++)
            if (port->symbols[axis] && strcmp(port->symbols[axis], symbol) == 0)
                return matches[i].shape.dim[axis];
    }
    return 1;
}

static qy_status shape_inputs(const qy_data *data, qy_graph *graph, qy_arena *scratch,
                              qy_error *err) {
    qy_match *matches;
    QY_NEW(matches, scratch, graph->inputs.count, err);
    QY_TRY(qy_match_inputs(data, graph, NULL, true, NULL, matches, err));
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        qy_shape shape = matches[i].series ? matches[i].shape : port->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.dim[axis] < 0)
                shape.dim[axis] = size_of_symbol(graph, matches, port->symbols[axis]);
        QY_TRY_AT(qy_shape_check(&shape, err), err, "input '%s'", port->name);
        port->value->shape = shape;
    }
    return QY_OK;
}

qy_status qy_data_shape_inputs(const qy_data *data, qy_graph *graph, qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    const qy_status status = shape_inputs(data, graph, &scratch, err);
    qy_arena_destroy(&scratch);
    return qy_error_at(err, status, "%s", data->name);
}
