// Estimates what every quantized tensor costs, all in a few passes of the float model.
//
// A small error e in a tensor moves the outputs by J e. With random signs v as the outputs'
// gradient, the backward pass gives g = J' v at every tensor at once, and the mean of (g . e)^2 is
// |J e|^2 (Hutchinson's estimator). Rounding errors are nearly independent, so that is a sum over
// elements.
#pragma once

#include "ptq/fit.h"

// Each is a ratio of error to signal, averaged over the outputs. It is 0 for a tensor that only
// copies another, or that no gradient reaches.
typedef struct {
    qy_rounding_cost *tensors; // by value id
    double *weights;           // by encoding
} qy_costs;

// With `by_column`, an output's loud columns do not drown its others, as pixels would drown scores.
qy_status qy_estimate_costs(const qy_fit *fit, int64_t samples, bool by_column, qy_arena *arena,
                            qy_costs *out, qy_error *err);
