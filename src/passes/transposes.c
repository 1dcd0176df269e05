// Rewrites that move transposes toward the outputs until they meet and cancel. A channels-last
// graph, with each convolution wrapped in a pair, is left with one at either end.
//
// They end: a large tensor's transpose only ever moves down or merges.
#include "passes/rule.h"

// An operand may get a transpose of its own if the tensor that loses one is this many times larger.
enum { MUCH_LARGER = 4 };

static const qy_perm *perm_of(const qy_node *transpose) { return transpose->attrs; }

// transpose(transpose(x, p), q) = transpose(x, r), r[i] = p[q[i]].
static qy_value *merge(qy_builder *b, const qy_node *outer) {
    if (qy_perm_is_identity(perm_of(outer))) return outer->in[0];
    const qy_node *inner = qy_producer_if(outer->in[0], &qy_op_transpose);
    if (!inner) return NULL;
    qy_perm merged = *perm_of(outer);
    for (int i = 0; i < merged.rank; i++) merged.axis[i] = perm_of(inner)->axis[merged.axis[i]];
    return QY_APPLY(b, &qy_op_transpose, &merged, inner->in[0]);
}

// The transpose that makes `value`, if moving it down is likely to leave no more of them: it has
// one reader, or it puts the channels last, which a convolution further on will undo.
static const qy_node *sinkable(const qy_value *value) {
    const qy_node *transpose = qy_producer_if(value, &qy_op_transpose);
    if (!transpose || value->source != QY_SAMPLED) return NULL;
    if (qy_sole_use(value)) return transpose;
    const qy_perm last = qy_perm_channels_last(QY_MAX(value->shape.rank, 3));
    return qy_perm_equal(perm_of(transpose), &last) ? transpose : NULL;
}

static bool is_alike(const qy_value *value, const qy_node *leader) {
    const qy_node *transpose = qy_producer_if(value, &qy_op_transpose);
    return transpose && qy_perm_equal(perm_of(transpose), perm_of(leader));
}

// The transpose on a node's largest operand, if the other operands can follow it cheaply.
static const qy_node *find_leader(const qy_node *node) {
    const qy_value *largest = NULL;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *in = node->in[i];
        if (!qy_is_constant(in) && (!largest || qy_value_count(in) > qy_value_count(largest)))
            largest = in;
    }
    const qy_node *leader = largest ? sinkable(largest) : NULL;
    if (!leader || largest->shape.rank != node->out[0]->shape.rank) return NULL;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *in = node->in[i];
        if (!qy_is_constant(in) && !is_alike(in, leader) &&
            qy_value_count(in) * MUCH_LARGER >= qy_value_count(largest))
            return NULL;
    }
    return leader;
}

// What the leader's permutation turns into `value`, as broadcasting reads it.
static qy_value *untransposed(qy_builder *b, qy_value *value, const qy_node *leader) {
    if (is_alike(value, leader)) return value->producer->in[0];
    if (qy_value_count(value) == 1 && !value->symbolic) return value;
    const qy_perm inverse = qy_perm_inverse(perm_of(leader));
    value = qy_unsqueeze(b, value, (1U << (inverse.rank - value->shape.rank)) - 1);
    return QY_APPLY(b, &qy_op_transpose, &inverse, value);
}

static qy_value *sink_through(qy_builder *b, const qy_node *node, const qy_node *leader,
                              const void *attrs) {
    qy_value **in = qy_builder_alloc(b, node->n_in, sizeof *in);
    if (!in) return NULL;
    for (int i = 0; i < node->n_in; i++) in[i] = untransposed(b, node->in[i], leader);
    return qy_apply_again(b, leader, NULL, qy_apply(b, node->op, attrs, in, node->n_in));
}

static qy_value *sink_through_elementwise(qy_builder *b, const qy_node *node) {
    const qy_node *leader = node->op->traits & QY_ELEMENTWISE ? find_leader(node) : NULL;
    return leader ? sink_through(b, node, leader, node->attrs) : NULL;
}

