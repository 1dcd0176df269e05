// Warns of a fit whose result is not fit for use, although every step succeeded.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "ops/facts.h"
#include "report/report.h"
#include "target/source.h"

// At this SQNR the error has a third of the output's own amplitude. At 8 bits, working classifiers,
// detectors (FastestDet, PP-OCR) and a small transformer lie at 16 dB or more.
#define COLLAPSED_DB 10.0
#define SOUND_DB 25.0
#define KEPT_SHARE 0.9 // of the float model's accuracy or choices: then the task is still done
#define RUINED_SHARE 0.5
#define LEAST_WORKING_SHARE 0.1 // a float model's mAP or mean IoU; below it, halving may be chance

static qy_status warn_if_not_quantized(qy_report *report, qy_error *err) {
    const qy_node_info *first = NULL; // in float: a layer, if there is one
    bool has_grid = false, has_integer_layer = false;
    for (int i = 0; i < report->nodes.count; i++) {
        const qy_node_row *row = &report->nodes.at[i];
        const bool in_float = row->in_float || row->carried;
        has_grid |= row->result_bits || row->weight_bits;
        has_integer_layer |= row->info.macs > 0 && !in_float;
        if (in_float && (!first || (!first->macs && row->info.macs))) first = &row->info;
    }
    report->quantized = has_grid;
    if (has_grid && (has_integer_layer || !first || !first->macs)) return QY_OK;
    if (!first)
        return qy_warn(&report->warnings, err, "nothing was quantized: no node computes on floats");
    return qy_warn(&report->warnings, err,
                   "%s was quantized; '%s' (%s), for one, stays in float: %s. `quantry inspect` "
                   "shows what another --target would do",
                   has_grid ? "no layer" : "nothing", first->name, first->op, first->reason);
}

static const qy_port_row *worst_output(const qy_report *report) {
    for (int i = 0; i < report->outputs.count; i++)
        if (report->outputs.at[i].sqnr_db == report->figures[QY_SQNR_DB])
            return &report->outputs.at[i];
    return report->outputs.at;
}

// A share that has halved, or a perplexity that has doubled.
static bool is_ruined(const qy_metric_row *metric) {
    const qy_metric_score *s = &metric->score;
    if (!metric->name || s->against_float) return false;
    if (metric->lower_is_better) return s->float_value < RUINED_SHARE * s->value;
    return strcmp(metric->unit, "%") == 0 && s->float_value > LEAST_WORKING_SHARE &&
           s->value < RUINED_SHARE * s->float_value;
}

// Sets `symptom` to what shows the collapse, or leaves it empty. The accuracy and the agreement are
// those of the first output. A language model's SQNR flatters it: most of the power of its logits
// may be an offset that all words share.
static void find_collapse(const qy_report *report, const qy_graph *model, bool follows_float,
                          char *symptom, size_t size) {
    const double *f = report->figures;
    const double kept =
        isnan(f[QY_ACCURACY]) ? f[QY_AGREEMENT] : f[QY_ACCURACY] / f[QY_FLOAT_ACCURACY];
    const qy_port_row *worst = worst_output(report);
    const bool does_its_task = worst == report->outputs.at && kept >= KEPT_SHARE;
    const qy_metric_row *metric = &report->metric;
    const double shown = metric->lower_is_better ? 1 : 100;
    if (f[QY_FLOAT_ACCURACY] > RUINED_SHARE && kept < RUINED_SHARE)
        snprintf(symptom, size, "its accuracy is %.1f%%, from %.1f%% in float",
                 100 * f[QY_ACCURACY], 100 * f[QY_FLOAT_ACCURACY]);
    else if (follows_float && worst->sqnr_db < COLLAPSED_DB && !does_its_task)
        snprintf(symptom, size, "output '%s' has an SQNR of %.1f dB", worst->name, worst->sqnr_db);
    else if (is_ruined(metric))
        snprintf(symptom, size, "its %s is %.4g%s, from %.4g%s in float", metric->title,
                 shown * metric->score.value, metric->unit, shown * metric->score.float_value,
                 metric->unit);
    else if (follows_float && f[QY_AGREEMENT] < RUINED_SHARE &&
             qy_scores_vocabulary(model, model->outputs.at[0].value))
        snprintf(symptom, size, "it chooses the float model's token %.0f%% of the time",
                 100 * f[QY_AGREEMENT]);
}

// The option that deals with the costliest tensor.
static void find_remedy(const qy_report *report, const qy_job *job, char *remedy, size_t size) {
    const qy_diagnosis *diagnosis = &report->diagnosis;
    const qy_costly_tensor *worst = diagnosis->costliest.count ? diagnosis->costliest.at : NULL;
    const qy_widths now = qy_rules_widths(job->rules);
    const bool in_weights = worst ? worst->is_weight : now.weights < 8 && now.activations >= 8;
    const int narrow = worst ? worst->bits : in_weights ? now.weights : now.activations;
    const int bits = narrow < 8 ? 8 : 16;
    qy_widths wider = {in_weights ? bits : now.weights, in_weights ? now.activations : bits};
    if (!qy_rules_offer(job->rules, wider)) wider.weights = QY_MAX(wider.weights, 8);
    const bool widens = qy_rules_offer(job->rules, wider) && narrow < bits;
    const bool sound_when_fitted =
        worst && worst[diagnosis->costliest.count - 1].cumulative_db > SOUND_DB;

    if (qy_rules_source_of(job->rules).fixes_ranges && !in_weights)
        snprintf(remedy, size, "a range in the recipe may not suit the data, so leave it out");
    else if (job->options.calibrator > QY_CALIBRATE_MINMAX && !in_weights)
        snprintf(remedy, size, "the --calibrator may clip too much, so leave it out");
    else if (sound_when_fitted && !job->n_feedback)
        snprintf(remedy, size,
                 "it does far better on the calibration samples, so give --data that is more like "
                 "these, or more --samples");
    else if (in_weights && job->options.effort == QY_EFFORT_FAST)
        snprintf(remedy, size, "the weights are too coarse, and --effort normal corrects them");
    else if (widens)
        snprintf(remedy, size, "the %s need more bits: give --bits w%da%d%s",
                 in_weights ? "weights" : "activations", wider.weights, wider.activations,
                 job->goal ? "" : ", or --widen auto to widen only some");
    else if (worst)
        snprintf(remedy, size,
                 "node '%s' costs most, and the target has no wider form of it: a --recipe with "
                 "'float: true' leaves it in float",
                 worst->node);
    else
        snprintf(remedy, size, "--layers shows where the error starts");
}

qy_status qy_report_verdict(qy_report *report, const qy_job *job, bool follows_float,
                            qy_error *err) {
    QY_TRY(warn_if_not_quantized(report, err));
    char symptom[300] = "", remedy[400];
    if (report->outputs.count > 0)
        find_collapse(report, job->model, follows_float, symptom, sizeof symptom);
    if (!symptom[0]) return QY_OK;
    find_remedy(report, job, remedy, sizeof remedy);
    return qy_warn(&report->warnings, err, "the quantized model has collapsed: %s; %s", symptom,
                   remedy);
}
