// Opens models, rules and data as the task describes them, and leaves each with an arena.
#include "api/inputs.h"

#include <fnmatch.h>
#include <string.h>

#include "api/outputs.h"
#include "base/file.h"
#include "base/nearest.h"
#include "passes/passes.h"
#include "score/detections.h"

static void destroy_graph(void *graph) { qy_graph_destroy(graph); }
static void destroy_data(void *data) { qy_data_destroy(data); }
static void destroy_feed(void *feed) { qy_feed_destroy(feed); }
static void destroy_labels(void *labels) { qy_labels_destroy(labels); }

qy_status qy_keep_graph(qy_arena *arena, qy_graph *graph, qy_error *err) {
    return qy_arena_defer(arena, destroy_graph, graph, err);
}

static qy_status find_port(const qy_port *ports, int count, const char *kind, const char *name,
                           int *out, qy_error *err) {
    qy_nearest nearest = {.typed = name};
    for (*out = 0; *out < count; ++*out) {
        if (strcmp(ports[*out].name, name) == 0) return QY_OK;
        qy_nearest_offer(&nearest, ports[*out].name);
    }
    return qy_fail(err, QY_INVALID_ARGUMENT, "the model has no %s '%s'; the nearest is '%s'", kind,
                   name, nearest.best ? nearest.best : "");
}

static qy_status check_pair(const qy_graph *model, qy_feedback pair, qy_error *err) {
    const qy_value *from = model->outputs.at[pair.output].value;
    const qy_value *to = model->inputs.at[pair.input].value;
    if (qy_value_count(from) == qy_value_count(to) &&
        qy_is_float(from->dtype) == qy_is_float(to->dtype))
        return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT, "the output is %s%s, but the input is %s%s",
                   qy_dtype_name(from->dtype), qy_shape_text(&from->shape).text,
                   qy_dtype_name(to->dtype), qy_shape_text(&to->shape).text);
}

static qy_status find_pair(const qy_graph *model, const qy_state_option *state, qy_feedback *out,
                           qy_error *err) {
    const qy_port *inputs = model->inputs.at, *outputs = model->outputs.at;
    QY_TRY(find_port(outputs, model->outputs.count, "output", state->output, &out->output, err));
    QY_TRY(find_port(inputs, model->inputs.count, "input", state->input, &out->input, err));
    return check_pair(model, *out, err);
}

static bool feeds(const qy_feedback *pairs, int count, int input) {
    for (int i = 0; i < count; i++)
        if (pairs[i].input == input) return true;
    return false;
}

static qy_status add_pair(const qy_graph *model, const qy_state_option *state, qy_feedback *pairs,
                          int *count, qy_error *err) {
    QY_TRY(find_pair(model, state, &pairs[*count], err));
    if (feeds(pairs, *count, pairs[*count].input))
        return qy_fail(err, QY_INVALID_ARGUMENT, "--state feeds input '%s' twice", state->input);
    ++*count;
    return QY_OK;
}

// With a * on each side, every output that matches feeds the input with the same text there.
static qy_status add_pairs(const qy_job *job, const qy_graph *model, const qy_state_option *state,
                           qy_feedback *pairs, int *count, qy_error *err) {
    const char *from = strchr(state->output, '*'), *to = strchr(state->input, '*');
    const int before = *count;
    for (int i = 0; from && to && i < model->outputs.count; i++) {
        const char *name = model->outputs.at[i].name;
        const size_t head = (size_t)(from - state->output), tail = strlen(from + 1);
        if (strlen(name) < head + tail || strncmp(name, state->output, head) != 0 ||
            strcmp(name + strlen(name) - tail, from + 1) != 0)
            continue;
        const char *input =
            qy_sprintf(job->arena, "%.*s%.*s%s", (int)(to - state->input), state->input,
                       (int)(strlen(name) - head - tail), name + head, to + 1);
        if (!input) return qy_no_memory(err);
        QY_TRY(
            add_pair(model, &(qy_state_option){.output = name, .input = input}, pairs, count, err));
    }
    return *count > before ? QY_OK : add_pair(model, state, pairs, count, err);
}

qy_status qy_find_feedback(const qy_job *job, const qy_graph *model, const qy_feedback **out,
                           int *count, qy_error *err) {
    const qy_state_options *states = &job->task->states;
    qy_feedback *pairs;
    QY_NEW(pairs, job->arena, model->inputs.count + 1, err);
    *out = pairs;
    *count = 0;
    for (int i = 0; i < states->count; i++)
        QY_TRY_AT(add_pairs(job, model, &states->at[i], pairs, count, err), err, "--state %s=%s",
                  states->at[i].output, states->at[i].input);
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_port *port = &model->outputs.at[i];
        if (!port->variable) continue;
        const qy_feedback pair = {.output = i, .input = qy_variable_input(model, port)};
        QY_TRY_AT(check_pair(model, pair, err), err, "variable '%s'", port->name);
        if (!feeds(pairs, *count, pair.input)) pairs[(*count)++] = pair;
    }
    return QY_OK;
}

