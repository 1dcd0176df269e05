#include "ptq/region.h"

#include "passes/passes.h"

typedef struct {
    const qy_plan *plan;
    int *taken;      // by value id: 1 + the axis on which a region has it, or 0
    bool *is_factor; // by value id
    qy_arena *arena;
    qy_error *err;
    qy_region region;
    bool sound;  // false if anything else touches it
    bool copies; // all its tensors have the same elements
} grower;

// Axes.

// The axis of `to` that broadcasting lines up with one of `from`.
static int aligned(const qy_value *from, int axis, const qy_value *to) {
    return axis + to->shape.rank - from->shape.rank;
}

static int kept_axis(const qy_reduce_attrs *reduce, int axis) {
    if (reduce->keep_dims) return reduce->axes >> axis & 1 ? -1 : axis;
    for (int before = 0; before <= axis; before++) axis += (int)(reduce->axes >> before & 1);
    return axis;
}

// The axis of an operand whose channels become those on `axis` of the output, or -1.
static int axis_before(const qy_node *node, int operand, int axis) {
    if (qy_has_trait(node, QY_ELEMENTWISE)) return aligned(node->out[0], axis, node->in[operand]);
    if (qy_has_trait(node, QY_SLIDES)) return axis == 1 ? 1 : -1;
    if (qy_has_trait(node, QY_REDUCES)) return kept_axis(node->attrs, axis);
    const int source = qy_source_axis(node, axis);
    if (source >= 0 || (node->op->source_axis && !qy_has_trait(node, QY_VIEW))) return source;
    // A resize, or a view with a symbolic batch. `take` checks that the channels are as many.
    const qy_shape *in = &node->in[0]->shape, *out = &node->out[0]->shape;
    return axis == 1 && in->rank >= 2 && in->dim[0] == out->dim[0] ? 1 : -1;
}

static int axis_after(const qy_node *node, int operand, int axis) {
    for (int after = 0; after < node->out[0]->shape.rank; after++)
        if (axis_before(node, operand, after) == axis) return after;
    return -1;
}

// Nodes.

static bool multiplies(const qy_node *node) {
    return qy_has_trait(node, QY_SCALES) && qy_has_trait(node, QY_COMMUTES);
}

// A vector along this axis of the output, which can change for the node's sake.
static bool is_vector(const grower *g, const qy_node *node, const qy_value *value, int axis) {
    if (!qy_is_private(value) || (int64_t)qy_value_count(value) != g->region.channels) return false;
    const int own = aligned(node->out[0], axis, value);
    return own >= 0 && value->shape.dim[own] == g->region.channels &&
           (g->is_factor[value->id] || g->plan->group_of[value->id] < 0);
}

static qy_value *factor_of(const grower *g, const qy_node *node, int axis) {
    for (int i = 0; multiplies(node) && i < 2; i++)
        if (is_vector(g, node, node->in[i], axis)) return node->in[i];
    return NULL;
}

// How likely a scale is to find a layer behind this operand of a product.
static int promise(const qy_node *product, int operand) {
    const qy_value *x = product->in[operand];
    if (x->source != QY_SAMPLED || !qy_shape_equal(&x->shape, &product->out[0]->shape)) return 0;
    while (x->producer && qy_has_trait(x->producer, QY_COPIES)) x = x->producer->in[0];
    return x->producer && qy_is_layer(x->producer) ? 2 : 1;
}

// Bit i if operand i scales with the output. Of a product, such as a gate's, only one does.
static unsigned scaled_operands(const qy_node *node) {
    if (multiplies(node)) return promise(node, 1) > promise(node, 0) ? 2 : 1;
    return (1U << qy_scaled_operands(node)) - 1;
}

// The encoding of a layer that can be rescaled along this axis, or NULL.
static qy_encoding *adjustable(const grower *g, const qy_node *layer, int axis) {
    const int index = g->plan->encoding_of[layer->id];
    if (index < 0 || qy_channel_axis(layer) != axis || !qy_is_private(layer->in[1])) return NULL;
    if (layer->in[2] && !qy_is_private(layer->in[2])) return NULL;
    return &g->plan->encodings.at[index];
}

