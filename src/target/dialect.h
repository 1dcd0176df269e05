// How a target's runtime wants a file spelt: bits of qy_rules_dialect. None changes a result.
#pragma once

// The first seven for a .pt2 file are in rules.h.
enum {
    QY_PT2_BMM = 1 << 7,       // a product of two activations has three axes
    QY_PT2_UNGROUPED = 1 << 8, // a convolution for each group
};

enum {
    QY_ONNX_GEMM = 1 << 24,         // a linear layer on tokens as a Gemm between two reshapes
    QY_ONNX_BLOCKED_GEMM = 1 << 25, // and so if its weights are in blocks
    QY_ONNX_MEAN_AS_POOL = 1 << 26, // a mean of all pixels as a pool, even if it drops their axes
    QY_ONNX_LOOSE_CLIPS = 1 << 27,  // a clip that its grid makes needless has bounds that show it
    QY_ONNX_OPSET_19 = 1 << 28,     // nothing newer, or a warning
};
