// The float matrix product, by oneDNN.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A matrix that is stored row after row, or column after column. They lie `stride` apart.
typedef struct {
    const float *at;
    int64_t stride;
    bool by_columns;
} qy_matrix;

static inline qy_matrix qy_by_rows(const float *at, int64_t stride) {
    return (qy_matrix){at, stride, false};
}

static inline qy_matrix qy_by_columns(const float *at, int64_t stride) {
    return (qy_matrix){at, stride, true};
}

static inline float qy_matrix_at(qy_matrix a, int64_t row, int64_t column) {
    return a.at[a.by_columns ? column * a.stride + row : row * a.stride + column];
}

// y [m, n] += a [m, k] * b [k, n], where the rows of y are `stride` apart. It runs on the calling
// thread alone, so a sample's result is the same inside a parallel region and outside one.
void qy_gemm(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n, int64_t k);
// The same with = for +=.
void qy_gemm_store(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n,
                   int64_t k);
