version: 1
name: neutron-c
summary: NXP eIQ Neutron-C (i.MX RT700)
extends: [parts/common, parts/tflite-micro]
sources:
  quantizer: ExecuTorch cff6f4dd, backends/nxp/quantizer and aten_passes
  partitioner: ExecuTorch cff6f4dd, backends/nxp/neutron_partitioner.py and backend
widths: [w8a8]
pt2: [planar, bmm, ungrouped]
rules:
  - activations: signed
    source: quantizer
    confirmed: ExecuTorch 1.6.0's partitioner
  - ops: linear
    finest: tensor
    source: quantizer
    confirmed: ExecuTorch 1.6.0's partitioner
  - ops: matmul
    symmetric_operands: [0, 1]
    source: partitioner
    confirmed: no
  - ops: silu
    decompose: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0's partitioner
  - formats: pt2
    ops: [depth_to_space, space_to_depth]
    decompose: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0's partitioner
  - missing_kernels: [gelu, gelu_tanh]
    source: TFLite Micro's reference kernels
    confirmed: no

  # Joint activations.
  - ops: [conv, conv_transpose]
    fuses: [relu, clip, sigmoid, tanh]
    source: quantizer
    confirmed: ExecuTorch 1.6.0's partitioner
  - ops: linear
    when: output_rank <= 2
    fuses: [relu, clip, sigmoid, tanh]
    source: quantizer
    confirmed: ExecuTorch 1.6.0's partitioner
  - ops: clip
    when: not (clip_min == 0 and clip_max in [6, inf])
    fusable: false
    source: quantizer
    confirmed: no
  - ops: concat
    moves_activations: true
    source: quantizer
    confirmed: no

  # Ranges. ExecuTorch also fixes the inputs of mul and shares through exp, abs and neg. The
  # partitioner asks for neither, and both clip, so these have ranges of their own here.
  - ops: [selecting, pad, avg_pool, reduce_mean, reduce_sum, resize, clip]
    share: always
    source: partitioner
    confirmed: ExecuTorch 1.6.0's partitioner
  - ops: relu
    share: never
    source: quantizer
    confirmed: no
  - ops: clip
    when: clip_min == 0 and clip_max in [1, 6, inf] or clip_min == -1 and clip_max == 1
    share: never
    source: quantizer
    confirmed: no
  - ops: [sigmoid, softmax]
    scale: 1/256
    zero: -128
    source: quantizer
    confirmed: ExecuTorch 1.6.0's partitioner
  - ops: tanh
    scale: 1/128
    zero: 0
    source: quantizer
    confirmed: no

  # Placement.
  - ops: [views, transpose, concat, split, slice, pad, conv, conv_transpose, linear, matmul, add,
          sub, mul, minimum, maximum, prelu, avg_pool, max_pool, softmax, resize, reduce_mean,
          reduce_sum, reduce_max, reduce_min, abs, neg, exp, log, rsqrt, relu, clip, leaky_relu,
          hard_swish, sigmoid, tanh]
    integer: always
    npu: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0's partitioner
  - ops: views
    alone: false
    needs: output_rank <= 7
    source: partitioner
    confirmed: no
  - ops: [conv, conv_transpose, linear]
    needs: constant_operand
    source: partitioner
    confirmed: no
  - ops: [conv, conv_transpose]
    needs:
      - kernel <= 4096
      - product(kernel) * roundup(in_channels, 8) <= 65535
    source: partitioner
    confirmed: no
  - ops: conv
    needs:
      - stride <= 4096
      - dilation <= 4096
    source: partitioner
    confirmed: no
  - ops: conv_transpose
    needs:
      - groups == 1
      - dilation == 1
      - stride <= 2
      - stride <= kernel
      - pad_begin < kernel and pad_end < kernel
      - in_channels > 1 or out_channels > 1
    source: partitioner
    confirmed: no
  - ops: matmul
    needs: input_rank == second_rank
    source: partitioner
    confirmed: no
  - formats: tflite # in a .pt2 file, every product is written with three axes
    ops: matmul
    needs: input_rank in [2, 3]
    source: partitioner
    confirmed: no
  - ops: [add, sub, mul, minimum, maximum, prelu]
    needs: full_operands >= 1
    source: partitioner
    confirmed: no
  - ops: [avg_pool, max_pool]
    needs:
      - stride <= 4096
      - dilation == 1
      - not ceil_mode
    source: partitioner
    confirmed: no
  - ops: avg_pool
    needs:
      - kernel <= 4096
      - counts_padding or pad_begin + pad_end == 0
    source: partitioner
    confirmed: no
  - ops: softmax
    needs:
      - along_depth
      - axis_sizes <= 2040
      - product(input_shape) / axis_sizes <= 4096
      - product(input_shape) <= 524288
    source: partitioner
    confirmed: no
  - ops: resize
    needs:
      - input_rank == 4
      - nearest_mode or linear_mode
      - factor in [1, 2, 4, 8]
    source: partitioner
    confirmed: no
  - ops: slice
    needs:
      - slice_step == 1
      - output_shape > 0
    source: partitioner
    confirmed: no
  - ops: pad
    needs: constant_mode or reflect_mode
    source: partitioner
    confirmed: no
  - formats: pt2
    ops: transpose
    when: input_rank > 6
    npu: false
    fails: ExecuTorch's Neutron backend raises on more than 6 axes
    source: ExecuTorch 1.6.0, backends/nxp
    confirmed: ExecuTorch 1.6.0
