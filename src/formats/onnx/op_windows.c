// Convolutions and pools, from ONNX and to it.
#include <string.h>

#include "formats/onnx/lowering.h"
#include "formats/swap.h"

// The scales' axis usually changes places with the weight's. Blocks of one element can say
// anything.
static qy_value *swapped(qy_builder *b, const qy_value *weight, int64_t groups) {
    if (!weight) return NULL;
    const qy_grid old = weight->grid ? *weight->grid : (qy_grid){0};
    const int axis = old.axis < 2 ? 1 - old.axis : old.axis;
    const qy_grid_form forms[] = {{axis, old.block}, {old.axis, old.block}, {axis, 1}};
    return qy_swap_weight(b, weight, groups, forms, QY_COUNT(forms));
}
#include "ops/window.h"
#include "passes/moves.h"

static const char *const auto_pads[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
enum { VALID = 3 };

// Leaves `out` alone if the attribute is absent.
static void read_list(qy_onnx_call *c, const char *name, int count, int64_t *out) {
    const pb_attribute *list = qy_pb_find(c->node, name);
    if (!list || list->n_ints == 0) return;
    if (list->n_ints != (size_t)count)
        qy_builder_fail(c->b, QY_INVALID_MODEL, "attribute '%s' has %zu entries, not %d", name,
                        list->n_ints, count);
    else
        memcpy(out, list->ints, list->n_ints * sizeof *out);
}

// The part of the node's window that lies along `rank` of its spatial axes, from `first` on.
static bool read_part(qy_onnx_call *c, int first, int rank) {
    const int all = c->in[0]->shape.rank - 2;
    int64_t kernel[QY_MAX_RANK] = {0}, extra[QY_MAX_RANK] = {0}, pads[2 * QY_MAX_RANK] = {0};
    int64_t stride[QY_MAX_RANK], dilation[QY_MAX_RANK];
    for (int i = 0; i < QY_MAX_RANK; i++) stride[i] = dilation[i] = 1;
    read_list(c, "kernel_shape", all, kernel);
    read_list(c, "strides", all, stride);
    read_list(c, "dilations", all, dilation);
    read_list(c, "output_padding", all, extra);
    const int auto_pad = qy_onnx_choice(c, "auto_pad", auto_pads);
    if (auto_pad == QY_PAD_AS_GIVEN) read_list(c, "pads", 2 * all, pads);

    qy_window_attrs *window = &c->attrs.window;
    *window = qy_window_make(rank);
    qy_onnx_read_fields(c, c->row->fields);
    window->auto_pad = auto_pad == VALID ? QY_PAD_AS_GIVEN : (qy_auto_pad)auto_pad;
    for (int i = 0; i < rank; i++) {
        window->kernel[i] = kernel[first + i];
        window->stride[i] = stride[first + i];
        window->dilation[i] = dilation[first + i];
        window->output_padding[i] = extra[first + i];
        window->pad_begin[i] = pads[first + i];
        window->pad_end[i] = pads[all + first + i];
    }
    return qy_onnx_ok(c);
}

static bool read_window(qy_onnx_call *c) {
    const int rank = c->in[0]->shape.rank - 2;
    if (rank >= 1 && rank <= QY_MAX_SPATIAL) return read_part(c, 0, rank);
    if (rank < 1) return qy_builder_fail(c->b, QY_INVALID_MODEL, "the input has no spatial axis");
    return qy_builder_fail(c->b, QY_UNSUPPORTED, "a window of %d axes is not implemented", rank);
}

// From [N, C, D, H, W], the planes under each position of a window along the depth:
// [N, C, positions, taps, H, W].
static qy_value *planes_under(qy_onnx_call *c, qy_value *x, qy_window_attrs depth) {
    qy_builder *b = c->b;
    qy_shape line = x->shape, positions;
    line.rank = 3;
    if (!qy_builder_note(b, qy_infer_window(&depth, &line, &positions, b->err))) return NULL;
    x = qy_padded(b, x,
                  &(qy_pad_attrs){.begin[2] = depth.pad_begin[0], .end[2] = depth.pad_end[0]});
    qy_value *size = qy_axis_size(b, x, 2), *stride = qy_int_scalar(b, depth.stride[0]);
    return qy_gather(b, x, 2,
                     qy_window_indices(b, size, depth.kernel[0], stride, depth.dilation[0]));
}

// A convolution over a volume is one over planes, as an NPU would run it: positions along the depth
// join the batch, and the taps along it join the channels.
static qy_value *convolve_volume(qy_onnx_call *c) {
    qy_builder *b = c->b;
    const int64_t *filter = c->in[1]->shape.dim, channels = c->in[0]->shape.dim[1];
    if (!qy_is_constant(c->in[1]))
        return qy_builder_fail(b, QY_UNSUPPORTED, "the weight is not a constant");
    if (!read_part(c, 0, 1)) return NULL;
    c->attrs.window.kernel[0] = filter[2];
    qy_value *x = planes_under(c, c->in[0], c->attrs.window);
    x = qy_onnx_transpose(c, x, (qy_perm){6, {0, 2, 1, 3, 4, 5}});
    if (!read_part(c, 1, 2)) return NULL;

    qy_value *sizes = UNARY(shape, x);
    qy_value *plane = qy_slice(b, sizes, 0, 4, 6, 1);
    c->in[0] = BINARY(reshape, x, BINARY(concat, QY_INTS(b, -1, channels * filter[2]), plane));
    c->in[1] =
        qy_reshaped(b, c->in[1], QY_SHAPE(filter[0], filter[1] * filter[2], filter[3], filter[4]));
    qy_value *y = qy_onnx_apply(c, 3);
    qy_value *each = qy_slice(b, UNARY(shape, y), 0, 1, 4, 1);
    y = BINARY(reshape, y, BINARY(concat, qy_slice(b, sizes, 0, 0, 2, 1), each));
    return qy_onnx_transpose(c, y, (qy_perm){5, {0, 2, 1, 3, 4}});
}

qy_value *qy_onnx_read_conv(qy_onnx_call *c) {
    if (c->in[0]->shape.rank == 5 && c->in[1]->shape.rank == 5) return convolve_volume(c);
    return read_window(c) ? qy_onnx_apply(c, 3) : NULL;
}

// Pools along `rank` axes, from spatial axis `first` on, which are the last ones of `x`.
static qy_value *pool_last(qy_onnx_call *c, qy_value *x, int first, int rank) {
    qy_builder *b = c->b;
    if (!read_part(c, first, rank)) return NULL;
    qy_value *sizes = UNARY(shape, x);
    qy_value *plane = BINARY(concat, QY_INTS(b, 0, -1), qy_slice(b, sizes, 0, -rank, INT64_MAX, 1));
    qy_value *y = QY_APPLY(b, c->row->op, &c->attrs, BINARY(reshape, x, plane));
    qy_value *pooled = qy_slice(b, UNARY(shape, y), 0, 2, INT64_MAX, 1);
    return BINARY(reshape, y, BINARY(concat, qy_slice(b, sizes, 0, 0, -rank, 1), pooled));
}

// A pool over a volume is one over each plane, and then one along the depth.
static qy_value *pool_volume(qy_onnx_call *c) {
    const qy_perm depth_last = {5, {0, 1, 3, 4, 2}};
    qy_value *y = qy_onnx_transpose(c, pool_last(c, c->in[0], 1, 2), depth_last);
    return qy_onnx_transpose(c, pool_last(c, y, 0, 1), qy_perm_inverse(&depth_last));
}

qy_value *qy_onnx_read_pool(qy_onnx_call *c) {
    if (c->in[0]->shape.rank == 5) return pool_volume(c);
    if (!read_window(c)) return NULL;
    const qy_dtype dtype = c->in[0]->dtype; // MaxPool takes bytes too
    c->in[0] = qy_cast(c->b, c->in[0], QY_F32);
    return qy_cast(c->b, qy_onnx_apply(c, 1), dtype);
}

// The sum over a window is its mean, with the padding counted, times its size.
qy_value *qy_onnx_read_lp_pool(qy_onnx_call *c) {
    if (!read_window(c)) return NULL;
    qy_builder *b = c->b;
    qy_window_attrs *window = &c->attrs.window;
    if (window->ceil_mode)
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "ceil_mode is not implemented");
    window->count_padding = true;
    float size = 1;
    for (int i = 0; i < window->rank; i++) size *= (float)window->kernel[i];
    const float p = (float)qy_pb_int(c->node, "p", 2);
    qy_value *y = QY_APPLY(b, &qy_op_avg_pool, window, BINARY(pow, UNARY(abs, c->in[0]), REAL(p)));
    return BINARY(pow, BINARY(mul, y, REAL(size)), REAL(1 / p));
}

