version: 1
name: xnnpack
summary: XNNPACK on a phone's or a laptop's CPU, through ExecuTorch
device: integer kernels
extends: parts/common
sources:
  quantizer: ExecuTorch cff6f4dd, backends/xnnpack/quantizer
  partitioner: ExecuTorch cff6f4dd, backends/xnnpack/partition/config
  runtime: ExecuTorch 1.6.0, backends/xnnpack/_passes/channels_last_tagged_reshape_pass.py
  embedding: ExecuTorch 1.6.0, exir/passes/_quant_patterns_and_replacements.py
widths: [w8a8, w4a8]
pt2: [float_bias, codes_first]
rules:
  - activations: signed
    integer: never
    note: XNNPACK runs it in float
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: [views, transpose, concat, slice, pad, max_pool, relu, clip]
    integer: optional
    share: always
    npu: true
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: [reduce_mean, elu, sub] # ExecuTorch shares a mean's range, which the kernel does not need
    integer: optional
    npu: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: [conv, conv_transpose, linear, add, mul]
    integer: always
    fuses: relu
    npu: true
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  # With 4-bit weights, only linear layers are quantized, and their inputs by the token at run time.
  - when: weight_bits == 4
    integer: never
    note: beside 4-bit weights, XNNPACK runs it in float
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: linear
    when: weight_bits == 4 and constant_operand and in_channels % 2 == 0 and
          not (input_rank == 4 and follows_window)
    integer: always
    npu: true
    dynamic: true
    weights: full
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: linear
    when: weight_bits == 4 and block_size % 32 == 0 and second_shape[1] % block_size == 0
    finest: block
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: gather # the runtime looks up bytes, and dequantizes each row by its own scale
    scales_rows: true
    source: embedding
    confirmed: ExecuTorch 1.6.0
  - ops: conv_transpose
    when: groups > 1
    finest: tensor
    fuses: []
    source: partitioner
    confirmed: no

  - ops: [conv, conv_transpose, linear]
    needs: constant_operand
    source: partitioner
    confirmed: no
  - ops: conv # the rest becomes a pad, which runs in float
    needs: pad_begin == pad_end
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: elu
    needs: plain_elu
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: max_pool
    needs: stride <= kernel and input_rank == 4
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: [views, transpose]
    needs: input_rank <= 4 and output_rank <= 4
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: pad
    needs:
      - pad_begin >= 0 and pad_end >= 0
      - pad_value == 0 and pad_begin[1] + pad_end[1] == 0
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: reduce_mean
    needs: input_rank in [3, 4] and count(axes) == input_rank - 2 and min(axes) == 2
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: slice
    needs: slice_step == 1
    source: partitioner
    confirmed: no

  # Its pass for channels-last pictures loses track of their layout at these.
  - ops: [mish, softplus, where, split]
    when: input_rank == 4 and follows_window
    fails: ExecuTorch's XNNPACK backend mixes up its picture's axes; lower it without that backend
    source: runtime
    confirmed: ExecuTorch 1.6.0
  - ops: softmax
    when: input_rank == 4 and follows_window and axes == 3
    fails: ExecuTorch's XNNPACK backend takes it along the channels; lower it without that backend
    source: runtime
    confirmed: ExecuTorch 1.6.0
  - ops: reduce_mean
    when: input_rank == 4 and output_rank == 0
    fails: ExecuTorch's XNNPACK backend raises on a picture's mean without axes; keep them
    source: runtime
    confirmed: ExecuTorch 1.6.0
