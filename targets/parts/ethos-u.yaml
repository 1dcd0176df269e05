version: 1
summary: what Ethos-U55, U65 and U85 have in common
device: NPU
extends: [litert, parts/tflite-micro]
sources:
  vela: Vela 5.2.0, SUPPORTED_OPS.md
  partitioner: ExecuTorch 1.6.0, backends/arm/operator_support
widths: [w8a8, w4a8, w8a16]
pt2: [marked, unfused, mean_as_sum, planar, bmm]
rules:
  - npu: false
    whole_lstm: false
    source: vela
    confirmed: Vela 5.2.0
  - ops: [views, transpose, concat, split, slice, gather, gather_elements, gather_nd, scatter_nd,
          pad, tile, expand, depth_to_space, space_to_depth, resize, conv, conv_transpose, linear,
          matmul, add, sub, mul, minimum, maximum, prelu, avg_pool, max_pool, reduce_mean,
          reduce_sum, reduce_max, reduce_min, softmax, arg_max, relu, clip, leaky_relu, sigmoid,
          tanh, hard_swish, hard_sigmoid, silu, elu, gelu, gelu_tanh, abs, neg, exp, log, rsqrt,
          requantize]
    npu: true
    source: vela
    confirmed: Vela 5.2.0
  - ops: [conv, conv_transpose]
    needs: constant_operand
    source: vela
    confirmed: no
  - ops: conv_transpose
    needs: output_size == input_size * stride or kernel >= stride and output_padding <= pad_end
    source: vela
    confirmed: Vela 5.2.0
  - ops: linear
    needs: in_channels <= 65536
    source: vela
    confirmed: Vela 5.2.0
  - ops: [avg_pool, max_pool]
    needs:
      - kernel[0] <= 256
      - product(kernel) <= 65536
    source: vela
    confirmed: Vela 5.2.0
  - ops: avg_pool
    needs: kernel <= 8 or counts_padding or all(pad_begin + pad_end == 0)
    source: vela
    confirmed: Vela 5.2.0
  - ops: reduce_mean
    needs:
      - axis_sizes <= 4096
      - product(axis_sizes) <= 65536 or activation_bits == 8 and product(axis_sizes) <= 16777216
      - input_rank < 4 or input_shape[0] == 1
      - input_rank < 4 or not along_depth or input_shape[1] == 1 or any(input_size == 1)
    source: vela
    confirmed: Vela 5.2.0
  - ops: slice
    needs:
      - slice_step >= 1
      - not along_depth
    source: vela
    confirmed: Vela 5.2.0
  - ops: softmax
    needs: product(input_shape) / axis_sizes <= 65536
    source: vela
    confirmed: Vela 5.2.0
  - ops: [depth_to_space, space_to_depth]
    needs: activation_bits == 16 # where it is written as a transpose
    source: vela
    confirmed: Vela 5.2.0

  # Through ExecuTorch, which hands Vela a TOSA graph, and has tables of its own.
  - formats: pt2
    ops: [erf, softplus, reciprocal, floor, ceil, round, sin, cos, tan, atan, pow, cumsum]
    npu: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: [reduce_mean, slice, gelu, gelu_tanh]
    forget_limits: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: [prelu, log_softmax, depth_to_space, space_to_depth]
    decompose: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: conv_transpose
    when: groups > 1
    finest: tensor
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: conv_transpose
    needs: dilation == 1
    source: partitioner
    confirmed: no
  - formats: pt2
    ops: matmul
    needs: input_rank == second_rank
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: [softmax, arg_max]
    npu: false
    note: ExecuTorch leaves it to the CPU; in a .tflite file, Vela takes it
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: sign # its lowering fails on an integer one
    integer: never
    note: ExecuTorch cannot lower it
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: [gather, gather_elements, gather_nd] # only one index, which is a select
    needs: second_rank == 0
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: slice
    needs: slice_step > 0
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: [views, transpose]
    needs: input_rank <= 6 and output_rank <= 6
    source: partitioner
    confirmed: ExecuTorch 1.6.0
