// Finds the nodes that mask a softmax's scores with a hugely negative number. An observer would
// stretch their range to that number and leave the scores no codes, so they follow the scores' own
// range instead (see qy_lead).
#include <math.h>

#include "ops/ops.h"
#include "plan/draft.h"
#include "plan/kinds.h"

// A number under MASKED may mask (shifted-window attention uses -100); one under DEEP surely does.
#define MASKED (-50.0F)
#define DEEP (-1000.0F)

static bool every_row_keeps_some(const qy_value *mask) {
    const float *data = mask->data;
    const size_t count = qy_value_count(mask);
    const size_t row = mask->shape.rank ? (size_t)mask->shape.dim[mask->shape.rank - 1] : 1;
    for (size_t start = 0; start < count; start += row) {
        bool keeps = false;
        for (size_t i = start; i < start + row; i++) keeps |= data[i] > MASKED;
        if (!keeps) return false;
    }
    return true;
}

static bool holds_mask(const qy_value *value) {
    float lo, hi;
    qy_data_range(value, &lo, &hi);
    return lo <= DEEP || (lo <= MASKED && every_row_keeps_some(value));
}

typedef struct {
    bool is_mask;
    int64_t softmax_row; // if only softmaxes read it, in the end, their longest row
} trait;

// A mask that depends on the sample is a product with a mask's number, or a choice of it.
static void mark_masks(const qy_graph *graph, trait *traits) {
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        if (value->dtype != QY_F32 || !value->data) continue;
        const bool read_as_activation =
            value->uses && qy_takes_activation(value->uses->node, value->uses->operand);
        traits[i].is_mask = read_as_activation && holds_mask(value);
    }
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (node->out[0]->data || !(qy_picks(node) || node->op == &qy_op_mul)) continue;
        for (int i = 0; i < node->n_in; i++)
            if (qy_takes_activation(node, i) && traits[node->in[i]->id].is_mask)
                traits[node->out[0]->id].is_mask = true;
    }
}

static void measure_kept(const qy_value *mask, qy_masking *masking) {
    const float *data = mask->data;
    const size_t count = data ? qy_value_count(mask) : 0;
    for (size_t i = 0; i < count; i++) {
        if (data[i] <= MASKED) continue;
        masking->kept_lo = fminf(masking->kept_lo, data[i]);
        masking->kept_hi = fmaxf(masking->kept_hi, data[i]);
    }
}

static qy_masking masking_of(const qy_node *node, const trait *traits, int bits) {
    const int64_t row = traits[node->out[0]->id].softmax_row;
    if (!row || (node->op != &qy_op_add && node->op != &qy_op_where)) return (qy_masking){0};
    // Scores that were masked before look like a mask too, so the later operand is tried first.
    const int last = node->n_in - 1;
    const bool mask_is_last = traits[node->in[last]->id].is_mask && !node->in[last - 1]->data;
    qy_masking masking = {.scores = last - mask_is_last, .mask = last - !mask_is_last};
    const qy_value *mask = node->in[masking.mask];
    if (!traits[mask->id].is_mask || node->in[masking.scores]->data) return (qy_masking){0};
    measure_kept(mask, &masking);
    // Together, a row's masked scores then weigh less than half a step of the softmax's output.
    masking.margin = logf((float)row) + (float)(bits + 1) * logf(2);
    return masking;
}

static int64_t softmax_row(const qy_draft_plan *draft, const qy_use *use, const trait *traits) {
    const qy_node *node = use->node;
    if (node->op == &qy_op_softmax)
        return QY_MAX(1, node->in[0]->shape.dim[((const qy_axis_attrs *)node->attrs)->axis]);
    const qy_masking *masking = &draft->nodes[node->id].masking;
    const bool passes = node->op->traits & QY_VIEW || node->op == &qy_op_transpose ||
                        (masking->scores != masking->mask && use->operand == masking->scores);
    return passes ? traits[node->out[0]->id].softmax_row : 0;
}

static int64_t longest_softmax_row(const qy_draft_plan *draft, const qy_value *value,
                                   const trait *traits) {
    int64_t longest = 0;
    for (const qy_use *use = value->uses; use; use = use->next) {
        if (!qy_reads_elements(use)) continue;
        const int64_t row = softmax_row(draft, use, traits);
        if (!row) return 0;
        longest = QY_MAX(longest, row);
    }
    return value->n_ports ? 0 : longest;
}

qy_status qy_find_masks(qy_draft_plan *draft) {
    trait *traits;
    QY_NEW(traits, draft->scratch, draft->graph->values.count, draft->err);
    mark_masks(draft->graph, traits);
    for (const qy_node *node = draft->graph->last; node; node = node->previous) {
        qy_node_draft *d = &draft->nodes[node->id];
        traits[node->out[0]->id].softmax_row = longest_softmax_row(draft, node->out[0], traits);
        if (d->integer) d->masking = masking_of(node, traits, d->settings.widths.activations);
    }
    return QY_OK;
}
