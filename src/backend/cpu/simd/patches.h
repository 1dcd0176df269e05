// Any convolution as a matrix product. A block of output pixels has a matrix of patches, with a row
// of [kernel][kernel][a group's input channels] for each, which is small enough to stay in the
// cache:
//
//     y = patches * w        the loss by the patches = dy * w'        dw = patches' * dy
#pragma once

#include "backend/cpu/simd/method.h"
#include "backend/cpu/simd/product.h"

typedef struct {
    size_t inputs, outputs; // a group's channels
    size_t length, row;     // of a patch, and from one to the next
    size_t block;           // pixels at a time
    size_t group_size;      // of the packed weight
} patching;

static bool is_pointwise(const qy_conv_shape *s) {
    for (int i = 0; i < 2; i++)
        if (s->kernel[i] > 1 || s->stride[i] > 1 || s->pad[i] || s->in[i] != s->out[i])
            return false;
    return true;
}

static patching patching_of(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    patching p = {s->in_channels / s->groups, s->out_channels / s->groups};
    p.length = p.inputs * qy_conv_taps(s);
    p.row = spread_out(p.length);
    p.block = conv->goal == QY_CONV_W ? 128 : 8 * TILE_ROWS;
    p.group_size = conv->goal == QY_CONV_Y   ? panels_count(p.length, p.outputs)
                   : conv->goal == QY_CONV_X ? panels_count(p.outputs, p.length)
                                             : p.length * spread_out(p.outputs);
    return p;
}

typedef enum { GATHER, SCATTER, GATHER_BYTES } patch_move;

// Runs are too short to repay a call. The last piece overlaps the one before.
INLINE void copy_bytes(uint8_t *to, const uint8_t *from, size_t count) {
    enum { PIECE = 16 };
    if (count < PIECE) {
        memcpy(to, from, count);
        return;
    }
    for (size_t i = 0; i + PIECE < count; i += PIECE) memcpy(to + i, from + i, PIECE);
    memcpy(to + count - PIECE, from + count - PIECE, PIECE);
}

// A NULL `x` is padding.
INLINE void move_run(patch_move move, void *run, void *of_x, size_t count, uint8_t zero) {
    float *patch = run, *x = of_x;
    if (move == SCATTER && x)
        EACH_VECTOR(i, n, count, accumulate(x + i, load(patch + i, n), n));
    else if (move == GATHER && x)
        EACH_VECTOR(i, n, count, store(patch + i, load(x + i, n), LANES));
    else if (move == GATHER)
        EACH_VECTOR(i, n, count, (void)n, store(patch + i, splat(0), LANES));
    else if (move == GATHER_BYTES && x)
        copy_bytes(run, of_x, count);
    else if (move == GATHER_BYTES)
        memset(run, zero, count);
}

INLINE size_t element_size(patch_move move) { return move == GATHER_BYTES ? 1 : sizeof(float); }

// Floats are stored in order, in whole vectors: each run overwrites what the one before had too
// much.
INLINE void move_patch(patch_move move, const qy_conv_shape *s, size_t inputs, uint8_t *patch,
                       uint8_t *image, int64_t top, int64_t left, uint8_t zero) {
    const bool one_run =
        s->groups == 1 && s->dilation[1] == 1 && left >= 0 && left + s->kernel[1] <= s->in[1];
    const int64_t runs = one_run ? 1 : s->kernel[1];
    const size_t length = one_run ? s->kernel[1] * inputs : inputs, size = element_size(move);
    for (int64_t ky = 0; ky < s->kernel[0]; ky++) {
        const int64_t row = top + ky * s->dilation[0];
        for (int64_t kx = 0; kx < runs; kx++, patch += length * size) {
            const int64_t column = left + kx * s->dilation[1];
            const bool inside = row >= 0 && row < s->in[0] && column >= 0 && column < s->in[1];
            uint8_t *x = inside ? image + (row * s->in[1] + column) * s->in_channels * size : NULL;
            move_run(move, patch, x, length, zero);
        }
    }
}