// Derives the padding that gives the sizes in `output_shape`, as the specification does.
static void pad_to_output_shape(qy_onnx_call *c) {
    qy_window_attrs *window = &c->attrs.window;
    const pb_attribute *sizes = qy_pb_find(c->node, "output_shape");
    if (!sizes || sizes->n_ints < (size_t)window->rank) return;
    for (int i = 0; i < window->rank; i++) {
        // In double, which a file's numbers cannot overflow; `infer` refuses the absurd ones.
        const double full = (double)window->stride[i] * (double)(c->in[0]->shape.dim[2 + i] - 1) +
                            (double)window->dilation[i] * (double)(c->in[1]->shape.dim[2 + i] - 1) +
                            1;
        const double wanted = (double)sizes->ints[sizes->n_ints - (size_t)(window->rank - i)];
        const double total = QY_CLAMP(full + (double)window->output_padding[i] - wanted, 0, 0x1p40);
        const double odd = window->auto_pad == QY_PAD_SAME_UPPER ? 0 : 1;
        window->pad_begin[i] = (int64_t)((total + odd) / 2);
        window->pad_end[i] = (int64_t)total - window->pad_begin[i];
        if (total == 0) window->output_padding[i] = (int64_t)QY_CLAMP(wanted - full, -1, 0x1p40);
    }
    window->auto_pad = QY_PAD_AS_GIVEN;
}

