// Finds the nodes that mask the scores of a softmax, or of a maximum, with a hugely negative
// number. An observer would stretch their range to that number and leave the scores no codes, so
// they follow the scores' own range instead (see qy_lead).
#include <float.h>
#include <math.h>

#include "ops/ops.h"
#include "passes/rule.h"
#include "plan/draft.h"
#include "plan/kinds.h"

// A number under this may mask (shifted-window attention uses -100). One under QY_MASK_LEVEL does.
#define MASKED (-50.0F)

// Bringing masks up to their softmax.

static bool reaches_mask_level(const qy_value *value, float sign) {
    if (value->dtype != QY_F32 || !value->data) return false;
    float lo, hi;
    qy_data_range(value, &lo, &hi);
    return fminf(sign * lo, sign * hi) <= QY_MASK_LEVEL;
}

static bool feeds_softmax(const qy_node *node) {
    const qy_use *use = qy_sole_use(node->out[0]);
    return use && use->node->op == &qy_op_softmax;
}

// s - m = s + -m
static qy_value *add_subtracted_mask(qy_builder *b, const qy_node *sub) {
    if (!feeds_softmax(sub) || !reaches_mask_level(sub->in[1], -1)) return NULL;
    return QY_APPLY(b, &qy_op_add, NULL, sub->in[0], QY_APPLY(b, &qy_op_neg, NULL, sub->in[1]));
}

// (s + m) * c = s * c + m * c, and likewise through a where. Ends: the softmax then reads no mul.
static qy_value *scale_before_masking(qy_builder *b, const qy_node *mul) {
    const int at = qy_is_constant(mul->in[1]);
    qy_value *factor = mul->in[at];
    const qy_node *masker = mul->in[!at]->producer;
    if (!feeds_softmax(mul) || !qy_is_constant(factor) || qy_value_count(factor) != 1) return NULL;
    if (!masker || (masker->op != &qy_op_add && masker->op != &qy_op_where)) return NULL;
    const int last = masker->n_in - 1;
    if (!reaches_mask_level(masker->in[last], 1) && !reaches_mask_level(masker->in[last - 1], 1))
        return NULL;
    if (!(*(const float *)factor->data > 0)) return NULL;
    qy_value *in[3] = {masker->in[0]};
    for (int i = last - 1; i <= last; i++)
        in[i] = QY_APPLY(b, &qy_op_mul, NULL, masker->in[i], factor);
    b->name = masker->name;
    return qy_apply(b, masker->op, NULL, in, masker->n_in);
}

qy_status qy_expose_masks(qy_graph *graph, qy_error *err) {
    static const qy_rewrite rewrites[] = {
        {"add-subtracted-mask", &qy_op_sub, add_subtracted_mask},
        {"scale-before-masking", &qy_op_mul, scale_before_masking},
        {0},
    };
    return qy_rewrite_graph(graph, (const qy_rewrite *const[]){rewrites, NULL}, err);
}

// Masks.

typedef struct {
    bool known;    // each element is either masking or within `kept`
    bool is_mask;  // and some are masking
    qy_range kept; // holds 0
    float margin;  // its readers ignore what lies this far under the rest; 0 if they do not
} trait;

static trait trait_of_data(const qy_value *value) {
    const float *data = value->data;
    const size_t count = qy_value_count(value);
    const size_t row = value->shape.rank ? (size_t)value->shape.dim[value->shape.rank - 1] : 1;
    trait t = {0};
    bool every_row_keeps = true, deep = false;
    for (size_t start = 0; start < count; start += row) {
        bool keeps = false;
        for (size_t i = start; i < start + row; i++) {
            deep |= data[i] <= QY_MASK_LEVEL;
            t.is_mask |= data[i] <= MASKED;
            if (data[i] <= MASKED) continue;
            keeps = true;
            t.kept = (qy_range){fminf(t.kept.lo, data[i]), fmaxf(t.kept.hi, data[i])};
        }
        every_row_keeps &= keeps;
    }
    t.known = deep || every_row_keeps;
    t.is_mask &= t.known;
    return t;
}

