// Decides which nodes one pass absorbs.
#include "ops/ops.h"
#include "run/fused.h"
#include "run/norm.h"
#include "run/prologue.h"

static bool find_activation(const qy_node *node, qy_activation *out) {
    if (!qy_has_trait(node, QY_FUSES) || !qy_is_float(node->out[0]->dtype)) return false;
    const qy_unary_attrs *attrs = node->attrs;
    const qy_range bounds = qy_clip_bounds(node);
    *out = qy_clips(node) ? (qy_activation){QY_ACT_CLIP, bounds.lo, bounds.hi}
                          : (qy_activation){node->op->fused_kind, attrs->alpha, attrs->beta};
    return true;
}

static bool has_grid(const qy_lowering *l, const qy_value *value) {
    return qy_group_of(l, value) >= 0 || (value->grid && qy_is_float(value->dtype));
}

static bool share_grid(const qy_lowering *l, const qy_value *a, const qy_value *b) {
    return qy_group_of(l, a) == qy_group_of(l, b) && qy_grid_equal(a->grid, b->grid);
}

// Whether its producer only copies, and perhaps pads, elements that are on the value's grid
// already.
static bool is_copied(const qy_lowering *l, const qy_value *value) {
    const qy_node *node = value->producer;
    if (!node || qy_held(l, value)->given || value->source != QY_SAMPLED) return false;
    if (!qy_has_trait(node, QY_SELECTS) && !node->op->padding) return false;
    for (int i = 0; i < node->n_in; i++)
        if (node->in[i] && qy_operand_role(node, i) == QY_ACTIVATION &&
            !share_grid(l, node->in[i], value))
            return false;
    return true;
}

// The node that alone reads a value which nothing else needs to see, or NULL.
static const qy_node *follower(const qy_lowering *l, const qy_value *value) {
    if (value->source != QY_SAMPLED || has_grid(l, value) || qy_held(l, value)->wanted) return NULL;
    const qy_use *use = qy_sole_use(value);
    return use && use->operand == 0 && l->pending[use->node->id] ? use->node : NULL;
}

static void absorb(qy_lowering *l, qy_fused *f, const qy_node *node) {
    l->pending[node->id] = false;
    f->y = node->out[0];
}

static bool absorb_activation(qy_lowering *l, qy_fused *f) {
    const qy_node *next = follower(l, f->y);
    if (!next || !find_activation(next, &f->activation)) return false;
    absorb(l, f, next);
    return true;
}

static bool absorb_norm(qy_lowering *l, qy_fused *f) {
    const qy_node *next = follower(l, f->y);
    if (!next || !qy_is_fusable_norm(next)) return false;
    if (f->layout != QY_CHANNELS_LAST && f->y->shape.rank > 2) return false;
    f->norm = next;
    absorb(l, f, next);
    return true;
}

// A node that stays in float is followed by the conversion to its reader's grid.
static void absorb_conversion(qy_lowering *l, qy_fused *f) {
    const qy_node *next = follower(l, f->y);
    if (next && next->op == &qy_op_requantize) absorb(l, f, next);
}

static qy_fused starting_at(const qy_lowering *l, const qy_value *x, const qy_value *y) {
    return (qy_fused){x, y, qy_held(l, x)->home, .activation = QY_NO_ACTIVATION};
}

static void finish(qy_lowering *l, qy_fused f) {
    bool computes = absorb_norm(l, &f) || f.bias || f.bf16_factors;
    computes |= absorb_activation(l, &f);
    if (has_grid(l, f.y) && !f.y->codes) {
        const bool copied = !computes && is_copied(l, f.x);
        f.rounds = !copied || qy_padding_value(f.x->producer) != 0;
        // The plan makes a range reach its constants and padding, or lets them saturate.
        f.observed = !copied && !qy_is_constant(f.x);
    }
    if (computes || f.rounds) qy_emit_fused(l, &f);
}

void qy_finish(qy_lowering *l, const qy_value *value) { finish(l, starting_at(l, value, value)); }

void qy_finish_layer(qy_lowering *l, const qy_node *layer, qy_slot bf16_factors) {
    qy_fused f = starting_at(l, layer->out[0], layer->out[0]);
    f.bias = layer->in[2];
    f.bf16_factors = bf16_factors;
    finish(l, f);
}

static bool is_plain_sum(const qy_node *node) {
    if (node->op != &qy_op_add || !qy_is_float(node->out[0]->dtype)) return false;
    for (int i = 0; i < 2; i++)
        if (node->in[i]->source != QY_SAMPLED ||
            !qy_shape_equal(&node->in[i]->shape, &node->out[0]->shape))
            return false;
    return true;
}

// Of its constants, a fused pass gives gradients only to a norm's.
static bool trains_a_factor(const qy_lowering *l, const qy_node *node) {
    for (int i = 0; i < node->n_in && !qy_has_trait(node, QY_NORMALIZES); i++)
        if (node->in[i] && qy_trains(l, node->in[i])) return true;
    return false;
}

bool qy_lower_fused(qy_lowering *l, qy_node *node) {
    qy_fused f = starting_at(l, node->in[0], node->out[0]);
    if (qy_is_fusable_norm(node)) {
        f.norm = node;
        f.layout = QY_CHANNELS_LAST;
        absorb_activation(l, &f);
    } else if (is_plain_sum(node)) {
        f.addend = node->in[1];
        if (qy_held(l, f.addend)->home == QY_CHANNELS_LAST) f.layout = QY_CHANNELS_LAST;
        absorb_activation(l, &f);
    } else if (!trains_a_factor(l, node) && qy_find_prologue(l, node, &f)) {
        absorb_activation(l, &f);
    } else if (!find_activation(node, &f.activation)) {
        return false;
    }
    absorb_conversion(l, &f);
    f.rounds = f.observed = has_grid(l, f.y);
    qy_emit_fused(l, &f);
    return true;
}
