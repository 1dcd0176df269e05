// The search for a quality: widens tensors in the order of what they cost, and bisects for the
// fewest that reach the goal. Every candidate is calibrated, frozen and scored as it would ship.
#include <math.h>

#include "ptq/fit_score.h"
#include "search/candidate.h"

enum { SQNR_SAMPLES = 256, ACCURACY_SAMPLES = 4096 };

typedef struct {
    const qy_job *job;
    const qy_goal *goal;
    const qy_fit *narrow;     // with no choices
    qy_quantizers quantizers; // of that fit, costliest first
} search;

typedef struct {
    bool weights, activations;
} widening;

typedef struct {
    double sqnr_db, drop;
} quality;

static void widen_group(const qy_plan *plan, const qy_group *group, widening *by_unit) {
    for (int i = 0; i < group->n_members; i++) {
        const qy_value *member = group->members[i];
        if (member->producer) by_unit[plan->unit_of[member->producer->id]].activations = true;
        for (const qy_use *use = member->uses; use; use = use->next)
            if (qy_reads_elements(use)) by_unit[plan->unit_of[use->node->id]].activations = true;
    }
}

static int wider(int bits) { return bits < 8 ? 8 : 16; }

// The least that the target offers of what is asked, widening the other half too if it must.
static qy_widths widened(const qy_rules *rules, qy_widths now, widening asked) {
    const int w = asked.weights ? wider(now.weights) : now.weights;
    const int a = asked.activations ? wider(now.activations) : now.activations;
    const qy_widths tries[] = {
        {w, a}, {w, wider(a)}, {wider(w), a}, {now.weights, a}, {w, now.activations}};
    for (size_t i = 0; i < QY_COUNT(tries); i++)
        if (qy_rules_offer(rules, tries[i])) return tries[i];
    return now;
}

static qy_status choose(const search *s, int count, qy_arena *arena, qy_search_result *out,
                        qy_error *err) {
    const qy_plan *plan = s->narrow->plan;
    widening *by_unit;
    QY_NEW(by_unit, arena, plan->units.count, err);
    for (int i = 0; i < count; i++) {
        const qy_quantizer *quantizer = &s->quantizers.at[i];
        if (quantizer->group)
            widen_group(plan, quantizer->group, by_unit);
        else
            by_unit[plan->unit_of[quantizer->encoding->layer->id]].weights = true;
    }
    *out = (qy_search_result){0};
    for (int i = 0; i < plan->units.count; i++) {
        const qy_unit *unit = &plan->units.at[i];
        if (unit->widths.activations == 0) continue;
        QY_TRY(qy_choose_for_unit(unit, widened(s->job->rules, unit->widths, by_unit[i]), arena,
                                  out, err));
    }
    return QY_OK;
}

static qy_status score(const search *s, qy_fit *fit, quality *out, qy_error *err) {
    const int64_t most = isnan(s->goal->max_drop) ? SQNR_SAMPLES : ACCURACY_SAMPLES;
    qy_score result;
    QY_TRY(qy_fit_score(fit, most, &result, err));
    *out = (quality){result.sqnr_db, result.drop};
    if (isnan(s->goal->max_drop) || !isnan(out->drop)) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "--max-drop needs a classifier, class labels or a --metric; or use --min-sqnr");
}

static qy_status try_count(const search *s, int count, quality *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(s->narrow->arena.allocator);
    qy_search_result choices;
    qy_fit *fit;
    qy_status status = choose(s, count, &scratch, &choices, err);
    if (status == QY_OK) status = qy_candidate_fit(s->job, &choices, &scratch, &fit, err);
    if (status == QY_OK) status = score(s, fit, out, err);
    qy_arena_destroy(&scratch);
    return status;
}

static bool meets(const qy_goal *goal, quality q) {
    return !(q.sqnr_db < goal->min_sqnr_db) && !(q.drop > goal->max_drop);
}

static qy_status warn_unmet(const search *s, quality best, qy_error *err) {
    const char *target = qy_rules_target(s->job->rules);
    if (best.sqnr_db < s->goal->min_sqnr_db)
        return qy_warn(s->job->warnings, err,
                       "--min-sqnr %g is out of reach: with every tensor widened, %s gives %.1f dB",
                       s->goal->min_sqnr_db, target, best.sqnr_db);
    return qy_warn(s->job->warnings, err,
                   "--max-drop %g is out of reach: with every tensor widened, %s loses %.3g %s",
                   s->goal->max_drop, target, best.drop,
                   s->job->metric ? s->job->metric->kind->points : "points");
}

static qy_status search_quality(const qy_job *job, const qy_goal *goal, qy_arena *arena,
                                qy_arena *scratch, qy_search_result *out, qy_error *err) {
    search s = {job, goal};
    qy_fit *narrow;
    quality q;
    QY_TRY(qy_candidate_fit(job, out, scratch, &narrow, err));
    QY_TRY(score(&s, narrow, &q, err));
    out->met = meets(goal, q);
    if (out->met) return QY_OK;

    s.narrow = narrow;
    QY_TRY(qy_quantizers_list(narrow, qy_samples_to_weigh(narrow), scratch, &s.quantizers, err));
    qy_quantizers_sort(&s.quantizers);
    int too_few = 0, enough = s.quantizers.count;
    QY_TRY(try_count(&s, enough, &q, err));
    const bool reachable = meets(goal, q);
    if (!reachable) QY_TRY(warn_unmet(&s, q, err));
    while (reachable && enough - too_few > 1) {
        const int count = (too_few + enough) / 2;
        QY_TRY(try_count(&s, count, &q, err));
        *(meets(goal, q) ? &enough : &too_few) = count;
    }
    QY_TRY(choose(&s, enough, arena, out, err));
    out->met = reachable;
    return QY_OK;
}

qy_status qy_search(const qy_job *job, const qy_goal *goal, qy_arena *arena, qy_search_result *out,
                    qy_error *err) {
    *out = (qy_search_result){0};
    if (goal->max_size && !(isnan(goal->min_sqnr_db) && isnan(goal->max_drop)))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "--max-size cannot go with --min-sqnr or --max-drop; give one goal");
    if (goal->widen && qy_goal_is_set(goal))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "--widen auto has no goal, so it cannot go with --min-sqnr, --max-drop or "
                       "--max-size; give one of them");
    qy_arena scratch = qy_arena_make(arena->allocator);
    const qy_status status = goal->widen ? qy_search_widen(job, arena, &scratch, out, err)
                             : goal->max_size
                                 ? qy_search_budget(job, goal->max_size, arena, &scratch, out, err)
                                 : search_quality(job, goal, arena, &scratch, out, err);
    qy_arena_destroy(&scratch);
    return status;
}
