version: 1
name: rockchip-rknn
summary: Rockchip NPUs such as the RK3588's, through rknn-toolkit2
extends: parts/common
sources:
  toolkit: rknn-toolkit2 2.5.0, its compiler's table of layers and its simulator
widths: [w8a8]
# Not `gemm`: the toolkit never finishes moving its reshapes past those of a 1-D convolution.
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
