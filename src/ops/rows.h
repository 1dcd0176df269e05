// Loops over rows of `n` floats. Sums are kept in lanes: the compiler may not reorder additions
// itself, and the order must not depend on the instruction set.
#pragma once

#include "ops/maths.h"

void qy_fill(float *y, float value, int64_t n);
void qy_scale(float *y, float factor, int64_t n);

// y += factor * x
void qy_add_scaled(float *y, float factor, const float *x, int64_t n);
void qy_add_strided(float *y, int64_t y_step, float factor, const float *x, int64_t x_step,
                    int64_t n);
// y += a * b
void qy_add_products(float *y, const float *a, const float *b, int64_t n);

float qy_sum(const float *x, int64_t n);
float qy_dot(const float *a, const float *b, int64_t n);

// Element (i, j) is at[i * row + j * column].
typedef struct {
    const float *at;
    int64_t row, column;
} qy_matrix;

static inline qy_matrix qy_by_rows(const float *at, int64_t stride) {
    return (qy_matrix){at, stride, 1};
}

static inline qy_matrix qy_by_columns(const float *at, int64_t stride) {
    return (qy_matrix){at, 1, stride};
}

// y [m, n] += a [m, k] * b [k, n], where the rows of y are `stride` apart.
void qy_add_matmul(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n,
                   int64_t k);
