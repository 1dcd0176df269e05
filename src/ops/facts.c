// Reads the answers out of the descriptors.
#include "ops/facts.h"

#include <math.h>

#include "ops/ops.h"

static const qy_range everything = {-INFINITY, INFINITY};

bool qy_has_trait(const qy_node *node, unsigned traits) {
    const qy_op *op = node->op;
    return op->traits & traits || (op->more_traits && op->more_traits(node) & traits);
}

bool qy_is_layer(const qy_node *node) { return qy_has_weight(node) && qy_is_constant(node->in[1]); }

int qy_channel_axis(const qy_node *node) {
    const qy_window_attrs *window = node->op->traits & QY_SLIDES ? node->attrs : NULL;
    if (node->op->channel_axis == 0) return -1;
    const bool is_last = node->op->channel_axis < 0 || (window && window->channels_last);
    return is_last ? node->out[0]->shape.rank - 1 : 1;
}

int64_t qy_layer_groups(const qy_node *layer) {
    return layer->op->traits & QY_SLIDES ? ((const qy_window_attrs *)layer->attrs)->groups : 1;
}

bool qy_is_parameter(const qy_node *node, int operand) {
    return operand < QY_MAX_ROLES && node->op->parameters >> operand & 1 &&
           qy_is_constant(node->in[operand]);
}

bool qy_takes_activation(const qy_node *node, int operand) {
    const qy_value *value = node->in[operand];
    if (!value || value->dtype != QY_F32) return false;
    const qy_role role = qy_operand_role(node, operand);
    return role == QY_ACTIVATION || (role == QY_WEIGHT && !qy_is_layer(node));
}

bool qy_reads_elements(const qy_use *use) {
    return qy_operand_role(use->node, use->operand) != QY_SHAPE_ONLY;
}

int qy_source_axis(const qy_node *node, int axis) {
    if (node->op->source_axis) return node->op->source_axis(node, axis);
    return node->op->traits & QY_COPIES ? axis : -1;
}

int qy_scaled_operands(const qy_node *node) {
    if (!qy_has_trait(node, QY_HOMOGENEOUS)) return 0;
    return node->op->traits & QY_SUMS ? 2 : 1;
}

bool qy_is_activation(const qy_node *node) {
    return qy_is_unary(node) && !(node->op->traits & QY_COPIES) && node->in[0]->dtype == QY_F32 &&
           node->out[0]->dtype == QY_F32;
}

bool qy_picks(const qy_node *node) { return qy_has_trait(node, QY_SELECTS | QY_PICKS); }

bool qy_stays_within(const qy_node *node) {
    return qy_has_trait(node, QY_SELECTS | QY_PICKS | QY_STAYS_WITHIN);
}

float qy_padding_value(const qy_node *node) {
    return node->op->padding ? node->op->padding(node) : 0;
}

bool qy_clips(const qy_node *node) { return node->op->traits & QY_CLIPS; }

qy_range qy_clip_bounds(const qy_node *node) {
    return qy_clips(node) ? node->op->saturation(node, 0, true) : everything;
}

qy_range qy_saturation(const qy_node *node, int bits, bool fixed) {
    if (!node->op->saturation) return everything;
    return node->op->saturation(node, (float)(bits + 1) * logf(2), fixed);
}

qy_range qy_data_range(const qy_value *value) {
    qy_range range = {INFINITY, -INFINITY};
    float reals[256];
    for (size_t first = 0, count = qy_value_count(value); first < count; first += QY_COUNT(reals)) {
        const size_t n = QY_MIN(QY_COUNT(reals), count - first);
        qy_read_reals(value, first, n, reals);
        for (size_t i = 0; i < n; i++) {
            if (reals[i] < range.lo) range.lo = reals[i];
            if (reals[i] > range.hi) range.hi = reals[i];
        }
    }
    return range;
}

bool qy_is_needless_clip(const qy_node *node) {
    const qy_grid *grid = node->out[0]->grid;
    if (!grid || !qy_clips(node)) return false;
    const qy_range bounds = qy_clip_bounds(node);
    return qy_quantize(bounds.lo, grid->qparams[0], &grid->format) == grid->format.lo &&
           qy_quantize(bounds.hi, grid->qparams[0], &grid->format) == grid->format.hi;
}

const qy_node **qy_find_sorts(const qy_graph *graph, qy_arena *arena) {
    const qy_node **sorts = qy_alloc(arena, (size_t)graph->nodes.count, sizeof(const qy_node *));
    for (const qy_node *node = graph->first; sorts && node; node = node->next) {
        const qy_node **own = &sorts[node->id];
        for (int i = 0; i < node->n_in; i++) {
            const qy_value *x = node->in[i];
            const qy_node *sort =
                x && x->source == QY_SAMPLED && x->producer ? sorts[x->producer->id] : NULL;
            if (sort && (!*own || sort->id > (*own)->id)) *own = sort;
        }
        if (qy_has_trait(node, QY_SORTS)) *own = node;
    }
    return sorts;
}
