// Nodes that hand each other a float tensor without a grid form a patch. A patch is a cluster if
// grids close it off on every side, and it has one node at most that is not auxiliary.
#include "plan/clusters.h"

#include "ops/ops.h"
#include "plan/kinds.h"

typedef struct patch {
    struct patch *parent;
    const qy_node *main;
    int n_main;
    bool open;
    qy_widths widths;
} patch;

static patch *root_of(patch *p) {
    while (p->parent != p) {
        p->parent = p->parent->parent;
        p = p->parent;
    }
    return p;
}

static bool can_join(const qy_node *node) {
    return node && node->op != &qy_op_requantize && qy_computes_floats(node);
}

// ONNX has no bias for a product of rank 3, so an add follows it.
static bool adds_bias(const qy_node *node) {
    if (node->op != &qy_op_add) return false;
    const int at = qy_is_constant(node->in[1]);
    const qy_value *bias = node->in[at], *product = node->in[!at];
    return qy_is_constant(bias) && !product->grid && product->producer &&
           qy_has_trait(product->producer, QY_PRODUCT) &&
           !qy_has_trait(product->producer, QY_SLIDES);
}

// The main node of a patch is the first one that ranks highest in this order.
enum { MOVES, ACTIVATES, COMPUTES };

static int rank_of(const qy_node *node) {
    if (qy_has_trait(node, QY_REORDERS | QY_CROPS)) return MOVES;
    return qy_is_activation(node) || adds_bias(node) ? ACTIVATES : COMPUTES;
}

static bool is_open(const qy_node *node) {
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *value = node->in[i];
        const bool is_weight = i == 1 && qy_is_layer(node);
        if (!(qy_takes_activation(node, i) || is_weight) || value->grid) continue;
        if (!can_join(value->producer) && !adds_bias(node)) return true;
    }
    for (int i = 0; i < node->n_out; i++) {
        const qy_value *value = node->out[i];
        if (value->dtype != QY_F32 || value->grid) continue;
        if (value->n_ports) return true;
        for (const qy_use *use = value->uses; use; use = use->next)
            if (qy_reads_elements(use) && !can_join(use->node)) return true;
    }
    return false;
}

static void measure_widths(const qy_node *node, qy_widths *widths) {
    const qy_value *weight = node->n_in > 1 ? node->in[1] : NULL;
    if (weight && weight->grid && qy_is_integer_product(node) &&
        (qy_is_layer(node) || weight->codes))
        widths->weights = weight->grid->format.bits;
    const bool reads_grid = node->in[0] && node->in[0]->grid && !qy_is_lookup(node);
    const qy_grid *grid = reads_grid ? node->in[0]->grid : node->out[0]->grid;
    if (grid && !widths->activations) widths->activations = grid->format.bits;
}

static void join_patches(const qy_graph *graph, patch *patches) {
    for (const qy_node *node = graph->first; node; node = node->next) {
        patch *own = &patches[node->id];
        own->parent = own;
        for (int i = 0; can_join(node) && i < node->n_in; i++) {
            const qy_value *value = node->in[i];
            if (!value || value->dtype != QY_F32 || value->grid) continue;
            if (qy_reads_elements(&node->uses[i]) && can_join(value->producer))
                root_of(own)->parent = root_of(&patches[value->producer->id]);
        }
    }
}

static void describe_patches(const qy_graph *graph, patch *patches) {
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (!qy_computes_floats(node)) continue;
        patch *p = root_of(&patches[node->id]);
        if (!p->main || rank_of(node) > rank_of(p->main)) p->main = node;
        p->n_main += rank_of(node) == COMPUTES;
        p->open |= node->op == &qy_op_requantize ? !node->in[0]->grid || !node->out[0]->grid
                                                 : is_open(node);
        measure_widths(node, &p->widths);
    }
}

qy_status qy_find_clusters(const qy_graph *frozen, const qy_rules *rules, qy_arena *arena,
                           qy_clustered **out, qy_error *err) {
    patch *patches;
    QY_NEW(patches, arena, frozen->nodes.count, err);
    QY_NEW(*out, arena, frozen->nodes.count, err);
    join_patches(frozen, patches);
    describe_patches(frozen, patches);
    for (const qy_node *node = frozen->first; node; node = node->next) {
        patch *p = root_of(&patches[node->id]);
        if (!p->widths.weights) p->widths.weights = qy_rules_widths(rules).weights;
        const bool integer = p->main && !p->open && p->n_main <= 1 && p->widths.activations > 0 &&
                             p->widths.activations <= QY_MAX_BITS;
        (*out)[node->id] =
            integer ? (qy_clustered){p->main, true, p->widths} : (qy_clustered){node};
    }
    return QY_OK;
}

int qy_unshared_operand(const qy_node *node, int first) {
    const qy_grid *grid = node->out[0]->grid;
    for (int i = first; grid && i < node->n_in; i++)
        if (qy_takes_activation(node, i) && node->in[i]->grid &&
            !qy_grid_equal(node->in[i]->grid, grid))
            return i;
    return -1;
}

qy_qparams qy_fixed_step(const qy_settings *settings, const qy_format *format) {
    const bool wanted_signed = qy_activation_format(settings, -1).lo < 0;
    const int shift =
        (wanted_signed - (format->lo < 0)) * (1 << (settings->widths.activations - 1));
    return (qy_qparams){settings->step.scale, settings->step.zero + shift};
}

bool qy_misses_fixed_step(const qy_node *node, const qy_settings *settings) {
    const qy_grid *grid = node->out[0]->grid;
    if (!grid || settings->step.scale == 0) return false;
    const qy_qparams fixed = qy_fixed_step(settings, &grid->format);
    return grid->qparams[0].scale != fixed.scale || grid->qparams[0].zero != fixed.zero;
}
