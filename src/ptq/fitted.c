// A label's name is for people and for the usual case. Its origin decides: for a parameter it is a
// hash of the untrained numbers, and for a range one of the tensors that share it. So a name that
// is empty, repeated or numbered otherwise by another plan never leads to the wrong array.
#include "ptq/fitted.h"

#include <stdio.h>
#include <string.h>

#include "ops/ops.h"
#include "plan/kinds.h"
#include "score/runner.h"

int qy_end_of_parameters(const qy_node *node) {
    const bool is_norm = node->op == &qy_op_batch_norm || qy_has_trait(node, QY_NORMALIZES);
    return qy_is_layer(node) || is_norm ? node->n_in : qy_is_lookup(node);
}

static int first_parameter(const qy_node *node) { return qy_is_lookup(node) ? 0 : 1; }

static uint64_t hash_text(uint64_t hash, const char *text) {
    return qy_hash(hash, text, strlen(text) + 1);
}

// A name that is this array's alone, and is safe for a file in an archive.
static qy_status claim(qy_labeller *keys, const char *wanted, const char *ending, const char **out,
                       qy_error *err) {
    char name[200];
    wanted += strspn(wanted, "/.");
    snprintf(name, sizeof name, "%.160s%s", *wanted ? wanted : "unnamed", ending);
    for (char *c = name; *c; c++)
        if (*c <= ' ' || *c > '~' || strchr("/\\", *c)) *c = *c == '/' ? '.' : '_';
    return qy_map_claim(&keys->taken, keys->arena, name, out, err);
}

// Biases are often all zeros, so theirs includes their weight's.
static uint64_t origin_of(const qy_labeller *keys, const qy_node *node, int operand) {
    if (!keys->hashes) return 0;
    uint64_t hash =
        hash_text(QY_HASH_SEED, qy_is_layer(node) || operand == 0 ? "layer" : node->op->name);
    if (operand > 1 && node->in[1])
        hash = keys->parameters[node->in[1]->id].origin + (uint64_t)operand;
    return qy_hash(hash, node->in[operand]->data, qy_sample_size(node->in[operand]));
}

static bool is_in(const qy_graph *graph, const qy_value *value) {
    return value->id >= 0 && value->id < graph->values.count &&
           graph->values.at[value->id] == value;
}

// The parameter, gone from the graph, whose next bytes the value has; or NULL.
static qy_labelled *whole_of(const qy_labeller *keys, const qy_graph *graph, const qy_value *piece,
                             int operand) {
    const size_t size = qy_sample_size(piece);
    for (int i = 0; i < keys->unplanned.count; i++) {
        qy_labelled *whole = &keys->unplanned.at[i];
        if (whole->operand == operand && !is_in(graph, whole->value) &&
            size <= qy_sample_size(whole->value) - whole->placed &&
            memcmp(whole->data + whole->placed, piece->data, size) == 0)
            return whole;
    }
    return NULL;
}

static qy_status label_parameter(qy_labeller *keys, const qy_graph *graph, const qy_node *node,
                                 int operand, bool planned, qy_error *err) {
    const qy_value *value = node->in[operand];
    qy_label *label = &keys->parameters[value->id];
    qy_labelled *whole = planned ? whole_of(keys, graph, value, operand) : NULL;
    if (whole) {
        whole->placed += qy_sample_size(value);
        *label = whole->label;
        return QY_OK;
    }
    const char *ending = *value->name ? "" : operand <= 1 ? ".weight" : ".bias";
    QY_TRY(claim(keys, *value->name ? value->name : node->name, ending, &label->name, err));
    label->origin = origin_of(keys, node, operand);
    if (planned) return QY_OK;
    QY_PUSH(keys->unplanned, keys->arena, err,
            (qy_labelled){value, operand, *label, .data = value->data});
    return value->blob
               ? qy_arena_defer(keys->arena, qy_blob_release, qy_blob_hold(value->blob), err)
               : QY_OK;
}

qy_status qy_label_parameters(qy_labeller *keys, const qy_graph *graph, qy_error *err) {
    const bool planned = keys->parameters != NULL;
    QY_NEW(keys->parameters, keys->arena, graph->values.count, err);
    for (int i = 0; i < keys->unplanned.count; i++)
        if (is_in(graph, keys->unplanned.at[i].value))
            keys->parameters[keys->unplanned.at[i].value->id] = keys->unplanned.at[i].label;
    for (const qy_node *node = graph->first; node; node = node->next)
        for (int i = first_parameter(node); i < qy_end_of_parameters(node); i++)
            if (qy_is_constant(node->in[i]) && !keys->parameters[node->in[i]->id].name)
                QY_TRY(label_parameter(keys, graph, node, i, planned, err));
    return QY_OK;
}

// The gain or the offset of a norm that the target decomposes keeps its label.
static qy_status label_factor(qy_labeller *keys, const qy_plan *plan, const qy_value *x,
                              qy_error *err) {
    const qy_node *reader = x->uses->node;
    qy_label *label = &keys->parameters[x->id];
    qy_labelled *whole = whole_of(keys, plan->graph, x, qy_has_trait(reader, QY_SUMS) ? 2 : 1);
    if (whole && qy_sample_size(whole->value) == qy_sample_size(x) &&
        !plan->units.at[plan->unit_of[reader->id]].smooths) {
        whole->placed = qy_sample_size(x);
        *label = whole->label;
        return QY_OK;
    }
    label->origin = qy_hash(QY_HASH_SEED, x->data, qy_sample_size(x));
    return claim(keys, *x->name ? x->name : reader->name, "", &label->name, err);
}

