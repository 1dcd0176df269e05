// Turns a frozen model and its placement into a report's nodes, range groups and partitions.
#include <stdio.h>
#include <string.h>

#include "base/map.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "plan/placement.h"
#include "report/report.h"

typedef struct {
    qy_report *report;
    const qy_graph *graph;
    qy_arena *scratch;
    qy_error *err;
    qy_placement placement;
    int *group_of; // by value id
    int *row_of;   // by node id
    qy_map owners; // the placed node that stands for each of the model's node names
    qy_map names;  // of the rows
    qy_map norms;  // the BatchNorm that folded into each layer, by the layer's name
} lister;

static qy_status copy_text(lister *l, const char *text, const char **out) {
    *out = qy_strdup(l->report->arena, text ? text : "");
    return *out ? QY_OK : qy_no_memory(l->err);
}

// Makes `key` stand for the group that is about to be added.
static qy_status index_next_group(lister *l, qy_map *groups, const char *key) {
    int *index = qy_duplicate(l->scratch, &l->report->groups.count, sizeof *index);
    key = qy_strdup(l->scratch, key);
    if (!index || !key) return qy_no_memory(l->err);
    return qy_map_put(groups, l->scratch, key, index, l->err);
}

static qy_status add_group(lister *l, const qy_format *format, bool has_step, qy_qparams step) {
    qy_group_row row = {.has_step = has_step, .step = step};
    QY_TRY(copy_text(l, qy_type_text(format).text, &row.type));
    QY_PUSH(l->report->groups, l->report->arena, l->err, row);
    return QY_OK;
}

static qy_status join_group(lister *l, int group, const qy_value *value) {
    if (!value->name[0]) return QY_OK;
    const char *name;
    QY_TRY(copy_text(l, value->name, &name));
    QY_PUSH(l->report->groups.at[group].members, l->report->arena, l->err, name);
    return QY_OK;
}

// Before fitting, only the plan knows which tensors will share a grid.
static qy_status list_planned_groups(lister *l, const qy_plan *plan) {
    qy_map by_member = {0};
    for (int g = 0; g < plan->groups.count; g++) {
        const qy_group *group = &plan->groups.at[g];
        for (int m = 0; m < group->n_members; m++)
            QY_TRY(index_next_group(l, &by_member, group->members[m]->name));
        QY_TRY(add_group(l, &group->format, group->fixed, group->qparams));
        for (int m = 0; m < group->n_members; m++) QY_TRY(join_group(l, g, group->members[m]));
    }
    for (int i = 0; i < l->graph->values.count; i++) {
        const qy_value *value = l->graph->values.at[i];
        const int *group = value->grid ? qy_map_get(&by_member, value->name) : NULL;
        if (group) l->group_of[i] = *group;
    }
    return QY_OK;
}

static qy_status list_equal_grids(lister *l) {
    qy_map by_grid = {0};
    for (int i = 0; i < l->graph->values.count; i++) {
        const qy_value *value = l->graph->values.at[i];
        if (!value->grid || qy_is_constant(value)) continue;
        const qy_format *format = &value->grid->format;
        const qy_qparams step = value->grid->qparams[0];
        char key[80];
        snprintf(key, sizeof key, "%s %a %" PRId32, qy_type_text(format).text, (double)step.scale,
                 step.zero);
        if (!qy_map_get(&by_grid, key)) {
            QY_TRY(index_next_group(l, &by_grid, key));
            QY_TRY(add_group(l, format, true, step));
        }
        l->group_of[i] = *(const int *)qy_map_get(&by_grid, key);
        QY_TRY(join_group(l, l->group_of[i], value));
    }
    return QY_OK;
}

// One node of a file may have become several. The one that says most about it keeps its name.
static int prominence(const qy_placed *placed) {
    if (placed->node->op == &qy_op_requantize || placed->shape_only) return 0;
    return 1 + !(placed->node->op->traits & QY_SELECTS) + 2 * (placed->macs > 0) +
           4 * (placed->partition < 0);
}

