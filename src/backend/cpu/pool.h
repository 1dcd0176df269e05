// Max pooling of a channels-last tensor that is held as bytes. The output remembers which tap won,
// so the gradient needs no input. The first of equal maxima wins, as in the reference operator.
#pragma once

#include "backend/cpu/conv.h"
#include "backend/cpu/pass.h"

typedef struct {
    qy_conv_shape shape; // as of a depthwise convolution; every window must meet the image
    uint8_t *winners;    // one for each output
} qy_pool;
