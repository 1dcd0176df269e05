// The facts. A new one is a function and a row of the table at the end.
#include "target/facts.h"

#include <math.h>
#include <stdlib.h>

#include "ops/facts.h"
#include "ops/ops.h"

static const qy_numbers nothing = {0};

static qy_numbers listing(const int64_t *items, int count) {
    qy_numbers numbers = {count};
    for (int i = 0; i < count; i++) numbers.at[i] = (double)items[i];
    return numbers;
}

static const qy_value *operand(const qy_subject *s, int index) {
    return index < s->node->n_in ? s->node->in[index] : NULL;
}

static const void *attrs_if(const qy_subject *s, const qy_op *op) {
    return s->node->op == op ? s->node->attrs : NULL;
}

// Widths.

static qy_numbers activation_bits(const qy_subject *s) { return qy_number(s->widths.activations); }
static qy_numbers weight_bits(const qy_subject *s) { return qy_number(s->widths.weights); }

// A layer that is quantized already has its own.
static qy_numbers block_size(const qy_subject *s) {
    const qy_grid *grid = s->node && qy_is_layer(s->node) ? s->node->in[1]->grid : NULL;
    return qy_number((double)(grid && grid->block ? grid->block : s->block_size));
}

// Shapes and operands.

static qy_numbers shape_of(const qy_value *value) {
    if (!value) return nothing;
    return value->shape.rank ? listing(value->shape.dim, value->shape.rank) : qy_number(1);
}

static qy_numbers input_shape(const qy_subject *s) { return shape_of(operand(s, 0)); }
static qy_numbers second_shape(const qy_subject *s) { return shape_of(operand(s, 1)); }
static qy_numbers output_shape(const qy_subject *s) { return shape_of(s->node->out[0]); }
static qy_numbers output_rank(const qy_subject *s) {
    return qy_number(s->node->out[0]->shape.rank);
}

static qy_numbers input_rank(const qy_subject *s) {
    return operand(s, 0) ? qy_number(operand(s, 0)->shape.rank) : nothing;
}

static qy_numbers second_rank(const qy_subject *s) {
    return operand(s, 1) ? qy_number(operand(s, 1)->shape.rank) : nothing;
}

// Its last operand comes from a convolution or a pool, through elementwise operators at most.
static qy_numbers follows_window(const qy_subject *s) {
    enum { FARTHEST = 16 };
    const qy_node *node = s->node;
    for (int i = 0; node && i < FARTHEST; i++) {
        const qy_node *source = NULL;
        for (int k = 0; k < node->n_in; k++)
            if (qy_is_float_data(node, k) && node->in[k]->producer) source = node->in[k]->producer;
        if (source && qy_has_trait(source, QY_SLIDES)) return qy_number(1);
        node = source && qy_has_trait(source, QY_ELEMENTWISE) ? source : NULL;
    }
    return qy_number(0);
}

static qy_numbers constant_operand(const qy_subject *s) {
    return operand(s, 1) ? qy_number(qy_is_constant(operand(s, 1))) : nothing;
}

static qy_numbers full_operands(const qy_subject *s) {
    int count = 0;
    for (int i = 0; i < s->node->n_in; i++)
        count += s->node->in[i] && qy_operand_role(s->node, i) == QY_ACTIVATION &&
                 qy_value_count(s->node->in[i]) == qy_value_count(s->node->out[0]);
    return qy_number(count);
}

// Windows. A 1-D window counts as a 2-D one of height 1.

static const qy_window_attrs *window(const qy_subject *s) {
    return s->node->op->traits & QY_SLIDES ? s->node->attrs : NULL;
}

static qy_numbers planar(const int64_t *items, int rank, double height) {
    return rank == 1 ? (qy_numbers){2, {height, (double)items[0]}} : listing(items, rank);
}

#define WINDOW_FACT(field, height)                                                                 \
    static qy_numbers field(const qy_subject *s) {                                                 \
        const qy_window_attrs *a = window(s);                                                      \
        return a ? planar(a->field, a->rank, height) : nothing;                                    \
    }
WINDOW_FACT(kernel, 1)
WINDOW_FACT(stride, 1)
WINDOW_FACT(dilation, 1)
WINDOW_FACT(output_padding, 0)

static qy_numbers pad_begin(const qy_subject *s) {
    const qy_pad_attrs *pad = attrs_if(s, &qy_op_pad);
    if (pad) return listing(pad->begin, s->node->in[0]->shape.rank);
    const qy_window_attrs *a = window(s);
    return a ? planar(a->pad_begin, a->rank, 0) : nothing;
}

static qy_numbers pad_end(const qy_subject *s) {
    const qy_pad_attrs *pad = attrs_if(s, &qy_op_pad);
    if (pad) return listing(pad->end, s->node->in[0]->shape.rank);
    const qy_window_attrs *a = window(s);
    return a ? planar(a->pad_end, a->rank, 0) : nothing;
}

