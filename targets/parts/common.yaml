version: 1
summary: what holds for any device until its own file says otherwise
rules:
  # An operator that the device does not list runs in float between grids, so it gains nothing from
  # one unless an integer operator follows.
  - integer: optional
    npu: false
    source: a device runs only what it lists
    confirmed: no
  - when: activation_bits > 8
    accumulator_bits: 48
    source: 16-bit products overflow 32 bits after a few hundred terms
    confirmed: no

  - ops: [selecting, pad, relu, clip]
    share: lossless
    source: elements that only move need no second rounding
    confirmed: no
  - ops: [resize, scatter_nd]
    when: nearest_mode or replaces
    share: lossless
    source: elements that only move need no second rounding
    confirmed: no

  - ops: [pow, sqrt, rsqrt, reciprocal, exp, log, tan, mod, fmod, floor, ceil, round, sign, cumsum,
          reduce_prod, reduce_l2, log_softmax, layer_norm, rms_norm, group_norm, lstm, gru, cast,
          is_nan, range]
    integer: never
    note: the target has no integer kernel for it, and grids around it would only add error
    source: these stretch small errors, or span more than one grid can
    confirmed: no
  - ops: div
    when: not constant_operand
    integer: never
    note: the target has no integer kernel for it, and grids around it would only add error
    source: a divisor may round to zero
    confirmed: no
