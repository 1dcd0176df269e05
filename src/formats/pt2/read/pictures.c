// Operators over the spatial axes: pools, resampling, padding and pixel shuffles. In these rows
// `variant` is the number of spatial axes, or a mode.
#include <math.h>
#include <string.h>

#include "formats/pt2/read/reader.h"
#include "passes/resize.h"

static qy_value *pool_in(pt2_reader *r, const qy_window_attrs *window, qy_value *x) {
    const unsigned unbatched = x && x->shape.rank == window->rank + 1;
    x = qy_unsqueeze(r->b, x, unbatched);
    return qy_squeeze(r->b, QY_APPLY(r->b, r->row->op, window, x), unbatched);
}

static qy_value *pool(pt2_reader *r, qy_value *x) {
    const int rank = r->row->variant;
    qy_window_attrs window = qy_window_make(rank);
    pt2_ints(r, "kernel_size", window.kernel, rank);
    pt2_ints(r, "kernel_size", window.stride, rank);
    pt2_ints(r, "stride", window.stride, rank);
    pt2_ints(r, "dilation", window.dilation, rank);
    pt2_ints(r, "padding", window.pad_begin, rank);
    pt2_ints(r, "padding", window.pad_end, rank);
    window.ceil_mode = pt2_int(r, "ceil_mode", false);
    window.count_padding = r->row->op == &qy_op_avg_pool && pt2_int(r, "count_include_pad", true);
    const int64_t divisor = pt2_int(r, "divisor_override", 0);
    if (divisor == 0) return pool_in(r, &window, x);
    if (window.ceil_mode) return pt2_refuse(r->b, "has both a divisor and ceil_mode");
    window.count_padding = true;
    const float area = (float)window.kernel[0] * (float)window.kernel[1];
    return qy_times(r->b, pool_in(r, &window, x), area / (float)divisor);
}

// LocalResponseNorm averages over its channels so, with a window that has only a depth.
static qy_value *pool_in_depth(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    int64_t kernel[3] = {1, 1, 1}, stride[3], padding[3] = {0};
    pt2_ints(r, "kernel_size", kernel, 3);
    memcpy(stride, kernel, sizeof stride);
    pt2_ints(r, "stride", stride, 3);
    pt2_ints(r, "padding", padding, 3);
    bool plain = x->shape.rank == 5 && !pt2_arg(r, "divisor_override");
    for (int i = 0; i < 3; i++)
        plain &= stride[i] == 1 && !padding[i] && (i == 0 || kernel[i] == 1);
    if (!plain) return pt2_refuse(b, "pools in 3 dimensions, and Quantry in 1 or 2");
    qy_window_attrs window = qy_window_make(2);
    window.kernel[0] = kernel[0];
    window.kernel[1] = 1;
    qy_value *rows = pool_in(r, &window, qy_reshape(b, x, QY_INTS(b, 0, 0, 0, -1)));
    qy_value *sizes[] = {qy_int_scalar(b, 0), qy_int_scalar(b, 0), qy_int_scalar(b, 0),
                         pt2_size_of(r, r->self, 3), pt2_size_of(r, r->self, 4)};
    return qy_reshape(b, rows, qy_size_list(b, sizes, 5));
}

// Windows of unlike lengths along one axis: each is gathered at the longest one's length, with its
// last element repeated, which a maximum ignores and a mean gives no weight.
static qy_value *pool_unevenly(pt2_reader *r, qy_value *x, int axis, int64_t from, int64_t to) {
    qy_builder *b = r->b;
    const int64_t longest = qy_ceil_div(from, to) + 1;
    qy_value *taps = qy_constant(b, QY_I64, QY_SHAPE(to, longest), NULL);
    qy_value *weights = qy_constant(b, QY_F32, QY_SHAPE(to, longest), NULL);
    if (!x || !taps || !weights) return NULL;
    for (int64_t i = 0; i < to * longest; i++) {
        const int64_t window = i / longest, start = window * from / to;
        const int64_t length = qy_ceil_div((window + 1) * from, to) - start;
        ((int64_t *)taps->data)[i] = start + QY_MIN(i % longest, length - 1);
        ((float *)weights->data)[i] = i % longest < length ? 1 / (float)length : 0;
    }
    if (r->row->op == &qy_op_avg_pool) return qy_weighted_gather(b, x, axis, taps, weights);
    return qy_reduce(b, &qy_op_reduce_max, qy_gather(b, x, axis, taps), 1U << (axis + 1), false);
}

// Whether the windows [floor(i * from / to), ceil((i + 1) * from / to)) are those of a plain pool.
static bool is_even(int64_t from, int64_t to) {
    return from % to == 0 || (from > to && from % to == 1);
}

