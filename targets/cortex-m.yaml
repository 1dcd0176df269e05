version: 1
name: cortex-m
summary: Arm Cortex-M, with the CMSIS-NN kernels
device: CMSIS-NN kernels
extends: [parts/common, parts/tflite-micro, parts/whole-lstm]
sources:
  quantizer: ExecuTorch cff6f4dd, backends/cortex_m/quantizer
widths: [w8a8]
pt2: [marked, unfused, mean_as_pool, channels_last, planar, bmm]
rules:
  # ExecuTorch lets weights reach -128. They stop at -127 here, which TFLite Micro takes too. Its
  # passes would hand integers to an operator that has no kernel for them, so those stay float.
  - activations: signed
    integer: never
    note: it has no CMSIS-NN kernel
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: linear
    finest: tensor
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: [conv, conv_transpose, linear, add]
    fuses: [relu, clip]
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: [selecting, pad, avg_pool, reduce_mean, relu, clip]
    share: always
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: softmax
    scale: 1/256
    zero: -128
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: [selecting, pad, conv, conv_transpose, linear, matmul, add, sub, mul, avg_pool,
          reduce_mean, softmax, relu, clip, sigmoid, tanh, hard_swish, silu, gelu]
    integer: always
    npu: true
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: hard_swish
    when: not follows_window
    integer: never
    note: ExecuTorch would hand its integers to a float kernel
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - formats: tflite
    ops: lstm
    npu: true
    source: TFLite Micro's kernels/cmsis_nn
    confirmed: no
  - missing_kernels: [gelu, gelu_tanh, exp, log]
    source: TFLite Micro's reference kernels
    confirmed: TFLite Micro 0.dev20261023182759

  # The limits of the kernels.
  - ops: conv_transpose
    when: not (groups == 1 and dilation == 1 and output_padding == 0)
    integer: never
    npu: false
    note: it is beyond the limits of its CMSIS-NN kernel
    source: quantizer
    confirmed: no
  - ops: [add, sub, mul]
    when: not (full_operands == 2 or output_rank == 4 and (product(second_shape) == out_channels
      or product(input_shape) == out_channels))
    integer: never
    npu: false
    note: it is beyond the limits of its CMSIS-NN kernel
    source: quantizer
    confirmed: no
  - ops: matmul
    when: not (input_rank == second_rank and (input_rank == 2 or input_shape[0] == second_shape[0]))
    integer: never
    npu: false
    note: it is beyond the limits of its CMSIS-NN kernel
    source: quantizer
    confirmed: no
  - ops: reduce_mean
    when: not (input_rank == 4 and count(axes) == 2 and min(axes) == 2)
    integer: never
    npu: false
    note: it is beyond the limits of its CMSIS-NN kernel
    source: quantizer
    confirmed: no
  - ops: softmax
    when: not (axes == input_rank - 1 and input_rank != 4 or input_rank == 4 and axes == 1)
    integer: never
    npu: false
    note: it is beyond the limits of its CMSIS-NN kernel
    source: quantizer
    confirmed: no
  - ops: max_pool
    needs:
      - dilation == 1
      - not ceil_mode
    source: quantizer
    confirmed: no
