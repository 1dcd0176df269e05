// Cholesky's factorization, by LAPACK and oneDNN.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define QY_CHOLESKY_PANEL 64

// `a` is n rows of `width` floats, `stride` apart: the upper triangle of H, and then any columns C.
// They become U, where H = U' U, and the solution T of U' T = C. `scratch` holds
// 2 * QY_CHOLESKY_PANEL such rows. False if H is not positive definite.
bool qy_cholesky(float *a, int64_t n, int64_t width, int64_t stride, float *scratch);
