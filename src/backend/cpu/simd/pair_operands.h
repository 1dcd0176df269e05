// Makes the pairs that the gradients of pairs.h multiply. Codes fit 16 bits as they are. dL/dy
// arrives in bf16, and is put on a grid of 15 bits that holds the largest of its block; for dL/dw,
// of its channel in that block.
#pragma once

#include "backend/cpu/simd/pair_product.h"
#include "backend/cpu/simd/patches.h"

enum { PAIR_ROWS = 16 * TILE_ROWS }; // of a product's first matrix, which stays in the second cache

static size_t pairs_in(size_t count) { return (count + 1) / 2; }

// Two bf16 are loaded as one float, whose halves are then taken apart.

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

// For dL/dx the depth is the channels. Makes `count` pairs, and returns their step.
static float pair_neighbours(const qy_bf16 *dy, size_t count, pair *out) {
    __m256i largest = _mm256_setzero_si256();
    EACH_VECTOR(i, n, count, largest = larger_halves(largest, load_halves(dy + 2 * i, n)));
    qy_bf16 lanes[2 * LANES], top = 0;
    memcpy(lanes, &largest, sizeof lanes);
    for (int i = 0; i < 2 * LANES; i++) top = QY_MAX(top, lanes[i]);
    const float step = step_under(low_halves(_mm256_set1_epi32(top)))[0], per_step = 1 / step;
    EACH_VECTOR(i, n, count, {
        const __m256i both = load_halves(dy + 2 * i, n);
        store((float *)out + i, paired(low_halves(both) * per_step, high_halves(both) * per_step),
              n);
    });
    return step;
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
