version: 1
name: litert
summary: LiteRT (TensorFlow Lite) and TFLite Micro, fully integer
device: integer kernels
extends: [parts/common, formats/tflite, parts/whole-lstm]
sources:
  spec: TensorFlow 2307c340, tensorflow/lite/g3doc/performance/quantization_spec.md
widths: [w8a8, w4a8, w8a16]
rules:
  - npu: true
    source: spec
    confirmed: LiteRT 2.4.1
  - ops: [conv, conv_transpose, linear, add, sub, mul]
    fuses: [relu, clip]
    source: spec
    confirmed: LiteRT 2.4.1