static qy_value *adaptive_pool(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const int rank = r->row->variant, first = x->shape.rank - rank;
    if (first < 1) return pt2_reject(b, "the input has too few axes");
    const qy_op *reduction = r->row->op == &qy_op_max_pool ? &qy_op_reduce_max : &qy_op_reduce_mean;
    qy_window_attrs window = qy_window_make(rank);
    unsigned whole_axes = 0;
    bool windowed = false;
    for (int i = 0, axis = first; i < rank; i++, axis++) {
        const int64_t from = pt2_declared_size(r->self->declared, axis);
        const int64_t to = pt2_declared_size(r->declared, axis);
        window.kernel[i] = 1;
        if (to == 1) {
            whole_axes |= 1U << axis;
        } else if (pt2_same_size(r->self->declared, axis, r->declared, axis)) {
            continue;
        } else if (from < 1 || to < 1) {
            return pt2_refuse(b, "its windows depend on a dynamic size; export with it static");
        } else if (is_even(from, to)) {
            window.stride[i] = from / to;
            window.kernel[i] = qy_ceil_div(from, to);
            windowed = true;
        } else {
            x = pool_unevenly(r, x, axis, from, to);
        }
    }
    if (x && windowed) x = pool_in(r, &window, x);
    return whole_axes ? qy_reduce(b, reduction, x, whole_axes, true) : x;
}

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, LINEAR_SMOOTH, CUBIC_SMOOTH };

static const qy_resize_attrs resamplings[] = {
    [NEAREST] = {QY_RESIZE_NEAREST, QY_ASYMMETRIC, QY_FLOOR},
    [NEAREST_EXACT] = {QY_RESIZE_NEAREST, QY_HALF_PIXEL, QY_ROUND_PREFER_CEIL},
    [LINEAR] = {QY_RESIZE_LINEAR, QY_HALF_PIXEL},
    [CUBIC] = {QY_RESIZE_CUBIC, QY_HALF_PIXEL, .cubic_a = -0.75F},
    [LINEAR_SMOOTH] = {QY_RESIZE_LINEAR, QY_HALF_PIXEL, .exclude_outside = true, .antialias = true},
    [CUBIC_SMOOTH] = {QY_RESIZE_CUBIC, QY_HALF_PIXEL, .cubic_a = -0.5F, .exclude_outside = true,
                      .antialias = true},
};

// The factor that the call gives for an axis, or 0.
static double given_factor(pt2_reader *r, int axis, int rank) {
    const json_t *given = pt2_item(pt2_arg(r, "scale_factors"), axis - 2);
    if (!given) given = pt2_arg(r, rank == 3 ? "scales" : axis == 2 ? "scales_h" : "scales_w");
    return pt2_double_of(r, given, 0);
}

// The scale that governs the coordinates along an axis, or 0 where the two sizes do. A whole
// ratio of sizes serves as a scale, which spares the graph all arithmetic on its batch size.
static float resampling_scale(pt2_reader *r, int axis, int rank, bool align_corners) {
    float scale = (float)given_factor(r, axis, rank);
    const int64_t from = pt2_declared_size(r->self->declared, axis);
    const int64_t to = pt2_declared_size(r->declared, axis);
    const bool is_static = from > 0 && to > 0;
    if (scale == 0 || (align_corners && scale != floorf(scale)))
        return is_static && to % from == 0 ? (float)to / (float)from : 0;
    // ATen finds the size in double precision: 100 * 0.29 is 28 there, and 29 in single.
    for (int i = 0; is_static && i < 4 && floorf((float)from * scale) != (float)to; i++)
        scale = nextafterf(scale, (float)from * scale < (float)to ? INFINITY : 0);
    return scale;
}

// `y`, or gathers if it picks other pixels than ATen. Sizes that vary cannot be checked.
static qy_value *with_atens_pixels(pt2_reader *r, qy_value *y) {
    const qy_node *resize = y ? y->producer : NULL;
    if (!resize || r->row->variant > NEAREST_EXACT) return y;
    qy_nearest_rule rule = qy_nearest_rule_for(resize, resamplings[r->row->variant].coordinates);
    for (int axis = 2; axis < y->shape.rank; axis++) {
        if (pt2_declared_size(r->self->declared, axis) < 0 ||
            pt2_declared_size(r->declared, axis) < 0)
            return y;
        const double factor = given_factor(r, axis, y->shape.rank);
        if (factor > 0) rule.ratio[axis] = (float)(1 / factor);
    }
    return qy_resize_follows(resize, &rule) ? y : qy_resize_by_gathers(r->b, resize, &rule);
}

