// Matches rules against a node or a port, and folds those that match into settings.
#include <fnmatch.h>
#include <string.h>

#include "target/layers.h"

// Matching.

// Exporters put brackets in names, so a name also matches itself.
bool qy_pattern_matches(const char *pattern, const char *name) {
    if (strcmp(pattern, name) == 0) return true;
    return strpbrk(pattern, "*?[\\") && fnmatch(pattern, name, 0) == 0;
}

static bool type_matches(const char *pattern, const char *type) {
    const char *dot = strrchr(type, '.');
    return qy_pattern_matches(pattern, type) || (dot && qy_pattern_matches(pattern, dot + 1));
}

bool qy_matches_alias(const char *pattern, const qy_alias *aliases) {
    for (; aliases; aliases = aliases->next)
        if (qy_pattern_matches(pattern, aliases->name)) return true;
    return false;
}

bool qy_pattern_selects(qy_selector selector, const char *pattern, const qy_node *node) {
    if (selector == QY_NAMES)
        return qy_pattern_matches(pattern, node->name) || qy_matches_alias(pattern, node->aliases);
    for (const qy_scope *scope = node->scope; scope; scope = scope->parent) {
        if (selector == QY_MODULES && qy_pattern_matches(pattern, scope->path)) return true;
        if (selector == QY_TYPES && scope->type && type_matches(pattern, scope->type)) return true;
    }
    return false;
}

static bool selects(const qy_layer_rule *rule, qy_selector selector, const qy_node *node) {
    const qy_yaml *patterns = rule->patterns[selector];
    if (!patterns) return true;
    for (int i = 0; node && i < qy_yaml_count(patterns); i++)
        if (qy_pattern_selects(selector, qy_yaml_item(patterns, i)->text, node)) return true;
    return false;
}

bool qy_rule_is_for_ports(const qy_layer_rule *rule) {
    return rule->patterns[QY_INPUTS] || rule->patterns[QY_OUTPUTS];
}

// A target's rule describes the device's own operator, so only a recipe's reaches the parts of one.
static bool selects_op(const qy_layer_rule *rule, const qy_node *node) {
    if (qy_op_set_has(&rule->ops, node->op)) return true;
    return rule->layer == QY_RECIPE_LAYER && qy_op_set_has(&rule->ops, node->part_of);
}

bool qy_rule_names(const qy_layer_rule *rule, const qy_node *node) {
    return rule->patterns[QY_NAMES] && selects(rule, QY_NAMES, node);
}

bool qy_rule_matches_port(const qy_layer_rule *rule, const qy_port *port, bool is_input) {
    const qy_yaml *patterns = rule->patterns[is_input ? QY_INPUTS : QY_OUTPUTS];
    for (int i = 0; patterns && i < qy_yaml_count(patterns); i++)
        if (qy_pattern_matches(qy_yaml_item(patterns, i)->text, port->name)) return true;
    return false;
}

bool qy_rule_matches(const qy_layer_rule *rule, const qy_subject *subject) {
    const qy_node *node = subject->node;
    if (qy_rule_is_for_ports(rule)) return false;
    if (rule->op_names && !(node && selects_op(rule, node))) return false;
    return selects(rule, QY_NAMES, node) && selects(rule, QY_MODULES, node) &&
           selects(rule, QY_TYPES, node) &&
           (!rule->when || qy_condition_test(rule->when, subject) == QY_HOLDS);
}

// Folding.

static qy_settings defaults(const qy_rules *rules) {
    qy_settings settings = {
        .widths = rules->widths,
        .block_size = rules->block_size,
        .finest = QY_PER_CHANNEL,
        .bias_bits = 32,
        .accumulator_bits = 32,
        .fusable = true,
        .npu = true,
        .alone = true,
    };
    return settings;
}

static bool gives(const qy_layer_rule *rule, size_t offset) {
    for (uint64_t left = rule->given; left; left &= left - 1)
        if (qy_keys[__builtin_ctzll(left)].offset == offset) return true;
    return false;
}

// A format cannot give the device what it lacks.
static void keep_narrower(qy_settings *settings, const qy_settings *before) {
    settings->finest = QY_MIN(settings->finest, before->finest);
    for (size_t i = 0; i < QY_COUNT(before->fuses.words); i++)
        settings->fuses.words[i] &= before->fuses.words[i];
}

