// --widen auto. A trial has the products narrow, with their channels smoothed, and all else wide.
// Its tensors' estimated costs fill the model of tradeoff.h, whose result becomes the choices.
#include "base/map.h"
#include "search/candidate.h"
#include "search/estimate.h"
#include "search/tradeoff.h"
#include "target/settings.h"

#define SPARE_WEIGHT_BITS 0.5 // on average, where weights have fewer than 8
enum { MOST_TRIAL_SAMPLES = 64 };

typedef struct {
    const qy_job *job;
    qy_arena *scratch;
    qy_error *err;
    qy_tradeoff model;
    qy_map sites[2]; // by name: the other nodes, and the products
    const qy_plan *plan;
    qy_costs costs; // of that plan; NULL before it is calibrated
} widener;

// Sites.

// It follows its neighbours' widths by itself.
static bool only_passes(const qy_plan *plan, const qy_node *node) {
    int operands = 0;
    for (int i = 0; i < node->n_in; i++) operands += qy_takes_activation(node, i);
    return plan->units.at[plan->unit_of[node->id]].smooths || (qy_picks(node) && operands == 1);
}

static bool is_product(const qy_node *node) { return qy_has_trait(node, QY_PRODUCT); }

static qy_site *site_of(const widener *w, const qy_node *node) {
    const qy_node *main = w->plan->units.at[w->plan->unit_of[node->id]].nodes[0];
    return qy_map_get(&w->sites[is_product(main)], main->name);
}

// Whether the recipe leaves the choice open, and the node need not leave an NPU to be wide.
static bool may_widen(const widener *w, const qy_node *node, qy_widths now) {
    const qy_rules *rules = w->job->rules;
    const qy_widths wide = {now.weights, QY_MAX_BITS};
    const qy_settings before = qy_settings_for(rules, node),
                      after = qy_settings_at(rules, node, wide);
    if (before.widths_chosen || now.activations > 8 || !qy_rules_offer(rules, wide)) return false;
    qy_buffer why = qy_buffer_make(w->scratch->allocator);
    const bool was_on_npu = before.npu && !qy_breaks_limit(rules, node, now, &why);
    const bool is_on_npu = after.npu && !qy_breaks_limit(rules, node, wide, &why);
    qy_buffer_destroy(&why);
    return !qy_why_float(&after) && (is_on_npu || !was_on_npu || !qy_rules_have_npu(rules));
}

static qy_status add_site(widener *w, const qy_unit *unit) {
    const qy_node *node = unit->nodes[0];
    if (!unit->widths.activations || only_passes(w->plan, node)) return QY_OK;
    qy_site *site = site_of(w, node);
    if (!site) {
        QY_NEW(site, w->scratch, 1, w->err);
        *site = (qy_site){node, unit->widths, is_product(node), true};
        QY_TRY(qy_map_put(&w->sites[site->is_product], w->scratch, node->name, site, w->err));
        QY_PUSH(w->model.sites, w->scratch, w->err, site);
    }
    site->is_free &= *node->name && may_widen(w, node, unit->widths);
    site->is_wide = site->is_free ? !site->is_product : unit->widths.activations > 8;
    site->macs += site->is_product && node->op->macs ? (double)node->op->macs(node) : 0;
    site->elements += (double)qy_value_count(node->out[0]);
    return QY_OK;
}

// What decodes boxes stays wide. An error there counts against the size of a box, which the
// estimate does not know, and narrowing so few elements would save next to nothing.
static qy_status keep_decoding_wide(widener *w) {
    const qy_graph *graph = w->plan->graph;
    bool *decodes; // by value id
    QY_NEW(decodes, w->scratch, graph->values.count, w->err);
    for (int i = 0; i < graph->outputs.count; i++)
        decodes[graph->outputs.at[i].value->id] = qy_is_joined(graph->outputs.at[i].value);
    for (const qy_node *node = graph->last; node; node = node->previous) {
        bool leads_there = false;
        for (int i = 0; i < node->n_out; i++) leads_there |= decodes[node->out[i]->id];
        if (!leads_there || is_product(node)) continue;
        for (int i = 0; i < node->n_in; i++)
            if (node->in[i]) decodes[node->in[i]->id] = true;
        if (site_of(w, node)) site_of(w, node)->stays_wide = true;
    }
    return QY_OK;
}

