// A BatchNorm inside a fused pass. The pass reads x before the layer's bias, so the bias is
// accounted for here, and costs no trip over memory.
#pragma once

#include "run/fused.h"

// The slots are those of qy_norm_arguments.
typedef struct {
    qy_norm_descriptor descriptor;
    qy_slot bias, bf16_factors, gamma, beta, mean, variance, bias_grad, gamma_grad, beta_grad;
    qy_slot coefficients, sums, live;
} qy_norm;

bool qy_is_fusable_norm(const qy_node *node);

// Emits the launches that set the coefficients from `x`, which is channels last.
qy_norm qy_lower_norm(qy_lowering *l, const qy_fused *fused, qy_slot x);
// One row of those coefficients.
qy_slot qy_norm_slot(qy_lowering *l, const qy_norm *norm, int row);

// Emits the launches that follow the pass's gradient, which must have filled `sums`. For a frozen
// BatchNorm, that has also stored the result: in `bf16` if there is one, or else in `dx`. For a
// live one it has left dz in `dx`, and these launches store the result.
void qy_lower_norm_grad(qy_lowering *l, const qy_norm *norm, qy_slot x, qy_slot dx, qy_slot bf16);
