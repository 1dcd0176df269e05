// Trades channels for pixels, between a deep tensor [N, C * b * b, H, W] and a wide one
// [N, C, H * b, W * b].
#include "ops/infer.h"
#include "ops/walk.h"

static qy_status check(const qy_node *node, qy_error *err) {
    const int64_t block = ((const qy_block_attrs *)node->attrs)->block;
    QY_TRY(qy_need_rank(node->in[0], "the input", 4, 4, err));
    if (block >= 1 && block <= QY_MAX_ELEMENTS / block) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "the block size cannot be %" PRId64, block);
}

static qy_status indivisible(const qy_shape *x, const char *what, int64_t by, qy_error *err) {
    return qy_fail(err, QY_INVALID_MODEL, "the %s of %s must be divisible by %" PRId64, what,
                   qy_shape_text(x).text, by);
}

static qy_status depth_to_space_infer(qy_node *node, qy_error *err) {
    QY_TRY(check(node, err));
    const int64_t b = ((const qy_block_attrs *)node->attrs)->block, *x = node->in[0]->shape.dim;
    if (x[1] % (b * b)) return indivisible(&node->in[0]->shape, "channels", b * b, err);
    const qy_shape shape = QY_SHAPE(x[0], x[1] / (b * b), x[2] * b, x[3] * b);
    return qy_set_result(node, node->in[0]->dtype, shape, err);
}

static qy_status space_to_depth_infer(qy_node *node, qy_error *err) {
    QY_TRY(check(node, err));
    const int64_t b = ((const qy_block_attrs *)node->attrs)->block, *x = node->in[0]->shape.dim;
    if (x[2] % b || x[3] % b) return indivisible(&node->in[0]->shape, "height and width", b, err);
    const qy_shape shape = QY_SHAPE(x[0], x[1] * b * b, x[2] / b, x[3] / b);
    return qy_set_result(node, node->in[0]->dtype, shape, err);
}

// Adds an axis, by its strides in the two tensors, to a walk whose array `wide_side` is the wide
// one.
static void add_axis(qy_walk *walk, int wide_side, int64_t size, int64_t wide, int64_t deep) {
    qy_walk_axis axis = {size, {deep, deep}};
    axis.stride[wide_side] = wide;
    qy_walk_add(walk, axis);
}

// In the order of the wide tensor's elements.
static qy_walk walk_blocks(const qy_block_attrs *a, const qy_shape *wide, const qy_shape *deep,
                           int side) {
    const int channel_axis = a->channels_last ? 3 : 1, row_axis = a->channels_last ? 1 : 2;
    const int64_t b = a->block, channels = wide->dim[channel_axis];
    const int64_t depth = qy_stride(deep, channel_axis);
    const int64_t per_channel = a->channel_major ? b * b * depth : depth;
    const int64_t per_pixel = a->channel_major ? depth : channels * depth;
    qy_walk walk = qy_walk_make();
    for (int axis = 0; axis < 4; axis++) {
        const int64_t stride = qy_stride(wide, axis);
        if (axis == 0) {
            add_axis(&walk, side, wide->dim[0], stride, qy_stride(deep, 0));
        } else if (axis == channel_axis) {
            add_axis(&walk, side, channels, stride, per_channel);
        } else {
            add_axis(&walk, side, deep->dim[axis], b * stride, qy_stride(deep, axis));
            add_axis(&walk, side, b, stride, axis == row_axis ? b * per_pixel : per_pixel);
        }
    }
    return walk;
}

static qy_walk depth_to_space_walk(const qy_call *c) {
    return walk_blocks(c->attrs, &c->out[0].shape, &c->in[0].shape, 0);
}

static qy_walk space_to_depth_walk(const qy_call *c) {
    return walk_blocks(c->attrs, &c->in[0].shape, &c->out[0].shape, 1);
}

static bool permute(const qy_node *node, const qy_perm *perm, void *attrs) {
    (void)node;
    ((qy_block_attrs *)attrs)->channels_last = true;
    return qy_is_channels_last(perm);
}

#define BLOCKS(op)                                                                                 \
    QY_MOVER(op)                                                                                   \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 1,                                                         \
                              .max_in = 1,                                                         \
                              .attrs_size = sizeof(qy_block_attrs),                                \
                              .traits = QY_SELECTS | QY_IN_BLOCKS,                                 \
                              .infer = op##_infer,                                                 \
                              .eval = op##_eval,                                                   \
                              .grad = op##_grad,                                                   \
                              .permute = permute}

BLOCKS(depth_to_space);
BLOCKS(space_to_depth);