// Links.

// A tensor on its way to readers, with what it costs to round it there.
typedef struct {
    const qy_value *value;
    qy_link_end so_far;
    bool smoothed;
} stretch;

static double narrow_cost(const widener *w, const qy_value *value) {
    const int index = w->plan->group_of[value->id];
    if (!w->costs.tensors || index < 0) return 0;
    const qy_rounding_cost cost = w->costs.tensors[value->id];
    const int bits = qy_rules_widths(w->job->rules).activations;
    return w->plan->groups.at[index].format.bits > 8 ? ldexp(cost.narrow, 2 * (8 - bits))
                                                     : cost.own;
}

static qy_status attach(widener *w, qy_link *link, qy_site *site) {
    if (site) QY_PUSH(site->links, w->scratch, w->err, link);
    return QY_OK;
}

// A smoother before any rounding to the narrow width is the readers', and otherwise the maker's.
static stretch pass_on(const widener *w, qy_link *link, stretch s, const qy_node *node,
                       int output) {
    const double cost = narrow_cost(w, s.value = node->out[output]);
    if (!w->plan->units.at[w->plan->unit_of[node->id]].smooths) {
        if (node->op == &qy_op_requantize)
            *(s.smoothed ? &s.so_far.smoothed : &s.so_far.noise) = cost;
    } else if (link->maker.site && !link->maker.site->is_wide && isinf(link->maker.smoothed)) {
        link->maker.smoothed = link->maker.noise;
        link->maker.noise = s.so_far.noise = cost;
    } else {
        s.smoothed = true;
    }
    return s;
}

// A node in float, as a norm may be, counts as a site that is wide for good. NULL for an input.
static qy_status find_maker(widener *w, const qy_value *value, qy_site **out) {
    const qy_node *quantize = qy_producer_if(value, &qy_op_requantize);
    *out = value->producer ? site_of(w, value->producer) : NULL;
    if (*out || !quantize || !quantize->in[0]->producer) return QY_OK;
    QY_NEW(*out, w->scratch, 1, w->err);
    **out = (qy_site){quantize->in[0]->producer, .is_wide = true};
    return QY_OK;
}

static qy_status add_link(widener *w, const qy_value *value) {
    if (value->source != QY_SAMPLED || w->plan->group_of[value->id] < 0) return QY_OK;
    qy_site *maker;
    QY_TRY(find_maker(w, value, &maker));
    qy_link *link;
    QY_LIST(stretch) ahead = {0};
    QY_NEW(link, w->scratch, 1, w->err);
    const qy_link_end start = {maker, narrow_cost(w, value), INFINITY};
    *link =
        (qy_link){(double)qy_value_count(value), maker ? start : (qy_link_end){NULL, 0, INFINITY}};
    QY_PUSH(w->model.links, w->scratch, w->err, link);
    QY_TRY(attach(w, link, maker));
    QY_PUSH(ahead, w->scratch, w->err, (stretch){value, start});
    while (ahead.count) {
        stretch s = ahead.at[--ahead.count];
        for (const qy_use *use = s.value->uses; use; use = use->next) {
            if (!qy_takes_activation(use->node, use->operand)) continue;
            const bool passes = only_passes(w->plan, use->node);
            for (int i = 0; passes && i < use->node->n_out; i++)
                QY_PUSH(ahead, w->scratch, w->err, pass_on(w, link, s, use->node, i));
            if (passes || !(s.so_far.site = site_of(w, use->node))) continue;
            QY_PUSH(link->readers, w->scratch, w->err, s.so_far);
            QY_TRY(attach(w, link, s.so_far.site));
        }
    }
    return QY_OK;
}

