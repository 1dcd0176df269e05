// A setting takes effect where its rule is the last to give it and the node has a use for it. One
// that asks for what would hold anyway is followed, and gets no warning.
#include "target/review.h"

#include <string.h>

#include "target/layers.h"

// Settings are numbered as in qy_keys. The two halves of `bits` come after all of those.
enum { WEIGHT_BITS = 62, ACTIVATION_BITS, N_SETTINGS };
#define BIT(setting) (UINT64_C(1) << (setting))
#define BOTH_WIDTHS (BIT(WEIGHT_BITS) | BIT(ACTIVATION_BITS))

typedef struct {
    bool matched;
    const qy_node *part; // of a decomposed node that it names
    uint64_t followed;
    const qy_outcome *example[N_SETTINGS]; // where the rule has the last word, but in vain
    int overruled_at[N_SETTINGS];          // a later rule's line
} findings;

static bool is_key(int setting, const char *name) {
    return setting < WEIGHT_BITS && strcmp(qy_keys[setting].name, name) == 0;
}

static uint64_t settings_of(const qy_layer_rule *rule) {
    const qy_widths widths = rule->values.widths;
    return rule->given | (widths.weights ? BIT(WEIGHT_BITS) : 0) |
           (widths.activations ? BIT(ACTIVATION_BITS) : 0);
}

// NULL if the setting is followed.
static const char *why_in_vain(const qy_layer_rule *rule, int setting, const qy_outcome *o) {
    if (!o->computes_floats) return "holds no floats to quantize";
    if (is_key(setting, "float"))
        return rule->values.keep_float && o->widths.activations ? "is part of its layer" : NULL;
    if (is_key(setting, "smooth"))
        return o->has_weights && o->widths.activations ? NULL : "is no quantized layer";
    const bool of_weights =
        setting == WEIGHT_BITS || is_key(setting, "granularity") || is_key(setting, "block_size");
    const bool of_range = is_key(setting, "range") || is_key(setting, "calibrator");
    if (!of_weights && !of_range && setting != ACTIVATION_BITS) return NULL; // a target's setting
    if (!o->widths.activations && !(of_weights && o->has_weights)) return "stays in float";
    if (of_weights && !o->has_weights) return "has no weights with a width of their own";
    if (is_key(setting, "block_size") && rule->values.block_size && !o->has_blocks)
        return "has no per-block weights at these widths, or too few channels for two blocks";
    if (setting == ACTIVATION_BITS && o->widths.activations != rule->values.widths.activations)
        return "is part of its layer";
    if (of_range && !o->has_grid) return "has no quantized result";
    if (!is_key(setting, "calibrator")) return NULL;
    if (!o->is_observed) return "has a range that is fixed, not calibrated";
    return o->calibrator == rule->values.calibrator ? NULL
                                                    : "shares a range that has another calibrator";
}

static bool matches(const qy_rules *rules, const qy_layer_rule *rule, const qy_outcome *o) {
    if (!o->node) return qy_rule_matches_port(rule, o->port, o->is_input);
    return qy_rule_matches(rule, &(qy_subject){o->node, rules->widths, rules->block_size}) ||
           (rule->when && o->widths.activations &&
            qy_rule_matches(rule, &(qy_subject){o->node, o->widths, rules->block_size}));
}

static void take_note(const qy_rules *rules, const qy_outcome *o, findings *by_rule) {
    int given_at[N_SETTINGS] = {0}, widths_at = 0; // lines of the rules that have the last word
    for (int i = rules->recipe->rules.count - 1; i >= 0; i--) {
        const qy_layer_rule *rule = &rules->recipe->rules.at[i];
        findings *f = &by_rule[i];
        if (o->node && o->node->part_of && qy_rule_names(rule, o->node)) f->part = o->node;
        if (!matches(rules, rule, o)) continue;
        f->matched = true;
        for (uint64_t left = settings_of(rule); left; left &= left - 1) {
            const int s = __builtin_ctzll(left);
            const int later = !given_at[s] && is_key(s, "float") ? widths_at : given_at[s];
            if (later)
                f->overruled_at[s] = later;
            else if (!why_in_vain(rule, s, o))
                f->followed |= BIT(s);
            else if (!f->example[s])
                f->example[s] = o;
            if (!given_at[s]) given_at[s] = rule->yaml->line;
        }
        if (settings_of(rule) & BOTH_WIDTHS) widths_at = rule->yaml->line;
    }
}

