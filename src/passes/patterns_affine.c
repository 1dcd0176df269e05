// Shortens chains of arithmetic with constants, such as a BatchNorm written as arithmetic, and
// finds a layer for what is left of them.
#include <math.h>

#include "ops/arrays.h"
#include "ops/infer.h"
#include "passes/channels.h"
#include "passes/patterns.h"

enum {
    LONGEST_CHAIN = 3, // a longer one has been shortened on the way down
    MOST_READERS = 8,
};

// gain * x + bias, with constants that may be absent
typedef struct {
    qy_value *x, *gain, *bias;
} affine;

// The operand that a node scales or shifts by a constant, or NULL if it does something else.
static qy_value *variable_of(const qy_node *node) {
    if (!node || !qy_has_trait(node, QY_SUMS | QY_SCALES)) return NULL;
    const bool leads = node->op != &qy_op_div && qy_is_constant(node->in[0]);
    qy_value *x = node->in[leads];
    return qy_is_plain_constant(node->in[!leads]) && x->source == QY_SAMPLED ? x : NULL;
}

static bool shifts(const qy_node *node) { return qy_has_trait(node, QY_SUMS); }

static bool scales(const qy_node *node) {
    return !shifts(node) || (node->op == &qy_op_sub && qy_is_constant(node->in[0]));
}

// The builder folds all of this arithmetic, since it is on constants.
static affine apply(qy_builder *b, affine f, const qy_node *node) {
    qy_value *k = qy_other_operand(node, variable_of(node));
    const qy_op *op = node->op;
    if (shifts(node) && scales(node)) { // k - x = x * -1 + k
        f.gain = QY_NODE(b, neg, f.gain ? f.gain : qy_scalar(b, 1));
        f.bias = f.bias ? QY_APPLY(b, op, NULL, k, f.bias) : k;
    } else if (shifts(node)) {
        f.bias = QY_APPLY(b, op, NULL, f.bias ? f.bias : qy_scalar(b, 0), k);
    } else {
        f.gain = QY_APPLY(b, op, NULL, f.gain ? f.gain : qy_scalar(b, 1), k);
        if (f.bias) f.bias = QY_APPLY(b, op, NULL, f.bias, k);
    }
    return f;
}

// The nodes that lead to a root, in the order in which they run.
typedef struct {
    int count;
    const qy_node *nodes[LONGEST_CHAIN];
} chain;

static bool is_finite(const qy_value *constant) {
    for (size_t i = 0; constant && i < qy_value_count(constant); i++)
        if (!isfinite(((const float *)constant->data)[i])) return false;
    return true;
}

// Whether a constant that is added switches some scores off, and lets others through.
static bool is_mask(const qy_value *value) {
    if (!qy_is_plain_constant(value)) return false;
    bool masks = false, passes = false;
    for (size_t i = 0; i < qy_value_count(value); i++) {
        masks |= ((const float *)value->data)[i] <= QY_MASK_LEVEL;
        passes |= ((const float *)value->data)[i] > QY_MASK_LEVEL / 10;
    }
    return masks && passes;
}

// A mask is not merged with other constants, since the planner must see it. Nor are two constants
// whose broadcast would be larger than both.
static bool can_extend(const chain *c, const qy_node *node) {
    const qy_value *k = qy_other_operand(node, variable_of(node));
    if (!is_finite(k) || (shifts(node) && is_mask(k))) return false;
    for (int i = 0; i < c->count; i++) {
        const qy_value *other = qy_other_operand(c->nodes[i], variable_of(c->nodes[i]));
        if (!qy_broadcasts_to(&k->shape, &other->shape) &&
            !qy_broadcasts_to(&other->shape, &k->shape))
            return false;
    }
    return true;
}

static chain read_chain(const qy_node *root) {
    chain c = {0};
    const qy_node *node = root;
    while (node && c.count < LONGEST_CHAIN && variable_of(node) && can_extend(&c, node)) {
        for (int i = c.count++; i > 0; i--) c.nodes[i] = c.nodes[i - 1];
        c.nodes[0] = node;
        node = qy_sole_use(variable_of(node)) ? variable_of(node)->producer : NULL;
    }
    return c;
}

// Returns false if the constants overflow.
static bool collapse(qy_builder *b, const chain *c, affine *out) {
    *out = (affine){variable_of(c->nodes[0])};
    for (int i = 0; i < c->count; i++) *out = apply(b, *out, c->nodes[i]);
    return b->status == QY_OK && out->x && is_finite(out->gain) && is_finite(out->bias);
}

// Any chain is at most one product and one sum. Ends: it only applies where that is fewer nodes.
static qy_value *shorten_chain(qy_builder *b, const qy_node *root) {
    const chain c = read_chain(root);
    bool has_gain = false, has_bias = false;
    for (int i = 0; i < c.count; i++) {
        has_gain |= scales(c.nodes[i]);
        has_bias |= shifts(c.nodes[i]);
    }
    affine f;
    if (has_gain + has_bias >= c.count || !qy_is_read_smoothly(root->out[0]) ||
        !collapse(b, &c, &f))
        return NULL;
    qy_value *y = f.gain ? QY_NODE(b, mul, f.x, f.gain) : f.x;
    return f.bias ? QY_NODE(b, add, y, f.bias) : y;
}

// (scores + mask) + bias = (scores + bias) + mask, since the planner looks for a mask beside its
// softmax. Ends: a mask only moves past what is none.
static qy_value *add_mask_last(qy_builder *b, const qy_node *sum) {
    for (int side = 0; side < 2; side++) {
        const qy_node *masking = qy_producer_if(sum->in[side], &qy_op_add);
        qy_value *scores = variable_of(masking), *bias = sum->in[!side];
        if (!scores || !qy_sole_use(sum->in[side]) || is_mask(bias)) continue;
        qy_value *mask = qy_other_operand(masking, scores);
        if (is_mask(mask)) return QY_NODE(b, add, QY_NODE(b, add, scores, bias), mask);
    }
    return NULL;
}

