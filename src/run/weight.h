// A layer's constant weight on its way to a convolution: rounded to its encoding, if it has one,
// and packed for the kernel. Outside training that happens on refresh. In training the weight
// changes with every step, so it happens before each use, and the copies take no memory in between.
#pragma once

#include "run/lowering.h"

typedef struct {
    const qy_value *value;
    const qy_encoding *encoding; // optional
    int64_t swap_groups;         // of a transposed convolution; otherwise 0
    float *grad, *scale_grads;   // in training
    float *code_sizes;           // for int8 and bf16: what 1 stands for, by channel
} qy_weight;

qy_weight *qy_weight_create(qy_lowering *l, const qy_node *layer);

// The largest magnitude of its codes, or 0 unless it has one scale to a channel and at most 8 bits.
int qy_largest_code(const qy_weight *weight);

qy_slot qy_pack_weight(qy_lowering *l, qy_weight *weight, const qy_conv *conv);
// Takes the result of `conv` back to the gradients of the float weight and of its scales. That
// result is still to be multiplied by `factors`, by channel, if those are given.
void qy_unpack_weight_grad(qy_lowering *l, qy_weight *weight, const qy_conv *conv, qy_slot packed,
                           const float *factors);
