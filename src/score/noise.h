// The power of a signal and of its error, and their ratio.
#pragma once

#include <stddef.h>

// Reported where the two are equal, so that the figure stays a number in JSON.
#define QY_EXACT_DB 300.0

typedef struct {
    double signal, error;
} qy_noise;

// Elements that are not finite in `want` (a mask, say) are passed over.
void qy_noise_add(qy_noise *noise, const float *want, const float *got, size_t count);
// error / signal, always finite.
double qy_noise_ratio(const qy_noise *noise);
double qy_decibels(double ratio); // the SQNR of such a ratio