static qy_numbers spatial_size(const qy_value *value) {
    if (!value || value->shape.rank < 3) return nothing;
    return planar(value->shape.dim + 2, value->shape.rank - 2, 1);
}

static qy_numbers input_size(const qy_subject *s) { return spatial_size(operand(s, 0)); }
static qy_numbers output_size(const qy_subject *s) { return spatial_size(s->node->out[0]); }

static qy_numbers groups(const qy_subject *s) {
    return window(s) && qy_has_weight(s->node) ? qy_number((double)window(s)->groups) : nothing;
}

static qy_numbers ceil_mode(const qy_subject *s) {
    return window(s) ? qy_number(window(s)->ceil_mode) : nothing;
}

static qy_numbers counts_padding(const qy_subject *s) {
    return window(s) ? qy_number(window(s)->count_padding) : nothing;
}

// Whether the padding is there, and is what TFLite calls SAME.
static qy_numbers same_padding(const qy_subject *s) {
    const qy_window_attrs *a = window(s);
    if (!a) return nothing;
    bool same = true, padded = false;
    for (int i = 0; i < a->rank; i++) {
        const int64_t in = operand(s, 0)->shape.dim[2 + i], out = s->node->out[0]->shape.dim[2 + i];
        const int64_t total =
            (out - 1) * a->stride[i] + (a->kernel[i] - 1) * a->dilation[i] + 1 - in;
        same &= out == qy_ceil_div(in, a->stride[i]) && a->pad_begin[i] == QY_MAX(total, 0) / 2;
        padded |= total > 0;
    }
    return qy_number(same && padded);
}

static qy_numbers channels(const qy_subject *s, const qy_value *value) {
    const bool last = s->node->op == &qy_op_linear || s->node->op == &qy_op_matmul;
    if (!value || value->shape.rank < (last ? 1 : 2)) return nothing;
    return qy_number((double)value->shape.dim[last ? value->shape.rank - 1 : 1]);
}

static qy_numbers in_channels(const qy_subject *s) { return channels(s, operand(s, 0)); }
static qy_numbers out_channels(const qy_subject *s) { return channels(s, s->node->out[0]); }

// The largest sum of one output channel's integer weights, in magnitude.
static qy_numbers weight_sum(const qy_subject *s) {
    const qy_value *weight = operand(s, 1);
    if (!weight || !weight->codes || qy_operand_role(s->node, 1) != QY_WEIGHT) return nothing;
    const size_t row = qy_shape_span(&weight->shape, 1, weight->shape.rank);
    const size_t count = qy_value_count(weight);
    int64_t largest = 0;
    for (size_t start = 0; start < count; start += row) {
        int64_t sum = 0;
        for (size_t i = 0; i < row; i++) sum += llabs(qy_code(weight, start + i));
        largest = QY_MAX(largest, sum);
    }
    return qy_number((double)largest);
}

// Axes.

static unsigned axis_mask(const qy_subject *s) {
    const qy_node *node = s->node;
    if (node->op->traits & QY_ALONG_AXIS) return 1U << ((const qy_axis_attrs *)node->attrs)->axis;
    return node->op->traits & QY_REDUCES ? ((const qy_reduce_attrs *)node->attrs)->axes : 0;
}

static qy_numbers axes(const qy_subject *s) {
    const unsigned mask = axis_mask(s);
    qy_numbers numbers = {0};
    for (int axis = 0; mask && axis < s->node->in[0]->shape.rank; axis++)
        if (mask >> axis & 1) numbers.at[numbers.count++] = axis;
    return numbers;
}

static qy_numbers axis_sizes(const qy_subject *s) {
    qy_numbers numbers = axes(s);
    for (int i = 0; i < numbers.count; i++)
        numbers.at[i] = (double)s->node->in[0]->shape.dim[(int)numbers.at[i]];
    return numbers;
}

// The axis that a device with its channels last holds innermost: the channels of a window that is
// near enough upstream, or of an input of rank 4 that is not transposed, and otherwise the last
// one.
static int depth_axis(const qy_value *value, int reach, bool transposed) {
    const qy_node *node = value->producer;
    const int last = value->shape.rank - 1;
    if (!node || reach == 0) return last == 3 && !transposed ? 1 : last;
    if (node->op->traits & QY_SLIDES) return 1;
    if (node->op == &qy_op_transpose)
        return qy_perm_inverse(node->attrs).axis[depth_axis(node->in[0], reach - 1, true)];
    const qy_value *x = qy_is_constant(node->in[0]) && node->n_in > 1 ? node->in[1] : node->in[0];
    const bool mixes =
        node->op->traits & QY_VIEW || node->op == &qy_op_linear || node->op == &qy_op_matmul;
    return mixes || !x || x->shape.rank != last + 1 ? last : depth_axis(x, reach - 1, transposed);
}

