#include "score/noise.h"

#include <math.h>

void qy_noise_add(qy_noise *noise, const float *want, const float *got, size_t count) {
    double signal = 0, error = 0;
#pragma omp simd reduction(+ : signal, error)
    for (size_t i = 0; i < count; i++) {
        const float wanted = want[i], gotten = got[i];
        const double x = isfinite(wanted) ? wanted : 0, y = isfinite(wanted) ? gotten : 0;
        signal += x * x;
        error += (x - y) * (x - y);
    }
    noise->signal += signal;
    noise->error += error;
}

double qy_noise_ratio(const qy_noise *noise) {
    const double worst = pow(10, QY_EXACT_DB / 10);
    if (noise->error == 0) return 0;
    return noise->error < worst * noise->signal ? noise->error / noise->signal : worst;
}

double qy_decibels(double ratio) {
    return ratio > 0 ? fmin(-10 * log10(ratio), QY_EXACT_DB) : QY_EXACT_DB;
}
