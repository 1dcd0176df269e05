// A report as one JSON object. Its keys are a promise: see docs/command.md.
//
// Every function here returns NULL when memory runs out, and jansson fails on a NULL value, so a
// failure rises to the top unchecked.
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "report/harmless.h"
#include "report/report.h"

static json_t *text(const char *raw) {
    json_t *valid = json_string(raw);
    if (valid) return valid;
    char *copy = strdup(raw);
    if (!copy) return NULL;
    qy_mend_utf8(copy);
    json_t *mended = json_string(copy);
    free(copy);
    return mended;
}

static json_t *number(double x) {
    if (!isfinite(x)) return json_null();
    return x == rint(x) && fabs(x) < 0x1p53 ? json_integer((json_int_t)x) : json_real(x);
}

static json_t *index_or_null(int index) { return index < 0 ? json_null() : json_integer(index); }

// Takes both over.
static json_t *with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0) return object;
    json_decref(object);
    return NULL;
}

static json_t *array_of(const void *items, int count, size_t size, json_t *(*each)(const void *)) {
    json_t *array = json_array();
    for (int i = 0; array && i < count; i++) {
        if (json_array_append_new(array, each((const char *)items + (size_t)i * size)) == 0)
            continue;
        json_decref(array);
        return NULL;
    }
    return array;
}

#define ARRAY_OF(list, each) array_of((list).at, (list).count, sizeof *(list).at, each)

static json_t *each_text(const void *item) { return text(*(const char *const *)item); }
static json_t *each_int(const void *item) { return json_integer(*(const int *)item); }
static json_t *each_number(const void *item) { return number(*(const double *)item); }

static json_t *with_step(json_t *json, qy_qparams step) {
    return with(with(json, "scale", number(step.scale)), "zero_point", json_integer(step.zero));
}

static json_t *each_option(const void *item) {
    const qy_option_row *option = item;
    return json_pack("[so]", option->name, text(option->value));
}

static json_t *each_port(const void *item) {
    const qy_port_row *port = item;
    json_t *json = json_pack("{so ss}", "name", text(port->name), "shape", port->shape);
    if (port->variable) json = with(json, "variable", json_true());
    if (port->type) json = with_step(with(json, "type", text(port->type)), port->step);
    return isnan(port->sqnr_db) ? json : with(json, "sqnr_db", number(port->sqnr_db));
}

static json_t *each_node(const void *item) {
    const qy_node_row *row = item;
    json_t *json = with(json_object(), "name", text(row->info.name));
    json = with(json, "op", text(row->info.op));
    json = with(json, "placement", text(row->info.partition < 0 ? "cpu" : "npu"));
    json = with(json, "reason", text(row->info.reason));
    json = with(json, "partition", index_or_null(row->info.partition));
    json = with(json, "unit", index_or_null(row->unit));
    json = with(json, "group", index_or_null(row->group));
    json = with(json, "macs", json_integer(row->info.macs));
    json = with(json, "from", ARRAY_OF(row->from, each_int));
    if (row->module) json = with(json, "module", text(row->module));
    if (row->shape[0]) json = with(json, "shape", text(row->shape));
    if (row->type[0]) json = with(json, "type", text(row->type));
    if (row->weights[0]) json = with(json, "weights", text(row->weights));
    if (row->in_float) json = with(json, "float", json_true());
    if (row->folded) json = with(json, "folded", json_true());
    if (row->on_shapes) json = with(json, "on_shapes", json_true());
    if (row->carried) json = with(json, "carried", json_true());
    return json;
}

static json_t *each_group(const void *item) {
    const qy_group_row *group = item;
    json_t *json =
        json_pack("{ss so}", "type", group->type, "tensors", ARRAY_OF(group->members, each_text));
    return group->has_step ? with_step(json, group->step) : json;
}

static json_t *each_partition(const void *item) {
    const qy_partition_row *partition = item;
    return json_pack("{si sI}", "nodes", partition->n_nodes, "macs", (json_int_t)partition->macs);
}

static json_t *each_layer(const void *item) {
    const qy_layer_profile *layer = item;
    const qy_value *value = layer->value;
    const qy_format *format = &value->grid->format;
    const qy_qparams step = value->grid->qparams[0];
    json_t *json = with(json_object(), "name", text(value->name));
    json = with(json, "node", text(value->producer ? value->producer->name : ""));
    json = with(json, "op", text(value->producer ? value->producer->op->name : "input"));
    json = with(json, "type", text(qy_type_text(format).text));
    json = with(json, "sqnr_db", number(layer->sqnr_db));
    json = with(json, "seen", json_pack("[oo]", number(layer->lo), number(layer->hi)));
    return with(json, "range",
                json_pack("[oo]", number(((double)format->lo - step.zero) * step.scale),
                          number(((double)format->hi - step.zero) * step.scale)));
}

static json_t *each_charted_layer(const void *item) {
    const qy_layer_profile *layer = item;
    return with(each_layer(layer), "counts",
                array_of(layer->counts, QY_PROFILE_BINS, sizeof *layer->counts, each_number));
}

