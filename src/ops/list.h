// Every operator, with its operands (optional ones end in ?) and its attributes from ops/ops.h.
// Unless a line says otherwise, an operator means what its namesake in the current ONNX opset does.
// Include this with QY_OP(name) defined.

// (x), qy_unary_attrs or none
QY_OP(identity)
QY_OP(requantize) // identity, between two grids or between a grid and float
QY_OP(relu)
QY_OP(clip)       // to [alpha, beta], which may be infinite
QY_OP(leaky_relu) // alpha
QY_OP(elu)        // beta * (x > 0 ? x : alpha * (exp(x) - 1)), so also Selu
QY_OP(celu)       // alpha
QY_OP(sigmoid)
QY_OP(tanh)
QY_OP(hard_sigmoid) // alpha * x + beta, clipped to [0, 1]
QY_OP(hard_swish)
QY_OP(silu)
QY_OP(mish)
QY_OP(gelu)
QY_OP(gelu_tanh)
QY_OP(softplus)
QY_OP(softsign)
QY_OP(erf)
QY_OP(exp)
QY_OP(log)
QY_OP(sqrt)
QY_OP(rsqrt)
QY_OP(reciprocal)
QY_OP(neg)
QY_OP(abs)
QY_OP(sign)
QY_OP(floor)
QY_OP(ceil)
QY_OP(round)
QY_OP(sin)
QY_OP(cos)
QY_OP(tan)
QY_OP(atan)
QY_OP(is_nan)
QY_OP(logical_not)
QY_OP(cast) // qy_cast_attrs

// (a, b), broadcast; both float or both integer, except that pow takes any exponent
QY_OP(add)
QY_OP(sub)
QY_OP(mul)
QY_OP(div)
QY_OP(pow)  // the exponent is state
QY_OP(mod)  // takes the divisor's sign
QY_OP(fmod) // takes the dividend's sign
QY_OP(minimum)
QY_OP(maximum)
QY_OP(prelu) // (x, slope)
QY_OP(equal)
QY_OP(less)
QY_OP(less_equal)
QY_OP(greater)
QY_OP(greater_equal)
QY_OP(logical_and)
QY_OP(logical_or)
QY_OP(logical_xor)
QY_OP(where) // (condition, a, b)

// (x [N, C, ...], weight [C_out, C / groups, kernel...], bias?), qy_window_attrs
QY_OP(conv)
// The weight has conv's layout, not ONNX's: see qy_swap_transposed_weight. Taps are not flipped.
QY_OP(conv_transpose)
QY_OP(linear) // (x [..., K], weight [N, K], bias?)
QY_OP(matmul) // (a, b)

// (x), qy_window_attrs
QY_OP(max_pool)
QY_OP(avg_pool)

// qy_norm_attrs
QY_OP(batch_norm) // (x, gamma, beta, mean, variance), with the running statistics
QY_OP(layer_norm) // (x, gamma?, beta?), over `axis` and all after it
QY_OP(rms_norm)   // (x, gamma?), likewise
QY_OP(group_norm) // (x, gamma? [C], beta? [C]); with a group per channel it is instance norm

// (x), qy_axis_attrs
QY_OP(softmax)
QY_OP(log_softmax)
QY_OP(cumsum)

// (x), qy_reduce_attrs. A global pool is a reduction that keeps its axes.
QY_OP(reduce_mean)
QY_OP(reduce_sum)
QY_OP(reduce_prod)
QY_OP(reduce_max)
QY_OP(reduce_min)
QY_OP(reduce_l2)
QY_OP(arg_max) // over one axis
QY_OP(arg_min)
QY_OP(top_k) // (x), qy_top_k_attrs: the positions alone

QY_OP(reshape)        // (x, shape), qy_reshape_attrs
QY_OP(flatten)        // (x), qy_axis_attrs: to rank 2
QY_OP(squeeze)        // (x), qy_axes_attrs; no axes stands for all of size 1
QY_OP(unsqueeze)      // (x), qy_axes_attrs, counted in the output
QY_OP(transpose)      // (x), qy_perm
QY_OP(concat)         // (x...), qy_axis_attrs
QY_OP(split)          // (x, sizes?), qy_axis_attrs, with any number of outputs
QY_OP(slice)          // (x, starts, ends, axes?, steps?), qy_slice_attrs
QY_OP(pad)            // (x, pads [2 * rank]), qy_pad_attrs
QY_OP(tile)           // (x, repeats)
QY_OP(expand)         // (x, shape)
QY_OP(depth_to_space) // (x), qy_block_attrs
QY_OP(space_to_depth) // likewise
QY_OP(resize)         // (x, roi? [2 * rank], scales? [rank], sizes? [rank]), qy_resize_attrs

QY_OP(gather)           // (x, indices), qy_axis_attrs
QY_OP(gather_elements)  // likewise
QY_OP(gather_nd)        // (x, indices), qy_axis_attrs, whose axis is batch_dims
QY_OP(scatter_elements) // (x, indices, updates), qy_scatter_attrs
QY_OP(scatter_nd)       // likewise

QY_OP(shape) // (x): all its sizes
QY_OP(range) // (start, limit, delta), qy_range_attrs

// qy_recurrent_attrs; sequence first; gates in ONNX's order; all but x and lengths are state
QY_OP(lstm) // (x, w, r, bias?, lengths?, h?, c?, peepholes?) -> (y, h, c)
QY_OP(gru)  // (x, w, r, bias?, lengths?, h?) -> (y, h)

QY_OP(grid_sample)      // (x, grid), qy_grid_sample_attrs
QY_OP(dynamic_quantize) // (x); only in a frozen model
