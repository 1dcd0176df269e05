#include "search/ends.h"

#include <math.h>

#include "search/candidate.h"
#include "search/estimate.h"
#include "target/settings.h"
#include "target/source.h"

// An end stays float if the model's error is over this share of its signal, which is 25 dB, and the
// end causes most of it.
#define LARGE_ERROR 3e-3
// Or if it alone leaves under 15 dB, however noisy the rest, as in YOLOX-nano. A spectrogram's
// products take real time on a CPU, so the brief fit must measure that little too. A log-mel front
// end has 2 dB there. Silero's VAD has 18, and ends at 29 without any float.
#define RUINOUS_ERROR 3e-2
enum { MOST_SAMPLES = 32, MOST_SPECTRUM_PRODUCTS = 4 }; // two for a DFT, a mel bank, and one spare

// Each marks an end's nodes by their ids, and returns whether it is worth measuring.
typedef bool end_finder(const qy_graph *graph, bool *in_end);

static bool is_product(const qy_node *node) { return qy_has_trait(node, QY_PRODUCT); }

static bool does_arithmetic(const qy_node *node) {
    return qy_computes_floats(node) && !qy_picks(node) && node->op != &qy_op_requantize;
}

// Marks all that follows from the inputs and the marked nodes, short of the next products.
static bool reach_products(const qy_graph *graph, bool *in_end) {
    bool computes = false, leaves_product = false;
    for (const qy_node *node = graph->first; node; node = node->next) {
        int inside = 0, outside = 0;
        for (int i = 0; i < node->n_in; i++) {
            if (!node->in[i] || node->in[i]->source != QY_SAMPLED || !qy_is_float_data(node, i))
                continue;
            const qy_node *source = node->in[i]->producer;
            ++*(!source || in_end[source->id] ? &inside : &outside);
        }
        in_end[node->id] |= inside && !outside && !is_product(node);
        computes |= in_end[node->id] && does_arithmetic(node);
        leaves_product |= !in_end[node->id] && is_product(node);
    }
    return computes && leaves_product;
}

// All up to the first logarithm, or else the first root, and on to the next products.
static bool find_spectrogram(const qy_graph *graph, bool *in_end) {
    const qy_node *last = NULL;
    int products = 0;
    for (const qy_node *node = graph->first; node; node = node->next) {
        products += is_product(node);
        if (products > MOST_SPECTRUM_PRODUCTS || (last && last->op == &qy_op_log)) break;
        if (products && (node->op == &qy_op_log || (node->op == &qy_op_sqrt && !last))) last = node;
    }
    if (!last || last->part_of) return false;
    in_end[last->id] = true;
    for (const qy_node *node = last; node; node = node->previous)
        for (int i = 0; in_end[node->id] && i < node->n_in; i++)
            if (node->in[i] && node->in[i]->producer) in_end[node->in[i]->producer->id] = true;
    return reach_products(graph, in_end);
}

// All that no product follows, if that scales some tensors and joins them to others.
static bool find_decoding(const qy_graph *graph, bool *in_end) {
    bool scales = false, joins = false, leaves_product = false;
    for (const qy_node *node = graph->last; node; node = node->previous) {
        const qy_node *source = node->n_in ? node->in[0]->producer : NULL;
        bool is_last = !is_product(node) && node->op != &qy_op_batch_norm &&
                       !(qy_clips(node) && source && is_product(source));
        for (int i = 0; i < node->n_out; i++)
            for (const qy_use *use = node->out[i]->uses; use; use = use->next)
                is_last &= in_end[use->node->id];
        in_end[node->id] = is_last;
        scales |= is_last && joins && qy_has_trait(node, QY_SCALES) && qy_computes_floats(node);
        joins |= is_last && node->op == &qy_op_concat && qy_computes_floats(node);
        leaves_product |= is_product(node);
    }
    return scales && leaves_product;
}

static const struct {
    end_finder *find;
    const char *name, *otherwise;
} ends[] = {
    {reach_products, "the arithmetic before the first layer", "do it outside the model"},
    {find_spectrogram, "the spectrogram before the layers", "compute it outside the model"},
    {find_decoding, "the arithmetic after the last layers", "try --split-outputs or --widen auto"},
};
enum { SCALER, SPECTROGRAM, DECODING, ENDS };

typedef struct {
    const qy_job *job;
    qy_arena *scratch;
    qy_error *err;
    const qy_plan *plan;
    qy_costs costs;
    bool *chosen; // by node id
} chooser;

// NULL if the graph has no such end, or the recipe has decided on some of it.
static qy_status find(const chooser *c, const qy_graph *graph, int end, bool **out) {
    QY_NEW(*out, c->scratch, graph->nodes.count, c->err);
    bool found = ends[end].find(graph, *out);
    for (const qy_node *node = graph->first; found && node; node = node->next)
        found = !(*out)[node->id] || !qy_computes_floats(node) ||
                (*node->name && !qy_settings_for(c->job->rules, node).widths_chosen);
    if (!found) *out = NULL;
    return QY_OK;
}

