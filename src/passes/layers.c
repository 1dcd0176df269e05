// Rewrites that gather what exporters spread around a layer back into it.
#include <math.h>
#include <string.h>

#include "passes/channels.h"

// matmul(x, w) = linear(x, transpose(w)), for a constant w that is one matrix.
static qy_value *matmul_to_linear(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0], *w = node->in[1];
    const int rank = w->shape.rank;
    if (!qy_is_plain_constant(w) || rank < 2 || qy_value_count(w) == 0) return NULL;
    if (rank > 2 && (rank > x->shape.rank || qy_shape_span(&w->shape, 0, rank - 2) != 1))
        return NULL;
    w = qy_swap_axes(b, qy_squeeze(b, w, (1U << (rank - 2)) - 1), 0, 1);
    qy_set_name(b, w, node->in[1]->name);
    return QY_NODE(b, linear, x, w);
}

// conv(pad(x)) = conv(x) with more padding, while every window still meets an element of x.
static qy_value *with_padding(qy_builder *b, const qy_node *conv, qy_window_attrs window) {
    const qy_node *pad = qy_producer_if(conv->in[0], &qy_op_pad);
    if (!pad || !qy_is_constant(pad->in[1]) || window.auto_pad != QY_PAD_AS_GIVEN) return NULL;
    const qy_pad_attrs *by = pad->attrs;
    if (by->mode != QY_PAD_CONSTANT || by->value != 0) return NULL;
    if (by->begin[0] || by->end[0] || by->begin[1] || by->end[1]) return NULL;
    for (int i = 0; i < window.rank; i++) {
        if (by->begin[2 + i] < 0 || by->end[2 + i] < 0) return NULL;
        window.pad_begin[i] += by->begin[2 + i];
        window.pad_end[i] += by->end[2 + i];
        const int64_t reach = (window.kernel[i] - 1) * window.dilation[i];
        if (QY_MAX(window.pad_begin[i], window.pad_end[i]) > reach) return NULL;
    }
    return qy_apply_again(b, conv, &window, pad->in[0]);
}

static qy_value *join_padding(qy_builder *b, const qy_node *conv) {
    return with_padding(b, conv, *(const qy_window_attrs *)conv->attrs);
}

// The same for an average, which then counts its padding. Older exporters spell that so.
static qy_value *join_counted_padding(qy_builder *b, const qy_node *pool) {
    qy_window_attrs window = *(const qy_window_attrs *)pool->attrs;
    for (int i = 0; !window.count_padding && i < window.rank; i++)
        if (window.pad_begin[i] || window.pad_end[i]) return NULL;
    window.count_padding = true;
    return window.ceil_mode ? NULL : with_padding(b, pool, window);
}

static bool is_copy_of(const qy_value *a, const qy_value *b) {
    if (!qy_is_plain_constant(b) || !qy_shape_equal(&a->shape, &b->shape)) return false;
    enum { STRETCH = 1 << 20 };
    for (size_t at = 0, count = qy_value_count(a); at < count; at += STRETCH) {
        const size_t size = QY_MIN(STRETCH, count - at) * sizeof(float);
        if (memcmp((const float *)a->data + at, (const float *)b->data + at, size) != 0)
            return false;
        qy_page_out(a);
        qy_page_out(b);
    }
    return true;
}

// An output layer's weight, or a second table, that repeats an earlier table is that table.
// Exporters write a tied weight twice, or transposed. Ends: the first such table always wins.
static qy_value *tie_to_table(qy_builder *b, const qy_node *node) {
    const int operand = qy_has_weight(node) ? 1 : 0;
    const qy_value *own = node->in[operand];
    if (!qy_is_plain_constant(own) || (operand == 0 && !qy_is_lookup(node))) return NULL;
    for (const qy_node *first = b->graph->first; first != node; first = first->next) {
        if (first->op != &qy_op_gather || !qy_shape_equal(&first->in[0]->shape, &own->shape))
            continue;
        qy_value *table = first->in[0];
        if (table == own) return NULL;
        if (!qy_is_lookup(first) || !is_copy_of(own, table)) continue;
        return operand ? QY_NODE(b, linear, node->in[0], table, node->in[2])
                       : qy_apply_again(b, node, NULL, table);
    }
    return NULL;
}

const qy_rewrite qy_layer_rewrites[] = {
    {"tie-output-layer", &qy_op_linear, tie_to_table},
    {"tie-tables", &qy_op_gather, tie_to_table},
    {"matmul-to-linear", &qy_op_matmul, matmul_to_linear},
    {"join-padding", &qy_op_conv, join_padding},
    {"join-counted-padding", &qy_op_avg_pool, join_counted_padding},
    {0},
};

// Arithmetic between x and a constant that varies along one axis at most.
typedef struct {
    const qy_node *node;
    qy_value *x;
    const qy_value *constant;
    int axis; // of x; -1 if the constant is one number
} affine;

static bool read_affine(const qy_node *node, affine *out) {
    const int side = qy_is_constant(node->in[0]) ? 0 : 1;
    *out = (affine){node, node->in[1 - side], node->in[side], -1};
    if (!qy_is_plain_constant(out->constant) || (side == 0 && node->op == &qy_op_div)) return false;
    const qy_shape *shape = &out->constant->shape, *x = &out->x->shape;
    if (shape->rank > x->rank) return false;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dim[i] == 1) continue;
        if (out->axis >= 0) return false;
        out->axis = i + x->rank - shape->rank;
        if (shape->dim[i] != x->dim[out->axis]) return false;
    }
    return true;
}