// A tensor starts at a site, at an input, or where floats are quantized.
static bool starts_link(const qy_plan *plan, const qy_value *value) {
    const qy_node *node = value->producer;
    return !node || !only_passes(plan, node) || node->in[0]->source != QY_SAMPLED ||
           plan->group_of[node->in[0]->id] < 0;
}

static qy_status link_sites(widener *w) {
    const qy_graph *graph = w->plan->graph;
    w->model.links.count = 0;
    for (int i = 0; i < w->model.sites.count; i++) w->model.sites.at[i]->links.count = 0;
    for (int i = 0; i < graph->values.count; i++)
        if (starts_link(w->plan, graph->values.at[i])) QY_TRY(add_link(w, graph->values.at[i]));
    return QY_OK;
}

// Choices.

static bool may_smooth(const widener *w, const qy_site *site, qy_sides side) {
    if (!site || site->is_wide || !qy_is_layer(site->node) ||
        w->job->options.without & QY_EQUALIZATION || w->job->options.effort == QY_EFFORT_FAST)
        return false;
    const qy_unit *unit = &w->plan->units.at[w->plan->unit_of[site->node->id]];
    const qy_node *last = unit->nodes[unit->n_nodes - 1];
    return side == QY_INPUT_SIDE || !qy_is_activation(last) || qy_scaled_operands(last);
}

// A norm that only layers read takes their scales into its own gain.
static bool smooths_itself(const qy_link *link) {
    const qy_node *node = link->maker.site->node;
    for (int i = 0; i < link->readers.count; i++)
        if (!qy_is_layer(link->readers.at[i].site->node)) return false;
    const bool has_float_readers =
        !link->maker.site->narrow.activations && !qy_sole_use(node->out[0]);
    return qy_has_trait(node, QY_NORMALIZES) && node->in[1] && !has_float_readers;
}

static void smooth_for_trial(const widener *w, const qy_link *link) {
    qy_site *maker = link->maker.site;
    bool all_wide = link->readers.count > 0;
    for (int i = 0; maker && i < link->readers.count; i++) {
        qy_site *reader = link->readers.at[i].site;
        all_wide &= reader->is_wide;
        if (maker->is_wide && may_smooth(w, reader, QY_INPUT_SIDE) && !smooths_itself(link))
            reader->smooth |= QY_INPUT_SIDE;
    }
    if (all_wide && may_smooth(w, maker, QY_OUTPUT_SIDE)) maker->smooth |= QY_OUTPUT_SIDE;
}

// Products come last, since a part of attention may have the same name as the others.
static qy_status write_choices(const widener *w, qy_arena *arena, qy_search_result *out) {
    *out = (qy_search_result){.met = true};
    for (int i = 0; i < 2 * w->model.sites.count; i++) {
        const qy_site *site = w->model.sites.at[i % w->model.sites.count];
        const qy_node *node = site->node;
        if (site->is_product != (i >= w->model.sites.count)) continue;
        const qy_widths usual = qy_settings_for(w->job->rules, node).widths;
        const bool widens = site->is_free && site->is_wide;
        const bool shares_name = site->is_product && qy_map_get(&w->sites[false], node->name);
        if (!widens && !site->smooth && !shares_name && site->narrow.weights == usual.weights)
            continue;
        const qy_choice choice = {
            qy_strdup(arena, node->name),
            {site->narrow.weights, widens ? QY_MAX_BITS : site->narrow.activations},
            site->smooth,
            shares_name ? node->op : NULL};
        if (!choice.node) return qy_no_memory(w->err);
        QY_PUSH(out->choices, arena, w->err, choice);
    }
    return QY_OK;
}

// Weights.

static double size_of(const qy_encoding *e) { return (double)(e->channels * e->row); }

