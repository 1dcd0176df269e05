// Holds a recipe against the model that it is for, and writes one.
#include <string.h>

#include "base/nearest.h"
#include "target/layers.h"

// Checking.

static void offer_names(qy_nearest *nearest, qy_selector selector, const qy_node *node) {
    if (selector == QY_NAMES && *node->name) qy_nearest_offer(nearest, node->name);
    for (const qy_alias *alias = node->aliases; alias && selector == QY_NAMES; alias = alias->next)
        qy_nearest_offer(nearest, alias->name);
    for (const qy_scope *scope = node->scope; scope; scope = scope->parent) {
        if (selector == QY_MODULES && *scope->path) qy_nearest_offer(nearest, scope->path);
        if (selector != QY_TYPES || !scope->type) continue;
        const char *dot = strrchr(scope->type, '.');
        qy_nearest_offer(nearest, dot ? dot + 1 : scope->type);
    }
}

static qy_status check_node_pattern(qy_selector selector, const qy_yaml *pattern,
                                    const qy_graph *graph, qy_error *err) {
    static const char *const things[] = {"node", "module", "module type"};
    for (const qy_node *node = graph->first; node; node = node->next)
        if (qy_pattern_selects(selector, pattern->text, node)) return QY_OK;
    if (selector == QY_NAMES && qy_matches_alias(pattern->text, graph->dropped)) return QY_OK;
    qy_nearest nearest = {.typed = pattern->text};
    for (const qy_node *node = graph->first; node; node = node->next)
        offer_names(&nearest, selector, node);
    if (!nearest.best)
        return qy_yaml_fail(err, pattern, "the model names no %ss; select by %s", things[selector],
                            selector == QY_NAMES ? "ops" : "names or ops");
    return qy_yaml_fail(err, pattern,
                        "'%s' matches no %s; did you mean '%s'? `quantry inspect` lists the nodes",
                        pattern->text, things[selector], nearest.best);
}

static qy_status check_port_pattern(qy_selector selector, const qy_yaml *pattern,
                                    const qy_graph *graph, qy_error *err) {
    const bool input = selector == QY_INPUTS;
    const qy_port *ports = input ? graph->inputs.at : graph->outputs.at;
    qy_nearest nearest = {.typed = pattern->text};
    for (int i = 0; i < (input ? graph->inputs.count : graph->outputs.count); i++) {
        if (qy_pattern_matches(pattern->text, ports[i].name)) return QY_OK;
        qy_nearest_offer(&nearest, ports[i].name);
    }
    return qy_yaml_fail(err, pattern, "'%s' matches no %s; did you mean '%s'?", pattern->text,
                        input ? "input" : "output", nearest.best ? nearest.best : "");
}

static qy_status check_patterns(const qy_layer_rule *rule, const qy_graph *graph, qy_error *err) {
    for (qy_selector selector = 0; selector < QY_N_SELECTORS; selector++) {
        const qy_yaml *patterns = rule->patterns[selector];
        for (int i = 0; patterns && i < qy_yaml_count(patterns); i++) {
            const qy_yaml *pattern = qy_yaml_item(patterns, i);
            QY_TRY(selector < QY_INPUTS ? check_node_pattern(selector, pattern, graph, err)
                                        : check_port_pattern(selector, pattern, graph, err));
        }
    }
    return QY_OK;
}

// Whether it names a node that the target will decompose, whose parts its `ops` may then select.
static bool may_match_parts(const qy_rules *rules, const qy_layer_rule *rule,
                            const qy_graph *graph) {
    for (const qy_node *node = graph->first; node; node = node->next)
        if (qy_rule_names(rule, node) && qy_settings_for(rules, node).decompose) return true;
    return false;
}

// A rule for a node that simplifying dropped is no mistake. It gets a warning, in review.c.
static qy_status refuse_unmatched(const qy_layer_rule *rule, const qy_graph *graph, qy_error *err) {
    const qy_yaml *names = rule->patterns[QY_NAMES];
    for (int i = 0; names && i < qy_yaml_count(names); i++)
        if (qy_matches_alias(qy_yaml_item(names, i)->text, graph->dropped)) return QY_OK;
    bool has_op = !rule->op_names || !graph->first;
    for (const qy_node *node = graph->first; node && !has_op; node = node->next)
        has_op = qy_op_set_has(&rule->ops, node->op);
    if (has_op) return qy_yaml_fail(err, rule->yaml, "no node matches all of this rule at once");
    qy_nearest nearest = {.typed = qy_yaml_item(rule->op_names, 0)->text};
    for (const qy_node *node = graph->first; node; node = node->next)
        qy_nearest_offer(&nearest, node->op->name);
    return qy_yaml_fail(err, rule->op_names,
                        "the model, as `quantry inspect` shows it, has no '%s'; did you mean '%s'?",
                        nearest.typed, nearest.best);
}

