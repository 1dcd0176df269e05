// Takes apart an output that joins unlike columns, such as a detector's boxes and scores, so that
// each part has a grid of its own.
#include "ops/facts.h"
#include "passes/compose.h"
#include "passes/passes.h"

enum { MOST_PARTS = 16, MOST_OPERANDS = 16, MOST_VISITS = 256 };

typedef struct {
    qy_builder b;
    int visits;
} splitter;

// Values whose concatenation along an axis is the one that was split.
typedef struct {
    qy_value *at[MOST_PARTS];
    int count;
} parts;

static parts split(splitter *s, qy_value *value, int axis);

static parts whole(qy_value *value) { return (parts){{value}, 1}; }

static parts split_along(splitter *s, const qy_node *concat, int axis) {
    parts all = {0};
    for (int i = 0; i < concat->n_in; i++) {
        const parts own = split(s, concat->in[i], axis);
        if (all.count + own.count > MOST_PARTS) return whole(concat->out[0]);
        for (int k = 0; k < own.count; k++) all.at[all.count++] = own.at[k];
    }
    return all;
}

// Operands that are joined along another axis, as a detector's levels are, must split alike.
static parts split_across(splitter *s, const qy_node *concat, int axis) {
    qy_value *columns[MOST_PARTS][MOST_OPERANDS];
    parts all = {0};
    for (int i = 0; i < concat->n_in; i++) {
        const parts own = split(s, concat->in[i], axis);
        if (i == 0) all = own;
        if (s->b.status != QY_OK || own.count != all.count) return whole(concat->out[0]);
        for (int k = 0; k < own.count; k++) {
            if (own.at[k]->shape.dim[axis] != all.at[k]->shape.dim[axis])
                return whole(concat->out[0]);
            columns[k][i] = own.at[k];
        }
    }
    for (int k = 0; k < all.count; k++)
        all.at[k] = qy_apply(&s->b, concat->op, concat->attrs, columns[k], concat->n_in);
    return all;
}

static parts split_behind(splitter *s, const qy_node *move, int axis) {
    const int source = qy_source_axis(move, axis);
    parts all = source < 0 ? (parts){0} : split(s, move->in[0], source);
    if (all.count < 2) return whole(move->out[0]);
    for (int k = 0; k < all.count && s->b.status == QY_OK; k++) {
        qy_shape shape = move->out[0]->shape;
        shape.dim[axis] = all.at[k]->shape.dim[source];
        if (move->out[0]->symbolic) shape.dim[0] = -1;
        all.at[k] = move->op == &qy_op_transpose
                        ? QY_APPLY(&s->b, move->op, move->attrs, all.at[k])
                        : qy_reshape(&s->b, all.at[k], qy_ints(&s->b, shape.dim, shape.rank));
    }
    return all;
}

static parts split(splitter *s, qy_value *value, int axis) {
    const qy_node *node = value->producer;
    if (!node || s->b.status != QY_OK || ++s->visits > MOST_VISITS) return whole(value);
    if (node->op == &qy_op_transpose || node->op->traits & QY_VIEW)
        return split_behind(s, node, axis);
    if (node->op != &qy_op_concat || node->n_in > MOST_OPERANDS) return whole(value);
    const bool along = ((const qy_axis_attrs *)node->attrs)->axis == axis;
    return along ? split_along(s, node, axis) : split_across(s, node, axis);
}

// Along the shortest axis that splits: a head has fewer columns than anchors.
static parts split_output(splitter *s, const qy_port *port) {
    parts best = whole(port->value);
    int64_t shortest = INT64_MAX;
    const qy_shape *shape = &port->value->shape;
    for (int axis = 1; axis < shape->rank && !port->variable && !port->joins_tail; axis++) {
        s->visits = 0;
        const parts found = shape->dim[axis] < shortest ? split(s, port->value, axis) : best;
        if (found.count < 2 || shape->dim[axis] >= shortest) continue;
        best = found;
        shortest = shape->dim[axis];
    }
    return best;
}

qy_status qy_split_outputs(qy_graph *graph, qy_error *err) {
    for (int i = 0; i < graph->inputs.count; i++)
        for (int axis = 1; axis < graph->inputs.at[i].shape.rank; axis++)
            if (graph->inputs.at[i].shape.dim[axis] < 0)
                return qy_fail(
                    err, QY_INVALID_ARGUMENT,
                    "--split-outputs needs an export with fixed sizes, but for the batch");
    const int count = graph->outputs.count;
    const qy_port *ports = qy_duplicate(&graph->arena, graph->outputs.at, count * sizeof *ports);
    if (!ports) return qy_no_memory(err);
    splitter s = {qy_builder_make(graph, err)};
    graph->outputs.count = 0;
    for (int i = 0; i < count; i++) {
        ports[i].value->n_ports--;
        s.b.name = ports[i].name;
        const parts found = split_output(&s, &ports[i]);
        if (found.count == 1) qy_add_output(&s.b, &ports[i]);
        for (int k = 0; found.count > 1 && k < found.count; k++) {
            const char *name = qy_sprintf(&graph->arena, "%s_%d", ports[i].name, k);
            if (!name) return qy_no_memory(err);
            qy_add_output(&s.b, &(qy_port){.name = name, .value = found.at[k], .shape.rank = -1});
        }
        QY_TRY(s.b.status);
    }
    if (graph->outputs.count > count) return qy_graph_tidy(graph, err);
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "--split-outputs finds no output that a concat makes; --outputs can name the "
                   "tensors to end at");
}