qy_value *qy_onnx_read_conv_transpose(qy_onnx_call *c) {
    if (!read_window(c)) return NULL;
    const qy_value *weight = c->in[1];
    const int64_t groups = c->attrs.window.groups;
    if (!qy_is_float(weight->dtype) || weight->shape.rank != c->in[0]->shape.rank ||
        qy_value_count(weight) == 0 || groups < 1 || weight->shape.dim[0] % groups != 0)
        return qy_builder_fail(c->b, QY_INVALID_MODEL,
                               "a weight of shape %s does not fit the input, in %" PRId64 " groups",
                               qy_shape_text(&weight->shape).text, groups);
    if (!qy_is_constant(weight))
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "the weight is not a constant");
    pad_to_output_shape(c);
    c->in[1] = swapped(c->b, weight, groups);
    return qy_onnx_apply(c, 3);
}

// Tools handle explicit padding best, so auto_pad stays only where another size could change it.
static bool needs_auto_pad(const qy_onnx_writer *w, const qy_node *node) {
    const qy_window_attrs *window = node->attrs;
    const bool strided = window->stride[0] > 1 || window->stride[window->rank - 1] > 1;
    return window->auto_pad != QY_PAD_AS_GIVEN && strided && node->op != &qy_op_conv_transpose &&
           qy_onnx_may_resize(w, node->in[0]);
}

static bool rounds_up(const qy_node *node) {
    qy_window_attrs down = *(const qy_window_attrs *)node->attrs;
    qy_shape shape = node->out[0]->shape;
    qy_error ignored;
    down.ceil_mode = false;
    return qy_infer_window(&down, &node->in[0]->shape, &shape, &ignored) != QY_OK ||
           !qy_shape_equal(&shape, &node->out[0]->shape);
}

static void write_padding(qy_onnx_writer *w, pb_node *to, const qy_node *node) {
    qy_pb *pb = qy_onnx_pb(w);
    const qy_window_attrs *window = node->attrs;
    int64_t pads[2 * QY_MAX_SPATIAL];
    for (int i = 0; i < window->rank; i++) {
        pads[i] = window->pad_begin[i];
        pads[window->rank + i] = window->pad_end[i];
    }
    if (needs_auto_pad(w, node))
        qy_pb_set_text(pb, to, "auto_pad", auto_pads[window->auto_pad]);
    else
        qy_pb_set_ints(pb, to, "pads", pads, 2 * window->rank);
    if (node->op == &qy_op_conv_transpose)
        qy_pb_set_ints(pb, to, "output_padding", window->output_padding, window->rank);
    // At our opset, shape inference counts a window that starts in the padding; runtimes do not.
    if (window->ceil_mode && !qy_onnx_may_resize(w, node->in[0]) && !rounds_up(node))
        qy_pb_set_int(pb, to, "ceil_mode", 0);
}

pb_node *qy_onnx_write_window(qy_onnx_writer *w, const qy_node *node) {
    qy_pb *pb = qy_onnx_pb(w);
    const qy_window_attrs *window = node->attrs;
    qy_value *in[] = {node->in[0], NULL, NULL};
    for (int i = 1; i < node->n_in; i++) in[i] = node->in[i];
    if (node->op == &qy_op_conv_transpose && !qy_is_constant(in[1]))
        qy_pb_note(pb, qy_fail(pb->err, QY_UNSUPPORTED, "the weight is not a constant"));
    else if (node->op == &qy_op_conv_transpose)
        in[1] = swapped(qy_onnx_builder(w), in[1], window->groups);

    qy_node relaid = *node;
    relaid.in = in;
    pb_node *to = qy_onnx_add_plain(w, &relaid, node->n_in);
    qy_pb_set_ints(pb, to, "kernel_shape", window->kernel, window->rank);
    qy_pb_set_ints(pb, to, "strides", window->stride, window->rank);
    // ONNX Runtime's integer average pool refuses the attribute, even when it is all ones.
    if (window->dilation[0] > 1 || window->dilation[window->rank - 1] > 1)
        qy_pb_set_ints(pb, to, "dilations", window->dilation, window->rank);
    write_padding(w, to, node);
    return to;
}

qy_value *qy_onnx_read_grid_sample(qy_onnx_call *c) {
    const pb_attribute *mode = qy_pb_find(c->node, "mode");
    const bool nearest = c->attrs.grid_sample.nearest = mode && qy_pb_says(mode->s, "nearest");
    if (c->in[0]->shape.rank != 4 || (mode && !nearest && !qy_pb_says(mode->s, "linear")))
        return qy_builder_fail(c->b, QY_UNSUPPORTED,
                               "only its linear and nearest modes on pictures are implemented");
    return qy_onnx_apply(c, 2);
}

pb_node *qy_onnx_write_grid_sample(qy_onnx_writer *w, const qy_node *node) {
    pb_node *written = qy_onnx_add_plain(w, node, 2);
    if (((const qy_grid_sample_attrs *)node->attrs)->nearest)
        qy_pb_set_text(qy_onnx_pb(w), written, "mode", "nearest");
    return written;
}
