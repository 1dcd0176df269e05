version: 1
name: onnxruntime
summary: ONNX Runtime on a CPU, from QDQ ONNX
device: integer kernels
extends: parts/common
sources:
  ort: onnxruntime 1.24.2, quantization/registry.py, quant_utils.py and qdq_quantizer.py
  profile: the kernels that its profiler lists
widths: [w8a8, w7a8, w4a8, w8a16, w4a16] # 7 bits cannot saturate on an x86 without VNNI
onnx: [gemm, mean_as_pool, flat_extremes, unfused_clips, unsigned]
rules:
  - when: weight_bits < 8
    weights: full
    source: ort
    confirmed: the sweep, on ONNX Runtime 1.32
  - ops: [conv, conv_transpose, linear, matmul]
    integer: always
    finest: block
    source: ort
    confirmed: the sweep, on ONNX Runtime 1.32
  - ops: [add, avg_pool, reduce_mean, sigmoid, softmax]
    integer: preferred
    source: ort
    confirmed: the sweep, on ONNX Runtime 1.32

  # The runtime drops a ReLU or a clip whose bounds the next grid already keeps.
  - ops: [conv, conv_transpose, linear, matmul, add, sub, mul]
    fuses: [relu, clip]
    source: ort
    confirmed: the sweep, on ONNX Runtime 1.32

  # Anything else runs in float between its grids.
  - ops: [selecting, conv, linear, matmul, add, mul, relu, clip, leaky_relu, sigmoid, softmax,
          avg_pool, reduce_mean, resize, arg_max, requantize]
    npu: true
    needs: activation_bits == 8
    source: ort
    confirmed: the sweep, on ONNX Runtime 1.32
  - ops: [minimum, maximum, space_to_depth, gather_nd]
    npu: false
    source: profile
    confirmed: the sweep, on ONNX Runtime 1.32
  - ops: [conv, linear]
    needs: weight_bits >= 7
    source: ort
    confirmed: the sweep, on ONNX Runtime 1.32
  - ops: [relu, clip]
    needs: needless_clip
    source: profile
    confirmed: the sweep, on ONNX Runtime 1.32
  - ops: resize
    needs: nearest_mode
    source: profile
    confirmed: the sweep, on ONNX Runtime 1.32
  - ops: reduce_mean
    needs: axes >= 2 and count(axes) == input_rank - 2 # a global average pool
    source: profile
    confirmed: the sweep, on ONNX Runtime 1.32