static void apply(qy_settings *settings, const qy_layer_rule *rule) {
    const qy_settings before = *settings;
    const qy_widths widths = rule->values.widths;
    if (widths.weights) settings->widths.weights = widths.weights;
    if (widths.activations) settings->widths.activations = widths.activations;
    if (widths.activations) settings->widths_chosen = true;
    if (widths.weights) settings->weights_chosen = true;
    if (widths.weights || widths.activations) settings->keep_float = false;
    if (gives(rule, offsetof(qy_settings, npu))) settings->note = NULL;
    for (uint64_t left = rule->given; left; left &= left - 1) {
        const qy_key *key = &qy_keys[__builtin_ctzll(left)];
        memcpy((char *)settings + key->offset, (const char *)&rule->values + key->offset,
               key->size);
    }
    if (rule->layer == QY_FORMAT_LAYER) keep_narrower(settings, &before);
}

// Conditions see the subject as it is given, whatever the rules set.
static qy_settings fold(const qy_rules *rules, const qy_subject *subject) {
    qy_settings settings = defaults(rules);
    const qy_node *node = subject->node;
    for (int i = 0; i < rules->rules.count; i++) {
        const qy_layer_rule *rule = rules->rules.at[i];
        if (!qy_rule_matches(rule, subject)) continue;
        const qy_range range = settings.range;
        apply(&settings, rule);
        // The range of a decomposed operator's output says nothing of the tensors inside it.
        if (node && node->is_inner_part && !qy_op_set_has(&rule->ops, node->op))
            settings.range = range;
    }
    return settings;
}

qy_settings qy_settings_at(const qy_rules *rules, const qy_node *node, qy_widths widths) {
    qy_settings settings = fold(rules, &(qy_subject){node, widths, rules->block_size});
    if (settings.block_size != rules->block_size)
        settings = fold(rules, &(qy_subject){node, widths, settings.block_size});
    settings.widths = widths;
    return settings;
}

qy_settings qy_settings_for(const qy_rules *rules, const qy_node *node) {
    const qy_settings settings = fold(rules, &(qy_subject){node, rules->widths, rules->block_size});
    const bool changed = settings.widths_chosen ||
                         settings.widths.weights != rules->widths.weights ||
                         settings.block_size != rules->block_size;
    return changed ? qy_settings_at(rules, node, settings.widths) : settings;
}

qy_settings qy_settings_for_port(const qy_rules *rules, const qy_port *port, bool is_input) {
    qy_settings settings = defaults(rules);
    for (int i = 0; i < rules->rules.count; i++)
        if (qy_rule_matches_port(rules->rules.at[i], port, is_input))
            apply(&settings, rules->rules.at[i]);
    return settings;
}

// Limits.

const char *qy_why_float(const qy_settings *settings) {
    if (settings->keep_float) return "the recipe keeps it in float";
    if (settings->integer != QY_INTEGER_NEVER) return NULL;
    return settings->note ? settings->note : "the target has no integer form of this operator";
}

bool qy_breaks_limit(const qy_rules *rules, const qy_node *node, qy_widths widths, qy_buffer *why) {
    const qy_subject subject = {node, widths, rules->block_size};
    const qy_condition *broken = NULL;
    for (int i = 0; i < rules->rules.count; i++) {
        const qy_layer_rule *rule = rules->rules.at[i];
        if (!rule->needs.count && !rule->forgets_limits) continue;
        if (!qy_rule_matches(rule, &subject)) continue;
        if (rule->forgets_limits) broken = NULL;
        for (int n = 0; !broken && n < rule->needs.count; n++)
            if (qy_condition_test(rule->needs.at[n], &subject) == QY_FAILS)
                broken = rule->needs.at[n];
    }
    if (broken) qy_condition_explain(broken, &subject, why);
    return broken;
}

// Formats.

qy_format qy_activation_format(const qy_settings *settings, int operand) {
    const bool symmetric =
        settings->activations == QY_SYMMETRIC ||
        (operand >= 0 && operand < QY_MAX_ROLES && settings->symmetric_operands >> operand & 1);
    const bool is_signed = symmetric || settings->activations != QY_UNSIGNED;
    qy_format format = qy_format_make(settings->widths.activations, is_signed, symmetric, false);
    format.min_scale = settings->min_scale;
    return format;
}

qy_format qy_weight_format(const qy_settings *settings) {
    const bool narrow = settings->weights == QY_NARROW_WEIGHTS;
    qy_format format = qy_format_make(settings->widths.weights, true, true, narrow);
    if (settings->largest_weight && settings->largest_weight < format.hi) {
        format.hi = settings->largest_weight;
        format.lo = -format.hi;
    }
    return format;
}

bool qy_format_serves(const qy_format *format, const qy_format *wanted) {
    return format->bits == wanted->bits && (format->lo < 0) == (wanted->lo < 0) &&
           (format->symmetric || !wanted->symmetric);
}
