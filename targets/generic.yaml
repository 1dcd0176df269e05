version: 1
name: generic
summary: no device in particular, with any widths from 2 to 16 bits
device: integer kernels
extends: onnxruntime
widths: [w8a8, w2..16a2..16]
rules:
  - npu: true
    forget_limits: true
    source: there is no device to set a limit
    confirmed: no
  - ops: [conv, conv_transpose, linear, matmul]
    fuses: [relu, clip, sigmoid, tanh]
    source: an accumulator can index a table
    confirmed: no
  - when: weight_bits > 8
    accumulator_bits: 64
    source: there is no device to set a limit
    confirmed: no