// For --variables.
static qy_status make_variables(const qy_job *job, qy_graph *model, qy_error *err) {
    const qy_feedback *pairs;
    int count;
    QY_TRY(qy_find_feedback(job, model, &pairs, &count, err));
    if (count == model->outputs.count)
        return qy_fail(err, QY_INVALID_ARGUMENT, "--variables would leave it without an output");
    for (int i = 0; i < model->outputs.count; i++) model->outputs.at[i].variable = 0;
    for (int i = 0; i < count; i++) {
        qy_port *output = &model->outputs.at[pairs[i].output];
        if (output->variable)
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "with --variables, output '%s' can feed only one input", output->name);
        output->variable = model->inputs.at[pairs[i].input].variable = i + 1;
    }
    return QY_OK;
}

static qy_status shape_port(const qy_shape_option *given, const qy_port *port, qy_error *err) {
    bool fits = port->shape.rank == given->shape.rank;
    for (int i = 0; fits && i < port->shape.rank; i++)
        fits = port->shape.dim[i] < 0 || port->shape.dim[i] == given->shape.dim[i];
    if (!fits)
        return qy_fail(err, QY_INVALID_ARGUMENT, "input '%s' is %s, which cannot be %s", port->name,
                       qy_shape_text(&port->shape).text, qy_shape_text(&given->shape).text);
    port->value->shape = given->shape;
    return QY_OK;
}

static qy_status give_shape(const qy_shape_option *given, qy_graph *graph, qy_error *err) {
    const qy_port *inputs = graph->inputs.at;
    if (!given->input && graph->inputs.count != 1)
        return qy_fail(err, QY_INVALID_ARGUMENT, "the model has %d inputs; name one, as IN=1x3x96",
                       graph->inputs.count);
    int matches = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        const char *name = inputs[i].name;
        if (given->input && strcmp(given->input, name) != 0 && fnmatch(given->input, name, 0) != 0)
            continue;
        QY_TRY(shape_port(given, &inputs[i], err));
        matches++;
    }
    return matches ? QY_OK
                   : find_port(inputs, graph->inputs.count, "input", given->input, &matches, err);
}

typedef struct {
    const qy_shape_options *shapes;
    const qy_data *data;
} input_sizes;

static qy_status shape_inputs(void *context, qy_graph *graph, qy_error *err) {
    const input_sizes *sizes = context;
    if (sizes->data) QY_TRY(qy_data_shape_inputs(sizes->data, graph, err));
    for (int i = 0; i < sizes->shapes->count; i++)
        QY_TRY_AT(give_shape(&sizes->shapes->at[i], graph, err), err, "--shape");
    return QY_OK;
}

static bool has_samples(void *context, const char *tensor) {
    const input_sizes *sizes = context;
    return sizes->data && qy_data_has_array(sizes->data, tensor);
}

static qy_status read_model(const qy_job *job, const qy_origin *origin, const qy_data *data,
                            qy_arena *mapping, qy_arena *home, qy_graph **out, qy_error *err) {
    const qy_task *task = job->task;
    qy_bytes bytes = origin->bytes;
    qy_blob *file = NULL;
    if (origin->path) QY_TRY(qy_file_share(origin->path, mapping, &bytes, &file, err));
    uint64_t hash = job->options.checkpoint ? qy_hash(QY_HASH_SEED, bytes.data, bytes.size) : 0;
    input_sizes sizes = {&task->shapes, data};
    const qy_read_options options = {
        .path = origin->path,
        .file = file,
        .shape_inputs = data || task->shapes.count > 0 ? shape_inputs : NULL,
        .has_samples = has_samples,
        .context = &sizes,
        .outputs = task->outputs.at,
        .n_outputs = task->outputs.count,
        .hash = hash ? &hash : NULL,
        .warnings = job->warnings,
    };
    QY_TRY(qy_read_model(bytes, &options, mapping->allocator, out, err));
    QY_TRY(qy_keep_graph(home, *out, err));
    return qy_graph_set_metadata(*out, QY_SOURCE_HASH, (qy_bytes){(void *)&hash, sizeof hash}, err);
}

