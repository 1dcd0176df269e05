version: 1
summary: what Ethos-U55, U65 and U85 have in common
device: NPU
extends: litert
sources:
  vela: Vela 5.2.0, SUPPORTED_OPS.md
widths: [w8a8, w4a8, w8a16]
rules:
  - npu: false
    source: vela
    confirmed: Vela 5.2.0
  - ops: [views, transpose, concat, split, slice, pad, tile, expand, resize, conv, conv_transpose,
          linear, matmul, add, sub, mul, minimum, maximum, prelu, avg_pool, max_pool, reduce_mean,
          reduce_sum, reduce_max, reduce_min, softmax, arg_max, relu, clip, leaky_relu, sigmoid,
          tanh, hard_swish, hard_sigmoid, silu, elu, gelu, gelu_tanh, abs, neg, exp, log, rsqrt, requantize, gather]
    npu: true
    source: vela
    confirmed: Vela 5.2.0