// Gives 8 bits to the weights that lose most for their size.
static void widen_weights(widener *w) {
    const qy_plan *plan = w->plan;
    double spare = 0, *costs = w->costs.weights;
    for (int i = 0; i < plan->encodings.count; i++)
        spare += SPARE_WEIGHT_BITS * size_of(&plan->encodings.at[i]);
    for (;;) {
        int best = -1;
        for (int i = 0; i < plan->encodings.count; i++) {
            const qy_encoding *e = &plan->encodings.at[i];
            const qy_site *site = site_of(w, e->layer);
            if (!site || site->narrow.weights >= 8 || (8 - e->format.bits) * size_of(e) > spare ||
                site->narrow.weights != qy_rules_widths(w->job->rules).weights ||
                !qy_rules_offer(w->job->rules, (qy_widths){8, site->narrow.activations}))
                continue;
            if (best < 0 ||
                costs[i] / size_of(e) > costs[best] / size_of(&plan->encodings.at[best]))
                best = i;
        }
        if (best < 0) break;
        const qy_encoding *e = &plan->encodings.at[best];
        spare -= (8 - e->format.bits) * size_of(e);
        costs[best] = ldexp(costs[best], 2 * (e->format.bits - 8));
        site_of(w, e->layer)->narrow.weights = 8;
    }
    for (int i = 0; i < plan->encodings.count; i++) w->model.fixed_noise += costs[i];
}

// The search.

static void destroy_fit(void *fit) { qy_fit_destroy(fit); }

static bool has_choice(const widener *w) {
    const qy_widths widths = qy_rules_widths(w->job->rules);
    for (int i = 0; i < w->model.sites.count; i++)
        if (w->model.sites.at[i]->is_free) return true;
    return widths.weights < 8 && qy_rules_offer(w->job->rules, (qy_widths){8, widths.activations});
}

// Plans the model without choices, finds the sites in that, and gives the trial's choices.
static qy_status start(widener *w, qy_search_result *out) {
    qy_job quiet = *w->job;
    qy_fit *plain;
    quiet.warnings = NULL;
    quiet.options.train = false;
    QY_TRY(qy_fit_create(&quiet, &plain, w->err));
    QY_TRY(qy_arena_defer(w->scratch, destroy_fit, plain, w->err));
    w->plan = plain->plan;
    for (int i = 0; i < w->plan->units.count; i++) QY_TRY(add_site(w, &w->plan->units.at[i]));
    QY_TRY(keep_decoding_wide(w));
    QY_TRY(link_sites(w));
    for (int i = 0; i < w->model.links.count; i++) smooth_for_trial(w, w->model.links.at[i]);
    return write_choices(w, w->scratch, out);
}

qy_status qy_widen_for_trial(const qy_job *job, qy_arena *scratch, qy_search_result *out,
                             qy_error *err) {
    return start(&(widener){job, scratch, err}, out);
}

qy_status qy_search_widen(const qy_job *job, qy_arena *arena, qy_arena *scratch,
                          qy_search_result *out, qy_error *err) {
    widener w = {job, scratch, err};
    qy_search_result first;
    QY_TRY(start(&w, &first));
    if (!has_choice(&w))
        return qy_warn(
            job->warnings, err,
            "--widen auto has no effect: %s has nothing wider for this model than --bits gives",
            qy_rules_target(job->rules));
    qy_fit *trial;
    QY_TRY(qy_candidate_sketch(job, &first, MOST_TRIAL_SAMPLES, scratch, &trial, err));
    w.plan = trial->plan;
    QY_TRY(qy_estimate_costs(trial, qy_samples_to_weigh(trial), true, scratch, &w.costs, err));
    QY_TRY(link_sites(&w));
    for (int i = 0; i < w.model.sites.count; i++) w.model.sites.at[i]->smooth = QY_NEITHER_SIDE;
    widen_weights(&w);
    QY_TRY(qy_trade_off(&w.model, scratch, err));
    return write_choices(&w, arena, out);
}
