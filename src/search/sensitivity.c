#include "search/sensitivity.h"

#include <stdlib.h>

static qy_status list_suspects(qy_plan *plan, qy_arena *arena, qy_suspects *out, qy_error *err) {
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
static void switch_weight(const qy_fit *fit, qy_encoding *e, bool off) {
    if (e->off == off) return;
    e->off = off;
    if (!fit->original || e->norm) return;
    swap_with_original(fit, e->layer->in[1]);
    swap_with_original(fit, e->layer->in[2]);
}

static void switch_all(const qy_fit *fit, bool off) {
    for (int i = 0; i < fit->plan->encodings.count; i++)
        switch_weight(fit, &fit->plan->encodings.at[i], off);
    qy_switch_off(fit->plan, off);
}

qy_status qy_inquiry_open(qy_fit *fit, int64_t samples, qy_arena *arena, qy_inquiry *out,
                          qy_error *err) {
    switch_all(fit, true);
    QY_NEW(out->quantized, arena, fit->plan->encodings.count, err);
    QY_TRY(list_suspects(fit->plan, arena, &out->all, err));
    samples = QY_MIN(samples, fit->samples.n_calibration);
    QY_TRY(qy_gauge_open(fit, fit->samples.n_calibration - samples, samples, false, arena,
                         &out->gauge, err));
    return qy_gauge_set(&out->gauge, QY_NO_HOOK, err);
}

void qy_inquiry_close(qy_fit *fit) { switch_all(fit, false); }

// Packing a large weight takes longer than running it, so only those that change are touched.
qy_status qy_inquiry_measure(qy_inquiry *inquiry, const qy_suspect *first, int count, double *ratio,
                             qy_error *err) {
    const qy_fit *fit = inquiry->gauge.fit;
    qy_plan *plan = fit->plan;
    for (int i = 0; i < plan->groups.count; i++) plan->groups.at[i].off = true;
    for (int i = 0; i < plan->encodings.count; i++) inquiry->quantized[i] = false;
    for (const qy_suspect *suspect = first; suspect < first + count; suspect++) {
        if (suspect->group)
            suspect->group->off = false;
        else
            inquiry->quantized[suspect->encoding - plan->encodings.at] = true;
    }
    for (int i = 0; i < plan->encodings.count; i++) {
        qy_encoding *e = &plan->encodings.at[i];
        if (e->off != inquiry->quantized[i]) continue;
        switch_weight(fit, e, !inquiry->quantized[i]);
        qy_run_refresh_encoding(inquiry->gauge.run, e);
    }
    qy_reading reading;
    QY_TRY(qy_gauge_read(&inquiry->gauge, QY_NO_HOOK, &reading, err));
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
