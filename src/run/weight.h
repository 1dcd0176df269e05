// A layer's constant weight on its way to a convolution: rounded to its encoding, if it has one,
// and packed for the kernel. Outside training that happens on refresh. In training the weight
// changes with every step, so it happens before each use, and the copies take no memory in between.
#pragma once

#include "run/lowering.h"

typedef struct {
    const qy_value *value;
    const qy_value *original;    // optional: the same in `config->original`
    const qy_encoding *encoding; // optional
    qy_pack_descriptor descriptor;
    qy_slot data, gain, scale, quantized, codes, qparams; // qy_pack_operands
    qy_slot float_data;                                   // of `original`
    qy_slot grad, scale_grads;                            // in training
    qy_slot code_sizes;                                   // for int8 and bf16
} qy_weight;

// Also has the weight's scales derived on refresh.
qy_weight qy_lower_weight(qy_lowering *l, const qy_node *layer);
qy_slot qy_fetch_bias(qy_lowering *l, const qy_node *layer);

// The largest magnitude of its codes, or 0 unless it has one scale to a channel and at most 8 bits.
int qy_largest_code(const qy_weight *weight);

// Whether a packed copy of this size may last from pass to pass.
bool qy_may_stay_packed(const qy_lowering *l, size_t size);
// Runs a linear layer on `rows` rows, straight from its weight. Not for training.
void qy_emit_unpacked_linear(qy_lowering *l, const qy_weight *weight, size_t rows, qy_slot y,
                             qy_slot x);

qy_slot qy_pack_weight(qy_lowering *l, qy_weight *weight, const qy_convolution *conv);
// Takes the result of `conv` back to the gradients of the float weight and of its scales. That
// result is still to be multiplied by `factors`, by channel, if those are given.
void qy_unpack_weight_grad(qy_lowering *l, qy_weight *weight, const qy_convolution *conv,
                           qy_slot packed, qy_slot factors);
