// A run of nodes that one pass computes:
//
//     x -> [bias] -> [BatchNorm] -> [activation] -> [grid] -> y
//     x -> [addend] --------------> [activation] -> [grid] -> y
//     x -> [prologue] ------------> [activation] -> [grid] -> y
//
// The prologue is a layer or RMS norm, a softmax, or arithmetic with an operand that may broadcast.
// A pass that starts at a node of its own also takes in a conversion from float that follows it.
// Where the pass only adds a bias or rounds, x and y are one value, which it defines anew.
#pragma once

#include "run/lowering.h"

typedef struct {
    const qy_value *x, *y;
    qy_memory_format layout;
    const qy_value *addend;
    qy_value *bias;       // along the innermost axis in `layout`
    qy_slot bf16_factors; // along that axis too: see qy_finish_layer
    const qy_node *norm;  // a BatchNorm
    qy_prologue prologue;
    size_t row;             // the length that a norm or a softmax works along
    qy_value *gamma, *beta; // of that norm
    const qy_value *other;
    qy_activation activation;
    bool rounds;
    bool observed; // its extremes count towards its group's range, and the `tensor` hook sees it
} qy_fused;

void qy_emit_fused(qy_lowering *l, const qy_fused *fused);