static qy_value *sink_through_concat(qy_builder *b, const qy_node *node) {
    const qy_node *leader = find_leader(node);
    if (!leader) return NULL;
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    return sink_through(b, node, leader, &(qy_axis_attrs){perm_of(leader)->axis[axis]});
}

static qy_value *sink_through_pad(qy_builder *b, const qy_node *node) {
    const qy_node *transpose = sinkable(node->in[0]);
    if (!transpose || !qy_is_constant(node->in[1])) return NULL;
    const qy_perm *perm = perm_of(transpose);
    const qy_pad_attrs *attrs = node->attrs;
    int64_t pads[2 * QY_MAX_RANK];
    for (int i = 0; i < perm->rank; i++) {
        pads[perm->axis[i]] = attrs->begin[i];
        pads[perm->rank + perm->axis[i]] = attrs->end[i];
    }
    qy_value *padded =
        QY_APPLY(b, &qy_op_pad, attrs, transpose->in[0], qy_ints(b, pads, 2 * perm->rank));
    return qy_apply_again(b, transpose, NULL, padded);
}

static qy_value *sink_through_slice(qy_builder *b, const qy_node *node) {
    const qy_node *transpose = sinkable(node->in[0]);
    const qy_value *named = node->in[3];
    if (!transpose || (named && !qy_is_constant(named))) return NULL;
    const qy_perm *perm = perm_of(transpose);
    const int count = (int)qy_value_count(node->in[1]);
    int64_t axes[QY_MAX_RANK];
    for (int i = 0; i < count; i++) {
        const int64_t axis = named ? ((const int64_t *)named->data)[i] : i;
        axes[i] = perm->axis[axis < 0 ? axis + perm->rank : axis];
    }
    qy_value *part = QY_NODE(b, slice, transpose->in[0], node->in[1], node->in[2],
                             qy_ints(b, axes, count), node->in[4]);
    return qy_apply_again(b, transpose, NULL, part);
}

// The axes that are left keep their order among themselves, which often needs no transpose at all.
static qy_value *sink_through_reduction(qy_builder *b, const qy_node *node) {
    const qy_node *transpose = sinkable(node->in[0]);
    if (!transpose) return NULL;
    const qy_perm *perm = perm_of(transpose);
    const qy_reduce_attrs *old = node->attrs;
    qy_reduce_attrs attrs = {.keep_dims = old->keep_dims};
    for (int i = 0; i < perm->rank; i++) attrs.axes |= (old->axes >> i & 1) << perm->axis[i];
    const qy_perm left = qy_perm_without(perm, attrs.keep_dims ? 0 : attrs.axes);
    qy_value *reduced = qy_apply_again(b, node, &attrs, transpose->in[0]);
    return qy_perm_is_identity(&left) ? reduced : qy_apply_again(b, transpose, &left, reduced);
}

// So that a reader of the shape alone keeps no transpose alive.
static qy_value *permute_shape(qy_builder *b, const qy_node *node) {
    const qy_node *transpose = qy_producer_if(node->in[0], &qy_op_transpose);
    if (!transpose) return NULL;
    const qy_perm *perm = perm_of(transpose);
    int64_t axes[QY_MAX_RANK];
    for (int i = 0; i < perm->rank; i++) axes[i] = perm->axis[i];
    qy_value *sizes = QY_NODE(b, shape, transpose->in[0]);
    return QY_NODE(b, gather, sizes, qy_ints(b, axes, perm->rank));
}

const qy_rewrite qy_transpose_rewrites[] = {
    {"merge-transposes", &qy_op_transpose, merge},
    {"sink-through-elementwise", NULL, sink_through_elementwise},
    {"sink-through-concat", &qy_op_concat, sink_through_concat},
    {"sink-through-pad", &qy_op_pad, sink_through_pad},
    {"sink-through-slice", &qy_op_slice, sink_through_slice},
    {"sink-through-mean", &qy_op_reduce_mean, sink_through_reduction},
    {"sink-through-sum", &qy_op_reduce_sum, sink_through_reduction},
    {"sink-through-max", &qy_op_reduce_max, sink_through_reduction},
    {"permute-shape", &qy_op_shape, permute_shape},
    {0},
};
