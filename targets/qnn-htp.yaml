version: 1
name: qnn-htp
summary: Qualcomm Hexagon HTP, through QNN
extends: parts/common
sources:
  quantizer: ExecuTorch cff6f4dd, backends/qualcomm/quantizer
  builders: ExecuTorch cff6f4dd, backends/qualcomm/builders and partition
  provider: ONNX Runtime's QNN execution provider, onnxruntime-qnn 2.7.0
  emulator: what its HTP emulator compiles and computes
widths: [w8a8, w4a8, w8a16, w4a16, w16a16]
onnx: [gemm, blocked_gemm, flat_extremes, instance_norms, unfolded, float_log, byte_weights]
rules:
  - activations: unsigned
    source: quantizer
    confirmed: the sweep, on the HTP emulator
  - when: weight_bits == 16
    accumulator_bits: 64
    source: Qualcomm publishes no width; only the bias is guarded
    confirmed: the sweep, on the HTP emulator
  - when: weight_bits == 4
    weights: full
    source: AIMET, which uses -8 to 7 for this device
    confirmed: the sweep, on the HTP emulator
  - largest_weight: 32639 # 0x7F7F: it splits a 16-bit weight into two signed bytes
    source: emulator
    confirmed: the sweep, on the HTP emulator
  - ops: matmul
    when: activation_bits == 16
    symmetric_operands: 1
    source: quantizer
    confirmed: the sweep, on the HTP emulator

  # A block's scale is 1 to 16 times its channel's.
  - ops: [conv, linear]
    when: weight_bits == 4 and activation_bits == 16 and second_shape[1] % block_size == 0 and
          kernel == 1
    finest: block
    block_levels: 16
    source: builders, and the emulator for the kernel
    confirmed: the sweep, on the HTP emulator
  - ops: conv_transpose
    when: groups > 1
    finest: tensor
    source: emulator
    confirmed: the sweep, on the HTP emulator

  # Nothing is fused in the file. A ReLU takes its producer's grid, which then starts at 0, and the
  # compiler is free to fuse the two.
  - ops: concat
    share: always
    source: quantizer
    confirmed: the sweep, on the HTP emulator
  - ops: [sigmoid, hard_sigmoid, softmax]
    when: activation_bits == 8
    scale: 1/256
    zero: 0
    source: quantizer
    confirmed: the sweep, on the HTP emulator
  - ops: [sigmoid, hard_sigmoid]
    when: activation_bits == 16
    scale: 1/65536
    zero: 0
    source: quantizer
    confirmed: the sweep, on the HTP emulator
  - ops: tanh
    when: activation_bits == 16
    scale: 1/32768
    zero: 32768
    source: quantizer
    confirmed: the sweep, on the HTP emulator
  - ops: silu
    decompose: true
    source: quantizer
    confirmed: the sweep, on the HTP emulator

  # Placement.
  - fixed_shapes: true
    source: provider
    confirmed: the sweep, on the HTP emulator
  - ops: [selecting, pad, resize, conv, conv_transpose, linear, matmul, add, sub, mul, div, pow,
          prelu, avg_pool, reduce_mean, reduce_sum, arg_max, arg_min, softmax, log_softmax,
          layer_norm, rms_norm, group_norm, relu, clip, leaky_relu, elu, sigmoid, tanh,
          hard_sigmoid, hard_swish, gelu, abs, neg, exp, log, sqrt, rsqrt, sin, cos, equal, less,
          less_equal, greater, greater_equal, scatter_nd, requantize]
    integer: always
    npu: true
    note: Qualcomm publishes no table of limits; its SDK decides, by version and chip
    source: builders
    confirmed: the sweep, on the HTP emulator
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

  # Through ONNX Runtime, which gives the HTP float nodes too, to compute in 16-bit floats.
  - formats: onnx
    ops: [mish, softplus, atan, gelu_tanh]
    npu: true
    source: provider
    confirmed: the sweep, on the HTP emulator
  - formats: onnx
    ops: [requantize, sign, floor, ceil, round, reciprocal, tan, sqrt, log, abs, cast, reduce_l2,
          cumsum, lstm, gru, top_k]
    npu_floats: true
    source: provider
    confirmed: the sweep, on the HTP emulator
  - formats: onnx
    ops: log
    when: activation_bits == 16
    integer: never
    note: the HTP's 16-bit integer logarithm is wrong
    source: emulator
    confirmed: the sweep, on the HTP emulator
  - formats: onnx
    ops: clip
    when: activation_bits == 16
    share: never
    source: emulator
    confirmed: the sweep, on the HTP emulator
  - formats: onnx
    ops: selecting
    needs:
      - input_rank <= 5 and output_rank <= 5
      - output_shape > 0
    source: provider
    confirmed: the sweep, on the HTP emulator

  # Through ExecuTorch, whose builders want a norm's or a PReLU's parameters quantized.
  - formats: pt2
    ops: [layer_norm, rms_norm, leaky_relu, lstm, gru]
    integer: always
    decompose: true
    source: builders
    confirmed: the sweep, on ExecuTorch 1.6.0
  - formats: pt2
    ops: [atan, gelu_tanh]
    npu: true
    source: builders
    confirmed: the sweep, on ExecuTorch 1.6.0
  - formats: pt2
    ops: [requantize, sign, floor, ceil, round, reciprocal, sqrt, cast, reduce_l2, cumsum]
    npu_floats: true
    source: builders
    confirmed: the sweep, on ExecuTorch 1.6.0
  - formats: pt2
    ops: selecting
    needs: input_rank <= 5 and output_rank <= 5
    source: builders
    confirmed: the sweep, on ExecuTorch 1.6.0
  - formats: pt2
    ops: pad
    when: not constant_mode and not reflect_mode
    npu: false
    fails: ExecuTorch's QNN backend raises on padding by the edge
    source: builders
    confirmed: the sweep, on ExecuTorch 1.6.0
