version: 1
name: ethos-u85
summary: Arm Ethos-U85
extends: parts/ethos-u
sources:
  vela: Vela 4.2.0, SUPPORTED_OPS.md
rules:
  - ops: [selecting, matmul, scatter_nd, log, reduce_sum, equal, less, less_equal, greater,
          greater_equal]
    npu: true
    source: vela
    confirmed: no
  - ops: resize
    needs: nearest_mode or linear_mode
    source: vela
    confirmed: no
