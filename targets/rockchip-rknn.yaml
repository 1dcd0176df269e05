version: 1
name: rockchip-rknn
summary: Rockchip NPUs such as the RK3588's, through rknn-toolkit2
extends: parts/common
sources:
  toolkit: rknn-toolkit2 2.5.0, its compiler's table of layers and its simulator
widths: [w8a8]
# Not `gemm`: the toolkit never finishes moving its reshapes.
onnx: [opset_19, instance_norms]
rules:
  - activations: signed
    fixed_shapes: true
    integer: always
    npu: true
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: [conv, conv_transpose, linear, add]
    fuses: [relu, clip]
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: [avg_pool, reduce_mean]
    share: always
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: conv_transpose
    when: groups > 1
    finest: tensor
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: linear
    when: input_rank == 3
    integer: never
    note: the toolkit refuses it quantized, and runs it in 16-bit floats with a transpose on the CPU
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0

  # Placement.
  - ops: [celu, mish, softsign, erf, exp, log, sqrt, rsqrt, reciprocal, sign, floor, ceil, round,
          sin, cos, tan, atan, minimum, greater, less, reduce_min, arg_max, arg_min, log_softmax,
          reduce_prod, space_to_depth, tile, gather_nd]
    npu: false
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: div
    needs: constant_operand
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: elu
    needs: plain_elu
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: avg_pool
    needs:
      - not ceil_mode
      - counts_padding or pad_begin + pad_end == 0
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: resize
    needs: nearest_mode or (not align_corners and factor % 1 == 0)
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: reduce_max
    needs: input_rank < 4 or axes > 1
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: transpose
    needs: input_rank <= 5
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: slice
    needs: slice_step <= 1
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
  - ops: pad
    when: pad_begin[1] + pad_end[1] > 0
    npu: false
    fails: the toolkit raises on padded channels
    source: toolkit
    confirmed: the sweep, on rknn-toolkit2 2.5.0
