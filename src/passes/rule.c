// The driver. The graph's own order is its worklist: it walks the nodes, steps back to what a rule
// has added, and walks again if anything changed, since a node that lost a reader may now match.
// Both loops are bounded, and the graph is right wherever they stop.
#include "passes/rule.h"

#include <assert.h>

#include "passes/aliases.h"

enum { MAX_WALKS = 16, REWRITES_PER_NODE = 64, REMOVED = -2 };

typedef struct {
    qy_graph *graph;
    const qy_rewrite *const *tables;
    qy_arena scratch;
    QY_LIST(qy_node *) maybe_dead;     // nodes that may have lost their last reader
    QY_LIST(qy_node *) added, removed; // by the latest rewrite
    int64_t budget;
} driver;

bool qy_is_plain_constant(const qy_value *value) {
    return qy_is_constant(value) && value->dtype == QY_F32 && !value->grid;
}

bool qy_is_read_smoothly(const qy_value *value) {
    for (const qy_use *use = value->uses; use; use = use->next)
        if (use->node->out[0]->dtype != QY_F32 || use->node->op->traits & QY_JUMPS) return false;
    return true;
}

qy_value *qy_apply_again(qy_builder *b, const qy_node *node, const void *attrs, qy_value *x) {
    assert(node->n_in <= QY_MAX_ROLES);
    qy_value *in[QY_MAX_ROLES] = {x};
    for (int i = 1; i < node->n_in; i++) in[i] = node->in[i];
    b->name = node->name;
    b->scope = node->scope;
    return qy_apply(b, node->op, attrs ? attrs : node->attrs, in, node->n_in);
}

static qy_status remove_dead(driver *d, qy_error *err) {
    while (d->maybe_dead.count > 0) {
        qy_node *node = d->maybe_dead.at[--d->maybe_dead.count];
        if (node->id == REMOVED || qy_is_needed(node)) continue;
        for (int i = 0; i < node->n_in; i++)
            if (node->in[i] && node->in[i]->producer)
                QY_PUSH(d->maybe_dead, &d->scratch, err, node->in[i]->producer);
        qy_remove_node(d->graph, node);
        node->id = REMOVED;
        QY_PUSH(d->removed, &d->scratch, err, node);
    }
    return QY_OK;
}

static qy_status pass_names_on(driver *d, const qy_value *result, qy_error *err) {
    int kept = 0;
    for (int i = 0; i < d->added.count; i++)
        if (d->added.at[i]->id != REMOVED) d->added.at[kept++] = d->added.at[i];
    for (int i = 0; i < d->removed.count; i++)
        QY_TRY(qy_pass_name_on(d->graph, d->removed.at[i], d->added.at, kept, result, err));
    return QY_OK;
}

// Formats name each output apart, so one that is also an input or another output needs a copy.
static qy_value *fit_for_ports(qy_builder *b, const qy_node *root, qy_value *with) {
    if (!with || root->out[0]->n_ports == 0 || (with->producer && with->n_ports == 0)) return with;
    return root->op == &qy_op_identity ? NULL : QY_NODE(b, identity, with);
}

static qy_status try_rules(driver *d, qy_node *node, qy_value **with, qy_error *err) {
    *with = NULL;
    for (const qy_rewrite *const *table = d->tables; *table; table++) {
        for (const qy_rewrite *rule = *table; rule->rewrite; rule++) {
            if (rule->root && rule->root != node->op) continue;
            qy_builder b = qy_builder_at(d->graph, node, err);
            *with = fit_for_ports(&b, node, rule->rewrite(&b, node));
            QY_TRY_AT(b.status, err, "rewrite '%s'", rule->name);
            if (*with) return QY_OK;
        }
    }
    return QY_OK;
}

// Offers a node to the rules, and says where the walk goes on.
static qy_status visit(driver *d, qy_node *node, qy_node **next, qy_error *err) {
    const qy_node *anchor = node->previous;
    qy_value *old = node->out[0], *with;
    QY_TRY(qy_error_at_node(err, try_rules(d, node, &with, err), node));
    qy_node *first_added = anchor ? anchor->next : d->graph->first;
    *next = with ? first_added : node->next;
    d->added.count = d->removed.count = 0;
    for (qy_node *added = first_added; added != node; added = added->next) {
        QY_PUSH(d->maybe_dead, &d->scratch, err, added);
        QY_PUSH(d->added, &d->scratch, err, added);
    }
    if (with) {
        if (*old->name && with->producer && with->n_ports == 0) with->name = old->name;
        qy_replace_value(d->graph, old, with);
        QY_PUSH(d->maybe_dead, &d->scratch, err, node);
        d->budget--;
    }
    QY_TRY(remove_dead(d, err));
    return with ? pass_names_on(d, with, err) : QY_OK;
}

static qy_status walk(driver *d, qy_error *err) {
    for (qy_node *node = d->graph->first, *next; node && d->budget > 0; node = next) {
        next = node->next;
        if (node->id != REMOVED && node->n_out == 1) QY_TRY(visit(d, node, &next, err));
    }
    return QY_OK;
}

static qy_status walk_until_still(driver *d, qy_error *err) {
    for (int64_t i = 0, before = -1; i < MAX_WALKS && d->budget != before; i++) {
        before = d->budget;
        QY_TRY(walk(d, err));
    }
    return qy_graph_tidy(d->graph, err);
}

qy_status qy_rewrite_graph(qy_graph *graph, const qy_rewrite *const *tables, qy_error *err) {
    driver d = {graph, tables, qy_arena_make(graph->arena.allocator),
                .budget = REWRITES_PER_NODE * (int64_t)graph->n_linked};
    const qy_status status = walk_until_still(&d, err);
    qy_arena_destroy(&d.scratch);
    return status;
}