static qy_status warn_of_setting(const char *path, const qy_layer_rule *rule, const findings *f,
                                 int setting, qy_warnings *warnings, qy_error *err) {
    const char *key = setting < WEIGHT_BITS ? qy_keys[setting].name : "bits";
    const qy_outcome *o = f->example[setting];
    if (!o)
        return qy_warn(warnings, err,
                       "%s: line %d: '%s' has no effect, since the rule at line %d overrides it; "
                       "the last rule wins, so put the narrower one last",
                       path, rule->yaml->line, key, f->overruled_at[setting]);
    if (o->folds_into)
        return qy_warn(warnings, err,
                       "%s: line %d: '%s' has no effect on '%s', since that folds into '%s'; "
                       "select the layer instead",
                       path, rule->yaml->line, key, o->node->name, o->folds_into->name);
    return qy_warn(warnings, err, "%s: line %d: '%s' has no effect: '%s' (%s), for one, %s%s%s",
                   path, rule->yaml->line, key, o->node ? o->node->name : o->port->name,
                   o->node       ? o->node->op->name
                   : o->is_input ? "input"
                                 : "output",
                   why_in_vain(rule, setting, o), o->reason ? ": " : "",
                   o->reason ? o->reason : "");
}

static qy_status warn_of_dropped(const char *path, const qy_layer_rule *rule, const qy_graph *graph,
                                 qy_warnings *warnings, qy_error *err) {
    const qy_yaml *names = rule->patterns[QY_NAMES];
    for (int i = 0; names && i < qy_yaml_count(names); i++) {
        const qy_yaml *name = qy_yaml_item(names, i);
        const qy_node *node = qy_matches_alias(name->text, graph->dropped) ? graph->first : NULL;
        while (node && !qy_pattern_selects(QY_NAMES, name->text, node)) {
            node = node->next;
            if (!node)
                QY_TRY(qy_warn(warnings, err,
                               "%s: line %d: the rule has no effect on '%s', which simplifying "
                               "removed; `quantry inspect` lists the nodes that are left",
                               path, name->line, name->text));
        }
    }
    return QY_OK;
}

static qy_status warn_of_rule(const char *path, const qy_layer_rule *rule, const findings *f,
                              qy_warnings *warnings, qy_error *err) {
    if (f->part && !f->matched)
        return qy_warn(warnings, err, "%s: line %d has no effect: it matches no part of node '%s'",
                       path, rule->yaml->line, f->part->name);
    uint64_t in_vain = settings_of(rule) & ~f->followed;
    if (f->followed & BOTH_WIDTHS) in_vain &= ~BOTH_WIDTHS;
    if (in_vain & BIT(ACTIVATION_BITS)) in_vain &= ~BIT(WEIGHT_BITS);
    for (; f->matched && in_vain; in_vain &= in_vain - 1)
        QY_TRY(warn_of_setting(path, rule, f, __builtin_ctzll(in_vain), warnings, err));
    return QY_OK;
}

bool qy_rules_have_recipe(const qy_rules *rules) { return rules->recipe != NULL; }

qy_status qy_recipe_review(const qy_rules *rules, const qy_graph *graph, const qy_outcome *outcomes,
                           int count, qy_arena *scratch, qy_warnings *warnings, qy_error *err) {
    const qy_layer *recipe = rules->recipe;
    findings *by_rule;
    QY_NEW(by_rule, scratch, recipe->rules.count, err);
    for (int i = 0; i < count; i++) take_note(rules, &outcomes[i], by_rule);
    for (int i = 0; i < recipe->rules.count; i++) {
        QY_TRY(warn_of_dropped(recipe->path, &recipe->rules.at[i], graph, warnings, err));
        QY_TRY(warn_of_rule(recipe->path, &recipe->rules.at[i], &by_rule[i], warnings, err));
    }
    return QY_OK;
}
