// Bias and gain correction. Rounding does not only add noise: it shifts and scales each channel,
// and the layers after it pass that on. So one pass of the quantized model fits, layer after layer
// as it reaches them, a factor and an offset for each channel that bring it back to the float
// model's.
#pragma once

#include "ptq/output_error.h"

typedef struct {
    qy_plan *plan;
    bool biases, gains; // which of the two to correct
    bool paused;        // for now, neither

    qy_output_error error; // on the samples that it fits to
    enum { QY_RECORDING, QY_WAITING, QY_CORRECTING } stage;
    struct qy_corrected_layer *layers; // by encoding
} qy_bias_correction;

// Completes one whose first fields are set, and runs the float model on the fit's first samples.
qy_status qy_bias_correction_open(qy_bias_correction *c, const qy_fit *fit, int64_t samples,
                                  qy_arena *arena, qy_error *err);

// Fits the corrections to the plan as it stands, and gives the mean error that they leave.
qy_status qy_bias_correction_fit(qy_bias_correction *c, double *error, qy_error *err);
// The first remembers those last fitted, and the second changes the weights and biases by them.
void qy_bias_correction_keep(const qy_bias_correction *c);
void qy_bias_correction_apply(const qy_bias_correction *c);
