// Drops what exporters leave around attention and that changes nothing.
#include <math.h>

#include "passes/patterns.h"

enum { DEEPEST_MASK = 8 };

const qy_node *qy_guarded_softmax(const qy_node *where) {
    const qy_node *test = qy_producer_if(where->in[0], &qy_op_is_nan);
    double fill;
    if (!test || test->in[0] != where->in[2] || !qy_read_scalar(where->in[1], where->in[2], &fill))
        return NULL;
    return qy_producer_if(where->in[2], &qy_op_softmax);
}

// Whether the value is made of finite constants and of products, which masks do not pass through.
static bool is_finite(const qy_value *value, int depth) {
    if (qy_is_constant(value)) return qy_data_range(value).lo > -INFINITY;
    const qy_node *node = value->producer;
    if (!node || depth == DEEPEST_MASK) return false;
    if (qy_has_trait(node, QY_PRODUCT) || node->op->image.lo < node->op->image.hi)
        return node->op->image.lo > -INFINITY;
    if (node->op != &qy_op_add && node->op != &qy_op_mul && !qy_has_trait(node, QY_SELECTS))
        return false;
    int masks = 0; // two finite ones can overflow together
    for (int i = 0; i < node->n_in; i++) {
        if (!qy_takes_activation(node, i)) continue;
        if (!is_finite(node->in[i], depth + 1)) return false;
        masks += !node->in[i]->producer || !qy_has_trait(node->in[i]->producer, QY_PRODUCT);
    }
    return masks < 2 || qy_has_trait(node, QY_SELECTS);
}

// A softmax of finite scores gives no NaN.
static qy_value *drop_idle_guard(qy_builder *b, const qy_node *where) {
    (void)b;
    const qy_node *softmax = qy_guarded_softmax(where);
    return softmax && is_finite(softmax->in[0], 0) ? where->in[2] : NULL;
}

// The keys are transposed as a stack of matrices, between two reshapes. The second one moves up,
// where the two merge. Ends: it only moves to a view.
static qy_value *transpose_matrices_last(qy_builder *b, const qy_node *back) {
    const qy_node *swap = qy_producer_if(back->in[0], &qy_op_transpose);
    const qy_node *there = swap ? swap->in[0]->producer : NULL;
    const qy_shape *from = &back->in[0]->shape, *to = &back->out[0]->shape;
    if (!there || !qy_has_trait(there, QY_VIEW) || !qy_sole_use(back->in[0])) return NULL;
    if (back->out[0]->symbolic || from->rank < 3 || to->rank < 2 || !qy_shape_count(to))
        return NULL;
    const qy_perm inner = qy_perm_swapping(from->rank, from->rank - 2, from->rank - 1);
    const qy_perm outer = qy_perm_swapping(to->rank, to->rank - 2, to->rank - 1);
    for (int i = 1; i <= 2; i++)
        if (from->dim[from->rank - i] != to->dim[to->rank - i]) return NULL;
    if (!qy_perm_equal(swap->attrs, &inner)) return NULL;
    const qy_shape sizes = qy_shape_permute(to, &outer);
    return qy_transpose(b, qy_reshape(b, swap->in[0], qy_ints(b, sizes.dim, sizes.rank)), outer);
}

// (q * a) @ (k * b) = (q * (a * b)) @ k, which spares a pass over the keys of a long cache.
static qy_value *scale_query_alone(qy_builder *b, const qy_node *product) {
    const qy_node *swap = qy_producer_if(product->in[1], &qy_op_transpose);
    const qy_line query = qy_line_of(product->in[0]);
    const qy_line key = qy_line_of(swap ? swap->in[0] : product->in[1]);
    if (query.gain == 1 || key.gain == 1 || query.bias != 0 || key.bias != 0) return NULL;
    qy_value *keys = swap ? QY_APPLY(b, swap->op, swap->attrs, key.x) : key.x;
    return QY_NODE(b, matmul, qy_scaled(b, query.x, query.gain * key.gain), keys);
}

const qy_rewrite qy_attention_patterns[] = {
    {"drop-idle-guard", &qy_op_where, drop_idle_guard},
    {"transpose-matrices-last", &qy_op_reshape, transpose_matrices_last},
    {0},
};

const qy_rewrite qy_late_attention_patterns[] = {
    {"scale-query-alone", &qy_op_matmul, scale_query_alone},
    {0},
};
