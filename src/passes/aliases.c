#include "passes/aliases.h"

#include <string.h>

#include "base/map.h"
#include "ops/ops.h"

qy_status qy_add_alias(qy_graph *graph, qy_alias **list, const char *name, qy_error *err) {
    qy_alias *alias;
    QY_NEW(alias, &graph->arena, 1, err);
    *alias = (qy_alias){name, *list};
    *list = alias;
    return QY_OK;
}

static bool only_moves(const qy_node *node) { return qy_picks(node) || node->op == &qy_op_cast; }

// Arithmetic lives on in the last node before the result that does any. A copy, a transpose or a
// pad has an heir only in a new node of its kind: a rule for it must not reach a layer beside it.
static qy_node *heir_of(const qy_node *removed, qy_node *const *added, int n_added,
                        const qy_value *result) {
    if (removed->out[0]->source != QY_SAMPLED) return NULL;
    qy_node *heir = NULL;
    for (int i = 0; i < n_added; i++)
        if (added[i]->out[0]->source == QY_SAMPLED && only_moves(added[i]) == only_moves(removed) &&
            (!heir || strcmp(heir->name, removed->name) != 0))
            heir = added[i];
    if (heir || only_moves(removed)) return heir;
    heir = result->producer;
    while (heir && only_moves(heir)) heir = heir->in[0]->producer;
    return heir;
}

// Nodes may share a list, so the shorter one is copied to the front of the longer.
static qy_status join(qy_graph *graph, qy_alias **list, qy_alias *other, qy_error *err) {
    const qy_alias *a = *list, *b = other;
    for (; a && b; b = b->next) a = a->next;
    const qy_alias *shorter = b ? *list : other;
    if (b) *list = other;
    for (; shorter; shorter = shorter->next) QY_TRY(qy_add_alias(graph, list, shorter->name, err));
    return QY_OK;
}

qy_status qy_pass_name_on(qy_graph *graph, qy_node *removed, qy_node *const *added, int n_added,
                          const qy_value *result, qy_error *err) {
    qy_node *heir = heir_of(removed, added, n_added, result);
    qy_alias **list = heir ? &heir->aliases : &graph->dropped;
    QY_TRY(join(graph, list, removed->aliases, err));
    if (!*removed->name || (heir && strcmp(heir->name, removed->name) == 0)) return QY_OK;
    return qy_add_alias(graph, list, removed->name, err);
}

static void prune_list(qy_alias **list, const qy_map *names) {
    while (*list) {
        if (qy_map_get(names, (*list)->name))
            *list = (*list)->next;
        else
            list = &(*list)->next;
    }
}

static qy_status prune(qy_graph *graph, qy_arena *scratch, qy_error *err) {
    qy_map names = {0};
    for (qy_node *node = graph->first; node; node = node->next)
        QY_TRY(qy_map_put(&names, scratch, node->name, node, err));
    for (qy_node *node = graph->first; node; node = node->next) prune_list(&node->aliases, &names);
    return QY_OK;
}

qy_status qy_prune_aliases(qy_graph *graph, qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    const qy_status status = prune(graph, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}
