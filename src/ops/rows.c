// Loops over rows of floats.
#include "ops/rows.h"

enum {
    LANES = 8,
    RUN = 4096, // how many terms are added as floats before their sum moves into a double
};

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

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
    double total = 0;
    int64_t i = 0;
    while (i + LANES <= n) {
        lanes sums = {0}, term, factor;
        for (const int64_t end = QY_MIN(n, i + RUN); i + LANES <= end; i += LANES) {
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
