// The matrix product under our own convolutions, for blocks that the caller has sized to the cache.
#pragma once

#include "backend/cpu/simd/vector.h"

// A tile of the result stays in registers: this many rows of one panel.
enum { TILE_ROWS = 6, PANEL_VECTORS = REGISTERS / 8, PANEL = PANEL_VECTORS * LANES };

// c = a * b, or c += a * b. The matrix b is in panels: [columns / PANEL][depth][PANEL], where the
// last panel is as wide as the others.
typedef struct {
    size_t rows, columns, depth;
    const float *a;
    size_t a_row, a_step; // from one row to the next, and along a row
    const float *b;
    float *c;
    size_t c_row;
    bool adds;
} product;

static size_t panels_count(size_t depth, size_t columns) {
    return (columns + PANEL - 1) / PANEL * PANEL * depth;
}

INLINE size_t panels_index(size_t depth, size_t row, size_t column) {
    return (column / PANEL * depth + row) * PANEL + column % PANEL;
}

// `p` is cut to one panel. Rows past the last repeat it, and are not stored.
INLINE void multiply_tile(const product *p, size_t top, int vectors) {
    const float *a[TILE_ROWS];
    vec sum[TILE_ROWS][PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < TILE_ROWS; r++) {
        const size_t row = QY_MIN(top + r, p->rows - 1);
        a[r] = p->a + row * p->a_row;
        __builtin_prefetch(p->c + row * p->c_row, 1);
        UNROLL
        for (int v = 0; v < vectors; v++) sum[r][v] = splat(0);
    }
    const float *b = p->b, *end = b + p->depth * PANEL;
    for (size_t at = 0; b < end; b += PANEL, at += p->a_step) {
        vec across[PANEL_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) across[v] = load(b + v * LANES, LANES);
        UNROLL
        for (int r = 0; r < TILE_ROWS; r++) {
            const vec down = splat(a[r][at]);
            UNROLL
            for (int v = 0; v < vectors; v++) sum[r][v] = vec_fma(down, across[v], sum[r][v]);
        }
    }
    UNROLL
    for (int r = 0; r < TILE_ROWS; r++) {
        if (top + r >= p->rows) break;
        UNROLL
        for (int v = 0; v < vectors; v++) {
            float *c = p->c + (top + r) * p->c_row + v * LANES;
            const size_t n = v + 1 < vectors ? LANES : p->columns - v * LANES;
            store(c, p->adds ? sum[r][v] + load(c, n) : sum[r][v], n);
        }
    }
}

// A deep panel is part of a weight too large for the cache, so each tile asks for its share of the
// next.
static void multiply_panel(product p, const float *next) {
    enum { DEEP = 128, LINE = 16 };
    const size_t vectors = (p.columns + LANES - 1) / LANES;
    const size_t share =
        p.depth < DEEP ? 0 : p.depth * PANEL * TILE_ROWS / (p.rows + TILE_ROWS - 1);
    UNROLL
    for (int v = 1; v <= PANEL_VECTORS; v++) {
        if (vectors != (size_t)v) continue;
        for (size_t top = 0; top < p.rows; top += TILE_ROWS, next += share) {
            for (size_t i = 0; i < share; i += LINE) __builtin_prefetch(next + i, 0, 2);
            multiply_tile(&p, top, v);
        }
    }
}

static void multiply(const product *p) {
    enum { DEPTH = 4096 / PANEL }; // of a panel that leaves half the first-level cache free
    const size_t slices = (p->depth + DEPTH - 1) / DEPTH;
    for (size_t slice = 0; slice < slices; slice++) {
        const size_t k = p->depth * slice / slices;
        product part = *p;
        part.depth = p->depth * (slice + 1) / slices - k;
        part.a += k * p->a_step;
        part.adds |= slice > 0;
        for (size_t column = 0; column < p->columns; column += PANEL) {
            part.columns = QY_MIN(PANEL, p->columns - column);
            part.b = p->b + panels_index(p->depth, k, column);
            part.c = p->c + column;
            multiply_panel(part, column + PANEL < p->columns ? part.b + p->depth * PANEL : part.b);
        }
    }
}