static json_t *each_costly(const void *item) {
    const qy_costly_tensor *costly = item;
    json_t *json = with(json_object(), "name", text(costly->name));
    json = with(json, "node", text(costly->node));
    json = with(json, "kind", text(costly->is_weight ? "weight" : "activation"));
    json = with(json, "bits", json_integer(costly->bits));
    json = with(json, "alone_db", number(costly->alone_db));
    return with(json, "cumulative_db", number(costly->cumulative_db));
}

static json_t *each_point(const void *item) {
    const qy_curve_point *point = item;
    return json_pack("{sI so so so}", "step", (json_int_t)point->step, "loss", number(point->loss),
                     "lr", number(point->rate), "held_out", number(point->held_out));
}

static json_t *each_file(const void *item) {
    const qy_file_row *file = item;
    return json_pack("{so sI}", "path", text(file->path), "bytes", (json_int_t)file->size);
}

static json_t *each_target(const void *item) {
    const qy_target_row *target = item;
    json_t *json =
        json_pack("{so so}", "name", text(target->name), "summary", text(target->summary));
    return target->text ? with(json, "file", text(target->text)) : json;
}

static json_t *with_figure(json_t *json, const char *key, double x) {
    return isnan(x) ? json : with(json, key, number(x));
}

static json_t *metric_of(const qy_metric_row *row, bool for_page) {
    const qy_metric_score *score = &row->score;
    json_t *json = json_pack("{so so}", "name", text(row->name), "value", number(score->value));
    json = with_figure(json, "float_value", score->float_value);
    json = with_figure(json, "drop", score->drop);
    json = with_figure(json, "kl_divergence", score->kl_divergence);
    json = with(json, "against_float", json_boolean(score->against_float));
    if (score->head) json = with(json, "head", text(score->head));
    return for_page ? with(with(json, "title", text(row->title)), "unit", text(row->unit)) : json;
}

#define WITH_LIST(json, key, list, each)                                                           \
    ((list).count ? with(json, key, ARRAY_OF(list, each)) : (json))

static json_t *whole(const qy_report *report, bool for_page) {
    json_t *json = json_pack("{ss ss}", "version", QUANTRY_VERSION, "command", report->command);
    if (report->model) json = with(json, "model", text(report->model));
    if (report->title) json = with(json, "title", text(report->title));
    if (for_page) json = with(json, "call", ARRAY_OF(report->call, each_option));
    if (report->model) json = with(json, "quantized", json_boolean(report->quantized));
    if (report->target) json = with(json, "target", text(report->target));
    if (report->bits) json = with(json, "bits", text(report->bits));
    if (report->has_goal) json = with(json, "goal_met", json_boolean(report->goal_met));
    for (int i = 0; i < QY_N_FIGURES; i++)
        json = with_figure(json, qy_figure_keys[i], report->figures[i]);
    if (report->metric.name) json = with(json, "metric", metric_of(&report->metric, for_page));
    if (report->scored_on) {
        json = with(json, "scored_on", text(report->scored_on));
        json = with(json, "scored_on_fitted_data", json_boolean(report->scored_on_fitted));
        if (report->cross_validated) json = with(json, "cross_validated", json_true());
    }
    json = with(json, "warnings", ARRAY_OF(report->warnings.lines, each_text));
    json = WITH_LIST(json, "advice", report->diagnosis.advice, each_text);
    json = WITH_LIST(json, "costliest", report->diagnosis.costliest, each_costly);
    json = WITH_LIST(json, "files", report->files, each_file);
    json = WITH_LIST(json, "inputs", report->inputs, each_port);
    json = WITH_LIST(json, "outputs", report->outputs, each_port);
    if (report->target) {
        json = with(json, "device", text(report->device));
        json = with(json, "host", text(report->host));
        json = with(json, "partitions", ARRAY_OF(report->partitions, each_partition));
        json = with(json, "nodes", ARRAY_OF(report->nodes, each_node));
        json = with(json, "groups", ARRAY_OF(report->groups, each_group));
    }
    json = WITH_LIST(json, "layers", report->layers, for_page ? each_charted_layer : each_layer);
    json = WITH_LIST(json, "curve", report->curve, each_point);
    return WITH_LIST(json, "targets", report->targets, each_target);
}

static int append(const char *bytes, size_t size, void *out) {
    qy_buffer_append(out, bytes, size);
    return 0;
}

// In JSON a '<' can only stand inside a string, where its escape means the same.
static int append_without_tags(const char *bytes, size_t size, void *out) {
    for (const char *tag; (tag = memchr(bytes, '<', size)); bytes = tag + 1) {
        qy_buffer_printf(out, "%.*s\\u003c", (int)(tag - bytes), bytes);
        size -= (size_t)(tag + 1 - bytes);
    }
    return append(bytes, size, out);
}

qy_status qy_render_json(const qy_report *report, bool for_page, qy_buffer *out, qy_error *err) {
    json_t *json = whole(report, for_page);
    // Nine digits tell any two floats apart.
    const size_t flags = JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9) | (for_page ? JSON_COMPACT : 0);
    const int failed =
        json_dump_callback(json, for_page ? append_without_tags : append, out, flags);
    json_decref(json);
    qy_buffer_append(out, "\n", 1);
    return failed ? qy_no_memory(err) : qy_buffer_status(out, err);
}
