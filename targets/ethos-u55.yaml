version: 1
name: ethos-u55
summary: Arm Ethos-U55
extends: parts/ethos-u
sources:
  vela: Vela 4.2.0, SUPPORTED_OPS.md
rules:
  - ops: resize
    needs:
      - nearest_mode or linear_mode
      - factor in [1, 2, 4, 8] or input_size == 1
      - nearest_mode or not half_pixel or factor == 2
    source: vela
    confirmed: no
  - ops: softmax
    needs: product(input_shape) / axis_sizes <= 65535
    source: vela
    confirmed: no
  - ops: arg_max
    needs: axis_sizes <= 127
    source: vela
    confirmed: no
  - ops: pad
    needs: constant_mode
    source: vela
    confirmed: no