// Pixels are numbered through all images.
INLINE void move_patches(patch_move move, const conv_job *job, const patching *p, void *patches,
                         size_t group, size_t first, size_t count) {
    const qy_conv_shape s = job->conv->shape;
    const size_t image_size = s.in[0] * s.in[1] * s.in_channels, size = element_size(move);
    size_t image = first / (s.out[0] * s.out[1]);
    int64_t row = first / s.out[1] % s.out[0], column = first % s.out[1];
    for (size_t i = 0; i < count; i++) {
        move_patch(move, &s, p->inputs, (uint8_t *)patches + i * p->row * size,
                   (uint8_t *)job->data->x + (image * image_size + group * p->inputs) * size,
                   row * s.stride[0] - s.pad[0], column * s.stride[1] - s.pad[1],
                   (uint8_t)job->data->zero);
        if (++column < s.out[1]) continue;
        column = 0;
        if (++row < s.out[0]) continue;
        row = 0;
        image++;
    }
}

static void gather(const conv_job *job, const patching *p, float *patches, size_t group,
                   size_t first, size_t count) {
    move_patches(GATHER, job, p, patches, group, first, count);
}

static float *y_at(const conv_job *job, const patching *p, size_t group, size_t pixel) {
    return (float *)job->data->y + pixel * job->conv->shape.out_channels + group * p->outputs;
}

static float *pointwise_x_at(const conv_job *job, const patching *p, size_t group, size_t pixel) {
    return (float *)job->data->x + pixel * job->conv->shape.in_channels + group * p->inputs;
}

static void patches_y(const void *context, qy_part part) {
    const conv_job *job = context;
    const qy_conv_shape *s = &job->conv->shape;
    const patching p = patching_of(job->conv);
    float *patches = scratch_of(job, part.index);
    for (size_t first = part.begin; first < part.end; first += p.block) {
        const size_t count = QY_MIN(p.block, part.end - first);
        for (int64_t g = 0; g < s->groups; g++) {
            product m = {count,
                         p.outputs,
                         p.length,
                         patches,
                         p.row,
                         1,
                         (const float *)job->data->w + g * p.group_size,
                         y_at(job, &p, g, first),
                         s->out_channels};
            if (is_pointwise(s)) {
                m.a = pointwise_x_at(job, &p, g, first);
                m.a_row = s->in_channels;
            } else {
                gather(job, &p, patches, g, first, count);
            }
            multiply(&m);
        }
    }
}

// Where one group's dL/dpatches goes, for a block of pixels.
typedef struct {
    size_t group, first, count;
    float *to;
    size_t row;
    void *scratch; // what follows the patches
} patch_grads;

// Patches overlap, so a part has whole images.
INLINE void scatter_grads(const conv_job *job, const patching *p, qy_part part,
                          void (*compute)(const conv_job *, const patching *, patch_grads)) {
    const qy_conv_shape *s = &job->conv->shape;
    float *patches = scratch_of(job, part.index);
    const size_t pixels = s->out[0] * s->out[1], end = part.end * pixels;
    const size_t image_size = s->in[0] * s->in[1] * s->in_channels;
    size_t cleared = part.begin;
    for (size_t first = part.begin * pixels; first < end; first += p->block) {
        const size_t count = QY_MIN(p->block, end - first);
        for (; !is_pointwise(s) && cleared * pixels < first + count; cleared++)
            memset((float *)job->data->x + cleared * image_size, 0, image_size * sizeof(float));
        for (int64_t g = 0; g < s->groups; g++) {
            patch_grads out = {g, first, count, patches, p->row, patches + p->block * p->row};
            if (is_pointwise(s)) {
                out.to = pointwise_x_at(job, p, g, first);
                out.row = s->in_channels;
            }
            compute(job, p, out);
            if (!is_pointwise(s)) move_patches(SCATTER, job, p, patches, g, first, count);
        }
    }
}

