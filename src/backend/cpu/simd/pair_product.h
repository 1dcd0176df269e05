// The matrix product of product.h on 16-bit integers, for AVX2. One instruction multiplies two
// neighbours along the depth and adds them, so it does twice the work of one on floats.
#pragma once

#include <immintrin.h>

#include "backend/cpu/simd/product.h"

typedef int32_t __attribute__((may_alias)) pair; // the first is the low half

// A slice of the depth, in pairs, is summed in 32 bits. Those hold its products of a code and a
// half.
enum { SLICE = 256, LARGEST_HALF = 1 << 14 };

// c = a * b, or c += a * b, times one factor, or one for each row or each column.
typedef struct {
    size_t rows, columns, depth; // the last in pairs
    const pair *a;
    size_t a_row, a_step;
    const void *b;    // in panels
    bool b_is_narrow; // its halves are int8_t
    float *c;
    size_t c_row;
    const float *factors;
    enum { ONE_FACTOR, BY_ROW, BY_COLUMN } factors_are;
    bool adds;
} pair_product;

// In assembly, or gcc copies each sum on every turn and runs out of registers.
INLINE __m256i add_products(__m256i sum, __m256i a, __m256i b) {
    __m256i both;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(both) : "x"(a), "x"(b));
    return sum;
}

// `p` is cut to one slice of one panel. Rows past the last repeat it, and are not stored.
INLINE void multiply_pair_tile(const pair_product *p, size_t top, int vectors) {
    const pair *a[TILE_ROWS];
    __m256i sum[TILE_ROWS][PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < TILE_ROWS; r++) {
        const size_t row = QY_MIN(top + r, p->rows - 1);
        a[r] = p->a + row * p->a_row;
        __builtin_prefetch(p->c + row * p->c_row, 1);
        UNROLL
        for (int v = 0; v < vectors; v++) sum[r][v] = _mm256_setzero_si256();
    }
    const __m256i *b = p->b, *end = b + p->depth * PANEL_VECTORS;
    for (size_t at = 0; b < end; b += PANEL_VECTORS, at += p->a_step) {
        UNROLL
        for (int r = 0; r < TILE_ROWS; r++) {
            const __m256i down = _mm256_set1_epi32(a[r][at]);
            UNROLL
            for (int v = 0; v < vectors; v++) sum[r][v] = add_products(sum[r][v], down, b[v]);
        }
    }
    UNROLL
    for (int r = 0; r < TILE_ROWS; r++) {
        if (top + r >= p->rows) break;
        UNROLL
        for (int v = 0; v < vectors; v++) {
            float *c = p->c + (top + r) * p->c_row + v * LANES;
            const size_t n = v + 1 < vectors ? LANES : p->columns - v * LANES;
            const vec factor = p->factors_are == BY_COLUMN
                                   ? load(p->factors + v * LANES, n)
                                   : splat(p->factors[p->factors_are == BY_ROW ? top + r : 0]);
            store(c,
                  vec_fma(_mm256_cvtepi32_ps(sum[r][v]), factor, p->adds ? load(c, n) : splat(0)),
                  n);
        }
    }
}

// Each tile asks for its share of the `size` bytes that the next panel will read.
static void multiply_pair_panel(pair_product p, const uint8_t *next, size_t size) {
    enum { DEEP = 64, LINE = 64 };
    const size_t share = p.depth < DEEP ? 0 : size * TILE_ROWS / (p.rows + TILE_ROWS - 1);
    UNROLL
    for (int v = 1; v <= PANEL_VECTORS; v++) {
        if ((p.columns + LANES - 1) / LANES != (size_t)v) continue;
        for (size_t top = 0; top < p.rows; top += TILE_ROWS, next += share) {
            for (size_t i = 0; i < share; i += LINE) __builtin_prefetch(next + i, 0, 2);
            multiply_pair_tile(&p, top, v);
        }
    }
}

static void multiply_pairs(const pair_product *p) {
    __m256i widened[SLICE * PANEL_VECTORS];
    const size_t slices = (p->depth + SLICE - 1) / SLICE, size = p->b_is_narrow ? 2 : 4;
    for (size_t slice = 0; slice < slices; slice++) {
        const size_t k = p->depth * slice / slices;
        pair_product part = *p;
        part.depth = p->depth * (slice + 1) / slices - k;
        part.a += k * p->a_step;
        part.adds |= slice > 0;
        for (size_t column = 0; column < p->columns; column += PANEL) {
            const uint8_t *b = (const uint8_t *)p->b + panels_index(p->depth, k, column) * size;
            for (size_t i = 0; p->b_is_narrow && i < part.depth * PANEL_VECTORS; i++)
                widened[i] = _mm256_cvtepi8_epi16(((const __m128i *)b)[i]);
            part.b = p->b_is_narrow ? (const void *)widened : b;
            part.columns = QY_MIN(PANEL, p->columns - column);
            part.c = p->c + column;
            if (p->factors_are == BY_COLUMN) part.factors = p->factors + column;
            multiply_pair_panel(part, column + PANEL < p->columns ? b + p->depth * PANEL * size : b,
                                part.depth * PANEL * size);
        }
    }
}
