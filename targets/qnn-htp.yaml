version: 1
name: qnn-htp
summary: Qualcomm Hexagon HTP, through QNN
extends: parts/common
sources:
  quantizer: ExecuTorch cff6f4dd, backends/qualcomm/quantizer
  builders: ExecuTorch cff6f4dd, backends/qualcomm/builders and partition
  provider: ONNX Runtime's QNN execution provider, onnxruntime-qnn 2.7.0
widths: [w8a8, w4a8, w8a16, w4a16, w16a16]
onnx: [gemm, blocked_gemm]
rules:
  - activations: unsigned
    source: quantizer
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0
  - when: weight_bits == 16
    accumulator_bits: 64
    source: Qualcomm publishes no width; only the bias is guarded
    confirmed: no
  - ops: matmul
    when: activation_bits == 16
    symmetric_operands: 1
    source: quantizer
    confirmed: no

  # A block's scale is 1 to 16 times its channel's.
  - ops: [conv, linear]
    when: weight_bits == 4 and activation_bits == 16 and second_shape[1] % block_size == 0
    finest: block
    block_levels: 16
    source: builders
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0

  # Nothing is fused in the file. A ReLU takes its producer's grid, which then starts at 0, and the
  # compiler is free to fuse the two.
  - ops: concat
    share: always
    source: quantizer
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0
  - ops: [sigmoid, hard_sigmoid]
    when: activation_bits == 8
    scale: 1/256
    zero: 0
    source: quantizer
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0
  - ops: [sigmoid, hard_sigmoid]
    when: activation_bits == 16
    scale: 1/65536
    zero: 0
    source: quantizer
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0
  - ops: tanh
    when: activation_bits == 16
    scale: 1/32768
    zero: 32768
    source: quantizer
    confirmed: no
  - ops: silu
    decompose: true
    source: quantizer
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0

  # Placement.
  - fixed_shapes: true
    source: provider
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0
  - ops: [selecting, pad, resize, conv, conv_transpose, linear, matmul, add, sub, mul, div, pow,
          prelu, avg_pool, reduce_mean, reduce_sum, arg_max, arg_min, softmax, log_softmax,
          layer_norm, rms_norm, group_norm, relu, clip, leaky_relu, elu, sigmoid, tanh,
          hard_sigmoid, hard_swish, gelu, abs, neg, exp, log, sqrt, rsqrt, sin, cos, equal, less,
          less_equal, greater, greater_equal, scatter_nd, requantize]
    integer: always
    npu: true
    note: Qualcomm publishes no table of limits; its SDK decides, by version and chip
    source: builders
    confirmed: QNN's HTP compiler, from onnxruntime-qnn 2.7.0
  - ops: [arg_max, arg_min]
    needs: input_rank <= 4
    source: builders
    confirmed: no
  - ops: pad
    needs:
      - input_rank <= 5
      - input_rank <= 4 or not reflect_mode
    source: builders
    confirmed: no
  - ops: [conv, conv_transpose, linear]
    when: weight_bits == 16
    note: 16-bit weights need HTP V73 or later; Qualcomm publishes no other limit
    source: builders
    confirmed: no
