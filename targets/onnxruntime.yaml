version: 1
name: onnxruntime
summary: ONNX Runtime on a CPU, from QDQ ONNX
device: integer kernels
sources:
  ort: onnxruntime 1.24.2, quantization/registry.py and quant_utils.py
widths: [w8a8, w4a8, w8a16, w4a16]
rules:
  # QDQ puts a grid anywhere. An operator without an integer kernel runs in float between grids, so
  # it gains nothing from one unless a neighbour is an integer.
  - activations: signed
    integer: optional
    npu: false
    note: ONNX Runtime has no integer kernel for it, and runs it in float between grids
    source: ort
    confirmed: no
  - when: weight_bits < 8
    weights: full
    source: ort
    confirmed: no
  - when: activation_bits > 8 or weight_bits > 8
    accumulator_bits: 64
    source: wide grids run in float
    confirmed: no

  - ops: [conv, conv_transpose, linear, matmul]
    integer: always
    finest: block
    source: ort
    confirmed: no
  - ops: [selecting, conv, linear, matmul, add, mul, relu, clip, leaky_relu, sigmoid, softmax,
          avg_pool, reduce_mean, resize, pad, requantize]
    npu: true
    needs: activation_bits == 8
    source: ort
    confirmed: no
  - ops: [conv, linear]
    needs: weight_bits == 8
    source: ort
    confirmed: no

  # The runtime drops a ReLU or a clip whose bounds the next grid already keeps.
  - ops: [conv, conv_transpose, linear, matmul, add, sub, mul]
    fuses: [relu, clip]
    source: ort
    confirmed: no

  # Its concat requantizes each input, so nothing has to share.
  - ops: [selecting, pad, relu, clip]
    share: lossless
    source: ort
    confirmed: no
  - ops: [resize, scatter_nd]
    when: nearest_mode or replaces
    share: lossless
    source: ort
    confirmed: no

  - ops: [pow, sqrt, rsqrt, reciprocal, exp, log, tan, mod, fmod, floor, ceil, round, sign, cumsum,
          reduce_prod, reduce_l2, log_softmax, layer_norm, rms_norm, group_norm, lstm, gru, cast,
          is_nan, range]
    integer: never
    note: it has no integer kernel, and grids around it would only add error
    source: ort
    confirmed: no
  - ops: div
    when: not constant_operand
    integer: never
    note: it has no integer kernel, and grids around it would only add error
    source: ort
    confirmed: no