const qy_rewrite qy_affine_patterns[] = {
    {"add-mask-last", &qy_op_add, add_mask_last},
    {"shorten-affine-chain", NULL, shorten_chain},
    {0},
};

static bool fits(affine f, const qy_shape *shape) {
    return qy_broadcasts_to(&f.gain->shape, shape) &&
           (!f.bias || qy_broadcasts_to(&f.bias->shape, shape));
}

// A scale and a shift per channel that found no layer to join become a depthwise convolution. It
// rounds once, not twice, and each channel's constants keep their precision.
static qy_value *host_affine(qy_builder *b, const qy_node *root) {
    const chain c = read_chain(root);
    affine f;
    if (c.count != 2 || !qy_is_read_smoothly(root->out[0]) || !collapse(b, &c, &f)) return NULL;
    const qy_shape *x = &f.x->shape, channels = qy_collapse(x, ~2U);
    if (!f.gain || !f.bias || x->rank != 4 || qy_value_count(f.gain) < 2) return NULL;
    if (!fits(f, &channels)) return NULL;
    qy_window_attrs window = qy_window_make(2);
    window.groups = x->dim[1];
    qy_value *weight = QY_NODE(b, reshape, f.gain, QY_INTS(b, -1, 1, 1, 1));
    return QY_APPLY(b, &qy_op_conv, &window, f.x, weight, qy_per_channel(b, f.bias, &channels));
}

// The axis of a layer's input that holds the channels, or -1 if the node is no such layer.
static int input_channel_axis(const qy_node *node) {
    return node->op == &qy_op_conv_transpose ? -1 : qy_layer_channel_axis(node);
}

// Each reader repeats this check, so it gives up past a few of them, to stay linear.
static bool only_layers_read(const qy_value *value) {
    int count = 0;
    for (const qy_use *use = value->uses; use; use = use->next)
        if (++count > MOST_READERS || input_channel_axis(use->node) < 0) return false;
    return value->n_ports == 0;
}

// Only an activation's output is known to lie near 0. Other tensors, such as raw inputs, may not,
// and there the rounding error of the scaled weights would be multiplied by a large number.
static bool is_activation(const qy_value *value) {
    const qy_node *node = value->producer;
    return node && qy_is_unary(node) && node->op != &qy_op_cast;
}

static bool is_padded(const qy_node *layer) {
    if (!qy_has_trait(layer, QY_SLIDES)) return false;
    const qy_window_attrs *window = layer->attrs;
    bool padded = window->auto_pad != QY_PAD_AS_GIVEN;
    for (int i = 0; i < window->rank; i++) padded |= window->pad_begin[i] || window->pad_end[i];
    return padded;
}

// Spreads a number for each input channel over the weights that meet that channel.
static qy_value *like_weight(qy_builder *b, const qy_node *layer, const qy_shape *channels,
                             qy_value *constant) {
    const qy_shape *w = &layer->in[1]->shape;
    const int64_t groups = (int64_t)qy_shape_count(channels) / w->dim[1];
    qy_value *rows =
        QY_NODE(b, reshape, qy_per_channel(b, constant, channels), QY_INTS(b, groups, 1, -1));
    rows = QY_NODE(b, tile, rows, QY_INTS(b, 1, w->dim[0] / groups, 1));
    const qy_shape shape = qy_collapse(w, ~3U);
    return QY_NODE(b, reshape, rows, qy_ints(b, shape.dim, shape.rank));
}

// layer(gain * x + bias) = layer'(x), for arithmetic that follows an activation and so has no layer
// before it to join. Padding does not take the bias, which then stays in front. Ends: no gain
// stays.
static qy_value *join_next_layer(qy_builder *b, const qy_node *layer) {
    const int axis = input_channel_axis(layer);
    if (axis < 0 || !only_layers_read(layer->in[0])) return NULL;
    const chain c = read_chain(layer->in[0]->producer);
    affine f;
    if (c.count == 0 || !collapse(b, &c, &f) || !f.gain || !is_activation(f.x)) return NULL;
    const qy_shape channels = qy_collapse(&f.x->shape, ~(1U << axis));
    if (!fits(f, &channels)) return NULL;
    qy_value *x = f.x, *weight = layer->in[1], *bias = layer->in[2];
    if (f.bias && is_padded(layer)) {
        qy_value *shift = QY_NODE(b, div, f.bias, f.gain);
        if (!is_finite(shift)) return NULL;
        x = QY_NODE(b, add, x, shift);
    } else if (f.bias) {
        const qy_reduce_attrs per_output = {(1U << weight->shape.rank) - 2};
        qy_value *terms = QY_NODE(b, mul, weight, like_weight(b, layer, &channels, f.bias));
        qy_value *sums = QY_APPLY(b, &qy_op_reduce_sum, &per_output, terms);
        bias = bias ? QY_NODE(b, add, bias, sums) : sums;
    }
    weight = QY_NODE(b, mul, weight, like_weight(b, layer, &channels, f.gain));
    qy_set_name(b, weight, layer->in[1]->name);
    return QY_APPLY(b, layer->op, layer->attrs, x, weight, bias);
}

const qy_rewrite qy_leftover_patterns[] = {
    {"join-next-layer", NULL, join_next_layer},
    {"host-affine", NULL, host_affine},
    {0},
};