static void grads_in_float(const conv_job *job, const patching *p, patch_grads out) {
    multiply(&(product){out.count, p->length, p->outputs, y_at(job, p, out.group, out.first),
                        job->conv->shape.out_channels, 1,
                        (const float *)job->data->w + out.group * p->group_size, out.to, out.row});
}

static void patches_x(const void *context, qy_part part) {
    const conv_job *job = context;
    const patching p = patching_of(job->conv);
    scatter_grads(job, &p, part, grads_in_float);
}

static void patches_w(const void *context, qy_part part) {
    const conv_job *job = context;
    const qy_conv_shape *s = &job->conv->shape;
    const patching p = patching_of(job->conv);
    float *patches = scratch_of(job, part.index), *dy = patches + p.block * p.row + LANES;
    float *dw = cleared_share(job, part.index);
    for (size_t first = part.begin; first < part.end; first += p.block) {
        const size_t count = QY_MIN(p.block, part.end - first);
        for (int64_t g = 0; g < s->groups; g++) {
            gather(job, &p, patches, g, first, count);
            for (size_t row = 0; row < count; row++) {
                const float *y = y_at(job, &p, g, first + row);
                EACH_VECTOR(i, n, p.outputs,
                            store(dy + panels_index(count, row, i), load(y + i, n), LANES));
            }
            multiply(&(product){p.length, p.outputs, count, patches, 1, p.row, dy,
                                dw + g * p.group_size, spread_out(p.outputs), .adds = true});
        }
    }
}

static qy_status patches_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    (void)err;
    const qy_conv_shape *s = &conv->shape;
    if (conv->goal == QY_CONV_X) return run_items(conv, data, s->images, patches_x);
    return run_items(conv, data, s->images * s->out[0] * s->out[1],
                     conv->goal == QY_CONV_Y ? patches_y : patches_w);
}

// A part has whole panels' worth of output channels, which are near each other in every layout.
static void patches_repack_part(const void *context, qy_part part) {
    const repack_job job = *(const repack_job *)context;
    const patching p = patching_of(job.conv);
    const size_t taps = qy_conv_taps(&job.conv->shape), dw_row = spread_out(p.outputs);
    const size_t panels = qy_ceil_div(p.outputs, PANEL);
    const qy_conv_goal goal = job.conv->goal;
    for (size_t item = part.begin; item < part.end; item++) {
        const size_t group = item / panels, first = item % panels * PANEL;
        const size_t count = QY_MIN(PANEL, p.outputs - first), step = goal == QY_CONV_X ? PANEL : 1;
        for (size_t k = 0; k < p.length; k++) {
            const size_t plain =
                (group * p.outputs + first) * p.length + k % p.inputs * taps + k / p.inputs;
            const size_t packed = goal == QY_CONV_Y   ? panels_index(p.length, k, first)
                                  : goal == QY_CONV_X ? panels_index(p.outputs, first, k)
                                                      : k * dw_row + first;
            for (size_t o = 0; o < count; o++)
                repack_one(&job, plain + o * p.length, group * p.group_size + packed + o * step);
        }
    }
}

static qy_status patches_repack(const qy_conv *conv, const void *from, void *to, qy_error *err) {
    (void)err;
    if (conv->goal != QY_CONV_W) memset(to, 0, conv->packed_size);
    const patching p = patching_of(conv);
    qy_parallel(conv->threads, conv->shape.groups * qy_ceil_div(p.outputs, PANEL), p.length * PANEL,
                patches_repack_part, &(repack_job){conv, from, to});
    return QY_OK;
}

static qy_status patches_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    (void)arena, (void)err;
    const patching p = patching_of(conv);
    const size_t dy = conv->goal == QY_CONV_W ? panels_count(p.block, p.outputs) : 0;
    set_sizes(conv, conv->shape.groups * p.group_size, p.block * p.row + LANES + dy, true);
    return QY_OK;
}

static const qy_conv_method by_patches = {
    .name = "patches", .plan = patches_plan, .repack = patches_repack, .run = patches_run};
