// Measuring each of N tensors alone would take N passes. Errors add up, roughly, so the list is
// halved instead, always where the error is densest, until a few single tensors remain.
#include "search/diagnose.h"

#include <math.h>

#include "search/sensitivity.h"

enum { MOST_PASSES = 40 };
#define FINE_DB 35.0
#define NEGLIGIBLE 1e-3 // of the whole error

typedef struct {
    int costliest, passes;
    int64_t samples;
} allowance;

// About two thirds of what calibration's own pass costs, or a fifth where `ptq` is to be fast.
static allowance allowance_for(const qy_fit *fit) {
    const int64_t known = fit->samples.n_calibration;
    if (fit->job.options.effort == QY_EFFORT_FAST && !fit->job.options.train)
        return (allowance){3, MOST_PASSES / 2, QY_CLAMP(known / 128, 1, 32)};
    return (allowance){5, MOST_PASSES, QY_CLAMP(known / 64, 2, 32)};
}

// Of the list of quantizers.
typedef struct {
    int first, count;
    double ratio;
    bool measured; // otherwise its ratio is what its other half left
} stretch;

static bool is_settled(const stretch *s) { return s->count == 1 && s->measured; }

static double urgency(const stretch *s) { return s->count ? s->ratio / sqrt(s->count) : -1; }

// The most urgent of those that are not settled; NULL if enough settled ones are more so.
static stretch *choose_next(stretch *all, int count, int enough) {
    stretch *next = NULL;
    for (stretch *s = all; s < all + count; s++)
        if (s->count > 0 && !is_settled(s) && (!next || urgency(s) > urgency(next))) next = s;
    for (const stretch *s = all; next && s < all + count; s++)
        enough -= is_settled(s) && urgency(s) >= urgency(next);
    return enough > 0 ? next : NULL;
}

// Measures the front half of `rest`, or all of it if it is one tensor.
static qy_status split_off(qy_sensitivity *sensitivity, stretch *rest, stretch *front,
                           qy_error *err) {
    *front = (stretch){rest->first, (rest->count + 1) / 2, .measured = true};
    QY_TRY(qy_sensitivity_measure(sensitivity, sensitivity->all.at + front->first, front->count,
                                  &front->ratio, err));
    *rest = (stretch){rest->first + front->count, rest->count - front->count,
                      fmax(rest->ratio - front->ratio, rest->ratio / 8)};
    return QY_OK;
}

static qy_status narrow_down(qy_sensitivity *sensitivity, allowance most, double whole,
                             qy_arena *scratch, qy_quantizers *found, qy_error *err) {
    stretch all[MOST_PASSES + 1] = {{0, sensitivity->all.count, whole, true}};
    int count = 1;
    for (; count <= most.passes; count++) {
        stretch *next = choose_next(all, count, most.costliest);
        if (!next || next->ratio <= NEGLIGIBLE * whole) break;
        QY_TRY(split_off(sensitivity, next, &all[count], err));
        QY_TRY(qy_progress_report(&sensitivity->fit->job.progress, "diagnosing", count, most.passes,
                                  err));
    }
    for (const stretch *s = all; s < all + count; s++) {
        if (!is_settled(s) || s->ratio <= NEGLIGIBLE * whole) continue;
        qy_quantizer quantizer = sensitivity->all.at[s->first];
        quantizer.alone = s->ratio;
        QY_PUSH(*found, scratch, err, quantizer);
    }
    qy_quantizers_sort(found);
    found->count = QY_MIN(found->count, most.costliest);
    return QY_OK;
}

