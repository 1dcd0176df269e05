version: 1
name: ethos-u85
summary: Arm Ethos-U85, through Vela
extends: parts/ethos-u
sources:
  vela: Vela 5.2.0, SUPPORTED_OPS.md
  partitioner: ExecuTorch 1.6.0, backends/arm/operator_support
rules:
  # What TFLite has no integer kernel for is written as a GATHER from a table, which the U85 runs.
  - ops: [where, celu, mish, softplus, softsign, erf, reciprocal, sign, floor, ceil, round, sin,
          cos, tan, atan, pow, sqrt]
    npu: true
    source: vela
    confirmed: Vela 5.2.0
  - formats: tflite
    ops: [equal, less, less_equal, greater, greater_equal, cast]
    npu: true
    source: vela
    confirmed: Vela 5.2.0
  - ops: resize
    when: linear_mode and any(input_size > 1)
    needs: factor >= 1 and 1024 % factor == 0
    source: vela
    confirmed: Vela 5.2.0

  # Through ExecuTorch.
  - formats: pt2
    ops: [resize, equal, less, less_equal, greater, greater_equal]
    npu: true
    forget_limits: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: [celu, mish, softsign, sqrt]
    npu: false
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: tflite
    ops: gather # fewer constant indices are written as slices
    needs: not constant_operand or product(second_shape) <= 128
    source: vela
    confirmed: Vela 5.2.0
  - formats: tflite
    ops: gather
    when: activation_bits == 16
    fails: TFLite Micro has no 16-bit kernel for it; keep that node at 8 bits with a recipe
    source: vela
    confirmed: TFLite Micro 0.dev20261023182759
