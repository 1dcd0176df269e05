version: 1
name: onnxruntime
summary: ONNX Runtime on a CPU, from QDQ ONNX
device: integer kernels
extends: parts/common
sources:
  ort: onnxruntime 1.24.2, quantization/registry.py, quant_utils.py and qdq_quantizer.py
widths: [w8a8, w4a8, w8a16, w4a16]
onnx: [gemm, mean_as_pool, loose_clips]
rules:
  - when: weight_bits < 8
    weights: full
    source: ort
    confirmed: no
  - ops: [conv, conv_transpose, linear, matmul]
    integer: always
    finest: block
    source: ort
    confirmed: no
  - ops: [add, avg_pool, reduce_mean, sigmoid, softmax]
    integer: preferred
    source: ort
    confirmed: no

  # The runtime drops a ReLU or a clip whose bounds the next grid already keeps.
  - ops: [conv, conv_transpose, linear, matmul, add, sub, mul]
    fuses: [relu, clip]
    source: ort
    confirmed: no

  # Anything else runs in float between its grids.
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
