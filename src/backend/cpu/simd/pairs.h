// Layers on their codes without VNNI or bf16: the products of patches.h, on pairs of 16-bit
// integers. Codes fit those as they are. dL/dy arrives in bf16, and is put on a grid of 15 bits
// that holds the largest of its block; for dL/dw, of its channel in that block.
#pragma once

#include "backend/cpu/simd/pair_product.h"
#include "backend/cpu/simd/patches.h"

enum { PAIR_ROWS = 16 * TILE_ROWS }; // of a product's first matrix, which stays in the second cache

static size_t pairs_in(size_t count) { return (count + 1) / 2; }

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

// Gradients. Two bf16 are loaded as one float, whose halves are then taken apart.

INLINE __m256i load_halves(const qy_bf16 *from, size_t n_pairs) {
    return (__m256i)load((const float *)from, n_pairs);
}

INLINE vec low_halves(__m256i both) { return (vec)((uvec)both << 16); }
INLINE vec high_halves(__m256i both) { return (vec)((uvec)both & 0xffff0000); }

// Compares magnitudes by their bits, so a NaN is the largest, and reaches the result.
INLINE __m256i larger_halves(__m256i largest, __m256i both) {
    return _mm256_max_epi16(largest, (__m256i)((uvec)both & 0x7fff7fff));
}

// A power of two, so all but the small keep every bit that bf16 left them.
INLINE vec step_under(vec largest) {
    return vec_max(splat(0x1p-100f), (vec)((uvec)largest & 0x7f800000)) * (2.0f / LARGEST_HALF);
}

INLINE vec paired(vec low, vec high) {
    return (vec)_mm256_blend_epi16(_mm256_cvtps_epi32(low),
                                   _mm256_slli_epi32(_mm256_cvtps_epi32(high), 16), 0xaa);
}

static void grads_in_pairs(const conv_job *job, const patching *p, patch_grads out) {
    const qy_bf16 *dy = (const qy_bf16 *)job->data->y + out.first * p->outputs;
    const size_t depth = p->outputs / 2;
    __m256i largest = _mm256_setzero_si256();
    EACH_VECTOR(i, n, out.count * depth,
                largest = larger_halves(largest, load_halves(dy + 2 * i, n)));
    qy_bf16 lanes[2 * LANES], top = 0;
    memcpy(lanes, &largest, sizeof lanes);
    for (int i = 0; i < 2 * LANES; i++) top = QY_MAX(top, lanes[i]);
    const float step = step_under(low_halves(_mm256_set1_epi32(top)))[0], per_step = 1 / step;
    EACH_VECTOR(i, n, out.count * depth, {
        const __m256i both = load_halves(dy + 2 * i, n);
        store((float *)out.scratch + i,
              paired(low_halves(both) * per_step, high_halves(both) * per_step), n);
    });
    multiply_pairs(&(pair_product){out.count, p->length, depth, out.scratch, depth, 1, job->data->w,
                                   true, out.to, out.row, &step, ONE_FACTOR});
}

static void pairs_x(const void *context, qy_part part) {
    const conv_job *job = context;
    const patching p = pairing_of(job->conv);
    scatter_grads(job, &p, part, grads_in_pairs);
}

// For dL/dw the depth is the pixels, so a pair is one element at two of them.

static void pair_patches(const patching *p, const uint8_t *x, size_t count, int zero, pair *out) {
    const __m256i zeros = _mm256_set1_epi16((int16_t)zero);
    for (size_t i = 0; i < pairs_in(count); i++, x += 2 * p->row) {
        const uint8_t *second = 2 * i + 1 < count ? x + p->row : x;
        EACH_VECTOR(k, n, p->length, {
            int64_t low = 0, high = 0;
            memcpy(&low, x + k, n);
            memcpy(&high, second + k, n);
            const __m128i both = _mm_unpacklo_epi8(_mm_cvtsi64_si128(low), _mm_cvtsi64_si128(high));
            *(__m256i *)(out + panels_index(pairs_in(count), i, k)) =
                _mm256_sub_epi16(_mm256_cvtepu8_epi16(both), zeros);
        });
    }
}

INLINE vec widen_halves(const qy_bf16 *from, size_t n) {
    return low_halves(_mm256_cvtepu16_epi32(_mm256_castsi256_si128(load_halves(from, n / 2))));
}

// Up to PAIR_ROWS channels of `count` pixels, into [pairs][row], with a step for each channel.
static void pair_grads(const patching *p, const qy_bf16 *dy, size_t count, size_t channels,
                       size_t row, pair *out, float *steps) {
    __m256i largest[PAIR_ROWS / 2 / LANES] = {0};
    vec per_step[PAIR_ROWS / LANES];
    for (size_t i = 0; i < count; i++)
        EACH_VECTOR(c, n, channels / 2,
                    largest[c / LANES] = larger_halves(
                        largest[c / LANES], load_halves(dy + i * p->outputs + 2 * c, n)));
    for (size_t c = 0; c < channels; c += LANES) {
        store(steps + c, step_under(widen_halves((const qy_bf16 *)largest + c, LANES)), LANES);
        per_step[c / LANES] = 1 / load(steps + c, LANES);
    }
    for (size_t i = 0; i < pairs_in(count); i++, dy += 2 * p->outputs) {
        EACH_VECTOR(c, n, channels, {
            const vec second = 2 * i + 1 < count ? widen_halves(dy + p->outputs + c, n) : splat(0);
            store(
                (float *)out + i * row + c,
                paired(widen_halves(dy + c, n) * per_step[c / LANES], second * per_step[c / LANES]),
                LANES);
        });
    }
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

static const qy_conv_method by_pairs = {"pairs",    QY_CONV_INT8, pairs_suit,
                                        pairs_plan, pairs_repack, pairs_run};
static const qy_conv_method by_pairs_of_grads = {"pairs of gradients", QY_CONV_BF16, pairs_suit,
                                                 pairs_plan,           pairs_repack, pairs_run};
