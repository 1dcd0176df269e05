version: 1
name: xnnpack
summary: XNNPACK on a phone's or a laptop's CPU, through ExecuTorch
device: integer kernels
extends: parts/common
sources:
  quantizer: ExecuTorch cff6f4dd, backends/xnnpack/quantizer
  partitioner: ExecuTorch cff6f4dd, backends/xnnpack/partition/config
  embedding: ExecuTorch 1.6.0, exir/passes/_quant_patterns_and_replacements.py
widths: [w8a8]
pt2: [float_bias]
rules:
  - activations: signed
    integer: never
    note: XNNPACK runs it in float
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: [views, transpose, concat, slice, pad, max_pool, avg_pool, relu, clip]
    integer: optional
    share: always
    npu: true
    source: quantizer
    confirmed: ExecuTorch 1.6.0
  - ops: reduce_mean # ExecuTorch shares its range too, which the kernel does not need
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
  - ops: gather # the runtime has a kernel for a table of bytes with a scale for each row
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
  - ops: max_pool
    needs: stride <= kernel
    source: partitioner
    confirmed: no
  - ops: avg_pool
    needs:
      - not ceil_mode
      - not counts_padding or pad_begin + pad_end == 0
    source: partitioner
    confirmed: no
  - ops: reduce_mean
    needs: input_rank in [3, 4] and count(axes) == input_rank - 2 and min(axes) == 2
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - ops: slice
    needs: slice_step == 1
    source: partitioner
    confirmed: no
  - ops: pad
    needs: pad_begin >= 0 and pad_end >= 0
    source: partitioner
    confirmed: no
