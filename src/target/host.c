// Both answers add up over the rules, as `needs` do.
#include "target/host.h"

#include "target/layers.h"

static qy_op_set missing_at(const qy_rules *rules, int bits) {
    const qy_subject subject = {.widths = {rules->widths.weights, bits}};
    qy_op_set missing = {0};
    for (int i = 0; i < rules->rules.count; i++) {
        const qy_layer_rule *rule = rules->rules.at[i];
        if (rule->when && qy_condition_test(rule->when, &subject) != QY_HOLDS) continue;
        for (size_t word = 0; word < QY_COUNT(missing.words); word++)
            missing.words[word] |= rule->missing_kernels.words[word];
    }
    return missing;
}

qy_missing_kernels qy_rules_missing_kernels(const qy_rules *rules) {
    return (qy_missing_kernels){missing_at(rules, 8), missing_at(rules, 16)};
}

const char *qy_why_host_fails(const qy_rules *rules, const qy_graph *graph, const qy_node *node,
                              qy_widths widths) {
    const qy_subject subject = {node, widths, rules->block_size};
    for (int i = 0; i < rules->rules.count; i++) {
        const qy_layer_rule *rule = rules->rules.at[i];
        if (rule->fails && qy_rule_matches(rule, &subject)) return rule->fails;
    }
    if (!widths.activations) return NULL;
    if (!graph->bit_exact) return NULL; // it is yet to be written, in kernels that exist
    const qy_op_set missing = missing_at(rules, widths.activations);
    return qy_op_set_has(&missing, node->op) ? "its runtime has no kernel for it at this width"
                                             : NULL;
}