qy_status qy_open_model(const qy_job *job, const qy_origin *origin, const qy_data *data,
                        qy_arena *home, qy_graph **out, qy_error *err) {
    qy_arena mapping = qy_arena_make(home->allocator);
    qy_status status = read_model(job, origin, data, &mapping, home, out, err);
    qy_arena_destroy(&mapping);
    const qy_strings *outputs = &job->task->outputs;
    if (status == QY_OK && outputs->count > 0)
        status = qy_cut_outputs(*out, outputs->at, outputs->count, err);
    if (status == QY_OK && job->task->split_outputs && !qy_graph_is_frozen(*out))
        status = qy_split_outputs(*out, err);
    if (status == QY_OK && job->task->variables) status = make_variables(job, *out, err);
    return qy_error_at(err, status, "%s", origin->name);
}

bool qy_same_input_shapes(const qy_graph *a, const qy_graph *b) {
    if (a->inputs.count != b->inputs.count) return false;
    for (int i = 0; i < a->inputs.count; i++)
        if (!qy_shape_equal(&a->inputs.at[i].value->shape, &b->inputs.at[i].value->shape))
            return false;
    return true;
}

qy_status qy_resize_model(const qy_graph *model, const qy_data *data, qy_arena *home,
                          const qy_graph **out, qy_error *err) {
    *out = model;
    qy_graph *copy;
    QY_TRY(qy_graph_copy(model, &copy, err));
    const qy_status status = qy_data_shape_inputs(data, copy, err);
    if (status != QY_OK || qy_same_input_shapes(model, copy)) {
        qy_graph_destroy(copy);
        return status;
    }
    QY_TRY(qy_keep_graph(home, copy, err));
    *out = copy;
    return qy_graph_bind(copy, err);
}

qy_status qy_open_rules(qy_rules_request request, const qy_file_formats *formats, qy_arena *arena,
                        const qy_rules **out, qy_error *err) {
    const char **names;
    QY_NEW(names, arena, formats->count, err);
    for (int i = 0; i < formats->count; i++) names[i] = formats->at[i]->name;
    request.formats = names;
    request.n_formats = formats->count;
    return qy_rules_load(&request, arena, out, err);
}

qy_status qy_open_placement_rules(const qy_job *job, const qy_graph *model, const qy_rules **out,
                                  qy_error *err) {
    qy_file_formats formats;
    QY_TRY(qy_list_formats(job->task, job->arena, &formats, err));
    const char *path = job->task->model.path;
    const qy_file_format *own;
    qy_error unknown;
    if (!formats.count && path && qy_graph_is_frozen(model) &&
        qy_format_for_output(path, &own, &unknown) == QY_OK)
        QY_PUSH(formats, job->arena, err, own);
    return qy_open_rules(job->task->rules, &formats, job->arena, out, err);
}

qy_status qy_open_format_rules(const char *target, const qy_file_formats *formats, qy_arena *arena,
                               const qy_rules **out, qy_error *err) {
    // The generic target asks for nothing of its own.
    const qy_rules_request request = {.target = target ? target : "generic"};
    return qy_open_rules(request, formats, arena, out, err);
}

static qy_status open_data(const qy_origin *origin, const qy_preprocess *preprocess,
                           qy_arena *arena, qy_data **out, qy_error *err) {
    if (origin->path)
        QY_TRY(qy_data_open(origin->path, preprocess, arena->allocator, out, err));
    else
        QY_TRY(qy_data_wrap(origin->name, origin->arrays, origin->n_arrays, preprocess,
                            arena->allocator, out, err));
    return qy_arena_defer(arena, destroy_data, *out, err);
}

qy_status qy_dataset_open(const qy_job *job, const qy_origin *samples, const qy_origin *labels,
                          qy_dataset *out, qy_error *err) {
    *out = (qy_dataset){.origin = samples};
    QY_TRY(open_data(samples, &job->task->preprocess, job->arena, &out->samples, err));
    if (!labels || !qy_origin_given(labels)) return QY_OK;
    if (job->task->metric.kind == &qy_map_of_boxes) {
        out->boxes = labels->path;
        return out->boxes ? QY_OK
                          : qy_fail(err, QY_INVALID_ARGUMENT,
                                    "%s: boxes are given as the path of a COCO JSON file, or of a "
                                    "folder of YOLO text files",
                                    labels->name);
    }
    // Clean sound must stay in step with the noisy sound that it is the target for.
    const qy_preprocess *p = &job->task->preprocess;
    const qy_preprocess of_labels = {.keep_depth = p->keep_depth,
                                     .sample_rate = p->sample_rate,
                                     .length = p->length,
                                     .mono = p->mono};
    return open_data(labels, &of_labels, job->arena, &out->label_data, err);
}

