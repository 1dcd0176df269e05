// Holds each cluster against the rules, and cuts what passes into partitions.
#include "plan/placement.h"

#include "ops/ops.h"
#include "plan/clusters.h"
#include "plan/kinds.h"
#include "target/host.h"

// What was found for a cluster, kept at its main node.
typedef struct {
    bool refused, integer, alone;
    const char *reason;
} finding;

typedef struct {
    const qy_graph *graph;
    const qy_rules *rules;
    qy_arena *arena;
    qy_error *err;
    qy_clustered *clusters;
    finding *findings;
    qy_buffer why; // of the node at hand
} placer;

// Objections. Each returns whether it has one, and then says it.

#define OBJECT(p, ...) (qy_buffer_printf(&(p)->why, __VA_ARGS__), true)

static bool objects_to_grid(placer *p, const qy_settings *settings, const qy_value *value,
                            int operand) {
    if (!value->grid || value->grid->count > 1 || settings->activations == QY_ANY_SIGN)
        return false;
    const qy_format wanted = qy_activation_format(settings, operand);
    if ((wanted.lo < 0) != (value->grid->format.lo < 0))
        return OBJECT(p, "needs %s activations", wanted.lo < 0 ? "signed" : "unsigned");
    if (wanted.symmetric && value->grid->qparams[0].zero != 0)
        return OBJECT(p, "needs a zero point of 0 on '%s'", value->name);
    return false;
}

static bool objects_to_grids(placer *p, const qy_node *node, const qy_settings *settings) {
    if (node->op == &qy_op_requantize) return false;
    if (qy_is_lookup(node) && settings->activations == QY_UNSIGNED) return false; // as weights are
    for (int i = 0; i < node->n_in; i++)
        if (qy_takes_activation(node, i) && objects_to_grid(p, settings, node->in[i], i))
            return true;
    if (objects_to_grid(p, settings, node->out[0], -1)) return true;
    if (settings->share == QY_SHARE_ALWAYS && qy_unshared_operand(node, 0) >= 0)
        return OBJECT(p, "needs one scale and zero point for its inputs and its output");
    if (qy_misses_fixed_step(node, settings))
        return OBJECT(p, "needs an output with scale %g and zero point %d", settings->step.scale,
                      settings->step.zero);
    return false;
}

static bool objects_to_weight(placer *p, const qy_node *node, const qy_settings *settings) {
    const qy_grid *grid = qy_is_layer(node) ? node->in[1]->grid : NULL;
    if (!grid || grid->count == 1) return false;
    if (settings->finest == QY_PER_TENSOR) return OBJECT(p, "needs one scale for all its weights");
    return grid->block && settings->finest != QY_PER_BLOCK &&
           OBJECT(p, "cannot take per-block weights");
}

static bool objects_to_main(placer *p, const qy_node *node, const qy_settings *settings) {
    qy_error lack;
    if (!settings->npu || settings->integer == QY_INTEGER_NEVER) {
        if (settings->note) return OBJECT(p, "%s", settings->note);
        return OBJECT(p, "%s is not among the operators of the %s", node->op->name,
                      qy_rules_device(p->rules));
    }
    if (qy_rules_require(p->rules, settings->widths, qy_is_layer(node), &lack) != QY_OK)
        return OBJECT(p, "%s", lack.message);
    return qy_breaks_limit(p->rules, node, settings->widths, &p->why) ||
           objects_to_weight(p, node, settings);
}

static bool objects_to_auxiliary(placer *p, const qy_node *node, const qy_settings *settings,
                                 const qy_node *main) {
    if (!qy_is_activation(node)) return false;
    const qy_settings of_main = qy_settings_at(p->rules, main, settings->widths);
    if (node->id > main->id && settings->fusable && qy_op_set_has(&of_main.fuses, node->op))
        return false;
    return OBJECT(p, "needs a grid between %s and %s, which it does not fuse", main->op->name,
                  node->op->name);
}

// Findings.

static finding *finding_of(const placer *p, const qy_node *node) {
    return &p->findings[p->clusters[node->id].main->id];
}

static const char *why_not_integer(const qy_node *node, const qy_rules *rules) {
    if (node->op == &qy_op_requantize) return "it converts between float and integers";
    const qy_settings settings = qy_settings_for(rules, node);
    const char *reason = qy_why_float(&settings);
    return reason ? reason : "it computes in float";
}

