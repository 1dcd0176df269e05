// Shortens chains of arithmetic with constants, such as a BatchNorm that is spelt out.
#include <math.h>

#include "ops/arrays.h"
#include "ops/infer.h"
#include "passes/spellings.h"

enum { LONGEST_CHAIN = 3 }; // a longer one has been shortened on the way down

// gain * x + bias, with constants that may be absent
typedef struct {
    qy_value *x, *gain, *bias;
} affine;

// The operand that a node scales or shifts by a constant, or NULL if it does something else.
static qy_value *variable_of(const qy_node *node) {
    const qy_op *op = node ? node->op : NULL;
    if (op != &qy_op_add && op != &qy_op_sub && op != &qy_op_mul && op != &qy_op_div) return NULL;
    const bool leads = op != &qy_op_div && qy_is_constant(node->in[0]);
    qy_value *x = node->in[leads];
    return qy_is_plain_constant(node->in[!leads]) && x->source == QY_SAMPLED ? x : NULL;
}

static bool shifts(const qy_node *node) { return node->op == &qy_op_add || node->op == &qy_op_sub; }

static bool scales(const qy_node *node) {
    return !shifts(node) || (node->op == &qy_op_sub && qy_is_constant(node->in[0]));
}

// The builder folds all of this arithmetic, since it is on constants.
static affine apply(qy_builder *b, affine f, const qy_node *node) {
    qy_value *k = qy_other_operand(node, variable_of(node));
    const qy_op *op = node->op;
    if (shifts(node) && scales(node)) { // k - x = x * -1 + k
        f.gain = QY_APPLY(b, &qy_op_neg, NULL, f.gain ? f.gain : qy_scalar(b, 1));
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

// A mask stays apart, for the planner to see. So does a constant that would make the others grow.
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
    while (c.count < LONGEST_CHAIN && variable_of(node) && can_extend(&c, node)) {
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
    return b->status == QY_OK && is_finite(out->gain) && is_finite(out->bias);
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
    qy_value *y = f.gain ? QY_APPLY(b, &qy_op_mul, NULL, f.x, f.gain) : f.x;
    return f.bias ? QY_APPLY(b, &qy_op_add, NULL, y, f.bias) : y;
}

// (scores + mask) + bias = (scores + bias) + mask, since the planner looks for a mask beside its
// softmax. Ends: a mask only moves past what is none.
static qy_value *add_mask_last(qy_builder *b, const qy_node *sum) {
    for (int side = 0; side < 2; side++) {
        const qy_node *masking = qy_producer_if(sum->in[side], &qy_op_add);
        qy_value *scores = variable_of(masking), *bias = sum->in[!side];
        if (!scores || !qy_sole_use(sum->in[side]) || is_mask(bias)) continue;
        qy_value *mask = qy_other_operand(masking, scores);
        if (is_mask(mask))
            return QY_APPLY(b, &qy_op_add, NULL, QY_APPLY(b, &qy_op_add, NULL, scores, bias), mask);
    }
    return NULL;
}

const qy_rewrite qy_affine_spellings[] = {
    {"add-mask-last", &qy_op_add, add_mask_last},
    {"shorten-affine-chain", NULL, shorten_chain},
    {0},
};

// One number for each index along axis 1, from a constant that broadcasts against x.
static qy_value *per_channel(qy_builder *b, qy_value *constant, const qy_shape *shape) {
    qy_value *all = QY_APPLY(b, &qy_op_expand, NULL, constant, qy_ints(b, shape->dim, shape->rank));
    return QY_APPLY(b, &qy_op_reshape, NULL, all, QY_INTS(b, -1));
}

// A scale and a shift per channel that found no layer to join become a depthwise convolution. It
// rounds once, not twice, and each channel's constants keep their precision.
static qy_value *host_affine(qy_builder *b, const qy_node *root) {
    const chain c = read_chain(root);
    affine f;
    if (c.count != 2 || !qy_is_read_smoothly(root->out[0]) || !collapse(b, &c, &f)) return NULL;
    const qy_shape *x = &f.x->shape, channels = qy_collapse(x, ~2U);
    if (!f.gain || !f.bias || x->rank != 4 || qy_value_count(f.gain) < 2) return NULL;
    if (!qy_broadcasts_to(&f.gain->shape, &channels) ||
        !qy_broadcasts_to(&f.bias->shape, &channels))
        return NULL;
    qy_window_attrs window = qy_window_make(2);
    window.groups = x->dim[1];
    qy_value *weight = QY_APPLY(b, &qy_op_reshape, NULL, f.gain, QY_INTS(b, -1, 1, 1, 1));
    return QY_APPLY(b, &qy_op_conv, &window, f.x, weight, per_channel(b, f.bias, &channels));
}

const qy_rewrite qy_leftover_spellings[] = {
    {"host-affine", NULL, host_affine},
    {0},
};