static qy_value *resampled_size(pt2_reader *r, int axis) {
    qy_builder *b = r->b;
    const int64_t declared = pt2_declared_size(r->declared, axis);
    if (declared >= 0) return qy_int_scalar(b, declared);
    if (axis < 2) return pt2_size_of(r, r->self, axis);
    const json_t *size = pt2_item(pt2_arg(r, "output_size"), axis - 2);
    if (size) return pt2_value_of(r, size);
    const float factor = pt2_real_of(r, pt2_item(pt2_arg(r, "scale_factors"), axis - 2), 1);
    qy_value *from = qy_cast(b, pt2_size_of(r, r->self, axis), QY_F32);
    return qy_cast(b, qy_times(b, from, factor), QY_I64);
}

static qy_value *upsample(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const int rank = x->shape.rank;
    if (rank != 3 && rank != 4) return pt2_reject(b, "the input must have 3 or 4 axes");
    qy_resize_attrs attrs = resamplings[r->row->variant];
    const bool align_corners = pt2_int(r, "align_corners", false);
    if (align_corners) attrs.coordinates = QY_ALIGN_CORNERS;

    float factors[4] = {1, 1};
    bool by_factors = true;
    for (int axis = 2; axis < rank; axis++) {
        factors[axis] = resampling_scale(r, axis, rank, align_corners);
        by_factors &= factors[axis] != 0;
    }
    if (by_factors)
        return with_atens_pixels(r, QY_APPLY(b, &qy_op_resize, &attrs, x, NULL,
                                             qy_constant(b, QY_F32, QY_SHAPE(rank), factors)));
    qy_value *sizes[4];
    for (int axis = 0; axis < rank; axis++) sizes[axis] = resampled_size(r, axis);
    return with_atens_pixels(
        r, QY_APPLY(b, &qy_op_resize, &attrs, x, NULL, NULL, qy_size_list(b, sizes, rank)));
}

// PyTorch lists a pair for each axis, from the last one back.
static qy_value *pad_with(pt2_reader *r, qy_value *x, qy_pad_mode mode) {
    const json_t *amounts = pt2_arg_at(r, 1);
    const int rank = x->shape.rank;
    qy_value *pads[2 * QY_MAX_RANK];
    for (int i = 0; i < 2 * rank; i++) {
        const json_t *amount = pt2_item(amounts, 2 * (rank - 1 - i % rank) + i / rank);
        pads[i] = amount ? pt2_value_of(r, amount) : qy_int_scalar(r->b, 0);
    }
    const qy_pad_attrs attrs = {mode, pt2_real(r, "value", 0)};
    return QY_APPLY(r->b, &qy_op_pad, &attrs, x, qy_size_list(r->b, pads, 2 * rank));
}

static qy_value *pad(pt2_reader *r, qy_value *x) {
    if (pt2_is(r, "mode", "reflect")) return pad_with(r, x, QY_PAD_REFLECT);
    if (pt2_is(r, "mode", "replicate")) return pad_with(r, x, QY_PAD_EDGE);
    if (pt2_is(r, "mode", "circular")) return pad_with(r, x, QY_PAD_WRAP);
    return pad_with(r, x, (qy_pad_mode)r->row->variant);
}

static qy_value *pixel_shuffle(pt2_reader *r, qy_value *x) {
    const qy_block_attrs attrs = {.block = pt2_int_of(r, pt2_arg_at(r, 1), 1),
                                  .channel_major = true};
    const unsigned unbatched = x->shape.rank == 3;
    x = qy_unsqueeze(r->b, x, unbatched);
    return qy_squeeze(r->b, QY_APPLY(r->b, r->row->op, &attrs, x), unbatched);
}

static qy_value *channel_shuffle(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    qy_value *groups = qy_int_scalar(b, pt2_int(r, "groups", 1));
    qy_value *each = QY_NODE(b, div, pt2_size_of(r, r->self, 1), groups);
    qy_value *sizes[] = {qy_int_scalar(b, 0), groups, each, qy_int_scalar(b, -1)};
    qy_value *grouped = qy_swap_axes(b, qy_reshape(b, x, qy_size_list(b, sizes, 4)), 1, 2);
    return qy_reshape(b, grouped, pt2_sizes_of(r, r->self));
}

// Where each tap of a window lies along an axis, for each of its places: [taps, places].
static qy_value *window_taps(pt2_reader *r, const qy_window_attrs *window, int i) {
    qy_builder *b = r->b;
    const int64_t reach = window->dilation[i] * (window->kernel[i] - 1);
    qy_value *size = pt2_size_of(r, r->self, 2 + i);
    qy_value *end = QY_NODE(b, add, size, qy_int_scalar(b, 2 * window->pad_begin[i] - reach));
    qy_value *places =
        QY_NODE(b, range, qy_int_scalar(b, 0), end, qy_int_scalar(b, window->stride[i]));
    qy_value *taps = QY_NODE(b, range, qy_int_scalar(b, 0), qy_int_scalar(b, reach + 1),
                             qy_int_scalar(b, window->dilation[i]));
    return QY_NODE(b, add, qy_along(b, taps, 0, 2), places);
}

