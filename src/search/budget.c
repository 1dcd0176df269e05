// The search under a size: estimates what each weight costs at each width that the target offers,
// starts with all at the narrowest, and spends the bytes where they remove most error.
#include "search/candidate.h"
#include "search/estimate.h"

enum { MOST_WIDTHS = 15 };

typedef struct {
    const qy_job *job;
    const qy_plan *plan; // with no choices
    int widths[MOST_WIDTHS], n_widths;
    double *errors; // [widths][encodings]
    int *chosen;    // by encoding: an index into `widths`
} budget;

static const qy_unit *unit_of(const budget *b, int encoding) {
    return &b->plan->units.at[b->plan->unit_of[b->plan->encodings.at[encoding].layer->id]];
}

// What the target cannot pair with a layer's activations leaves the layer as it is.
static qy_widths widths_at(const budget *b, int encoding, int index) {
    const qy_widths now = unit_of(b, encoding)->widths,
                    wanted = {b->widths[index], now.activations};
    return qy_rules_offer(b->job->rules, wanted) ? wanted : now;
}

static int64_t bytes_at(const budget *b, int encoding, int index) {
    const qy_encoding *e = &b->plan->encodings.at[encoding];
    return qy_ceil_div(e->channels * e->row * widths_at(b, encoding, index).weights, 8);
}

static qy_status write_choices(const budget *b, qy_arena *arena, qy_search_result *out,
                               qy_error *err) {
    *out = (qy_search_result){0};
    for (int i = 0; i < b->plan->encodings.count; i++)
        QY_TRY(qy_choose_for_unit(unit_of(b, i), widths_at(b, i, b->chosen[i]), arena, out, err));
    return QY_OK;
}

// Also gives the size of the frozen model's constants with every weight at that width.
static qy_status measure_width(budget *b, int index, qy_arena *scratch, int64_t *size,
                               qy_error *err) {
    const int count = b->plan->encodings.count;
    qy_search_result choices;
    qy_fit *fit;
    qy_costs costs;
    qy_graph *frozen;
    for (int i = 0; i < count; i++) b->chosen[i] = index;
    QY_TRY(write_choices(b, scratch, &choices, err));
    QY_TRY(qy_candidate_fit(b->job, &choices, scratch, &fit, err));
    QY_TRY(qy_estimate_costs(fit, qy_samples_to_weigh(fit), false, scratch, &costs, err));
    for (int i = 0; i < QY_MIN(count, fit->plan->encodings.count); i++)
        b->errors[index * count + i] = costs.weights[i];
    QY_TRY(qy_fit_freeze(fit, &frozen, err));
    *size = qy_graph_weight_bytes(frozen);
    qy_graph_destroy(frozen);
    return QY_OK;
}

// Makes the best step up that fits in `*spare` bytes. False if there is none.
static bool spend(budget *b, int64_t *spare) {
    const int count = b->plan->encodings.count;
    double best_gain = 0;
    int best = -1, best_index = 0;
    for (int i = 0; i < count; i++) {
        for (int index = b->chosen[i] + 1; index < b->n_widths; index++) {
            const int64_t cost = bytes_at(b, i, index) - bytes_at(b, i, b->chosen[i]);
            if (cost <= 0 || cost > *spare) continue;
            const double gain =
                (b->errors[b->chosen[i] * count + i] - b->errors[index * count + i]) / (double)cost;
            if (gain <= best_gain) continue;
            best_gain = gain;
            best = i;
            best_index = index;
        }
    }
    if (best < 0) return false;
    *spare -= bytes_at(b, best, best_index) - bytes_at(b, best, b->chosen[best]);
    b->chosen[best] = best_index;
    return true;
}

qy_status qy_search_budget(const qy_job *job, int64_t max_size, qy_arena *arena, qy_arena *scratch,
                           qy_search_result *out, qy_error *err) {
    qy_fit *plain;
    QY_TRY(qy_candidate_fit(job, out, scratch, &plain, err));
    budget b = {job, plain->plan};
    const qy_widths usual = qy_rules_widths(job->rules);
    for (int bits = 2; bits <= QY_MAX(usual.weights, 8); bits++)
        if (qy_rules_offer(job->rules, (qy_widths){bits, usual.activations}))
            b.widths[b.n_widths++] = bits;
    QY_NEW(b.errors, scratch, b.n_widths * b.plan->encodings.count, err);
    QY_NEW(b.chosen, scratch, b.plan->encodings.count, err);

    int64_t smallest = 0;
    for (int index = b.n_widths - 1; index >= 0; index--) { // ends with all at the narrowest
        qy_arena own = qy_arena_make(scratch->allocator);
        const qy_status status = measure_width(&b, index, &own, &smallest, err);
        qy_arena_destroy(&own);
        QY_TRY(status);
    }
    int64_t spare = max_size - smallest;
    while (spend(&b, &spare)) continue;
    QY_TRY(write_choices(&b, arena, out, err));
    out->met = spare >= 0;
    if (out->met) return QY_OK;
    return qy_warn(job->warnings, err,
                   "--max-size %" PRId64 " is out of reach: at its narrowest, %s needs %" PRId64
                   " bytes",
                   max_size, qy_rules_target(job->rules), smallest);
}