static qy_status check_node(const qy_rules *rules, const qy_layer_rule *rule, const qy_node *node,
                            qy_error *err) {
    const qy_settings settings = qy_settings_for(rules, node);
    if (settings.keep_float) return QY_OK;
    if (rule->values.widths.weights || rule->values.widths.activations)
        QY_TRY(qy_rules_require(rules, settings.widths, qy_has_weight(node), err));
    if (!qy_has_weight(node) || !rule->values.granularity) return QY_OK;
    if (settings.granularity > settings.finest)
        return qy_fail(err, QY_INVALID_ARGUMENT, "%s has no finer weights here than per %s",
                       rules->target, settings.finest == QY_PER_TENSOR ? "tensor" : "channel");
    if (settings.granularity == QY_PER_BLOCK && !settings.block_size)
        return qy_fail(err, QY_INVALID_ARGUMENT, "per-block weights need a block_size");
    return QY_OK;
}

static qy_status check_rule(const qy_rules *rules, const qy_layer_rule *rule, const qy_graph *graph,
                            qy_error *err) {
    QY_TRY(check_patterns(rule, graph, err));
    if (qy_rule_is_for_ports(rule)) {
        const qy_widths widths = {rules->widths.weights, rule->values.widths.activations};
        if (!widths.activations) return QY_OK;
        return qy_error_at(err, qy_rules_require(rules, widths, false, err), "line %d",
                           rule->yaml->line);
    }
    bool matched = false;
    for (const qy_node *node = graph->first; node; node = node->next) {
        const qy_subject subject = {node, rules->widths, rules->block_size};
        if (!qy_rule_matches(rule, &subject)) continue;
        matched = true;
        QY_TRY_AT(qy_error_at_node(err, check_node(rules, rule, node, err), node), err, "line %d",
                  rule->yaml->line);
    }
    return matched || may_match_parts(rules, rule, graph) ? QY_OK
                                                          : refuse_unmatched(rule, graph, err);
}

qy_status qy_recipe_check(const qy_rules *rules, const qy_graph *graph, qy_error *err) {
    const qy_layer *recipe = rules->recipe;
    for (int i = 0; recipe && i < recipe->rules.count; i++)
        QY_TRY_AT(check_rule(rules, &recipe->rules.at[i], graph, err), err, "%s", recipe->path);
    return QY_OK;
}

// Writing.

static void write_name(const char *name, qy_buffer *out) {
    qy_buffer pattern = qy_buffer_make(out->allocator);
    for (const char *c = name; *c; c++)
        qy_buffer_printf(&pattern, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    out->failed |= pattern.failed;
    qy_buffer_printf(out, "      - ");
    qy_yaml_quote(qy_buffer_text(&pattern), out);
    qy_buffer_printf(out, "\n");
    qy_buffer_destroy(&pattern);
}

static bool are_alike(const qy_choice *a, const qy_choice *b) {
    return a->widths.weights == b->widths.weights &&
           a->widths.activations == b->widths.activations && a->smooth == b->smooth &&
           a->op == b->op;
}

qy_status qy_recipe_write(const qy_rules *rules, const qy_choice *choices, int n_choices,
                          bool rotates, qy_buffer *out, qy_error *err) {
    qy_buffer_printf(out, "version: %d\nsummary: ", QY_RULES_VERSION);
    qy_yaml_quote(rules->target, out);
    qy_buffer_printf(out, " # the target that this was made for\nbits: w%da%d\n",
                     rules->widths.weights, rules->widths.activations);
    if (rules->block_size) qy_buffer_printf(out, "block_size: %d\n", rules->block_size);
    if (rules->source.fixes_rotation || rotates)
        qy_buffer_printf(out, "rotation: %s\n",
                         rules->source.rotates || rotates ? "true" : "false");
    qy_buffer_printf(out, "rules:\n");
    for (int i = 0; rules->recipe && i < rules->recipe->rules.count; i++) {
        qy_buffer_printf(out, "  - ");
        qy_yaml_print(rules->recipe->rules.at[i].yaml, out);
        qy_buffer_printf(out, "\n");
    }
    for (int i = 0; i < n_choices; i++) {
        const qy_widths widths = choices[i].widths;
        if (i == 0 || !are_alike(&choices[i], &choices[i - 1])) {
            if (widths.activations)
                qy_buffer_printf(out, "  - bits: w%da%d\n", widths.weights, widths.activations);
            else
                qy_buffer_printf(out, "  - float: true\n");
            if (choices[i].op) qy_buffer_printf(out, "    ops: %s\n", choices[i].op->name);
            if (choices[i].smooth)
                qy_buffer_printf(out, "    smooth: %s\n", qy_side_names[choices[i].smooth]);
            qy_buffer_printf(out, "    names:\n");
        }
        write_name(choices[i].node, out);
    }
    return qy_buffer_status(out, err);
}