// nn.Unfold: from [N, C, H, W] to [N, C * taps, places].
static qy_value *windows_as_columns(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    if (x->shape.rank != 4) return pt2_refuse(b, "the input must have 4 axes");
    qy_window_attrs window = qy_window_make(2);
    pt2_ints(r, "kernel_size", window.kernel, 2);
    pt2_ints(r, "stride", window.stride, 2);
    pt2_ints(r, "dilation", window.dilation, 2);
    pt2_ints(r, "padding", window.pad_begin, 2);
    const int64_t top = window.pad_begin[0], left = window.pad_begin[1];
    if (top || left)
        x = QY_APPLY(b, &qy_op_pad, &(qy_pad_attrs){QY_PAD_CONSTANT}, x,
                     QY_INTS(b, 0, 0, top, left, 0, 0, top, left));
    x = qy_gather(b, x, 3, window_taps(r, &window, 1));
    x = qy_gather(b, x, 2, window_taps(r, &window, 0));
    const int64_t rows = pt2_declared_size(r->declared, 1);
    return qy_reshape(b, qy_swap_axes(b, x, 3, 4), QY_INTS(b, 0, rows, -1));
}

static qy_value *grid_sample(pt2_reader *r, qy_value *x) {
    const int64_t mode = pt2_int(r, "interpolation_mode", 0),
                  padding = pt2_int(r, "padding_mode", 0);
    if (mode < 0 || mode > 1 || padding < 0 || padding > QY_GRID_REFLECTION)
        return pt2_refuse(r->b, "only its bilinear and nearest modes are implemented");
    const qy_grid_sample_attrs attrs = {(int)padding, mode == 1,
                                        pt2_int(r, "align_corners", false)};
    return QY_APPLY(r->b, &qy_op_grid_sample, &attrs, x, pt2_required(r, "grid"));
}

const pt2_row pt2_picture_rows[] = {
    {"max_pool1d", pool, &qy_op_max_pool, 1},
    {"max_pool2d", pool, &qy_op_max_pool, 2},
    {"max_pool1d_with_indices", pool, &qy_op_max_pool, 1},
    {"max_pool2d_with_indices", pool, &qy_op_max_pool, 2},
    {"avg_pool1d", pool, &qy_op_avg_pool, 1},
    {"avg_pool2d", pool, &qy_op_avg_pool, 2},
    {"avg_pool3d", pool_in_depth, &qy_op_avg_pool},
    {"adaptive_max_pool1d", adaptive_pool, &qy_op_max_pool, 1},
    {"adaptive_max_pool2d", adaptive_pool, &qy_op_max_pool, 2},
    {"adaptive_avg_pool1d", adaptive_pool, &qy_op_avg_pool, 1},
    {"adaptive_avg_pool2d", adaptive_pool, &qy_op_avg_pool, 2},
    {"_adaptive_avg_pool2d", adaptive_pool, &qy_op_avg_pool, 2},
    {"upsample_nearest1d", upsample, NULL, NEAREST},
    {"upsample_nearest2d", upsample, NULL, NEAREST},
    {"_upsample_nearest_exact1d", upsample, NULL, NEAREST_EXACT},
    {"_upsample_nearest_exact2d", upsample, NULL, NEAREST_EXACT},
    {"upsample_linear1d", upsample, NULL, LINEAR},
    {"upsample_bilinear2d", upsample, NULL, LINEAR},
    {"upsample_bicubic2d", upsample, NULL, CUBIC},
    {"_upsample_bilinear2d_aa", upsample, NULL, LINEAR_SMOOTH},
    {"_upsample_bicubic2d_aa", upsample, NULL, CUBIC_SMOOTH},
    {"pad", pad, NULL, QY_PAD_CONSTANT},
    {"constant_pad_nd", pad, NULL, QY_PAD_CONSTANT},
    {"reflection_pad1d", pad, NULL, QY_PAD_REFLECT},
    {"reflection_pad2d", pad, NULL, QY_PAD_REFLECT},
    {"replication_pad1d", pad, NULL, QY_PAD_EDGE},
    {"replication_pad2d", pad, NULL, QY_PAD_EDGE},
    {"pixel_shuffle", pixel_shuffle, &qy_op_depth_to_space},
    {"pixel_unshuffle", pixel_shuffle, &qy_op_space_to_depth},
    {"channel_shuffle", channel_shuffle},
    {"grid_sampler", grid_sample},
    {"grid_sampler_2d", grid_sample},
    {"im2col", windows_as_columns},
    {0},
};
