#include "passes/sinusoids.h"

#include <math.h>

#include "ops/facts.h"
#include "passes/compose.h"

enum { LONGEST_CHAIN = 12, MOST_OPERANDS = 8, MOST_CELLS = 1 << 24 };

// The nodes from the positions to the angles, last first. Each is linear in the one before it.
typedef struct {
    const qy_node *nodes[LONGEST_CHAIN];
    int count;
    qy_value *positions;
} chain;

// The one operand that is not constant, though it may be there twice; or NULL.
static qy_value *only_variable(const qy_node *node) {
    qy_value *found = NULL;
    for (int i = 0; i < node->n_in; i++) {
        if (!node->in[i] || qy_is_constant(node->in[i]) || node->in[i] == found) continue;
        if (found) return NULL;
        found = node->in[i];
    }
    return found;
}

static bool is_linear(const qy_node *node) {
    if (node->op == &qy_op_mul || node->op == &qy_op_matmul) return node->in[0] != node->in[1];
    if (node->op == &qy_op_linear) return !node->in[2] && qy_is_constant(node->in[1]);
    if (node->op == &qy_op_concat) return node->in[0] == node->in[node->n_in - 1];
    return node->op == &qy_op_cast || node->op == &qy_op_transpose || node->op->traits & QY_VIEW;
}

static bool find_chain(qy_value *value, chain *out) {
    for (out->count = 0; qy_is_float(value->dtype); out->count++) {
        const qy_node *node = value->producer;
        if (!node || out->count == LONGEST_CHAIN || node->n_in > MOST_OPERANDS ||
            !is_linear(node) || !(value = only_variable(node)))
            return false;
        out->nodes[out->count] = node;
    }
    out->positions = value;
    return value->dtype != QY_BOOL && !value->symbolic && qy_value_count(value) > 0;
}

// The angles for positions 1, 2, 3 and so on, as a constant.
static const qy_value *first_angles(qy_builder *b, const chain *c) {
    qy_value *x = qy_constant(b, c->positions->dtype, c->positions->shape, NULL);
    for (size_t i = 0; x && i < qy_value_count(x); i++) ((int64_t *)x->data)[i] = (int64_t)i + 1;
    for (int at = c->count - 1; at >= 0; at--) {
        const qy_node *node = c->nodes[at];
        qy_value *in[MOST_OPERANDS];
        for (int i = 0; i < node->n_in; i++)
            in[i] = !node->in[i] || qy_is_constant(node->in[i]) ? node->in[i] : x;
        x = qy_apply(b, node->op, node->attrs, in, node->n_in);
    }
    return qy_is_constant(x) ? x : NULL;
}

// Whether each position has a row of its own, with the same frequencies as the first.
static bool is_outer_product(const qy_value *angles, size_t rows) {
    const float *x = angles->data;
    const size_t width = qy_value_count(angles) / rows;
    for (size_t i = 0; i < qy_value_count(angles); i++) {
        const size_t position = i / width + 1;
        if (fabsf(x[i] - (float)position * x[i % width]) > 1e-5F * fabsf(x[i])) return false;
    }
    return true;
}

// Rotary positions multiply queries and keys. Other sinusoids, such as those of a diffusion model's
// time step, have nothing to do with the number of keys.
static bool rotates(const qy_value *wave) {
    const qy_use *use = wave->uses;
    for (int i = 0; use && i < LONGEST_CHAIN && only_variable(use->node); i++)
        use = qy_is_layer(use->node) ? NULL : use->node->out[0]->uses;
    return use && use->node->op == &qy_op_mul;
}

static qy_status tabulate(qy_graph *graph, qy_node *node, int64_t rows, qy_error *err) {
    chain c;
    if (!rotates(node->out[0]) || !find_chain(node->in[0], &c)) return QY_OK;
    const size_t count = qy_value_count(c.positions), cells = qy_value_count(node->out[0]);
    const int64_t width = (int64_t)(cells / count);
    if (cells % count || width == 0 || width > MOST_CELLS / rows) return QY_OK;
    qy_builder b = qy_builder_at(graph, node, err);
    const qy_value *angles = first_angles(&b, &c);
    if (!angles || !is_outer_product(angles, count)) return b.status;
    qy_value *table = qy_constant(&b, QY_F32, QY_SHAPE(rows, width), NULL);
    for (int64_t row = 0; table && row < rows; row++)
        for (int64_t i = 0; i < width; i++)
            ((float *)table->data)[row * width + i] = (float)row * ((float *)angles->data)[i];
    qy_value *y = qy_gather(&b, QY_APPLY(&b, node->op, NULL, table), 0, c.positions);
    const qy_shape *shape = &node->out[0]->shape;
    if (y && !qy_shape_equal(&y->shape, shape))
        y = qy_reshape(&b, y, qy_ints(&b, shape->dim, shape->rank));
    if (!y) return b.status;
    y->name = node->out[0]->name;
    qy_replace_value(graph, node->out[0], y);
    return QY_OK;
}

static int64_t most_keys(const qy_graph *graph) {
    int64_t most = 0;
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (!qy_has_trait(node, QY_SOFTMAX) || node->out[0]->shape.rank < 3) continue;
        if (node->out[0]->symbolic) return 0;
        most = QY_MAX(most, node->out[0]->shape.dim[node->out[0]->shape.rank - 1]);
    }
    return most;
}

qy_status qy_tabulate_sinusoids(qy_graph *graph, bool (*wanted)(const void *, const qy_node *),
                                const void *context, qy_error *err) {
    const int64_t rows = most_keys(graph);
    for (qy_node *node = graph->first; node && rows; node = node->next)
        if ((node->op == &qy_op_sin || node->op == &qy_op_cos) && wanted(context, node))
            QY_TRY(qy_error_at_node(err, tabulate(graph, node, rows, err), node));
    return qy_graph_tidy(graph, err);
}
