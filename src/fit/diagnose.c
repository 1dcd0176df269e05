// Names the tensors that cost most, and says what to try.
//
// Measuring each of N tensors alone would take N passes. Errors add up, roughly, so the list is
// halved instead, always where the error is densest, until a few single tensors remain.
#include <math.h>

#include "fit/suspects.h"
#include "fit/trainer.h"

enum { CULPRITS = 5, MOST_HALVINGS = 40 };
#define FINE_DB 35.0

typedef struct {
    int first, count;
    double ratio;
} stretch;

static double urgency(const stretch *s) { return s->count ? s->ratio / sqrt(s->count) : -1; }

static stretch *most_urgent(stretch *open, int count) {
    stretch *best = open;
    for (int i = 1; i < count; i++)
        if (urgency(&open[i]) > urgency(best)) best = &open[i];
    return best;
}

static qy_status narrow_down(qy_gauge *gauge, const qy_suspects *all, double whole,
                             qy_arena *scratch, qy_suspects *found, qy_error *err) {
    stretch open[MOST_HALVINGS + 1] = {{0, all->count, whole}};
    for (int n_open = 1; n_open <= MOST_HALVINGS && found->count < CULPRITS;) {
        stretch *s = most_urgent(open, n_open);
        if (s->count == 0) break;
        if (s->count == 1) {
            qy_suspect suspect = all->at[s->first];
            QY_TRY(qy_suspects_measure(gauge, &suspect, 1, &suspect.alone, err));
            if (suspect.alone > 0) QY_PUSH(*found, scratch, err, suspect);
            s->count = 0;
            continue;
        }
        stretch front = {s->first, s->count / 2};
        QY_TRY(qy_suspects_measure(gauge, all->at + front.first, front.count, &front.ratio, err));
        *s = (stretch){s->first + front.count, s->count - front.count,
                       fmax(s->ratio - front.ratio, s->ratio / 8)};
        open[n_open++] = front;
        QY_TRY(qy_progress_report(&gauge->fit->job.progress, "diagnosing", n_open - 1,
                                  MOST_HALVINGS, err));
    }
    return QY_OK;
}

static qy_status name(const qy_plan *plan, const qy_suspect *suspect, qy_arena *arena,
                      qy_culprit *out, qy_error *err) {
    const qy_value *value =
        suspect->group ? suspect->group->members[0] : suspect->encoding->layer->in[1];
    const qy_node *node = suspect->group ? value->producer : suspect->encoding->layer;
    if (node) node = plan->units.at[plan->unit_of[node->id]].nodes[0];
    const char *node_name = node ? node->name : value->uses ? value->uses->node->name : "";
    *out = (qy_culprit){
        .name = qy_strdup(arena, *value->name ? value->name : node_name),
        .node = qy_strdup(arena, node_name),
        .is_weight = !suspect->group,
        .bits = suspect->group ? suspect->group->format.bits : suspect->encoding->format.bits,
        .alone_db = qy_decibels(suspect->alone),
    };
    return out->name && out->node ? QY_OK : qy_no_memory(err);
}

static qy_status advise(const qy_fit *fit, double whole, qy_arena *arena, qy_diagnosis *out,
                        qy_error *err) {
    if (qy_decibels(whole) >= FINE_DB || out->culprits.count == 0) return QY_OK;
    const qy_fit_options *options = &fit->job.options;
    const qy_widths widths = qy_rules_widths(fit->job.rules);
    const qy_culprit *worst = &out->culprits.at[0];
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
    if (!options->train && options->effort != QY_EFFORT_BEST)
        QY_PUSH(out->advice, arena, err,
                "--effort best learns the rounding and the ranges, in minutes and without labels");
    QY_PUSH(out->advice, arena, err,
            options->train ? "train for more --epochs"
                           : "`quantry qat` trains the error away, with or without labels");
    if (qy_rules_offer(fit->job.rules, (qy_widths){widths.weights, 16}) && widths.activations < 16)
        QY_PUSH(out->advice, arena, err, "--min-sqnr DB widens just the tensors that need it");
    return QY_OK;
}

static qy_status diagnose(qy_fit *fit, qy_arena *arena, qy_arena *scratch, qy_diagnosis *out,
                          qy_error *err) {
    qy_gauge gauge;
    qy_suspects all, found = {0};
    double whole;
    // Some fifty passes over these cost about as much as calibration's one.
    const int64_t known = fit->samples.n_calibration;
    const int64_t samples = QY_MIN(known / 8, QY_CLAMP(known / 64, 4, 32));
    QY_TRY(qy_suspects_open(fit, samples, scratch, &gauge, err));
    QY_TRY(qy_suspects_list(fit->plan, scratch, &all, err));
    QY_TRY(qy_suspects_measure(&gauge, all.at, all.count, &whole, err));
    QY_TRY(narrow_down(&gauge, &all, whole, scratch, &found, err));
    qy_suspects_sort(&found);
    for (int i = 0; i < found.count; i++) {
        qy_culprit culprit;
        double together = found.at[0].alone;
        QY_TRY(name(fit->plan, &found.at[i], arena, &culprit, err));
        if (i > 0) QY_TRY(qy_suspects_measure(&gauge, found.at, i + 1, &together, err));
        culprit.cumulative_db = qy_decibels(together);
        QY_PUSH(out->culprits, arena, err, culprit);
    }
    return advise(fit, whole, arena, out, err);
}

qy_status qy_fit_diagnose(qy_fit *fit, qy_arena *arena, qy_diagnosis *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(arena->allocator);
    *out = (qy_diagnosis){0};
    const qy_status status = diagnose(fit, arena, &scratch, out, err);
    qy_suspects_close(fit);
    qy_arena_destroy(&scratch);
    if (fit->trainer && fit->trainer->batch) qy_run_refresh(fit->trainer->run);
    return status;
}
