// Each function returns what stands for the node's first result, or NULL to decline.
#include "passes/decompose.h"

#include <math.h>

#include "passes/moves.h"
#include "passes/unroll.h"

static qy_value *times(qy_builder *b, qy_value *x, qy_value *y) {
    return y ? QY_NODE(b, mul, x, y) : x;
}

static qy_value *plus(qy_builder *b, qy_value *x, qy_value *y) {
    return y ? QY_NODE(b, add, x, y) : x;
}

static qy_value *silu(qy_builder *b, const qy_node *node) {
    return times(b, node->in[0], QY_NODE(b, sigmoid, node->in[0]));
}

static qy_value *leaky_relu(qy_builder *b, const qy_node *node) {
    const float slope = ((const qy_unary_attrs *)node->attrs)->alpha;
    qy_value *x = node->in[0], *scaled = qy_times(b, x, slope);
    return QY_APPLY(b, slope <= 1 ? &qy_op_maximum : &qy_op_minimum, NULL, x, scaled);
}

static qy_value *prelu(qy_builder *b, const qy_node *node) {
    qy_value *below = times(b, qy_clamp(b, node->in[0], -INFINITY, 0), node->in[1]);
    return plus(b, QY_NODE(b, relu, node->in[0]), below);
}

static qy_value *divide(qy_builder *b, const qy_node *node) {
    const qy_node *root = qy_producer_if(node->in[1], &qy_op_sqrt);
    qy_value *inverse = root ? QY_NODE(b, rsqrt, root->in[0]) : QY_NODE(b, reciprocal, node->in[1]);
    return times(b, node->in[0], inverse);
}

static qy_value *power(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0];
    const qy_value *exponent = node->in[1];
    if (!qy_is_constant(exponent) || qy_value_count(exponent) != 1 ||
        exponent->shape.rank > x->shape.rank)
        return NULL;
    const float p = (float)qy_first_number(exponent);
    if (p == 2) return times(b, x, x);
    if (p == 3) return times(b, times(b, x, x), x);
    if (p == 0.5f) return QY_NODE(b, sqrt, x);
    return p == -0.5f ? QY_NODE(b, rsqrt, x) : NULL;
}

static qy_value *reduce_l2(qy_builder *b, const qy_node *node) {
    qy_value *squares = times(b, node->in[0], node->in[0]);
    return QY_NODE(b, sqrt, QY_APPLY(b, &qy_op_reduce_sum, node->attrs, squares));
}

static qy_value *log_softmax(qy_builder *b, const qy_node *node) {
    const qy_reduce_attrs along = {1u << ((const qy_axis_attrs *)node->attrs)->axis, true};
    qy_value *x = node->in[0];
    x = QY_NODE(b, sub, x, QY_APPLY(b, &qy_op_reduce_max, &along, x));
    qy_value *total = QY_APPLY(b, &qy_op_reduce_sum, &along, QY_NODE(b, exp, x));
    return QY_NODE(b, sub, x, QY_NODE(b, log, total));
}

static qy_reduce_attrs from_axis(const qy_value *x, int first) {
    return (qy_reduce_attrs){(1u << x->shape.rank) - (1u << first), true};
}

static qy_value *centred(qy_builder *b, qy_value *x, const qy_reduce_attrs *over) {
    return QY_NODE(b, sub, x, QY_APPLY(b, &qy_op_reduce_mean, over, x));
}

// x / sqrt(mean(x^2) + epsilon)
static qy_value *normalised(qy_builder *b, qy_value *x, const qy_reduce_attrs *over,
                            qy_value *epsilon) {
    qy_value *variance = QY_APPLY(b, &qy_op_reduce_mean, over, times(b, x, x));
    return times(b, x, QY_NODE(b, rsqrt, plus(b, variance, epsilon)));
}

// A transformer's loudest token can be a thousand times its quietest, and no grid holds the squares
// of both. So each row is first divided by its largest element, and epsilon by the square of that.
// The norm cancels this factor, together with any error in it. It is applied as its root twice,
// since the root spans fewer codes.
static qy_value *layer_norm(qy_builder *b, const qy_node *node) {
    const qy_norm_attrs *a = node->attrs;
    const bool centres = node->op == &qy_op_layer_norm;
    const qy_reduce_attrs over = from_axis(node->in[0], a->axis);
    const float least = sqrtf(a->epsilon);
    qy_value *x = centres ? centred(b, node->in[0], &over) : node->in[0];
    qy_value *peak = QY_APPLY(b, &qy_op_reduce_max, &over, QY_NODE(b, abs, x));
    qy_value *root = QY_NODE(b, rsqrt, plus(b, peak, qy_scalar(b, least)));
    qy_value *epsilon = times(b, root, qy_scalar(b, sqrtf(least)));
    for (int i = 0; i < 2; i++) {
        x = times(b, x, root);
        epsilon = times(b, epsilon, epsilon);
    }
    qy_value *y = times(b, normalised(b, x, &over, epsilon), node->in[1]);
    return centres ? plus(b, y, node->in[2]) : y;
}

static qy_value *per_channel(qy_builder *b, qy_value *vector, int rank) {
    if (!vector) return NULL;
    qy_shape column = qy_shape_lifted(&(qy_shape){0}, rank - 1);
    column.dim[0] = (int64_t)qy_value_count(vector);
    return qy_reshaped(b, vector, column);
}

