// Bias and gain correction. Rounding does not only add noise: it shifts and scales each channel,
// and the layers after it pass that on. So one pass of the quantized model fits, layer after layer
// as it reaches them, a factor and an offset for each channel that bring it back to the float
// model's.
#pragma once

#include "ptq/output_error.h"

typedef struct {
    qy_gauge *gauge;
    struct qy_drifting_layer *layers; // by encoding
} qy_drift;

// The tap is for the gauge's pass of the float model.
qy_status qy_drift_open(qy_gauge *gauge, qy_arena *arena, qy_drift *out, qy_layer_hook *recorder,
                        qy_error *err);

// Changes the weights and biases, if that brings the gauge's mean below `error`.
qy_status qy_drift_correct(qy_drift *drift, double error, qy_error *err);
