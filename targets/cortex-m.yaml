version: 1
name: cortex-m
summary: Arm Cortex-M, with the CMSIS-NN kernels
device: CMSIS-NN kernels
extends: parts/common
sources:
  quantizer: ExecuTorch cff6f4dd, backends/cortex_m/quantizer
widths: [w8a8]
rules:
  # ExecuTorch lets weights reach -128. They stop at -127 here, which TFLite Micro takes too.
  - activations: signed
    source: quantizer
    confirmed: no
  - ops: linear
    finest: tensor
    source: quantizer
    confirmed: no
  - ops: [conv, conv_transpose, linear, add]
    fuses: [relu, clip]
    source: quantizer
    confirmed: no
  - ops: [selecting, pad, avg_pool, relu, clip]
    share: always
    source: quantizer
    confirmed: no
  - ops: softmax
    scale: 1/256
    zero: -128
    source: quantizer
    confirmed: no

  - ops: [views, transpose, concat, slice, pad, conv, conv_transpose, linear, matmul, add, mul,
          minimum, maximum, avg_pool, max_pool, reduce_mean, softmax, relu, clip, sigmoid, tanh,
          hard_swish, silu, gelu]
    integer: always
    npu: true
    source: quantizer
    confirmed: no
  - ops: conv_transpose
    needs:
      - groups == 1
      - dilation == 1
      - output_padding == 0
    source: quantizer
    confirmed: no
  - ops: [add, mul]
    needs: full_operands == 2 or product(second_shape) == out_channels or product(input_shape) == out_channels
    source: quantizer
    confirmed: no
  - ops: matmul
    needs:
      - input_rank == 3 and second_rank == 3
      - input_shape[0] == second_shape[0]
    source: quantizer
    confirmed: no
  - ops: max_pool
    needs:
      - dilation == 1
      - not ceil_mode
    source: quantizer
    confirmed: no
  - ops: softmax
    needs: axes == input_rank - 1 or input_rank == 4 and axes == 1
    source: quantizer
    confirmed: no
