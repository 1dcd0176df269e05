// Estimates what all tensors cost, and then measures those that seem costliest.
#include "search/diagnose.h"

#include <math.h>

#include "search/sensitivity.h"

#define FINE_DB 35.0
#define MOST_TAPE_BYTES ((size_t)512 << 20)
#define NEGLIGIBLE 1e-3      // of the whole error
enum { SPARE_SUSPECTS = 3 }; // are measured too, since the estimates are rough

typedef struct {
    int costliest;
    int64_t samples;
} allowance;

static allowance allowance_for(const qy_fit *fit) {
    const int64_t known = fit->samples.n_calibration;
    const bool hurries = fit->job.options.effort == QY_EFFORT_FAST && !fit->job.options.train;
    const int64_t wanted = hurries ? QY_CLAMP(known / 128, 1, 32) : QY_CLAMP(known / 64, 2, 32);
    const int64_t affordable = qy_affordable(fit->graph) / 48;
    return (allowance){hurries || affordable == 0 ? 3 : 5, QY_CLAMP(affordable, 1, wanted)};
}

// Leaves the costliest of a sorted list, with measured costs.
static qy_status confirm(qy_sensitivity *sensitivity, int most, double whole, qy_quantizers *found,
                         qy_error *err) {
    found->count = QY_MIN(found->count, most + SPARE_SUSPECTS);
    for (int i = 0; i < found->count; i++) {
        QY_TRY(qy_sensitivity_measure(sensitivity, &found->at[i], 1, &found->at[i].alone, err));
        QY_TRY(qy_progress_report(&sensitivity->fit->job.progress, "diagnosing", i + 1,
                                  found->count, err));
    }
    qy_quantizers_sort(found);
    found->count = QY_MIN(found->count, most);
    while (found->count && found->at[found->count - 1].alone <= NEGLIGIBLE * whole) found->count--;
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

// Over the models of bench/accuracy.py, each effort takes about so many times the one below it.
static qy_status advise_on_effort(const qy_fit *fit, qy_arena *arena, qy_diagnosis *out,
                                  qy_error *err) {
    const qy_effort effort = fit->job.options.effort;
    if (effort == QY_EFFORT_BEST) return QY_OK;
    const char *line =
        qy_sprintf(arena, "%s; calibration took %.0f s here, and would take %s times that",
                   effort == QY_EFFORT_FAST
                       ? "--effort normal also corrects the weights"
                       : "--effort best learns the rounding and the ranges, without labels",
                   ceil(fit->seconds), effort == QY_EFFORT_FAST ? "2 to 10" : "2 to 30");
    if (!line) return qy_no_memory(err);
    QY_PUSH(out->advice, arena, err, line);
    return QY_OK;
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
    if (!options->train) QY_TRY(advise_on_effort(fit, arena, out, err));
    if (!options->train)
        QY_PUSH(out->advice, arena, err,
                "`quantry qat` trains the error away, with or without labels");
    else if (!fit->job.labels) // with labels, nearness to the float model is not the aim
        QY_PUSH(out->advice, arena, err, "train for more --epochs");
    if (qy_rules_offer(fit->job.rules, (qy_widths){widths.weights, 16}) &&
        widths.activations < 16 && !fit->job.n_choices)
        QY_PUSH(out->advice, arena, err,
                "--widen auto, or --min-sqnr DB, widens just the tensors that need it");
    return QY_OK;
}

static qy_status diagnose(qy_fit *fit, qy_arena *arena, qy_arena *scratch, qy_diagnosis *out,
                          qy_error *err) {
    qy_sensitivity sensitivity;
    qy_quantizers found;
    double whole;
    const allowance most = allowance_for(fit);
    QY_TRY(qy_quantizers_list(fit, most.samples, scratch, &found, err));
    qy_quantizers_sort(&found);
    QY_TRY(qy_sensitivity_open(fit, most.samples, scratch, &sensitivity, err));
    QY_TRY(qy_sensitivity_measure(&sensitivity, found.at, found.count, &whole, err));
    QY_TRY(confirm(&sensitivity, most.costliest, whole, &found, err));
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

// A backward pass keeps most tensors of a sample.
bool qy_diagnosis_is_small(const qy_graph *graph) {
    size_t bytes = 0;
    for (const qy_node *node = graph->first; node; node = node->next)
        if (!(node->op->traits & QY_VIEW)) bytes += qy_sample_size(node->out[0]);
    return bytes <= MOST_TAPE_BYTES;
}

qy_status qy_fit_diagnose(qy_fit *fit, qy_arena *arena, qy_diagnosis *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(arena->allocator);
    *out = (qy_diagnosis){0};
    const qy_status status = diagnose(fit, arena, &scratch, out, err);
    qy_arena_destroy(&scratch);
    return status;
}