static qy_numbers along_depth(const qy_subject *s) {
    enum { REACH = 32 };
    const unsigned mask = axis_mask(s);
    const qy_slice_attrs *slice = attrs_if(s, &qy_op_slice);
    if ((!slice && !mask) || s->node->in[0]->shape.rank == 0) return nothing;
    const int depth = depth_axis(s->node->in[0], REACH, false);
    return qy_number(slice ? slice->step[depth] != 1 : mask >> depth & 1);
}

static qy_numbers permutation(const qy_subject *s) {
    const qy_perm *perm = attrs_if(s, &qy_op_transpose);
    qy_numbers numbers = {perm ? perm->rank : 0};
    for (int i = 0; i < numbers.count; i++) numbers.at[i] = perm->axis[i];
    return numbers;
}

static qy_numbers slice_step(const qy_subject *s) {
    const qy_slice_attrs *slice = attrs_if(s, &qy_op_slice);
    return slice ? listing(slice->step, s->node->in[0]->shape.rank) : nothing;
}

// Modes and bounds.

#define ATTRIBUTE_FACT(name, op, type, expression)                                                 \
    static qy_numbers name(const qy_subject *s) {                                                  \
        const type *a = attrs_if(s, &qy_op_##op);                                                  \
        return a ? qy_number(expression) : nothing;                                                \
    }
ATTRIBUTE_FACT(clip_min, clip, qy_unary_attrs, a->alpha)
ATTRIBUTE_FACT(clip_max, clip, qy_unary_attrs, a->beta)
ATTRIBUTE_FACT(constant_mode, pad, qy_pad_attrs, a->mode == QY_PAD_CONSTANT)
ATTRIBUTE_FACT(reflect_mode, pad, qy_pad_attrs, a->mode == QY_PAD_REFLECT)
ATTRIBUTE_FACT(pad_value, pad, qy_pad_attrs, a->value)
ATTRIBUTE_FACT(nearest_mode, resize, qy_resize_attrs, a->mode == QY_RESIZE_NEAREST)
ATTRIBUTE_FACT(linear_mode, resize, qy_resize_attrs, a->mode == QY_RESIZE_LINEAR)
ATTRIBUTE_FACT(align_corners, resize, qy_resize_attrs, a->coordinates == QY_ALIGN_CORNERS)
ATTRIBUTE_FACT(half_pixel, resize, qy_resize_attrs, a->coordinates <= QY_PYTORCH_HALF_PIXEL)
ATTRIBUTE_FACT(plain_elu, elu, qy_unary_attrs, a->alpha == 1 && a->beta == 1)
ATTRIBUTE_FACT(replaces, scatter_nd, qy_scatter_attrs, a->mode == QY_SCATTER_REPLACE)

static qy_numbers needless_clip(const qy_subject *s) {
    return qy_clips(s->node) ? qy_number(qy_is_needless_clip(s->node)) : nothing;
}

// With aligned corners it is the gaps between samples that multiply.
static qy_numbers factor(const qy_subject *s) {
    if (s->node->op != &qy_op_resize) return nothing;
    const double corner = align_corners(s).at[0];
    const qy_numbers from = input_size(s);
    qy_numbers ratio = output_size(s);
    for (int i = 0; i < ratio.count; i++) {
        const bool same = ratio.at[i] == from.at[i];
        ratio.at[i] = same ? 1 : (ratio.at[i] - corner) / (from.at[i] - corner);
    }
    return ratio;
}

#define FACT(name)                                                                                 \
    { #name, name }
const qy_fact qy_facts[] = {
    {"activation_bits", activation_bits, .of_widths = true},
    {"weight_bits", weight_bits, .of_widths = true},
    {"block_size", block_size, .of_widths = true},
    FACT(input_shape),
    FACT(second_shape),
    FACT(output_shape),
    FACT(input_rank),
    FACT(second_rank),
    FACT(output_rank),
    FACT(constant_operand),
    FACT(follows_window),
    FACT(full_operands),
    FACT(kernel),
    FACT(stride),
    FACT(dilation),
    FACT(output_padding),
    FACT(pad_begin),
    FACT(pad_end),
    FACT(input_size),
    FACT(output_size),
    FACT(groups),
    FACT(ceil_mode),
    FACT(counts_padding),
    FACT(same_padding),
    FACT(in_channels),
    FACT(out_channels),
    FACT(weight_sum),
    FACT(axes),
    FACT(axis_sizes),
    FACT(along_depth),
    FACT(permutation),
    FACT(slice_step),
    FACT(clip_min),
    FACT(clip_max),
    FACT(needless_clip),
    FACT(constant_mode),
    FACT(reflect_mode),
    FACT(pad_value),
    FACT(nearest_mode),
    FACT(linear_mode),
    FACT(align_corners),
    FACT(half_pixel),
    FACT(plain_elu),
    FACT(replaces),
    FACT(factor),
    {0},
};
