version: 1
summary: what Ethos-U55, U65 and U85 have in common
device: NPU
extends: litert
sources:
  vela: Vela 4.2.0, SUPPORTED_OPS.md
  executorch: ExecuTorch cff6f4dd, backends/arm/operator_support
widths: [w8a8, w4a8, w8a16]
rules:
  - npu: false
    needs:
      - input_shape <= 65535 and output_shape <= 65535
    source: vela
    confirmed: no
  - ops: [views, transpose, concat, split, slice, pad, resize, conv, conv_transpose, linear, add,
          sub, mul, minimum, maximum, prelu, avg_pool, max_pool, reduce_mean, softmax, arg_max,
          relu, clip, leaky_relu, sigmoid, tanh, hard_swish, hard_sigmoid, abs, exp, rsqrt,
          requantize]
    npu: true
    source: vela
    confirmed: no
  - ops: [conv, conv_transpose, linear]
    needs: constant_operand
    source: vela
    confirmed: no
  - ops: [conv, conv_transpose]
    needs:
      - (kernel[0] - 1) * dilation[0] + 1 <= 64
      - product((kernel - 1) * dilation + 1) <= 4096
      - weight_sum <= 8323072
    source: vela
    confirmed: no
  - ops: [conv, avg_pool, max_pool]
    needs: stride <= 3 or output_size == 1
    source: vela
    confirmed: no
  - ops: conv_transpose
    needs:
      - groups == 1
      - dilation == 1
      - stride == 1 or stride == 2 or input_size[0] == 1 and kernel[0] == 1 and stride[1] == 2
    source: vela
    confirmed: no
  - ops: [avg_pool, max_pool]
    needs:
      - kernel[0] <= 256
      - product(kernel) <= 65536
    source: vela
    confirmed: no
  - ops: avg_pool
    needs: kernel <= 8 or all(pad_begin + pad_end == 0)
    source: vela
    confirmed: no
  - ops: reduce_mean
    needs:
      - axis_sizes[-1] <= 4096
      - product(axis_sizes) <= 65536 or activation_bits == 8 and product(axis_sizes) <= 16777216
    source: vela
    confirmed: no
  - ops: [add, sub, mul, minimum, maximum]
    needs: full_operands >= 1
    source: vela
    confirmed: no
  - ops: [hard_swish, rsqrt]
    needs: activation_bits == 8
    source: vela
    confirmed: no
  - ops: pad
    needs: pad_begin[0] + pad_end[0] == 0
    source: vela
    confirmed: no
