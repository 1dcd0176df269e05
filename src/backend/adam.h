// Adam (Kingma and Ba, 2015) for one number, which everything that learns here is moved by.
#pragma once

#include <math.h>

#include "base/size.h"

#define QY_ADAM_BETA1 0.9f
#define QY_ADAM_BETA2 0.999f

typedef struct {
    float mean_gain, square_gain; // undo the moments' bias toward 0
} qy_adam;

// `step` counts from 0.
static inline qy_adam qy_adam_at(int64_t step) {
    return (qy_adam){(float)(1 / (1 - pow(QY_ADAM_BETA1, (double)step + 1))),
                     (float)(1 / (1 - pow(QY_ADAM_BETA2, (double)step + 1)))};
}

// Updates the two moments, and returns the direction uphill, of a size near 1 at most.
QY_PORTABLE static inline float qy_adam_direction(qy_adam adam, float grad, float *mean,
                                                  float *square) {
    const float tiny = 1e-30f; // keeps idle moments out of the denormals, which are slow
    *mean = QY_ADAM_BETA1 * *mean + (1 - QY_ADAM_BETA1) * grad + tiny;
    *square = QY_ADAM_BETA2 * *square + (1 - QY_ADAM_BETA2) * grad * grad + tiny;
    return *mean * adam.mean_gain / (sqrtf(*square * adam.square_gain) + 1e-12f);
}
