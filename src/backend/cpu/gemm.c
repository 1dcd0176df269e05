// dnnl_sgemm on one thread, and a plain loop for products too small to repay the call.
#include "backend/cpu/gemm.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <string.h>

// A call to oneDNN takes as long as about this many multiply-adds of the loop.
enum { TINY = 1024 };

static bool by_onednn(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n,
                      int64_t k, float beta) {
    const int threads = omp_get_max_threads();
    omp_set_num_threads(1);
    const dnnl_status_t status =
        dnnl_sgemm(a.by_columns ? 'T' : 'N', b.by_columns ? 'T' : 'N', m, n, k, 1, a.at, a.stride,
                   b.at, b.stride, beta, y, stride);
    omp_set_num_threads(threads);
    return status == dnnl_success;
}

// The loop needs no memory, so it also serves if oneDNN cannot allocate its buffers.
static void by_loop(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n,
                    int64_t k) {
    for (int64_t i = 0; i < m; i++, y += stride) {
        for (int64_t l = 0; l < k; l++) {
            const float factor = qy_matrix_at(a, i, l);
#pragma omp simd
            for (int64_t j = 0; j < n; j++) y[j] += factor * qy_matrix_at(b, l, j);
        }
    }
}

void qy_gemm(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n, int64_t k) {
    if (m * n * k <= TINY || !by_onednn(y, stride, a, b, m, n, k, 1))
        by_loop(y, stride, a, b, m, n, k);
}

void qy_gemm_store(float *y, int64_t stride, qy_matrix a, qy_matrix b, int64_t m, int64_t n,
                   int64_t k) {
    if (m * n * k > TINY && by_onednn(y, stride, a, b, m, n, k, 0)) return;
    for (int64_t i = 0; i < m; i++) memset(y + i * stride, 0, n * sizeof *y);
    by_loop(y, stride, a, b, m, n, k);
}
