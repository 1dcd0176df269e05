// LAPACK factors and inverts each small block on the diagonal. The rest, which is nearly all of the
// work, is matrix products, so it does not matter how fast the system's LAPACK is.
#include "ptq/cholesky.h"

#include <string.h>

#include "backend/cpu/gemm.h"
#include "base/size.h"

// To Fortran, which stores columns, our upper triangles are lower ones.
void spotrf_(const char *uplo, const int *n, float *a, const int *stride, int *info,
             size_t uplo_size);
void strtri_(const char *uplo, const char *diagonal, const int *n, float *a, const int *stride,
             int *info, size_t uplo_size, size_t diagonal_size);

enum { PANEL = QY_CHOLESKY_PANEL };

// Completes the factor's rows that start at `corner`, and leaves the rest of them negated in
// `minus`.
static bool factor_panel(float *corner, int rows, int64_t rest, int stride, float *inverse,
                         float *minus) {
    int info;
    spotrf_("L", &rows, corner, &stride, &info, 1);
    if (info != 0 || rest == 0) return info == 0;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < rows; j++)
            inverse[i * rows + j] = j < i ? 0 : -corner[i * stride + j];
    strtri_("L", "N", &rows, inverse, &rows, &info, 1, 1);
    memset(minus, 0, (size_t)(rows * rest) * sizeof *minus);
    qy_gemm(minus, rest, qy_by_columns(inverse, rows), qy_by_rows(corner + rows, stride), rows,
            rest, rows);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < rest; j++) corner[i * stride + rows + j] = -minus[i * rest + j];
    return info == 0;
}

bool qy_cholesky(float *a, int64_t n, int64_t width, int64_t stride, float *scratch) {
    float *minus = scratch + PANEL * width;
    for (int64_t k = 0; k < n; k += PANEL) {
        const int64_t rows = QY_MIN(PANEL, n - k), end = k + rows, rest = width - end;
        if (!factor_panel(a + k * stride + k, (int)rows, rest, (int)stride, scratch, minus))
            return false;
        for (int64_t i = end; i < n; i += (int64_t)4 * PANEL)
            qy_gemm(a + i * stride + i, stride, qy_by_columns(minus + i - end, rest),
                    qy_by_rows(a + k * stride + i, stride), QY_MIN((int64_t)4 * PANEL, n - i),
                    width - i, rows);
    }
    return true;
}
