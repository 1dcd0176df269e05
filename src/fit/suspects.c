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

qy_status qy_suspects_measure(qy_gauge *gauge, const qy_suspect *first, int count, double *ratio,
                              qy_error *err) {
    qy_plan *plan = gauge->fit->plan;
    bool weights_change = false; // packing them again is the slow part for a large model
    for (int i = 0; i < plan->encodings.count; i++) weights_change |= !plan->encodings.at[i].off;
    qy_switch_off(plan, true);
    for (const qy_suspect *suspect = first; suspect < first + count; suspect++) {
        *(suspect->group ? &suspect->group->off : &suspect->encoding->off) = false;
        weights_change |= !suspect->group;
    }
    if (weights_change) qy_run_refresh(gauge->run);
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
