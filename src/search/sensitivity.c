#include "search/sensitivity.h"

#include <stdlib.h>

#include "search/estimate.h"

qy_status qy_quantizers_list(const qy_fit *fit, int64_t samples, qy_arena *arena,
                             qy_quantizers *out, qy_error *err) {
    const qy_plan *plan = fit->plan;
    qy_costs costs;
    *out = (qy_quantizers){0};
    QY_TRY(qy_estimate_costs(fit, samples, false, arena, &costs, err));
    for (qy_group *group = plan->groups.at; group != QY_END(plan->groups); group++) {
        qy_quantizer quantizer = {group};
        for (int i = 0; i < group->n_members; i++)
            quantizer.alone += costs.tensors[group->members[i]->id].own;
        QY_PUSH(*out, arena, err, quantizer);
    }
    for (int i = 0; i < plan->encodings.count; i++)
        QY_PUSH(*out, arena, err, (qy_quantizer){NULL, &plan->encodings.at[i], costs.weights[i]});
    return QY_OK;
}

qy_status qy_sensitivity_open(const qy_fit *fit, int64_t samples, qy_arena *arena,
                              qy_sensitivity *out, qy_error *err) {
    qy_plan *plan = fit->plan;
    // Calibration fits a weight and its bias to the rounding, so in float the original ones stand
    // in. Trained weights have adapted to each other, and have no original.
    *out = (qy_sensitivity){fit, {.original = fit->original}};
    QY_NEW(out->quantized, arena, plan->encodings.count, err);
    const int64_t known = fit->samples.n_calibration;
    samples = QY_MIN(samples, known);
    return qy_output_error_open(&out->error, fit, known - samples, samples, arena, err);
}

qy_status qy_sensitivity_measure(qy_sensitivity *s, const qy_quantizer *first, int count,
                                 double *ratio, qy_error *err) {
    const qy_plan *plan = s->fit->plan;
    qy_run *run = s->error.run;
    for (int i = 0; i < plan->groups.count; i++) qy_run_quantize_group(run, i, false);
    for (int i = 0; i < plan->encodings.count; i++) s->quantized[i] = false;
    for (const qy_quantizer *q = first; q < first + count; q++) {
        if (q->group)
            qy_run_quantize_group(run, (int)(q->group - plan->groups.at), true);
        else
            s->quantized[q->encoding - plan->encodings.at] = true;
    }
    for (int i = 0; i < plan->encodings.count; i++) qy_run_quantize_weight(run, i, s->quantized[i]);
    qy_error_ratios ratios;
    QY_TRY(qy_output_error_measure(&s->error, &ratios, err));
    *ratio = ratios.worst;
    return QY_OK;
}

// Ties keep the order of the list, so that the result is the same under every qsort.
static int by_cost(const void *a, const void *b) {
    const qy_quantizer *x = a, *y = b;
    if (x->alone != y->alone) return x->alone < y->alone ? 1 : -1;
    if (!x->group != !y->group) return x->group ? -1 : 1;
    return x->group ? (int)(x->group - y->group) : (int)(x->encoding - y->encoding);
}

void qy_quantizers_sort(qy_quantizers *quantizers) {
    if (quantizers->count)
        qsort(quantizers->at, (size_t)quantizers->count, sizeof *quantizers->at, by_cost);
}
