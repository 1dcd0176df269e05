// Finds the nodes that mask the scores of a softmax, or of a maximum, with a hugely negative
// number. An observer would stretch their range to that number and leave the scores no codes, so
// they follow the scores' own range instead (see qy_lead).
#include <float.h>
#include <math.h>

#include "ops/ops.h"
#include "passes/rule.h"
#include "plan/draft.h"
#include "plan/kinds.h"

// A number under QY_MASK_LEVEL is always a mask. One under this is a mask if each row also has a
// higher number: shifted-window attention uses -100.
#define MASKED (-50.0F)

// Masks.

typedef struct {
    bool known;    // each element is either masking or within `kept`
    bool is_mask;  // and some are masking
    qy_range kept; // holds 0
    float margin;  // its readers ignore what lies this far under the rest; 0 if they do not
} mask_info;

static mask_info info_of_data(const qy_value *value) {
    const float *data = value->data;
    const size_t count = qy_value_count(value);
    const size_t row = value->shape.rank ? (size_t)value->shape.dim[value->shape.rank - 1] : 1;
    mask_info t = {0};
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
static mask_info info_of_result(const qy_node *node, const mask_info *infos) {
    mask_info t = {.known = qy_picks(node)};
    for (int i = 0; i < node->n_in; i++) {
        if (!qy_takes_activation(node, i)) continue;
        const mask_info *operand = &infos[node->in[i]->id];
        if (node->op == &qy_op_mul && operand->is_mask && qy_value_count(node->in[i]) == 1)
            return *operand;
        t.known &= operand->known;
        t.is_mask |= operand->is_mask;
        t.kept = (qy_range){fminf(t.kept.lo, operand->kept.lo), fmaxf(t.kept.hi, operand->kept.hi)};
    }
    t.is_mask &= t.known;
    return t;
}

static void describe_values(const qy_graph *graph, mask_info *infos) {
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        if (value->data && value->uses &&
            qy_takes_activation(value->uses->node, value->uses->operand))
            infos[i] = info_of_data(value);
    }
    for (const qy_node *node = graph->first; node; node = node->next)
        if (!node->out[0]->data) infos[node->out[0]->id] = info_of_result(node, infos);
}

// The nodes that apply them.

static qy_masking masking_of(const qy_node *node, const mask_info *infos) {
    const float margin = infos[node->out[0]->id].margin;
    if (margin == 0 || !qy_can_mask(node)) return (qy_masking){0};
    const int last = node->n_in - 1;
    const int mask = infos[node->in[last]->id].is_mask ? last : last - 1;
    const int scores = mask == last ? last - 1 : last;
    const bool has_scores = !node->in[scores]->data && !infos[node->in[scores]->id].known;
    if (!infos[node->in[mask]->id].is_mask || !has_scores) return (qy_masking){0};
    return (qy_masking){scores, mask, infos[node->in[mask]->id].kept, margin};
}

// Whether masked elements come out of the node still masked, and the others as they were.
static bool keeps_masked(const qy_node *node) {
    const qy_range bounds = qy_clip_bounds(node);
    if (qy_clips(node)) return bounds.lo <= QY_MASK_LEVEL && isinf(bounds.hi);
    return qy_has_trait(node, QY_REORDERS);
}

static float margin_for_use(const qy_draft_plan *draft, const qy_use *use, const mask_info *infos) {
    const qy_node *node = use->node;
    const qy_node_draft *d = &draft->nodes[node->id];
    if (qy_has_trait(node, QY_TAKES_MAX) && !qy_has_trait(node, QY_ELEMENTWISE)) return FLT_MIN;
    if (node->op == &qy_op_softmax) {
        // Together, a row's masked scores then weigh less than half a step of the output.
        const int64_t row = node->in[0]->shape.dim[((const qy_axis_attrs *)node->attrs)->axis];
        return logf((float)QY_MAX(row, 1)) + (float)(d->settings.widths.activations + 1) * logf(2);
    }
    const bool masks_again = d->masking.margin > 0 && use->operand == d->masking.scores;
    return masks_again || keeps_masked(node) ? infos[node->out[0]->id].margin : 0;
}

static float margin_for(const qy_draft_plan *draft, const qy_value *value, const mask_info *infos) {
    float widest = 0;
    for (const qy_use *use = value->uses; use; use = use->next) {
        if (!qy_reads_elements(use)) continue;
        const float margin = margin_for_use(draft, use, infos);
        if (margin == 0) return 0;
        widest = fmaxf(widest, margin);
    }
    return value->n_ports ? 0 : widest;
}

qy_status qy_find_masks(qy_draft_plan *draft) {
    mask_info *infos;
    QY_NEW(infos, draft->scratch, draft->graph->values.count, draft->err);
    describe_values(draft->graph, infos);
    for (const qy_node *node = draft->graph->last; node; node = node->previous) {
        qy_node_draft *d = &draft->nodes[node->id];
        infos[node->out[0]->id].margin = margin_for(draft, node->out[0], infos);
        if (d->integer) d->masking = masking_of(node, infos);
    }
    return QY_OK;
}
