#include "fit/suspects.h"

#include <stdlib.h>

qy_status qy_suspects_list(qy_plan *plan, qy_arena *arena, qy_suspects *out, qy_error *err) {
    *out = (qy_suspects){0};
    for (int i = 0; i < plan->groups.count; i++)
        QY_PUSH(*out, arena, err, (qy_suspect){.group = &plan->groups.at[i]});
    for (int i = 0; i < plan->encodings.count; i++)
        QY_PUSH(*out, arena, err, (qy_suspect){.encoding = &plan->encodings.at[i]});
    return QY_OK;
}

static void swap_with_original(const qy_fit *fit, const qy_value *value) {
    if (!qy_is_private(value)) return;
    float *ours = value->data, *theirs = fit->original->values.at[value->id]->data;
    for (size_t i = 0; i < qy_value_count(value); i++) {
        const float kept = ours[i];
        ours[i] = theirs[i];
        theirs[i] = kept;
    }
}

// Calibration fits a weight and its bias to the rounding, so in float the original ones stand in.
// Trained weights have adapted to each other, and stand for themselves.
static bool switch_weight(const qy_fit *fit, qy_encoding *e, bool off) {
    if (e->off == off) return false;
    e->off = off;
    if (!fit->original || fit->trainer || e->norm) return true;
    swap_with_original(fit, e->layer->in[1]);
    swap_with_original(fit, e->layer->in[2]);
    return true;
}

// Returns whether any weight changed.
static bool switch_all(const qy_fit *fit, bool off) {
    bool changed = false;
    for (int i = 0; i < fit->plan->groups.count; i++) fit->plan->groups.at[i].off = off;
    for (int i = 0; i < fit->plan->encodings.count; i++)
        changed |= switch_weight(fit, &fit->plan->encodings.at[i], off);
    return changed;
}

qy_status qy_suspects_open(qy_fit *fit, int64_t samples, qy_arena *arena, qy_gauge *gauge,
                           qy_error *err) {
    switch_all(fit, true);
    const qy_status status = qy_gauge_open(fit, samples, false, arena, gauge, err);
    qy_switch_off(fit->plan, true); // the gauge switched the flags on, but not the weights
    if (status == QY_OK) qy_run_refresh(gauge->run);
    return status;
}

void qy_suspects_close(qy_fit *fit) { switch_all(fit, false); }

qy_status qy_suspects_measure(qy_gauge *gauge, const qy_suspect *first, int count, double *ratio,
                              qy_error *err) {
    bool weights_change = switch_all(gauge->fit, true);
    for (const qy_suspect *suspect = first; suspect < first + count; suspect++) {
        if (suspect->group)
            suspect->group->off = false;
        else
            weights_change |= switch_weight(gauge->fit, suspect->encoding, false);
    }
    if (weights_change) qy_run_refresh(gauge->run); // the slow part, for a large model
    qy_reading reading;
    QY_TRY(qy_gauge_read(gauge, &reading, err));
    *ratio = reading.worst;
    return QY_OK;
}

// Ties keep the order of the list, so that the result is the same under every qsort.
static int by_cost(const void *a, const void *b) {
    const qy_suspect *x = a, *y = b;
    if (x->alone != y->alone) return x->alone < y->alone ? 1 : -1;
    if (!x->group != !y->group) return x->group ? -1 : 1;
    return x->group ? (int)(x->group - y->group) : (int)(x->encoding - y->encoding);
}

void qy_suspects_sort(qy_suspects *suspects) {
    if (suspects->count)
        qsort(suspects->at, (size_t)suspects->count, sizeof *suspects->at, by_cost);
}
