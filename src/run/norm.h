// The per-channel arithmetic of a BatchNorm inside a fused pass. The pass reads x before the
// layer's bias, so the bias is accounted for here, and costs no trip over memory.
#pragma once

#include "run/fused.h"

typedef struct {
    const qy_node *node;
    size_t count, channels;
    const float *bias, *bf16_factors;          // of the layer before it; each optional
    float *bias_grad, *gamma_grad, *beta_grad; // each optional

    // As of the latest forward pass: z = x * gain + offset = (x - centre) * gain + beta.
    float *gain, *offset, *centre, *inverse_std;
    float *grad_gain; // the gain, times the factor for bf16
    double elements;  // in a channel, over all ranks

    double *sums;         // [2][channels] and a count, as the kernels and the peers exchange them
    float *slope, *shift; // for qy_norm_grad
} qy_norm;

bool qy_is_fusable_norm(const qy_node *node);
// Whether the latest forward pass used the batch's statistics.
bool qy_norm_is_live(const qy_norm *norm, const qy_context *context);

// Emits the tasks that set `gain` and `offset` from `x`, which is channels last.
qy_norm *qy_lower_norm(qy_lowering *l, const qy_fused *fused, qy_slot x);

// Emits the tasks that follow the pass's gradient, which must have filled `sums`. For a frozen
// BatchNorm, that has also stored the result, dz * grad_gain: in `bf16` if there is one, or else in
// `dx`. For a live one it has left dz in `dx`, and these tasks store the result.
void qy_lower_norm_grad(qy_lowering *l, qy_norm *norm, qy_slot x, qy_slot dx, qy_slot bf16);