static bool has_own_gain(const grower *g, const qy_node *norm, int axis) {
    if (!qy_has_trait(norm, QY_NORMALIZES) || qy_channel_axis(norm) != axis) return false;
    for (int i = 1; i < norm->n_in; i++)
        if (norm->in[i] && !(qy_is_private(norm->in[i]) &&
                             (int64_t)qy_value_count(norm->in[i]) == g->region.channels))
            return false;
    return norm->in[1] != NULL;
}

// Growing.

static qy_status take(grower *g, qy_value *value, int axis) {
    const int group = g->plan->group_of[value->id];
    const bool fits = axis >= 0 && axis < value->shape.rank && value->source == QY_SAMPLED;
    g->sound &= fits && (!g->taken[value->id] || g->taken[value->id] == axis + 1);
    if (!fits || g->taken[value->id]) return QY_OK;
    g->taken[value->id] = axis + 1;
    g->sound &= value->producer && !value->n_ports &&
                value->shape.dim[axis] == g->region.channels &&
                !(group >= 0 && g->plan->groups.at[group].fixed);
    QY_PUSH(g->region.tensors, g->arena, g->err, (qy_region_tensor){value, axis});
    return QY_OK;
}

static qy_status follow_producer(grower *g, const qy_node *node, int axis) {
    const qy_node *layer = qy_fold_target(node);
    qy_encoding *writer = adjustable(g, layer ? layer : node, axis);
    qy_value *factor = factor_of(g, node, axis);
    if (writer) {
        QY_PUSH(g->region.writers, g->arena, g->err, writer);
    } else if (factor) {
        QY_PUSH(g->region.divided, g->arena, g->err, factor);
    } else if (has_own_gain(g, node, axis)) {
        for (int i = 1; i < node->n_in; i++)
            if (node->in[i]) QY_PUSH(g->region.divided, g->arena, g->err, node->in[i]);
        g->region.offset = node->n_in > 2 ? node->in[2] : NULL;
    } else {
        const unsigned scaled = scaled_operands(node);
        g->sound &= scaled != 0;
        g->copies &= qy_has_trait(node, QY_COPIES | QY_VIEW);
        for (int i = 0; scaled >> i; i++) {
            if (!(scaled >> i & 1)) continue;
            if (qy_has_trait(node, QY_SUMS) && is_vector(g, node, node->in[i], axis))
                QY_PUSH(g->region.divided, g->arena, g->err, node->in[i]);
            else
                QY_TRY(take(g, node->in[i], axis_before(node, i, axis)));
        }
    }
    return QY_OK;
}

static qy_status follow_use(grower *g, const qy_use *use, int axis) {
    if (!qy_reads_elements(use)) return QY_OK;
    const qy_node *node = use->node;
    qy_encoding *reader = use->operand == 0 ? adjustable(g, node, axis) : NULL;
    qy_value *factor = factor_of(g, node, aligned(node->in[use->operand], axis, node->out[0]));
    if (reader)
        QY_PUSH(g->region.readers, g->arena, g->err, reader);
    else if (factor)
        QY_PUSH(g->region.multiplied, g->arena, g->err, factor);
    else if (use->operand < 2 && scaled_operands(node) >> use->operand & 1)
        QY_TRY(take(g, node->out[0], axis_after(node, use->operand, axis)));
    else
        g->sound = false;
    return QY_OK;
}

// Padding would not be shifted, so only linear layers can undo a shift.
static bool can_shift(const grower *g) {
    for (int i = 0; i < g->region.readers.count; i++) {
        const qy_node *layer = g->region.readers.at[i]->layer;
        if (qy_has_trait(layer, QY_SLIDES) || !layer->in[2]) return false;
    }
    return g->copies && g->region.multiplied.count == 0;
}