static qy_status name(const qy_plan *plan, const qy_quantizer *quantizer, qy_arena *arena,
                      qy_costly_tensor *out, qy_error *err) {
    const qy_value *value =
        quantizer->group ? quantizer->group->members[0] : quantizer->encoding->layer->in[1];
    const qy_node *node = quantizer->group ? value->producer : quantizer->encoding->layer;
    // No recipe can name a requantize, whose grid is the choice of the node that reads it.
    if (node && node->op == &qy_op_requantize && value->uses) node = value->uses->node;
    if (node) node = plan->units.at[plan->unit_of[node->id]].nodes[0];
    if (!node && value->uses) node = value->uses->node;
    const char *node_name = node ? node->name : "";
    *out = (qy_costly_tensor){
        .name = qy_strdup(arena, *value->name ? value->name : node_name),
        .node = qy_strdup(arena, node_name),
        .is_weight = !quantizer->group,
        .bits = quantizer->group ? quantizer->group->format.bits : quantizer->encoding->format.bits,
        .alone_db = qy_decibels(quantizer->alone),
    };
    return out->name && out->node ? QY_OK : qy_no_memory(err);
}

static qy_status advise(const qy_fit *fit, double whole, qy_arena *arena, qy_diagnosis *out,
                        qy_error *err) {
    if (qy_decibels(whole) >= FINE_DB || out->costliest.count == 0) return QY_OK;
    const qy_fit_options *options = &fit->job.options;
    const qy_widths widths = qy_rules_widths(fit->job.rules);
    const qy_costly_tensor *worst = &out->costliest.at[0];
    if (worst->alone_db < qy_decibels(whole) + 4) {
        const char *line = qy_sprintf(arena,
                                      "node '%s' alone accounts for much of the error; a --recipe "
                                      "can widen it or leave it in float",
                                      worst->node);
        if (!line) return qy_no_memory(err);
        QY_PUSH(out->advice, arena, err, line);
    }
    if (fit->samples.n_calibration < 100)
        QY_PUSH(out->advice, arena, err, "calibrate on more samples; a few hundred are usual");
    if (!options->train && options->effort == QY_EFFORT_FAST)
        QY_PUSH(out->advice, arena, err, "--effort normal also corrects the weights, in seconds");
    else if (!options->train && options->effort == QY_EFFORT_NORMAL)
        QY_PUSH(out->advice, arena, err,
                "--effort best learns the rounding and the ranges, in minutes and without labels");
    if (!options->train)
        QY_PUSH(out->advice, arena, err,
                "`quantry qat` trains the error away, with or without labels");
    else if (!fit->job.labels) // with labels, nearness to the float model is not the aim
        QY_PUSH(out->advice, arena, err, "train for more --epochs");
    if (qy_rules_offer(fit->job.rules, (qy_widths){widths.weights, 16}) && widths.activations < 16)
        QY_PUSH(out->advice, arena, err, "--min-sqnr DB widens just the tensors that need it");
    return QY_OK;
}

static qy_status diagnose(qy_fit *fit, qy_arena *arena, qy_arena *scratch, qy_diagnosis *out,
                          qy_error *err) {
    qy_sensitivity sensitivity;
    qy_quantizers found = {0};
    double whole;
    const allowance most = allowance_for(fit);
    QY_TRY(qy_sensitivity_open(fit, most.samples, scratch, &sensitivity, err));
    QY_TRY(qy_sensitivity_measure(&sensitivity, sensitivity.all.at, sensitivity.all.count, &whole,
                                  err));
    QY_TRY(narrow_down(&sensitivity, most, whole, scratch, &found, err));
    for (int i = 0; i < found.count; i++) {
        qy_costly_tensor costly;
        double together = found.at[0].alone;
        QY_TRY(name(fit->plan, &found.at[i], arena, &costly, err));
        if (i > 0) QY_TRY(qy_sensitivity_measure(&sensitivity, found.at, i + 1, &together, err));
        costly.cumulative_db = qy_decibels(together);
        QY_PUSH(out->costliest, arena, err, costly);
    }
    return advise(fit, whole, arena, out, err);
}

qy_status qy_fit_diagnose(qy_fit *fit, qy_arena *arena, qy_diagnosis *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(arena->allocator);
    *out = (qy_diagnosis){0};
    const qy_status status = diagnose(fit, arena, &scratch, out, err);
    qy_arena_destroy(&scratch);
    return status;
}
