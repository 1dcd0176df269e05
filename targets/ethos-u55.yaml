version: 1
name: ethos-u55
summary: Arm Ethos-U55, through Vela
extends: parts/ethos-u
sources:
  vela: Vela 5.2.0, SUPPORTED_OPS.md
  partitioner: ExecuTorch 1.6.0, backends/arm/operator_support
rules:
  - ops: [conv, conv_transpose, linear]
    needs: weight_sum <= 8323072
    source: vela
    confirmed: no
  - ops: conv
    needs:
      - all(stride <= 3) or all(dilation == 1) and not same_padding
      - stride <= 3 or groups == 1 or groups < in_channels
    source: vela
    confirmed: Vela 5.2.0
  - ops: [avg_pool, max_pool]
    needs: all(stride <= 3) or not same_padding
    source: vela
    confirmed: Vela 5.2.0
  - ops: conv_transpose
    needs: all(stride == 1) or all(stride == 2 or stride == 1 and input_size == 1 and kernel == 1)
    source: vela
    confirmed: Vela 5.2.0
  - ops: resize
    when: any(input_size > 1) and any(factor != 1)
    needs:
      - factor in [2, 4, 8] or output_size == 1
      - factor[0] == factor[1] or any(output_size == 1)
      - nearest_mode or not half_pixel or factor == 2
    source: vela
    confirmed: Vela 5.2.0
  - ops: matmul
    needs: activation_bits == 8
    source: vela
    confirmed: Vela 5.2.0
  - ops: arg_max
    needs:
      - along_depth
      - axis_sizes <= 127
    source: vela
    confirmed: Vela 5.2.0
  # Constant indices are written as up to 64 slices.
  - ops: [gather, gather_elements, gather_nd]
    needs: constant_operand and product(second_shape) <= 64
    source: vela
    confirmed: Vela 5.2.0
  - when: activation_bits == 16
    missing_kernels: gather
    source: TFLite Micro's reference kernels
    confirmed: TFLite Micro 0.dev20261023182759
  - ops: [gelu, gelu_tanh]
    needs: activation_bits == 8
    source: vela
    confirmed: Vela 5.2.0
  - ops: elu
    needs: plain_elu and activation_bits == 8
    source: vela
    confirmed: Vela 5.2.0

  # Through ExecuTorch.
  - formats: pt2
    ops: [elu, gelu, gelu_tanh]
    forget_limits: true
    source: partitioner
    confirmed: ExecuTorch 1.6.0
  - formats: pt2
    ops: resize
    needs: nearest_mode
    source: partitioner
    confirmed: ExecuTorch 1.6.0