static qy_value *group_norm(qy_builder *b, const qy_node *node) {
    const qy_norm_attrs *a = node->attrs;
    qy_value *x = node->in[0];
    const qy_shape shape = x->shape;
    if (a->groups != shape.dim[1])
        x = qy_reshaped(b, x,
                        QY_SHAPE(shape.dim[0], a->groups, shape.dim[1] / a->groups,
                                 (int64_t)qy_shape_span(&shape, 2, shape.rank)));
    if (!x) return NULL;
    const qy_reduce_attrs over = from_axis(x, 2);
    qy_value *y = normalised(b, centred(b, x, &over), &over, qy_scalar(b, a->epsilon));
    y = qy_reshaped(b, y, shape);
    y = times(b, y, per_channel(b, node->in[1], shape.rank));
    return plus(b, y, per_channel(b, node->in[2], shape.rank));
}

static qy_value *batch_norm(qy_builder *b, const qy_node *node) {
    const qy_norm_attrs *a = node->attrs;
    qy_value *const *in = node->in;
    qy_value *gain = times(b, in[1], QY_NODE(b, rsqrt, plus(b, in[4], qy_scalar(b, a->epsilon))));
    qy_value *shift = QY_NODE(b, sub, in[2], times(b, in[3], gain));
    const int rank = in[0]->shape.rank;
    return plus(b, times(b, in[0], per_channel(b, gain, rank)), per_channel(b, shift, rank));
}

// The axes of the deep tensor, split as [N, C, block, block, H, W] or with C after the blocks, are
// permuted to those of the wide one, [N, C, H, block, W, block].
static qy_value *shuffle(qy_builder *b, const qy_node *node) {
    const qy_block_attrs *a = node->attrs;
    const bool spreads = node->op == &qy_op_depth_to_space;
    const qy_perm to_wide =
        a->channel_major ? (qy_perm){6, {0, 1, 4, 2, 5, 3}} : (qy_perm){6, {0, 3, 4, 1, 5, 2}};
    const qy_shape *wide = &(spreads ? node->out[0] : node->in[0])->shape;
    const int64_t n = a->block;
    qy_shape split = QY_SHAPE(wide->dim[0], wide->dim[1], wide->dim[2] / n, n, wide->dim[3] / n, n);
    const qy_perm to_deep = qy_perm_inverse(&to_wide);
    if (spreads) split = qy_shape_permute(&split, &to_deep);
    qy_value *x = qy_transposed(b, qy_reshaped(b, node->in[0], split), spreads ? to_wide : to_deep);
    return qy_reshaped(b, x, node->out[0]->shape);
}

typedef struct {
    const qy_op *op;
    qy_value *(*expand)(qy_builder *b, const qy_node *node);
    bool reads_sizes;
} decomposition;

static const decomposition decompositions[] = {
    {&qy_op_silu, silu},
    {&qy_op_leaky_relu, leaky_relu},
    {&qy_op_prelu, prelu},
    {&qy_op_div, divide},
    {&qy_op_pow, power},
    {&qy_op_reduce_l2, reduce_l2},
    {&qy_op_log_softmax, log_softmax},
    {&qy_op_layer_norm, layer_norm},
    {&qy_op_rms_norm, layer_norm},
    {&qy_op_batch_norm, batch_norm},
    {&qy_op_group_norm, group_norm, true},
    {&qy_op_depth_to_space, shuffle, true},
    {&qy_op_space_to_depth, shuffle, true},
    {&qy_op_lstm, qy_unroll, true},
    {&qy_op_gru, qy_unroll, true},
};

static const decomposition *decomposition_of(const qy_node *node) {
    if (node->out[0]->dtype != QY_F32 || node->out[0]->source != QY_SAMPLED) return NULL;
    for (size_t i = 0; i < QY_COUNT(decompositions); i++)
        if (decompositions[i].op == node->op) return &decompositions[i];
    return NULL;
}

bool qy_has_decomposition(const qy_node *node) { return decomposition_of(node) != NULL; }

qy_status qy_decompose(qy_graph *graph, bool (*wanted)(const void *context, const qy_node *node),
                       const void *context, qy_error *err) {
    bool fix_shapes = false;
    for (const qy_node *node = graph->first; node; node = node->next) {
        const decomposition *d = decomposition_of(node);
        fix_shapes |= d && d->reads_sizes && node->in[0]->symbolic && wanted(context, node);
    }
    if (fix_shapes) QY_TRY(qy_graph_fix_shapes(graph, err));

    for (qy_node *node = graph->first; node; node = node->next) {
        const decomposition *d = decomposition_of(node);
        if (!d || node->out[0]->grid || !wanted(context, node)) continue;
        const qy_node *before = node->previous;
        qy_builder b = qy_builder_at(graph, node, err);
        qy_value *y = d->expand(&b, node);
        QY_TRY(qy_error_at_node(err, b.status, node));
        if (!y) continue;
        for (qy_node *part = node->previous; part != before; part = part->previous) {
            part->aliases = node->aliases;
            part->part_of = node->op;
            part->is_inner_part = part != y->producer;
        }
        y->name = node->out[0]->name;
        qy_replace_value(graph, node->out[0], y);
    }
    return qy_graph_tidy(graph, err);
}