bool qy_is_source_parameter(const qy_labeller *keys, const qy_value *value) {
    for (int i = 0; i < keys->unplanned.count; i++)
        if (keys->unplanned.at[i].label.name == keys->parameters[value->id].name) return true;
    return false;
}

// Tensors. One is known by its name if the source model has that name and no other tensor bears it,
// and otherwise by how it is computed from those that are.

typedef struct {
    bool named;
    uint64_t origin;
} tensor;

static uint64_t computation_of(const qy_value *value, const tensor *tensors) {
    const qy_node *node = value->producer;
    if (!node && !value->data) return (uint64_t)value->id; // inputs come first
    if (!node) return qy_hash(QY_HASH_SEED, value->data, QY_MIN(qy_sample_size(value), 4096));
    if (node->op->traits & QY_VIEW) return tensors[node->in[0]->id].origin;
    uint64_t hash = hash_text(QY_HASH_SEED, node->op->name);
    for (int i = 0; i < node->n_out && node->out[i] != value; i++) hash++;
    for (int i = 0; i < node->n_in; i++)
        if (node->in[i]) hash = qy_hash(hash, &tensors[node->in[i]->id].origin, sizeof hash);
    return hash;
}

static qy_status know_tensors(qy_labeller *keys, const qy_graph *source, const qy_graph *graph,
                              tensor **out, qy_error *err) {
    qy_map bearers = {0};
    int *counts;
    QY_NEW(counts, keys->arena, source->values.count, err);
    QY_NEW(*out, keys->arena, graph->values.count, err);
    for (int i = 0; i < source->values.count; i++)
        QY_TRY(qy_map_put(&bearers, keys->arena, source->values.at[i]->name, &counts[i], err));
    for (int i = 0; i < graph->values.count; i++) {
        int *count = qy_map_get(&bearers, graph->values.at[i]->name);
        if (count) ++*count;
    }
    keys->tensors = (qy_label){"tensors", QY_HASH_SEED};
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        const int *count = qy_map_get(&bearers, value->name);
        tensor *t = &(*out)[i];
        t->named = *value->name && count && *count == 1;
        t->origin = t->named ? hash_text(QY_HASH_SEED, value->name) : computation_of(value, *out);
        keys->tensors.origin = qy_hash(keys->tensors.origin, &t->origin, sizeof t->origin);
    }
    return QY_OK;
}

// A range is of use to the same tensors at the same width. Those that planning adds do not count.
static qy_status label_group(qy_labeller *keys, const qy_group *group, const tensor *tensors,
                             qy_label *out, qy_error *err) {
    const qy_value *first = NULL;
    uint64_t sum = 0;
    for (int i = 0; i < group->n_members; i++) {
        const tensor *member = &tensors[group->members[i]->id];
        if (member->named) sum += member->origin;
        if (member->named && !first) first = group->members[i];
    }
    if (!first) sum = tensors[(first = group->members[0])->id].origin;
    out->origin = qy_hash(sum, &group->format.bits, sizeof group->format.bits);
    return claim(keys, first->name, "", &out->name, err);
}

qy_status qy_list_fitted(qy_labeller *keys, const qy_graph *source, qy_plan *plan, bool *rescaled,
                         qy_store *out, qy_error *err) {
    const qy_graph *graph = plan->graph;
    qy_arena *arena = keys->arena;
    tensor *tensors;
    bool *listed;
    QY_TRY(qy_label_parameters(keys, graph, err));
    QY_TRY(know_tensors(keys, source, graph, &tensors, err));
    QY_NEW(listed, arena, graph->values.count, err);
    QY_NEW(keys->groups, arena, plan->groups.count, err);
    *out = (qy_store){0};
    for (const qy_node *node = graph->first; node; node = node->next) {
        for (int i = first_parameter(node); i < qy_end_of_parameters(node); i++) {
            const qy_value *x = node->in[i];
            if (!qy_is_constant(x) || listed[x->id]) continue;
            listed[x->id] = true;
            const qy_span span = {"param", keys->parameters[x->id], x->data, qy_sample_size(x)};
            QY_TRY(qy_store_add(out, arena, span, err));
        }
    }
    for (int i = 0; i < plan->factors.count; i++) {
        const qy_value *x = plan->factors.at[i];
        QY_TRY(label_factor(keys, plan, x, err));
        const qy_span span = {"param", keys->parameters[x->id], x->data, qy_sample_size(x)};
        QY_TRY(qy_store_add(out, arena, span, err));
    }
    for (int i = 0; i < plan->groups.count; i++) {
        qy_group *g = &plan->groups.at[i];
        if (!g->fixed) QY_TRY(label_group(keys, g, tensors, &keys->groups[i], err));
        const qy_span spans[] = {{"range", keys->groups[i], &g->lo, sizeof g->lo},
                                 {"range", keys->groups[i], &g->hi, sizeof g->hi},
                                 {"qparams", {0}, &g->qparams, sizeof g->qparams}};
        for (size_t k = 0; k < QY_COUNT(spans); k++)
            QY_TRY(qy_store_add(out, arena, spans[k], err));
    }
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_encoding *e = &plan->encodings.at[i];
        const qy_label weight = keys->parameters[e->layer->in[1]->id];
        const qy_span span = {"amax", weight, e->amax, e->n_scales * sizeof *e->amax};
        QY_TRY(qy_store_add(out, arena, span, err));
    }
    const qy_span flags = {"equalized", keys->tensors, rescaled, (size_t)graph->values.count};
    return qy_store_add(out, arena, flags, err);
}