// Turns gain * p + bias into what the arithmetic makes of it, for one channel.
static void apply_affine(const affine *a, int64_t channel, float *gain, float *bias) {
    const float k = ((const float *)a->constant->data)[a->axis < 0 ? 0 : channel];
    const qy_op *op = a->node->op;
    if (op->traits & QY_SCALES) {
        *gain = op == &qy_op_mul ? *gain * k : *gain / k;
        *bias = op == &qy_op_mul ? *bias * k : *bias / k;
    } else if (op == &qy_op_sub && a->node->in[0] == a->constant) {
        *gain = -*gain;
        *bias = k - *bias;
    } else {
        *bias += op == &qy_op_add ? k : -k;
    }
}

static bool is_plain_norm(const qy_node *node) {
    return node->op == &qy_op_batch_norm && qy_is_plain_constant(node->in[1]) &&
           qy_is_plain_constant(node->in[2]);
}

// The layer or BatchNorm whose channels the arithmetic scales, with no other reader on the way.
static qy_node *find_owner(const affine *a) {
    int axis = a->axis;
    for (const qy_value *at = a->x; at->producer && qy_sole_use(at); at = at->producer->in[0]) {
        qy_node *node = at->producer;
        const int channels = is_plain_norm(node) ? 1 : qy_layer_channel_axis(node);
        if (channels >= 0) return a->axis < 0 || axis == channels ? node : NULL;
        const bool moves = qy_has_trait(node, QY_REORDERS | QY_CROPS);
        if (!moves || (a->axis >= 0 && (axis = qy_source_axis(node, axis)) < 0)) return NULL;
    }
    return NULL;
}

static bool feeds_softmax(const qy_node *node) {
    const qy_use *use = node->out[0]->uses;
    return use && qy_has_trait(use->node, QY_SOFTMAX);
}

static qy_value *channel_copy(qy_builder *b, const qy_value *of, int64_t channels, float absent) {
    if (!of) return qy_filled(b, QY_SHAPE(channels), absent);
    qy_value *copy = qy_constant(b, QY_F32, QY_SHAPE(channels), of->data);
    if (copy) copy->name = of->name;
    return copy;
}

// A constant per channel, added or multiplied after a layer or a BatchNorm, joins its parameters.
static qy_value *join_affine(qy_builder *b, const qy_node *node) {
    affine a;
    qy_node *owner = read_affine(node, &a) ? find_owner(&a) : NULL;
    if (!owner) return NULL;
    const bool is_norm = owner->op == &qy_op_batch_norm;
    const int64_t channels = owner->in[1]->shape.dim[0];
    qy_value *gains = channel_copy(b, is_norm ? owner->in[1] : NULL, channels, 1);
    qy_value *biases = channel_copy(b, owner->in[2], channels, 0);
    if (!gains || !biases) return NULL;
    float *gain = gains->data, *bias = biases->data;
    for (int64_t c = 0; c < channels; c++) {
        apply_affine(&a, c, &gain[c], &bias[c]);
        if (!isfinite(gain[c]) || !isfinite(bias[c])) return NULL;
        if (bias[c] <= QY_MASK_LEVEL && feeds_softmax(node)) return NULL;
    }
    if (is_norm) {
        ((qy_norm_attrs *)owner->attrs)->plain = false;
        qy_set_operand(owner, 1, gains);
        qy_set_operand(owner, 2, biases);
    } else {
        qy_set_layer(b, owner, gain, biases);
    }
    return a.x;
}

// x / k = x * (1 / k), since NPUs multiply but do not divide.
static qy_value *divide_by_multiplying(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0], *k = node->in[1];
    if (!qy_is_plain_constant(k) || x->source != QY_SAMPLED || !qy_is_read_smoothly(node->out[0]))
        return NULL;
    for (size_t i = 0; i < qy_value_count(k); i++)
        if (!isnormal(1 / ((const float *)k->data)[i])) return NULL;
    return QY_NODE(b, mul, x, QY_NODE(b, reciprocal, k));
}

const qy_rewrite qy_joining_rewrites[] = {
    {"join-add", &qy_op_add, join_affine},
    {"join-sub", &qy_op_sub, join_affine},
    {"join-mul", &qy_op_mul, join_affine},
    {"join-div", &qy_op_div, join_affine},
    {"divide-by-multiplying", &qy_op_div, divide_by_multiplying},
    {0},
};

// f(squeeze(layer)) = squeeze(f(layer)), which puts a BatchNorm and an activation beside a 1-D
// convolution that was exported as a 2-D one. Ends: the squeeze only moves down.
static qy_value *hoist_over_squeeze(qy_builder *b, const qy_node *node) {
    const bool is_norm = node->op == &qy_op_batch_norm;
    if ((!is_norm && !qy_is_unary(node)) || node->op == &qy_op_identity) return NULL;
    const qy_node *squeeze = qy_producer_if(node->in[0], &qy_op_squeeze);
    if (!squeeze || !qy_sole_use(node->in[0]) || node->in[0]->grid || node->out[0]->grid)
        return NULL;
    qy_value *x = squeeze->in[0];
    if (!x->producer || !qy_sole_use(x) || (is_norm && qy_source_axis(squeeze, 1) != 1))
        return NULL;
    if (!is_plain_norm(x->producer) && qy_layer_channel_axis(x->producer) < 0) return NULL;
    return qy_apply_again(b, squeeze, NULL, qy_apply_again(b, node, NULL, x));
}

const qy_rewrite qy_hoisting_rewrites[] = {
    {"hoist-over-squeeze", NULL, hoist_over_squeeze},
    {0},
};
