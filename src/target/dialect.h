// How a target's runtime wants an ONNX file spelt: bits of qy_rules_dialect. None changes a result.
#pragma once

enum {
    QY_ONNX_GEMM = 1 << 24,         // a linear layer on tokens as a Gemm between two reshapes
    QY_ONNX_BLOCKED_GEMM = 1 << 25, // and so if its weights are in blocks
    QY_ONNX_MEAN_AS_POOL = 1 << 26, // a mean of all pixels as a pool, even if it drops their axes
    QY_ONNX_LOOSE_CLIPS = 1 << 27,  // a clip that its grid makes needless has bounds that show it
    QY_ONNX_OPSET_19 = 1 << 28,     // nothing newer, or a warning
};
