// The order in which the rewrites of qy_simplify run.
#include "passes/passes.h"

#include <string.h>

#include "passes/aliases.h"
#include "passes/patterns.h"

enum { STAGES = 2, MOST_TABLES = 12 };

// Joining comes late, since it would swallow the first or last step of a decomposed operator.
static const qy_rewrite *const stages[STAGES][MOST_TABLES] = {
    {qy_copy_rewrites, qy_transpose_rewrites, qy_layer_rewrites, qy_activation_patterns,
     qy_norm_patterns, qy_affine_patterns, qy_move_patterns, qy_attention_patterns},
    {qy_copy_rewrites, qy_transpose_rewrites, qy_layer_rewrites, qy_joining_rewrites,
     qy_hoisting_rewrites, qy_leftover_patterns, qy_late_attention_patterns},
};

static bool has_word(const char *words, const char *word) {
    for (const char *at = words; (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && strchr(" ", at[strlen(word)])) return true;
    return false;
}

const char *qy_rewrite_names(qy_arena *arena) {
    const char *names = "";
    for (int stage = 0; stage < STAGES; stage++)
        for (const qy_rewrite *const *table = stages[stage]; *table; table++)
            for (const qy_rewrite *rule = *table; names && rule->name; rule++)
                if (!has_word(names, rule->name))
                    names = qy_sprintf(arena, "%s%s%s", names, *names ? " " : "", rule->name);
    return names;
}

qy_status qy_simplify_with(qy_graph *graph, const char *names, qy_error *err) {
    for (int stage = 0; stage < STAGES && !qy_graph_is_frozen(graph); stage++) {
        QY_LIST(qy_rewrite) rules = {0};
        for (const qy_rewrite *const *table = stages[stage]; *table; table++)
            for (const qy_rewrite *rule = *table; rule->name; rule++)
                if (!names || has_word(names, rule->name))
                    QY_PUSH(rules, &graph->arena, err, *rule);
        QY_PUSH(rules, &graph->arena, err, (qy_rewrite){0});
        QY_TRY(qy_rewrite_graph(graph, (const qy_rewrite *[]){rules.at, NULL}, err));
    }
    return qy_prune_aliases(graph, err);
}

qy_status qy_simplify(qy_graph *graph, qy_error *err) { return qy_simplify_with(graph, NULL, err); }
