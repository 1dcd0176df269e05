// Loops over rows of `n` floats. Sums are kept in lanes: the compiler may not reorder additions
// itself, and the order must not depend on the instruction set.
#pragma once

#include "backend/cpu/gemm.h"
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