static qy_status choose_owners(lister *l) {
    for (const qy_node *node = l->graph->first; node; node = node->next) {
        qy_placed *placed = &l->placement.nodes[node->id];
        const qy_placed *owner = qy_map_get(&l->owners, node->name);
        if (owner && prominence(owner) >= prominence(placed)) continue;
        QY_TRY(qy_map_put(&l->owners, l->scratch, node->name, placed, l->err));
        QY_TRY(qy_map_put(&l->names, l->scratch, node->name, placed, l->err));
    }
    return QY_OK;
}

static qy_status name_row(lister *l, const qy_placed *placed, const char **out) {
    const qy_node *node = placed->node;
    const char *name = node->name;
    if (!name[0] || qy_map_get(&l->owners, name) != placed) {
        name = qy_sprintf(l->scratch, "%s%s%s", name, name[0] ? "/" : "", node->op->name);
        if (!name) return qy_no_memory(l->err);
        QY_TRY(qy_map_claim(&l->names, l->scratch, name, &name, l->err));
    }
    return copy_text(l, name, out);
}

static qy_status describe_weights(lister *l, const qy_node *node, qy_node_row *row) {
    char text[64] = "";
    for (int i = 0; i < node->n_in && !text[0]; i++) {
        const qy_value *weight = node->in[i];
        if (!qy_is_constant(weight) || qy_operand_role(node, i) != QY_WEIGHT) continue;
        const qy_grid *grid = weight->grid;
        row->weight_bits = grid ? grid->format.bits : 0;
        if (!grid)
            snprintf(text, sizeof text, "float");
        else if (grid->block > 0)
            snprintf(text, sizeof text, "%s per %" PRId64, qy_type_text(&grid->format).text,
                     grid->block);
        else
            snprintf(text, sizeof text, "%s per %s", qy_type_text(&grid->format).text,
                     grid->axis < 0 ? "tensor" : "channel");
    }
    return copy_text(l, text, &row->weights);
}

static qy_status describe_result(lister *l, const qy_placed *placed, qy_node_row *row) {
    const qy_value *result = placed->node->out[0];
    row->group = l->group_of[result->id];
    row->result_bits = result->grid ? result->grid->format.bits : 0;
    QY_TRY(copy_text(l, qy_shape_text(&result->shape).text, &row->shape));
    if (result->grid) return copy_text(l, qy_type_text(&result->grid->format).text, &row->type);
    if (!qy_is_float(result->dtype))
        row->type = qy_dtype_name(result->dtype);
    else
        row->type = placed->integer ? "" : "float";
    return QY_OK;
}

static qy_status add_folded_norm(lister *l, const qy_node_row *layer, const qy_node *norm) {
    qy_node_row row = {.info = {.op = norm->op->name, .partition = layer->info.partition},
                       .shape = "",
                       .type = "",
                       .weights = "",
                       .unit = layer->unit,
                       .group = -1,
                       .folded = true};
    QY_TRY(copy_text(l, norm->name, &row.info.name));
    if (norm->scope) QY_TRY(copy_text(l, norm->scope->path, &row.module));
    row.info.reason = qy_sprintf(l->report->arena, "folded into its %s", layer->info.op);
    if (!row.info.reason) return qy_no_memory(l->err);
    QY_PUSH(l->report->nodes, l->report->arena, l->err, row);
    return QY_OK;
}

static qy_status add_node(lister *l, const qy_placed *placed) {
    const qy_node *node = placed->node;
    qy_node_row row = {
        .info = {.op = node->op->name, .partition = placed->partition, .macs = placed->macs},
        .unit = placed->unit,
        .on_shapes = placed->shape_only,
        .in_float = !placed->integer && !placed->shape_only && qy_is_float(node->out[0]->dtype),
    };
    QY_TRY(name_row(l, placed, &row.info.name));
    QY_TRY(copy_text(l, placed->reason, &row.info.reason));
    if (node->scope) QY_TRY(copy_text(l, node->scope->path, &row.module));
    QY_TRY(describe_weights(l, node, &row));
    QY_TRY(describe_result(l, placed, &row));
    for (int i = 0; i < node->n_in; i++)
        if (node->in[i] && node->in[i]->producer)
            QY_PUSH(row.from, l->report->arena, l->err, l->row_of[node->in[i]->producer->id]);
    l->row_of[node->id] = l->report->nodes.count;
    QY_PUSH(l->report->nodes, l->report->arena, l->err, row);

    const qy_node *norm = row.weights[0] ? qy_map_get(&l->norms, node->name) : NULL;
    if (!norm || qy_map_get(&l->names, norm->name)) return QY_OK;
    return add_folded_norm(l, &row, norm);
}

