// Rewrites that drop nodes which change nothing, and shorten chains of reshapes.
#include "passes/compose.h"
#include "passes/rule.h"

static bool is_view(const qy_node *node) { return node && node->op->traits & QY_VIEW; }

// At every binding.
static bool keeps_shape(const qy_node *node) {
    return !node->out[0]->symbolic && qy_shape_equal(&node->in[0]->shape, &node->out[0]->shape);
}

static qy_value *drop_identity(qy_builder *b, const qy_node *node) {
    (void)b;
    return node->in[0];
}

static qy_value *drop_if_same_shape(qy_builder *b, const qy_node *node) {
    return keeps_shape(node) ? drop_identity(b, node) : NULL;
}

static qy_value *drop_idle_view(qy_builder *b, const qy_node *node) {
    return is_view(node) ? drop_if_same_shape(b, node) : NULL;
}

static qy_value *drop_idle_cast(qy_builder *b, const qy_node *node) {
    return node->in[0]->dtype == node->out[0]->dtype ? drop_identity(b, node) : NULL;
}

static qy_value *drop_lone_concat(qy_builder *b, const qy_node *node) {
    return node->n_in == 1 ? drop_identity(b, node) : NULL;
}

// Whether an integer operand is constant and all within [lo, hi]. An absent one passes.
static bool all_within(const qy_value *value, int64_t lo, int64_t hi) {
    if (!value) return true;
    if (!qy_is_constant(value)) return false;
    const int64_t *items = value->data;
    for (size_t i = 0; i < qy_value_count(value); i++)
        if (items[i] < lo || items[i] > hi) return false;
    return true;
}

static qy_value *drop_whole_slice(qy_builder *b, const qy_node *node) {
    const bool unbounded =
        all_within(node->in[1], 0, 0) && all_within(node->in[2], QY_MAX_ELEMENTS, INT64_MAX);
    const bool whole = all_within(node->in[4], 1, 1) && (unbounded || keeps_shape(node));
    return whole ? drop_identity(b, node) : NULL;
}

static qy_value *drop_empty_pad(qy_builder *b, const qy_node *node) {
    return all_within(node->in[1], 0, 0) ? drop_identity(b, node) : NULL;
}

// x + 0, x - 0, x * 1, x / 1, for a constant that does not broadcast x.
static qy_value *drop_neutral(qy_builder *b, const qy_node *node) {
    (void)b;

    const int side = qy_has_trait(node, QY_COMMUTES) && qy_is_constant(node->in[0]) ? 0 : 1;
    const qy_value *constant = node->in[side];
    qy_value *x = node->in[1 - side];
    if (!qy_is_plain_constant(constant) || qy_value_count(constant) != 1) return NULL;
    const float neutral = qy_has_trait(node, QY_SUMS) ? 0 : 1;
    return *(float *)constant->data == neutral && constant->shape.rank <= x->shape.rank ? x : NULL;
}

static bool has_no_zero_size(const qy_node *reshape) {
    const qy_value *sizes = reshape->in[1];
    for (size_t i = 0; i < qy_value_count(sizes); i++)
        if (((const int64_t *)sizes->data)[i] == 0) return false;
    return true;
}

// view(view(x)) = reshape(x). Ends: chains only shorten.
static qy_value *merge_views(qy_builder *b, const qy_node *outer) {
    if (!is_view(outer) || !is_view(outer->in[0]->producer)) return NULL;
    qy_value *x = outer->in[0]->producer->in[0];
    const qy_value *y = outer->out[0];
    if (y->symbolic) {
        const bool absolute = outer->op == &qy_op_reshape && has_no_zero_size(outer);
        return absolute ? qy_apply_again(b, outer, NULL, x) : NULL;
    }
    if (qy_value_count(y) == 0) return NULL;
    // A first axis that stays is left open, so that the graph can be bound at another batch.
    qy_shape sizes = y->shape;
    if (sizes.rank > 0 && x->shape.rank > 0 && sizes.dim[0] == x->shape.dim[0]) sizes.dim[0] = 0;
    return QY_NODE(b, reshape, x, qy_ints(b, sizes.dim, sizes.rank));
}

// squeeze(unsqueeze(x, axes), axes) = x, and the other way round.
static qy_value *cancel_squeezes(qy_builder *b, const qy_node *outer) {
    const qy_op *inverse = outer->op == &qy_op_squeeze ? &qy_op_unsqueeze : &qy_op_squeeze;
    const qy_node *inner = qy_producer_if(outer->in[0], inverse);
    const unsigned axes = ((const qy_axes_attrs *)outer->attrs)->axes;
    if (!inner || axes == 0 || ((const qy_axes_attrs *)inner->attrs)->axes != axes) return NULL;
    return drop_identity(b, inner);
}

