// A layer's result is known by its weight's numbers, and any other tensor by its operator and its
// operands. What differs between exports is left out:
//
// 1. Moving elements changes no signature, so keys are the same before and after they join a cache.
//    The cache's input takes the signature of what joins it.
// 2. Beside a learned operand, others do not count: positions may be constants or inputs.
// 3. A softmax is known by its scores, with or without a mask.
#include "ptq/signature.h"

#include <string.h>

static uint64_t mix(uint64_t hash, uint64_t number) {
    return qy_hash(hash, &number, sizeof number);
}

static uint64_t hash_text(const char *text) { return qy_hash(QY_HASH_SEED, text, strlen(text)); }

static bool may_mask(const qy_node *node) {
    return node->op == &qy_op_add || node->op == &qy_op_where;
}

static bool feeds_softmax(const qy_node *node) {
    const qy_use *use = qy_sole_use(node->out[0]);
    while (use && (may_mask(use->node) || qy_has_trait(use->node, QY_COPIES)))
        use = qy_sole_use(use->node->out[0]);
    return use && qy_has_trait(use->node, QY_SOFTMAX);
}

static bool is_move(const qy_node *node) {
    return qy_has_trait(node, QY_SELECTS | QY_PICKS | QY_COPIES) &&
           !qy_has_trait(node, QY_TAKES_MAX | QY_TAKES_MIN) &&
           !(may_mask(node) && feeds_softmax(node));
}

static const qy_value *weight_of(const qy_node *node) {
    return qy_is_layer(node) ? node->in[1] : qy_is_lookup(node) ? node->in[0] : NULL;
}

// Layers that share a weight are told apart by their order.
static uint64_t sign_layer(const qy_fit *fit, const qy_node *node) {
    const uint64_t origin = fit->keys.parameters[weight_of(node)->id].origin;
    uint64_t hash = mix(hash_text(node->op->name), origin);
    for (const qy_node *earlier = node->previous; earlier; earlier = earlier->previous) {
        const qy_value *weight = earlier->op == node->op ? weight_of(earlier) : NULL;
        hash += weight && fit->keys.parameters[weight->id].origin == origin;
    }
    return hash;
}

static const qy_value *unmasked(const qy_value *value, const qy_signature *signatures) {
    for (const qy_node *node; (node = value->producer);) {
        if (!may_mask(node) && !qy_has_trait(node, QY_COPIES)) break;
        int learned = 0;
        const qy_value *scores = NULL;
        for (int i = 0; i < node->n_in; i++) {
            if (!node->in[i] || !qy_is_float_data(node, i) || !signatures[node->in[i]->id].learned)
                continue;
            scores = node->in[i];
            learned++;
        }
        if (learned != 1) break;
        value = scores;
    }
    return value;
}

static bool counts(const qy_node *node, int operand) {
    const qy_role role = qy_operand_role(node, operand);
    if (!node->in[operand] || node->in[operand]->source != QY_SAMPLED) return false;
    return role != QY_EXTENT && role != QY_SHAPE_ONLY && (role != QY_INDEX || !is_move(node));
}

// Which features of the last axis a slice or a split gives: a half of a head, or the queries of a
// fused layer. 0 for all of them.
static uint64_t part_of(const qy_node *node, int result) {
    const qy_shape *x = &node->in[0]->shape, *y = &node->out[result]->shape;
    if (node->n_out > 1) return (uint64_t)result + 1;
    if (node->op != &qy_op_slice || x->rank == 0) return 0;
    const int last = x->rank - 1;
    if (x->dim[last] == y->dim[last]) return 0;
    return mix((uint64_t)((const qy_slice_attrs *)node->attrs)->start[last],
               (uint64_t)y->dim[last]);
}

static qy_signature sign_node(const qy_node *node, const qy_signature *signatures) {
    if (node->in[0] && qy_has_trait(node, QY_SOFTMAX)) {
        const qy_signature scores = signatures[unmasked(node->in[0], signatures)->id];
        return (qy_signature){mix(hash_text(node->op->name), scores.hash), scores.learned};
    }
    bool learned = false, alike = true;
    for (int i = 0; i < node->n_in; i++)
        learned |= counts(node, i) && signatures[node->in[i]->id].learned;
    const qy_signature *first = NULL;
    uint64_t sum = 0;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        const uint64_t place = qy_has_trait(node, QY_COMMUTES) ? 0 : (uint64_t)i;
        if (x && qy_is_constant(x) && qy_has_trait(node, QY_SCALES) && qy_value_count(x) == 1)
            sum += qy_hash(place, x->data, qy_sample_size(x));
        if (!counts(node, i) || signatures[x->id].learned != learned) continue;
        if (!first) first = &signatures[x->id];
        alike &= first->hash == signatures[x->id].hash;
        sum += mix(place, signatures[x->id].hash);
    }
    if (first && alike && is_move(node)) return *first;
    return (qy_signature){mix(hash_text(node->op->name), sum), learned};
}

static void sign_caches(const qy_graph *graph, qy_signature *signatures) {
    for (const qy_node *node = graph->last; node; node = node->previous) {
        if (!signatures[node->out[0]->id].learned || !is_move(node)) continue;
        for (int i = 0; i < node->n_in; i++)
            if (counts(node, i) && !signatures[node->in[i]->id].learned)
                signatures[node->in[i]->id] = signatures[node->out[0]->id];
    }
}

qy_status qy_sign_tensors(const qy_fit *fit, qy_arena *arena, qy_signature **out, qy_error *err) {
    const qy_graph *graph = fit->graph;
    qy_signature *signatures;
    QY_NEW(signatures, arena, graph->values.count, err);
    for (int i = 0; i < graph->inputs.count; i++)
        signatures[graph->inputs.at[i].value->id].hash = hash_text(graph->inputs.at[i].name);
    for (const qy_node *node = graph->first; node; node = node->next) {
        const qy_signature whole = weight_of(node) ? (qy_signature){sign_layer(fit, node), true}
                                                   : sign_node(node, signatures);
        for (int i = 0; i < node->n_out; i++) {
            const uint64_t part = part_of(node, i);
            signatures[node->out[i]->id] =
                (qy_signature){part ? mix(whole.hash, part) : whole.hash, whole.learned};
        }
    }
    sign_caches(graph, signatures);
    *out = signatures;
    return QY_OK;
}