static qy_status add_carried(lister *l, const qy_carried *carried) {
    qy_node_row row = {
        .info = {.reason = "Quantry does not implement it, or a node before it", .partition = -1},
        .shape = "",
        .type = "",
        .weights = "",
        .unit = -1,
        .group = -1,
        .carried = true};
    QY_TRY(copy_text(l, carried->name, &row.info.name));
    QY_TRY(copy_text(l, carried->op, &row.info.op));
    QY_PUSH(l->report->nodes, l->report->arena, l->err, row);
    return QY_OK;
}

static qy_status list_partitions(lister *l) {
    qy_report *report = l->report;
    report->figures[QY_MACS] = (double)l->placement.macs;
    report->figures[QY_NPU_MACS] = 0;
    for (int i = 0; i < l->placement.partitions.count; i++) {
        const qy_partition *partition = &l->placement.partitions.at[i];
        QY_PUSH(report->partitions, report->arena, l->err,
                (qy_partition_row){.n_nodes = partition->n_nodes, .macs = partition->macs});
        report->figures[QY_NPU_MACS] += (double)partition->macs;
    }
    return QY_OK;
}

static qy_status find_folded_norms(lister *l, const qy_graph *source) {
    for (qy_node *node = source->first; node; node = node->next) {
        const qy_node *layer = node->op == &qy_op_batch_norm ? qy_fold_target(node) : NULL;
        if (layer) QY_TRY(qy_map_put(&l->norms, l->scratch, layer->name, node, l->err));
    }
    return QY_OK;
}

static qy_status warn_of_failures(const lister *l) {
    const qy_placed *first = NULL;
    int count = 0;
    for (const qy_node *node = l->graph->first; node; node = node->next)
        if (l->placement.nodes[node->id].fails && count++ == 0)
            first = &l->placement.nodes[node->id];
    if (!first) return QY_OK;
    char others[40] = "";
    if (count > 1) snprintf(others, sizeof others, ", like %d more,", count - 1);
    return qy_warn(&l->report->warnings, l->err,
                   "the file will not run: node '%s' (%s)%s is left to the CPU (%s), and %s",
                   first->node->name, first->node->op->name, others, first->reason, first->fails);
}

static qy_status list(lister *l, const qy_report_source *subject) {
    const qy_graph *graph = l->graph;
    const qy_rules *rules = subject->rules;
    QY_TRY(qy_place(graph, rules, l->scratch, &l->placement, l->err));
    QY_NEW(l->row_of, l->scratch, graph->nodes.count, l->err);
    QY_NEW(l->group_of, l->scratch, graph->values.count, l->err);
    for (int i = 0; i < graph->values.count; i++) l->group_of[i] = -1;
    QY_TRY(subject->unfitted ? list_planned_groups(l, subject->unfitted) : list_equal_grids(l));
    if (subject->source) QY_TRY(find_folded_norms(l, subject->source));
    QY_TRY(choose_owners(l));
    for (const qy_node *node = graph->first; node; node = node->next)
        QY_TRY(add_node(l, &l->placement.nodes[node->id]));
    for (int i = 0; i < graph->carried.count; i++) QY_TRY(add_carried(l, &graph->carried.at[i]));
    QY_TRY(copy_text(l, qy_rules_target(rules), &l->report->target));
    QY_TRY(copy_text(l, qy_rules_device(rules), &l->report->device));
    l->report->host = qy_rules_have_npu(rules) ? "CPU" : "fallback";
    QY_TRY(list_partitions(l));
    QY_TRY(warn_of_failures(l));
    return qy_advise_on_placement(l->report, l->scratch, l->err);
}

qy_status qy_report_graph(qy_report *report, const qy_report_source *subject, qy_error *err) {
    qy_arena scratch = qy_arena_make(report->arena->allocator);
    lister l = {.report = report, .graph = subject->frozen, .scratch = &scratch, .err = err};
    const qy_status status = list(&l, subject);
    qy_arena_destroy(&scratch);
    return status;
}