// A region that cannot be scaled is still grown to its end, so that no later search mistakes a part
// of it for a whole region.
static qy_status grow(grower *g, qy_value *seed, int axis, qy_regions *out) {
    if (g->taken[seed->id]) return QY_OK;
    g->region = (qy_region){.channels = seed->shape.dim[axis]};
    g->sound = g->copies = true;
    QY_TRY(take(g, seed, axis));
    for (int i = 0; i < g->region.tensors.count; i++) {
        const qy_region_tensor t = g->region.tensors.at[i];
        if (t.value->producer) QY_TRY(follow_producer(g, t.value->producer, t.axis));
        for (const qy_use *use = t.value->uses; use; use = use->next)
            QY_TRY(follow_use(g, use, t.axis));
    }
    if (!can_shift(g)) g->region.offset = NULL;
    if (g->sound && g->region.channels > 1) QY_PUSH(*out, g->arena, g->err, g->region);
    return QY_OK;
}

qy_status qy_find_regions(const qy_plan *plan, qy_arena *arena, qy_regions *out, qy_error *err) {
    grower g = {plan, .arena = arena, .err = err};
    *out = (qy_regions){0};
    QY_NEW(g.taken, arena, plan->graph->values.count, err);
    QY_NEW(g.is_factor, arena, plan->graph->values.count, err);
    for (int i = 0; i < plan->factors.count; i++) g.is_factor[plan->factors.at[i]->id] = true;
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_encoding *e = &plan->encodings.at[i];
        const int axis = qy_channel_axis(e->layer);
        QY_TRY(grow(&g, e->layer->in[0], axis, out));
        QY_TRY(grow(&g, (e->norm ? e->norm : e->layer)->out[0], axis, out));
    }
    return QY_OK;
}

// Changing.

static void divide_rows(const qy_value *value, const float *scales, int64_t channels) {
    if (!value) return;
    float *x = value->data;
    const size_t row = qy_value_count(value) / (size_t)channels;
    for (int64_t c = 0; c < channels; c++)
        for (size_t i = 0; i < row; i++) x[(size_t)c * row + i] /= scales[c];
}

static void multiply_columns(const qy_encoding *e, const float *scales) {
    float *w = e->layer->in[1]->data;
    const int64_t inputs = e->layer->in[1]->shape.dim[1], taps = e->row / inputs;
    const int64_t per_group = e->channels / qy_layer_groups(e->layer);
    for (int64_t c = 0; c < e->channels; c++)
        for (int64_t i = 0; i < inputs; i++)
            for (int64_t tap = 0; tap < taps; tap++) *w++ *= scales[c / per_group * inputs + i];
}

// Operands 1 and 2 are gamma and beta of a BatchNorm, and weight and bias of a layer.
void qy_region_scale(const qy_region *region, const float *scales) {
    for (int i = 0; i < region->writers.count; i++) {
        const qy_encoding *e = region->writers.at[i];
        const qy_node *last = e->norm ? e->norm : e->layer;
        divide_rows(last->in[1], scales, region->channels);
        divide_rows(last->in[2], scales, region->channels);
    }
    for (int i = 0; i < region->divided.count; i++)
        divide_rows(region->divided.at[i], scales, region->channels);
    for (int i = 0; i < region->readers.count; i++) multiply_columns(region->readers.at[i], scales);
    for (int i = 0; i < region->multiplied.count; i++)
        for (int64_t c = 0; c < region->channels; c++)
            ((float *)region->multiplied.at[i]->data)[c] *= scales[c];
}

void qy_region_shift(const qy_region *region, const float *shifts) {
    for (int64_t c = 0; c < region->channels; c++) ((float *)region->offset->data)[c] -= shifts[c];
    for (int i = 0; i < region->readers.count; i++) {
        const qy_encoding *e = region->readers.at[i];
        const float *w = e->layer->in[1]->data;
        for (int64_t row = 0; row < e->channels; row++) {
            double sum = 0;
            for (int64_t c = 0; c < region->channels; c++) sum += (double)*w++ * shifts[c];
            ((float *)e->layer->in[2]->data)[row] += (float)sum;
        }
    }
}