// A mask that depends on the sample is zeros and ones times a mask's number, or picked from masks.
static trait trait_of_result(const qy_node *node, const trait *traits) {
    trait t = {.known = qy_picks(node)};
    for (int i = 0; i < node->n_in; i++) {
        if (!qy_takes_activation(node, i)) continue;
        const trait *operand = &traits[node->in[i]->id];
        if (node->op == &qy_op_mul && operand->is_mask && qy_value_count(node->in[i]) == 1)
            return *operand;
        t.known &= operand->known;
        t.is_mask |= operand->is_mask;
        t.kept = (qy_range){fminf(t.kept.lo, operand->kept.lo), fmaxf(t.kept.hi, operand->kept.hi)};
    }
    t.is_mask &= t.known;
    return t;
}

static void find_traits(const qy_graph *graph, trait *traits) {
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        if (value->data && value->uses &&
            qy_takes_activation(value->uses->node, value->uses->operand))
            traits[i] = trait_of_data(value);
    }
    for (const qy_node *node = graph->first; node; node = node->next)
        if (!node->out[0]->data) traits[node->out[0]->id] = trait_of_result(node, traits);
}

// The nodes that apply them.

static qy_masking masking_of(const qy_node *node, const trait *traits) {
    const float margin = traits[node->out[0]->id].margin;
    if (margin == 0 || (node->op != &qy_op_add && node->op != &qy_op_where)) return (qy_masking){0};
    const int last = node->n_in - 1;
    const int mask = traits[node->in[last]->id].is_mask ? last : last - 1;
    const int scores = mask == last ? last - 1 : last;
    const bool has_scores = !node->in[scores]->data && !traits[node->in[scores]->id].known;
    if (!traits[node->in[mask]->id].is_mask || !has_scores) return (qy_masking){0};
    return (qy_masking){scores, mask, traits[node->in[mask]->id].kept, margin};
}

// Whether masked elements come out of the node still masked, and the others as they were.
static bool keeps_masked(const qy_node *node) {
    const qy_unary_attrs *bounds = node->attrs;
    if (node->op == &qy_op_clip) return bounds->alpha <= QY_MASK_LEVEL && isinf(bounds->beta);
    return node->op->traits & QY_VIEW || node->op == &qy_op_transpose;
}

static float margin_for_use(const qy_draft_plan *draft, const qy_use *use, const trait *traits) {
    const qy_node *node = use->node;
    const qy_node_draft *d = &draft->nodes[node->id];
    if (qy_takes_maximum(node)) return FLT_MIN;
    if (node->op == &qy_op_softmax) {
        // Together, a row's masked scores then weigh less than half a step of the output.
        const int64_t row = node->in[0]->shape.dim[((const qy_axis_attrs *)node->attrs)->axis];
        return logf((float)QY_MAX(row, 1)) + (float)(d->settings.widths.activations + 1) * logf(2);
    }
    const bool masks_again = d->masking.margin > 0 && use->operand == d->masking.scores;
    return masks_again || keeps_masked(node) ? traits[node->out[0]->id].margin : 0;
}

static float margin_for(const qy_draft_plan *draft, const qy_value *value, const trait *traits) {
    float widest = 0;
    for (const qy_use *use = value->uses; use; use = use->next) {
        if (!qy_reads_elements(use)) continue;
        const float margin = margin_for_use(draft, use, traits);
        if (margin == 0) return 0;
        widest = fmaxf(widest, margin);
    }
    return value->n_ports ? 0 : widest;
}

qy_status qy_find_masks(qy_draft_plan *draft) {
    trait *traits;
    QY_NEW(traits, draft->scratch, draft->graph->values.count, draft->err);
    find_traits(draft->graph, traits);
    for (const qy_node *node = draft->graph->last; node; node = node->previous) {
        qy_node_draft *d = &draft->nodes[node->id];
        traits[node->out[0]->id].margin = margin_for(draft, node->out[0], traits);
        if (d->integer) d->masking = masking_of(node, traits);
    }
    return QY_OK;
}
