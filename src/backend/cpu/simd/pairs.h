// Layers on their codes without VNNI or bf16: the products of patches.h, on pairs of 16-bit
// integers.
#pragma once

#include "backend/cpu/simd/pair_operands.h"

// Where w is the goal, the threads divide its rows if it is large, and otherwise the pixels.
static bool divides_outputs(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    return conv->goal == QY_CONV_W && s->out_channels >= (int64_t)PAIR_ROWS * conv->threads &&
           qy_conv_weights(s) >= 1 << 16;
}

// Patches of bytes have no gaps. An odd one ends in a byte that is never written, and whose weight
// is 0.
static patching pairing_of(const qy_conv *conv) {
    patching p = patching_of(conv);
    if (conv->goal != QY_CONV_X) p.row = 2 * pairs_in(p.length);
    p.block = conv->goal != QY_CONV_W ? PAIR_ROWS : p.length > 64 ? 2 * SLICE : SLICE;
    return p;
}

static const uint8_t *byte_patches(const conv_job *job, const patching *p, size_t first,
                                   size_t count, uint8_t *room) {
    if (is_pointwise(&job->conv->shape) && p->row == p->length)
        return (const uint8_t *)job->data->x + first * p->length;
    move_patches(GATHER_BYTES, job, p, room, 0, first, count);
    return room;
}

static void pairs_y(const void *context, qy_part part) {
    const conv_job *job = context;
    const patching p = pairing_of(job->conv);
    int16_t *codes = (int16_t *)scratch_of(job, part.index);
    const int zero = job->data->zero;
    for (size_t first = part.begin; first < part.end; first += p.block) {
        const size_t count = QY_MIN(p.block, part.end - first);
        const uint8_t *x =
            byte_patches(job, &p, first, count, (uint8_t *)(codes + p.block * p.row));
#pragma omp simd
        for (size_t i = 0; i < count * p.row; i++) codes[i] = (int16_t)(x[i] - zero);
        multiply_pairs(&(pair_product){count, p.outputs, p.row / 2, (const pair *)codes, p.row / 2,
                                       1, job->data->w, true, y_at(job, &p, 0, first), p.outputs,
                                       job->data->factors, BY_COLUMN});
    }
}

static void grads_in_pairs(const conv_job *job, const patching *p, patch_grads out) {
    const qy_bf16 *dy = (const qy_bf16 *)job->data->y + out.first * p->outputs;
    const size_t depth = p->outputs / 2;
    const float step = pair_neighbours(dy, out.count * depth, out.scratch);
    multiply_pairs(&(pair_product){out.count, p->length, depth, out.scratch, depth, 1, job->data->w,
                                   true, out.to, out.row, &step, ONE_FACTOR});
}

static void pairs_x(const void *context, qy_part part) {
    const conv_job *job = context;
    const patching p = pairing_of(job->conv);
    scatter_grads(job, &p, part, grads_in_pairs);
}

static void pairs_w(const void *context, qy_part part) {
    const conv_job *job = context;
    const qy_conv_shape *s = &job->conv->shape;
    const patching p = pairing_of(job->conv);
    const bool by_outputs = divides_outputs(job->conv);
    const qy_part pixels = by_outputs ? (qy_part){0, s->images * s->out[0] * s->out[1]} : part;
    const size_t top = by_outputs ? 2 * part.begin : 0,
                 bottom = by_outputs ? 2 * part.end : p.outputs;
    const size_t dw_row = spread_out(p.length), dy_row = spread_out(QY_MIN(p.outputs, PAIR_ROWS));
    pair *x = (pair *)scratch_of(job, part.index), *dy = x + panels_count(p.block / 2, p.length);
    uint8_t *room = (uint8_t *)(dy + p.block / 2 * PAIR_ROWS);
    float *dw = share_of(job, by_outputs ? 0 : part.index), steps[PAIR_ROWS];
    for (size_t first = pixels.begin; first < pixels.end; first += p.block) {
        const size_t count = QY_MIN(p.block, pixels.end - first);
        pair_patches(&p, byte_patches(job, &p, first, count, room), count, job->data->zero, x);
        for (size_t c = top; c < bottom; c += PAIR_ROWS) {
            const size_t rows = QY_MIN(PAIR_ROWS, bottom - c);
            pair_grads(&p, (const qy_bf16 *)job->data->y + first * p.outputs + c, count, rows,
                       dy_row, dy, steps);
            multiply_pairs(&(pair_product){rows, p.length, pairs_in(count), dy, 1, dy_row, x, false,
                                           dw + c * dw_row, dw_row, steps, BY_ROW,
                                           first > pixels.begin});
        }
    }
}