static qy_status examine(placer *p, const qy_node *node) {
    const qy_clustered *cluster = &p->clusters[node->id];
    finding *found = finding_of(p, node);
    const qy_use *reader = node->op == &qy_op_dynamic_quantize ? qy_sole_use(node->out[0]) : NULL;
    const qy_node *layer = reader ? reader->node : node;
    if (qy_is_layer(layer) && qy_producer_if(layer->in[0], &qy_op_dynamic_quantize) &&
        layer->in[1]->codes) {
        const qy_widths widths = {layer->in[1]->grid->format.bits, 8};
        const qy_settings settings = qy_settings_at(p->rules, layer, widths);
        found->integer = found->alone = true;
        found->refused =
            !settings.npu || !qy_settings_at(p->rules, layer, (qy_widths){4, 8}).dynamic;
        found->reason = found->refused ? "it has dynamic activations" : "";
        return QY_OK;
    }
    if (!cluster->integer) {
        const bool floats = qy_computes_floats(node);
        const qy_settings settings = qy_settings_for(p->rules, node);
        // A view of plain integers does no work, so it stays where they were made.
        const qy_node *maker =
            !floats && qy_has_trait(node, QY_VIEW) ? node->in[0]->producer : NULL;
        found->refused = !settings.npu_floats && (!maker || finding_of(p, maker)->refused);
        found->alone = node->op != &qy_op_requantize;
        found->integer = !floats || node->op == &qy_op_requantize;
        found->reason = floats ? why_not_integer(node, p->rules) : "it computes on plain integers";
        if (!found->refused && found->integer) found->reason = "";
        return QY_OK;
    }
    const qy_settings settings = qy_settings_at(p->rules, node, cluster->widths);
    const bool is_main = node == cluster->main;
    if (is_main) {
        found->integer = settings.integer != QY_INTEGER_NEVER;
        found->alone = settings.alone;
        if (!found->refused) found->reason = settings.note ? settings.note : "";
    }
    if (found->refused) return QY_OK;
    p->why.size = 0;
    found->refused = (is_main ? objects_to_main(p, node, &settings)
                              : objects_to_auxiliary(p, node, &settings, cluster->main)) ||
                     objects_to_grids(p, node, &settings);
    QY_TRY(qy_buffer_status(&p->why, p->err));
    if (found->refused) found->reason = qy_strdup(p->arena, qy_buffer_text(&p->why));
    return found->refused && !found->reason ? qy_no_memory(p->err) : QY_OK;
}

// Partitions. A node's stage counts how often the longest way to it leaves the NPU. The NPU's nodes
// of one stage make a partition, since no way between two of them can pass through the CPU.

static void find_stages(const placer *p, int *stages) {
    for (const qy_node *node = p->graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_in; i++) {
            const qy_value *value = node->in[i];
            if (!value || !value->producer || value->source != QY_SAMPLED) continue;
            const bool leaves =
                !finding_of(p, value->producer)->refused && finding_of(p, node)->refused;
            stages[node->id] = QY_MAX(stages[node->id], stages[value->producer->id] + leaves);
        }
    }
}

// Numbers the stages that are worth a call to the NPU, and gives the others -1.
static qy_status number_partitions(const placer *p, const int *stages, int *partitions,
                                   qy_placement *out) {
    for (const qy_node *node = p->graph->first; node; node = node->next) {
        const finding *found = &p->findings[node->id];
        if (p->clusters[node->id].main == node && !found->refused && found->alone)
            partitions[stages[node->id]] = true;
    }
    for (int stage = 0; stage < p->graph->nodes.count; stage++) {
        partitions[stage] = partitions[stage] ? out->partitions.count : -1;
        if (partitions[stage] >= 0) QY_PUSH(out->partitions, p->arena, p->err, (qy_partition){0});
    }
    return QY_OK;
}

static void record(const placer *p, const qy_node *node, int partition, qy_placement *out) {
    const finding *found = finding_of(p, node);
    qy_placed *placed = &out->nodes[node->id];
    placed->node = node;
    placed->partition = found->refused ? -1 : partition;
    placed->integer = found->integer;
    placed->shape_only = node->out[0]->source != QY_SAMPLED;
    placed->reason = found->reason;
    if (placed->shape_only) placed->reason = "it computes on shapes";
    if (!found->refused && partition < 0)
        placed->reason = "it would be a partition that does no work";
    placed->macs = node->op->macs && !placed->shape_only ? node->op->macs(node) : 0;
    out->macs += placed->macs;
    if (placed->partition < 0) {
        const qy_clustered *cluster = &p->clusters[node->id];
        const qy_widths widths = cluster->integer ? cluster->widths : (qy_widths){0};
        placed->fails = qy_why_host_fails(p->rules, p->graph, node, widths);
        return;
    }
    out->partitions.at[partition].n_nodes++;
    out->partitions.at[partition].macs += placed->macs;
}

static qy_status place(placer *p, qy_placement *out) {
    const int count = p->graph->nodes.count;
    int *stages, *partitions;
    QY_NEW(p->findings, p->arena, count, p->err);
    QY_NEW(stages, p->arena, count, p->err);
    QY_NEW(partitions, p->arena, count, p->err);
    QY_NEW(out->nodes, p->arena, count, p->err);
    QY_TRY(qy_find_clusters(p->graph, p->rules, p->arena, &p->clusters, p->err));
    for (const qy_node *node = p->graph->first; node; node = node->next) {
        QY_TRY(examine(p, node));
        if (p->clusters[node->id].main == node) out->nodes[node->id].unit = out->n_units++;
    }
    find_stages(p, stages);
    QY_TRY(number_partitions(p, stages, partitions, out));
    for (const qy_node *node = p->graph->first; node; node = node->next) {
        const int main = p->clusters[node->id].main->id;
        out->nodes[node->id].unit = out->nodes[main].unit;
        record(p, node, partitions[stages[main]], out);
    }
    return QY_OK;
}

qy_status qy_place(const qy_graph *frozen, const qy_rules *rules, qy_arena *arena,
                   qy_placement *out, qy_error *err) {
    placer p = {frozen, rules, arena, err, .why = qy_buffer_make(arena->allocator)};
    *out = (qy_placement){0};
    const qy_status status = place(&p, out);
    qy_buffer_destroy(&p.why);
    return status;
}