static bool stays_float(const chooser *c, const qy_node *node, const bool *in_end) {
    return c->chosen[node->id] || (in_end && in_end[node->id]);
}

static bool loses_grid(const chooser *c, const qy_value *value, const bool *in_end) {
    bool is_float = !value->producer || stays_float(c, value->producer, in_end);
    for (const qy_use *use = value->uses; use; use = use->next)
        is_float &= stays_float(c, use->node, in_end);
    return is_float;
}

// The estimated error with the chosen nodes in float, and those of `in_end` unless it is NULL. What
// shared a grid with them gets one of its own, which is taken to suit it.
static double error_with(const chooser *c, const bool *in_end) {
    double error = 0;
    for (const qy_group *g = c->plan->groups.at; g != QY_END(c->plan->groups); g++) {
        double cost = 0;
        bool remains = true;
        for (int i = 0; i < g->n_members; i++) {
            cost += c->costs.tensors[g->members[i]->id].own;
            remains &= g->fixed || !loses_grid(c, g->members[i], in_end);
        }
        if (remains) error += cost;
    }
    return error;
}

static qy_status choose(chooser *c, int end, const bool *in_end, qy_search_result *out) {
    const char *first = NULL;
    for (const qy_node *node = c->plan->graph->first; node; node = node->next) {
        if (!in_end[node->id] || c->chosen[node->id]) continue;
        c->chosen[node->id] = true;
        if (!qy_computes_floats(node) || node->op == &qy_op_requantize) continue;
        if (!first) first = node->name;
        const qy_choice choice = {qy_strdup(c->job->arena, node->name)};
        if (!choice.node) return qy_no_memory(c->err);
        if (out) QY_PUSH(out->choices, c->job->arena, c->err, choice);
    }
    if (out)
        return qy_warn(c->job->warnings, c->err,
                       "%s, from node '%s' on, stays float, since it would cause much of the "
                       "error; --without float-ends quantizes it",
                       ends[end].name, first);
    return qy_warn(c->job->warnings, c->err,
                   "%s, from node '%s' on, causes much of the error; --io float would keep it in "
                   "float, or %s",
                   ends[end].name, first, ends[end].otherwise);
}

static qy_status consider(chooser *c, int count, qy_search_result *out) {
    bool *in_end = NULL;
    for (int end = 0; end < count && !in_end; end++) QY_TRY(find(c, c->job->model, end, &in_end));
    if (!in_end) return QY_OK;

    qy_fit *fit;
    QY_TRY(qy_candidate_sketch(c->job, &(qy_search_result){0}, MOST_SAMPLES, c->scratch, &fit,
                               c->err));
    const int64_t samples = QY_CLAMP(qy_affordable(fit->graph) / 16, 2, MOST_SAMPLES);
    QY_TRY(qy_estimate_costs(fit, samples, true, c->scratch, &c->costs, c->err));
    c->plan = fit->plan;
    QY_NEW(c->chosen, c->scratch, c->plan->graph->nodes.count, c->err);
    for (int end = 0; end < count; end++) {
        QY_TRY(find(c, c->plan->graph, end, &in_end));
        const double error = error_with(c, NULL);
        if (!in_end) continue;
        const double caused = error - error_with(c, in_end);
        if (!(caused > RUINOUS_ERROR || (error > LARGE_ERROR && caused > error / 2))) continue;
        qy_error_ratios measured = {.worst = INFINITY};
        if (end == SPECTROGRAM) QY_TRY(qy_sketch_error(fit, false, c->scratch, &measured, c->err));
        if (measured.worst > RUINOUS_ERROR) QY_TRY(choose(c, end, in_end, out));
    }
    return QY_OK;
}

qy_status qy_choose_float_ends(const qy_job *job, bool has_float_ports, bool widens,
                               qy_search_result *out, qy_error *err) {
    if (job->options.effort == QY_EFFORT_FAST || job->options.without & QY_FLOAT_ENDS ||
        qy_rules_source_of(job->rules).fixes_ranges)
        return QY_OK;
    const qy_widths wide = {qy_rules_widths(job->rules).weights, QY_MAX_BITS};
    const bool widths_mend_decoding = widens && qy_rules_offer(job->rules, wide);
    qy_arena scratch = qy_arena_make(job->arena->allocator);
    const qy_status status =
        consider(&(chooser){job, &scratch, err}, widths_mend_decoding ? DECODING : ENDS,
                 has_float_ports ? out : NULL);
    qy_arena_destroy(&scratch);
    return status;
}