static qy_status pairs_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    (void)err;
    const qy_conv_shape *s = &conv->shape;
    if (conv->goal == QY_CONV_X) return run_items(conv, data, s->images, pairs_x);
    if (divides_outputs(conv)) return run_items(conv, data, s->out_channels / 2, pairs_w);
    return run_items(conv, data, s->images * s->out[0] * s->out[1],
                     conv->goal == QY_CONV_Y ? pairs_y : pairs_w);
}

// Codes are packed as bytes, in pairs along the depth. dL/dw has a patch's order within each row.
INLINE void repack_row(const repack_job *job, const patching *p, qy_conv_goal goal, size_t output,
                       size_t taps) {
    const size_t plain = output * p->length, dw_row = spread_out(p->length);
    int8_t *codes = (int8_t *)job->to;
    for (size_t tap = 0, k = 0; tap < taps; tap++) {
        for (size_t i = plain + tap; i < plain + p->length; i += taps, k++) {
            if (goal == QY_CONV_W)
                job->to[i] = job->from[output * dw_row + k];
            else if (goal == QY_CONV_Y)
                codes[2 * panels_index(pairs_in(p->length), k / 2, output) + k % 2] =
                    (int8_t)job->from[i];
            else
                codes[2 * panels_index(p->outputs / 2, output / 2, k) + output % 2] =
                    (int8_t)job->from[i];
        }
    }
}

static void pairs_repack_part(const void *context, qy_part part) {
    const repack_job job = *(const repack_job *)context;
    const patching p = pairing_of(job.conv);
    const size_t taps = qy_conv_taps(&job.conv->shape);
    for (size_t o = part.begin * PANEL; o < QY_MIN(part.end * PANEL, p.outputs); o++) {
        if (job.conv->goal == QY_CONV_Y) repack_row(&job, &p, QY_CONV_Y, o, taps);
        if (job.conv->goal == QY_CONV_X) repack_row(&job, &p, QY_CONV_X, o, taps);
        if (job.conv->goal == QY_CONV_W) repack_row(&job, &p, QY_CONV_W, o, taps);
    }
}

static qy_status pairs_repack(const qy_conv *conv, const void *from, void *to, qy_error *err) {
    (void)err;
    const patching p = pairing_of(conv);
    if (conv->goal == QY_CONV_Y && p.length % 2) memset(to, 0, conv->packed_size);
    qy_parallel(conv->threads, qy_ceil_div(p.outputs, PANEL), p.length * PANEL, pairs_repack_part,
                &(repack_job){conv, from, to});
    return QY_OK;
}

static qy_status pairs_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    (void)arena, (void)err;
    const patching p = pairing_of(conv);
    const bool is_grad = conv->goal != QY_CONV_Y;
    if (conv->largest_code == 0 || conv->shape.groups > 1 || (is_grad && p.outputs % 2) ||
        is_grad != (conv->method->numbers == QY_CONV_BF16))
        return qy_conv_decline(conv);
    // In units of four bytes.
    const size_t bytes = p.block * p.row / 4;
    if (conv->goal == QY_CONV_Y)
        set_sizes(conv, panels_count(p.row / 2, p.outputs) / 2, 3 * bytes, false);
    else if (conv->goal == QY_CONV_X)
        set_sizes(conv, panels_count(p.outputs / 2, p.length) / 2,
                  p.block * (p.row + p.outputs / 2), false);
    else
        set_sizes(conv, p.outputs * spread_out(p.length),
                  panels_count(p.block / 2, p.length) + p.block / 2 * PAIR_ROWS + bytes,
                  !divides_outputs(conv));
    conv->reads_bytes = conv->goal != QY_CONV_X;
    return QY_OK;
}

// A shallow sum does not repay gathering its patch.
static bool pairs_suit(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    const size_t shallowest = is_pointwise(s) ? 16 : 32;
    return qy_conv_products(s) >= 1 << 18 && s->in_channels * qy_conv_taps(s) >= shallowest;
}

static const qy_conv_method by_pairs = {.name = "pairs",
                                        .numbers = QY_CONV_INT8,
                                        .suits = pairs_suit,
                                        .plan = pairs_plan,
                                        .repack = pairs_repack,
                                        .run = pairs_run};
static const qy_conv_method by_pairs_of_grads = {.name = "gradient-pairs",
                                                 .numbers = QY_CONV_BF16,
                                                 .suits = pairs_suit,
                                                 .plan = pairs_plan,
                                                 .repack = pairs_repack,
                                                 .run = pairs_run};
