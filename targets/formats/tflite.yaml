version: 1
summary: what a fully integer .tflite can hold
sources:
  spec: TensorFlow 2307c340, tensorflow/lite/g3doc/performance/quantization_spec.md
widths: [w2..8a8, w2..8a16]
rules:
  - integer: always
    activations: signed
    weights: narrow
    finest: channel
    fusable: false
    scales_rows: false
    source: spec
    confirmed: LiteRT 2.4.1
  - when: activation_bits == 16
    activations: symmetric
    bias_bits: 64
    accumulator_bits: 48
    source: spec
    confirmed: LiteRT 2.4.1

  # These have no integer kernel, or (div) an unsound one, or (prelu) one with an 8-bit slope.
  - ops: [layer_norm, rms_norm, group_norm, reduce_l2, silu, div, pow, lstm, gru]
    decompose: true
    source: spec
    confirmed: LiteRT 2.4.1
  - ops: [log_softmax, prelu]
    when: activation_bits == 16
    decompose: true
    source: spec
    confirmed: LiteRT 2.4.1

  # The target's own list of what fuses is narrowed to these.
  - ops: [relu, clip]
    fusable: true
    source: spec
    confirmed: LiteRT 2.4.1

  - ops: [selecting, pad, avg_pool, resize, scatter_nd, scatter_elements]
    share: always
    source: spec
    confirmed: LiteRT 2.4.1
  - ops: [sigmoid, softmax]
    when: activation_bits == 8
    scale: 1/256
    zero: -128
    source: spec
    confirmed: LiteRT 2.4.1
  - ops: tanh
    when: activation_bits == 8
    scale: 1/128
    zero: 0
    source: spec
    confirmed: LiteRT 2.4.1
  - ops: log_softmax
    when: activation_bits == 8
    scale: 16/256
    zero: 127
    source: spec
    confirmed: LiteRT 2.4.1
  - ops: [sigmoid, softmax, tanh]
    when: activation_bits == 16
    scale: 1/32768
    zero: 0
    source: spec
    confirmed: LiteRT 2.4.1
