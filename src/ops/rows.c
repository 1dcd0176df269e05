// Loops over rows of floats, and the matrix product that is built from them.
#include "ops/rows.h"

enum {
    LANES = 16,
    RUN = 4096, // how many terms are added as floats before their sum moves into a double
    TILE_ROWS = 4,
    PANEL_DEPTH = 256,
};

typedef float lanes __attribute__((vector_size(LANES / 2 * sizeof(float))));

QY_WIDE void qy_fill(float *y, float value, int64_t n) {
    for (int64_t i = 0; i < n; i++) y[i] = value;
}

QY_WIDE void qy_scale(float *y, float factor, int64_t n) {
    for (int64_t i = 0; i < n; i++) y[i] *= factor;
}

QY_WIDE void qy_add_scaled(float *y, float factor, const float *x, int64_t n) {
    for (int64_t i = 0; i < n; i++) y[i] += factor * x[i];
}

void qy_add_strided(float *y, int64_t y_step, float factor, const float *x, int64_t x_step,
                    int64_t n) {
    if (y_step == 1 && x_step == 1)
        qy_add_scaled(y, factor, x, n);
    else if (y_step == 0 && x_step == 1)
        *y += factor * qy_sum(x, n);
    else if (y_step == 1 && x_step == 0)
        for (int64_t i = 0; i < n; i++) y[i] += factor * *x;
    else
        for (int64_t i = 0; i < n; i++) y[i * y_step] += factor * x[i * x_step];
}

QY_WIDE void qy_add_products(float *y, const float *a, const float *b, int64_t n) {
    for (int64_t i = 0; i < n; i++) y[i] += a[i] * b[i];
}

// The sum of a * b, or of a alone.
QY_INLINE float add_up(const float *a, const float *b, bool products, int64_t n) {
    const int64_t width = sizeof(lanes) / sizeof(float);
    double total = 0;
    int64_t i = 0;
    while (i + width <= n) {
        lanes sums = {0}, term, factor;
        for (const int64_t end = QY_MIN(n, i + RUN); i + width <= end; i += width) {
            memcpy(&term, a + i, sizeof term);
            memcpy(&factor, b + i, sizeof factor);
            sums += products ? term * factor : term;
        }
        total +=
            (sums[0] + sums[4] + (sums[1] + sums[5])) + (sums[2] + sums[6] + (sums[3] + sums[7]));
    }
    for (; i < n; i++) total += products ? a[i] * b[i] : a[i];
    return (float)total;
}

QY_WIDE float qy_sum(const float *x, int64_t n) { return add_up(x, x, false, n); }

QY_WIDE float qy_dot(const float *a, const float *b, int64_t n) { return add_up(a, b, true, n); }

// Up to LANES columns of a matrix, made contiguous and filled up with zeros.
typedef struct {
    int64_t depth, width;
    float at[PANEL_DEPTH][LANES];
} panel;

static void pack(panel *p, qy_matrix b) {
    if (p->width < LANES) memset(p->at, 0, p->depth * sizeof *p->at);
    for (int64_t l = 0; l < p->depth; l++)
        for (int64_t j = 0; j < p->width; j++) p->at[l][j] = b.at[l * b.row + j * b.column];
}

// The sums of TILE_ROWS rows stay in registers. A tile with fewer repeats its last.
QY_WIDE static void add_tile(float *y, int64_t stride, qy_matrix a, int64_t rows, const panel *p) {
    lanes sums[TILE_ROWS][2] = {0}, left, right;
    for (int64_t l = 0; l < p->depth; l++) {
        memcpy(&left, p->at[l], sizeof left);
        memcpy(&right, p->at[l] + LANES / 2, sizeof right);
        for (int64_t i = 0; i < TILE_ROWS; i++) {
            const float factor = a.at[QY_MIN(i, rows - 1) * a.row + l * a.column];
            sums[i][0] += factor * left;
            sums[i][1] += factor * right;
        }
    }
    float tile[TILE_ROWS][LANES];
    memcpy(tile, sums, sizeof tile);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < p->width; j++) y[i * stride + j] += tile[i][j];
}

static void add_by_panels(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n,
                          int64_t k) {
    panel p;
    for (int64_t l = 0; l < k; l += PANEL_DEPTH) {
        for (int64_t j = 0; j < n; j += LANES) {
            p.depth = QY_MIN(k - l, PANEL_DEPTH);
            p.width = QY_MIN(n - j, LANES);
            pack(&p, (qy_matrix){b.at + l * b.row + j * b.column, b.row, b.column});
            for (int64_t i = 0; i < m; i += TILE_ROWS) {
                const qy_matrix rows = {a.at + i * a.row + l * a.column, a.row, a.column};
                add_tile(y + i * stride + j, stride, rows, QY_MIN(m - i, TILE_ROWS), &p);
            }
        }
    }
}

// y [n] += a [k] * b [k, n]
static void add_row(float *y, const float *a, int64_t a_step, qy_matrix b, int64_t n, int64_t k) {
    if (a_step == 1 && b.row == 1)
        for (int64_t j = 0; j < n; j++) y[j] += qy_dot(a, b.at + j * b.column, k);
    else
        for (int64_t l = 0; l < k; l++)
            qy_add_strided(y, 1, a[l * a_step], b.at + l * b.row, b.column, n);
}

void qy_add_matmul(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n,
                   int64_t k) {
    if (m >= TILE_ROWS) // fewer do not repay the packing
        add_by_panels(y, stride, a, b, m, n, k);
    else
        for (int64_t i = 0; i < m; i++)
            add_row(y + i * stride, a.at + i * a.row, a.column, b, n, k);
}