// A gather whose indices count through its operand is a reshape. PyTorch writes mask[batch, key]
// so, and as_strided after a global pool. The gather is run on its operand's element numbers to
// tell.
static qy_value *find_view(qy_builder *b, const qy_node *gather) {
    enum { MOST_COUNTED = 1 << 20 };
    qy_value *x = gather->in[0];
    const qy_shape *shape = &gather->out[0]->shape;
    const int64_t count = (int64_t)qy_value_count(x);
    if (x->symbolic || !qy_is_constant(gather->in[1]) || count == 0 || count > MOST_COUNTED ||
        (size_t)count != qy_shape_count(shape))
        return NULL;
    qy_error out_of_range;
    qy_builder trial = *b;
    trial.err = &out_of_range;
    qy_value *numbers = qy_iota(&trial, qy_int_scalar(&trial, count));
    numbers = qy_reshape(&trial, numbers, qy_ints(&trial, x->shape.dim, x->shape.rank));
    numbers = QY_APPLY(&trial, gather->op, gather->attrs, numbers, gather->in[1]);
    if (trial.status == QY_OUT_OF_MEMORY) qy_builder_note(b, qy_no_memory(b->err));
    if (!numbers) return NULL;
    for (int64_t i = 0; i < count; i++)
        if (((const int64_t *)numbers->data)[i] != i) return NULL;
    return qy_reshape(b, x, qy_ints(b, shape->dim, shape->rank));
}

// A pixel shuffle: reshape to six axes, transpose, and reshape back to four.
static qy_value *find_depth_to_space(qy_builder *b, const qy_node *last) {
    static const qy_perm orders[] = {{6, {0, 3, 4, 1, 5, 2}}, {6, {0, 1, 4, 2, 5, 3}}};
    const qy_node *middle = qy_producer_if(last->in[0], &qy_op_transpose);
    const qy_node *first = middle ? qy_producer_if(middle->in[0], &qy_op_reshape) : NULL;
    if (!first || !qy_is_constant(first->in[1]) || !qy_is_constant(last->in[1])) return NULL;
    const qy_shape *x = &first->in[0]->shape, *mixed = &middle->out[0]->shape;
    if (x->rank != 4 || mixed->rank != 6 || qy_shape_count(x) == 0) return NULL;
    const int64_t n = x->dim[0], height = x->dim[2], width = x->dim[3];
    const int64_t c = mixed->dim[1], block = mixed->dim[3];
    if (!qy_shape_equal(mixed, &QY_SHAPE(n, c, height, block, width, block)) ||
        !qy_shape_equal(&last->out[0]->shape, &QY_SHAPE(n, c, height * block, width * block)))
        return NULL;
    for (size_t i = 0; i < QY_COUNT(orders); i++) {
        const qy_block_attrs attrs = {.block = block, .channel_major = i == 1};
        if (qy_perm_equal(middle->attrs, &orders[i]))
            return QY_APPLY(b, &qy_op_depth_to_space, &attrs, first->in[0]);
    }
    return NULL;
}

const qy_rewrite qy_copy_rewrites[] = {
    {"drop-identity", &qy_op_identity, drop_identity},
    {"drop-idle-view", NULL, drop_idle_view},
    {"drop-idle-expand", &qy_op_expand, drop_if_same_shape},
    {"drop-idle-tile", &qy_op_tile, drop_if_same_shape},
    {"drop-idle-cast", &qy_op_cast, drop_idle_cast},
    {"drop-lone-concat", &qy_op_concat, drop_lone_concat},
    {"drop-whole-slice", &qy_op_slice, drop_whole_slice},
    {"drop-empty-pad", &qy_op_pad, drop_empty_pad},
    {"drop-plus-zero", &qy_op_add, drop_neutral},
    {"drop-minus-zero", &qy_op_sub, drop_neutral},
    {"drop-times-one", &qy_op_mul, drop_neutral},
    {"drop-over-one", &qy_op_div, drop_neutral},
    {"cancel-squeeze", &qy_op_squeeze, cancel_squeezes},
    {"cancel-unsqueeze", &qy_op_unsqueeze, cancel_squeezes},
    {"find-depth-to-space", &qy_op_reshape, find_depth_to_space},
    {"find-view-in-gather", &qy_op_gather_nd, find_view},
    {"find-view-in-axis-gather", &qy_op_gather, find_view},
    {"merge-views", NULL, merge_views},
    {0},
};
