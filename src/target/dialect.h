// How a target's runtime wants a file spelt: bits of qy_rules_dialect. None changes a result.
#pragma once

enum {
    QY_PT2_FLOAT_BIAS = 1 << 0,    // each bias as the reals that its codes stand for
    QY_PT2_PLANAR = 1 << 1,        // 1-D convolutions as 2-D ones
    QY_PT2_MEAN_AS_SUM = 1 << 2,   // a mean as a sum and a product
    QY_PT2_MEAN_AS_POOL = 1 << 3,  // a mean of height and width as a pool
    QY_PT2_CHANNELS_LAST = 1 << 4, // pictures come in that memory format
    QY_PT2_MARKED = 1 << 5,        // integer nodes say so in their metadata
    QY_PT2_UNFUSED = 1 << 6,       // a clipping activation has its grid before it too
    QY_PT2_BMM = 1 << 7,           // a product of two activations has three axes
    QY_PT2_UNGROUPED = 1 << 8,     // a convolution for each group
    QY_PT2_CODES_FIRST = 1 << 9,   // a table's rows are looked up, and then dequantized
};

enum {
    QY_ONNX_GEMM = 1 << 20,          // a linear layer on tokens as a Gemm between two reshapes
    QY_ONNX_BLOCKED_GEMM = 1 << 21,  // and so if its weights are in blocks
    QY_ONNX_MEAN_AS_POOL = 1 << 22,  // a mean of all pixels as a pool, even if it drops their axes
    QY_ONNX_FLAT_EXTREMES = 1 << 23, // a maximum of all pixels, or an arg max, drops its axes first
    QY_ONNX_UNFUSED_CLIPS = 1 << 24, // a clip that is not needless has its grid before it too
    QY_ONNX_INSTANCE_NORMS = 1 << 25, // a group norm as an instance norm between two reshapes
    QY_ONNX_OPSET_19 = 1 << 26,       // nothing newer, or a warning
    QY_ONNX_UNSIGNED = 1 << 27,       // int8 activations as uint8 ones
    QY_ONNX_UNFOLDED = 1 << 28,       // the taps of a dilated or long 16-bit kernel as channels
    QY_ONNX_FLOAT_LOG = 1 << 29,      // a float logarithm of 16-bit codes has an Abs before it
    QY_ONNX_BYTE_WEIGHTS = 1 << 30,   // a narrow weight with one scale is stored in bytes
};
