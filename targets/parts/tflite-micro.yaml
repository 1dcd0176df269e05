version: 1
summary: what TFLite Micro lacks, and no NPU beside it makes up for
sources:
  micro: tflite-micro 0.dev20261023182759, its reference kernels
rules:
  - missing_kernels: sqrt
    source: micro
    confirmed: TFLite Micro 0.dev20261023182759
  - when: activation_bits == 16
    missing_kernels: [gelu, gelu_tanh]
    source: micro
    confirmed: TFLite Micro 0.dev20261023182759
  - formats: tflite
    ops: top_k
    fails: TFLite Micro has no kernel for it; cut the model before it with --outputs
    source: micro
    confirmed: TFLite Micro 0.dev20261023182759
  - formats: tflite
    ops: resize
    when: activation_bits == 16 and linear_mode
    fails: TFLite Micro has no 16-bit kernel for it; keep that node at 8 bits with a recipe
    source: micro
    confirmed: TFLite Micro 0.dev20261023182759