qy_status qy_dataset_feed(const qy_job *job, qy_dataset *set, const qy_graph *model,
                          qy_error *err) {
    set->model = model;
    QY_TRY(qy_find_feedback(job, model, &set->feedback, &set->n_feedback, err));
    bool *optional;
    QY_NEW(optional, job->arena, model->inputs.count, err);
    for (int i = 0; i < set->n_feedback; i++) optional[set->feedback[i].input] = true;
    QY_TRY(qy_feed_create(set->samples, model, optional, job->warnings, &set->feed, err));
    QY_TRY(qy_arena_defer(job->arena, destroy_feed, set->feed, err));
    // Beside a GPU the cores are idle, and one of them could not keep up with it.
    return job->options.backend ? qy_feed_use_threads(set->feed, job->options.threads, err) : QY_OK;
}

static qy_status tie_labels(const qy_job *job, qy_dataset *set, const qy_graph *model,
                            bool as_values, qy_error *err) {
    const qy_data *source = set->label_data ? set->label_data : set->samples;
    qy_labels *labels;
    QY_TRY(qy_labels_create(source, model, set->feed, as_values, &labels, err));
    QY_TRY(qy_arena_defer(job->arena, destroy_labels, labels, err));
    set->labels = labels;
    return QY_OK;
}

// A metric of the caller's own may know what to do with labels that fit no output.
static qy_status tie_given_labels(const qy_job *job, qy_dataset *set, const qy_graph *model,
                                  bool as_values, qy_error *err) {
    const qy_status status = tie_labels(job, set, model, as_values, err);
    if (status != QY_INVALID_DATA || !job->task->metric.callback) return status;
    if (!job->options.train || set->origin != &job->task->data) return QY_OK;
    const qy_error why = *err;
    return qy_warn(job->warnings, err, "the labels serve the metric alone, and not the loss: %s",
                   why.message);
}

static qy_status find_labels(const qy_job *job, qy_dataset *set, const qy_graph *model,
                             bool label_values, qy_error *err) {
    if (set->label_data) return tie_given_labels(job, set, model, label_values, err);
    const bool refused = job->task->no_labels && set->origin == &job->task->data;
    if (refused || label_values || !qy_data_has_classes(set->samples)) return QY_OK;
    // The user did not ask for these labels, so it is no error if they do not suit the model:
    // pictures sorted into folders can also calibrate a detector.
    const qy_status status = tie_labels(job, set, model, false, err);
    if (status != QY_INVALID_DATA) return status;
    const qy_error why = *err;
    return qy_warn(job->warnings, err, "the data's own classes are not used as labels: %s",
                   why.message);
}

qy_status qy_dataset_tie(const qy_job *job, qy_dataset *set, const qy_graph *model,
                         bool label_values, qy_error *err) {
    QY_TRY(qy_dataset_feed(job, set, model, err));
    const bool detects = job->task->metric.kind == &qy_map_of_boxes;
    if (job->task->head && !detects)
        return qy_fail(err, QY_INVALID_ARGUMENT, "--head needs --metric map");
    if (!detects) QY_TRY(find_labels(job, set, model, label_values, err));
    if (!job->task->metric.kind) return QY_OK;
    qy_metric *metric;
    QY_NEW(metric, job->arena, 1, err);
    *metric = job->task->metric;
    metric->label_data = set->label_data ? set->label_data : set->labels ? set->samples : NULL;
    metric->head = job->task->head;
    set->metric = metric;
    if (!set->boxes) return QY_OK;
    qy_head head;
    QY_TRY_AT(qy_head_open(model, metric->head, job->arena, &head, err), err, "--metric map");
    return qy_boxes_open(set->boxes, set->feed, head.n_classes, job->arena, &metric->boxes, err);
}

qy_status qy_make_batch(const qy_graph *model, int count, qy_arena *arena, void ***out,
                        qy_error *err) {
    QY_NEW(*out, arena, model->inputs.count, err);
    for (int i = 0; i < model->inputs.count; i++) {
        const qy_value *input = model->inputs.at[i].value;
        (*out)[i] =
            qy_alloc(arena, (size_t)count, qy_value_count(input) * qy_element_size(input->dtype));
        if (!(*out)[i]) return qy_no_memory(err);
    }
    return QY_OK;
}

qy_array qy_joined_array(const qy_value *value, const qy_feed *feed, int64_t rows) {
    const qy_shape *shape = &value->shape;
    const int64_t per_sample = qy_feed_rows_per_sample(feed);
    const bool batched = shape->rank > 0 && shape->dim[0] == per_sample;
    qy_array array = {.dtype = qy_is_float(value->dtype) ? QY_F32 : QY_I64, .rank = 1};
    array.dim[0] = batched ? rows : qy_ceil_div(rows, per_sample);
    for (int i = batched ? 1 : 0; i < shape->rank; i++) array.dim[array.rank++] = shape->dim[i];
    return array;
}
