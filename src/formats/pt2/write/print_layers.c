// Layers, pools, norms, reductions and resampling.
#include <string.h>

#include "formats/pt2/write/writer.h"

static json_t *bias_of(pt2_writer *w, const qy_node *layer) {
    const qy_value *bias = layer->in[2];
    if (bias && bias->codes && w->options->dialect & QY_PT2_FLOAT_BIAS)
        bias = qy_float_copy(w->b, bias);
    return pt2_operand(w, bias);
}

static const char *linear(pt2_writer *w, const qy_node *node, const char *signature) {
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_in(w, 1), bias_of(w, node)));
}

static const char *matmul(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_value *x = node->in[0], *y = node->in[1];
    const bool batched = x->shape.rank == 3 && y->shape.rank == 3 &&
                         x->shape.dim[0] == y->shape.dim[0] &&
                         pt2_varies(w, x, 0) == pt2_varies(w, y, 0);
    if (batched && w->options->dialect & QY_PT2_BMM) signature = "aten.bmm.default(self, mat2)";
    return pt2_plain(w, node, signature);
}

// Fills in the "?" of a signature for one or two spatial axes.
static const char *for_rank(pt2_writer *w, const char *signature, int rank) {
    char *filled = pt2_got(w->b, qy_strdup(w->scratch, signature));
    if (filled) *strchr(filled, '?') = (char)('0' + rank);
    return filled ? filled : signature;
}

static const char *conv(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_window_attrs *a = node->attrs;
    return pt2_result(w, for_rank(w, signature, a->rank),
                      PT2_ARGS(pt2_in(w, 0), pt2_in(w, 1), bias_of(w, node),
                               pt2_ints_arg(a->stride, a->rank),
                               pt2_ints_arg(a->pad_begin, a->rank),
                               pt2_ints_arg(a->dilation, a->rank), pt2_int_arg(a->groups)));
}

static const char *conv_transpose(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_window_attrs *a = node->attrs;
    const qy_value *weight = pt2_swap_weight(w->b, node->in[1], a->groups, PT2_TO_TORCH);
    if (a->rank == 1)
        signature = "aten.conv_transpose1d.default(input, weight, bias, stride, padding, "
                    "output_padding, groups, dilation)";
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), pt2_operand(w, weight), bias_of(w, node),
                               pt2_ints_arg(a->stride, a->rank),
                               pt2_ints_arg(a->pad_begin, a->rank),
                               pt2_ints_arg(a->output_padding, a->rank), pt2_int_arg(a->groups),
                               pt2_ints_arg(a->dilation, a->rank)));
}

static const char *pool(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_window_attrs *a = node->attrs;
    const bool largest = node->op == &qy_op_max_pool;
    return pt2_result(
        w, for_rank(w, signature, a->rank),
        PT2_ARGS(pt2_in(w, 0), pt2_ints_arg(a->kernel, a->rank), pt2_ints_arg(a->stride, a->rank),
                 pt2_ints_arg(a->pad_begin, a->rank),
                 largest ? pt2_ints_arg(a->dilation, a->rank) : pt2_bool_arg(a->ceil_mode),
                 pt2_bool_arg(largest ? a->ceil_mode : a->count_padding)));
}

static const char *batch_norm(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_norm_attrs *a = node->attrs;
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), pt2_in(w, 1), pt2_in(w, 2), pt2_in(w, 3), pt2_in(w, 4),
                               pt2_bool_arg(false), pt2_float_arg(a->momentum),
                               pt2_float_arg(a->epsilon), pt2_bool_arg(false)));
}

static json_t *sizes_from(pt2_writer *w, const qy_value *value, int first) {
    pt2_scalar *sizes[QY_MAX_RANK];
    for (int axis = first; axis < value->shape.rank; axis++)
        sizes[axis] = pt2_size_scalar(w, value, axis);
    return pt2_scalars_arg(w, sizes + first, value->shape.rank - first);
}

static const char *norm(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_norm_attrs *a = node->attrs;
    json_t *args[5] = {pt2_in(w, 0)};
    args[1] = node->op == &qy_op_group_norm ? pt2_int_arg(a->groups)
                                            : sizes_from(w, node->in[0], a->axis);
    for (int i = 1; i < node->n_in; i++) args[1 + i] = pt2_in(w, i);
    args[1 + node->n_in] = pt2_float_arg(a->epsilon);
    return pt2_result(w, signature, args, 2 + node->n_in);
}

static const char *reduce(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_reduce_attrs *a = node->attrs;
    int64_t axes[QY_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < QY_MAX_RANK; axis++)
        if (a->axes >> axis & 1) axes[count++] = axis;
    if (count == 0) return pt2_pass_on(w, node, signature);
    const bool takes_one =
        node->op == &qy_op_reduce_prod || node->op == &qy_op_arg_max || node->op == &qy_op_arg_min;
    json_t *x = pt2_in(w, 0), *keep = pt2_bool_arg(a->keep_dims);
    json_t *dims = takes_one ? pt2_int_arg(axes[0]) : pt2_ints_arg(axes, count);
    if (node->op == &qy_op_reduce_l2)
        return pt2_result(w, signature, PT2_ARGS(x, pt2_int_arg(2), dims, keep));
    return pt2_result(w, signature, PT2_ARGS(x, dims, keep));
}

static const char *top_k(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_top_k_attrs *a = node->attrs;
    pt2_type type = pt2_type_of(w, node->out[0]);
    json_t *x = pt2_in(w, 0);
    const char *name = w->slots[node->out[0]->id].output;
    if (!name) name = pt2_claim(w, "positions");
    json_t *positions = pt2_declare(w, name, &type);
    type.dtype = node->in[0]->dtype;
    json_t *results = json_pack("[oo]", pt2_declare(w, pt2_claim(w, "values"), &type), positions);
    pt2_add_call(w, signature, results,
                 PT2_ARGS(x, pt2_int_arg(a->k), pt2_int_arg(a->axis), pt2_bool_arg(!a->smallest)));
    return name;
}

static const char *with_axis(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_axis_attrs *a = node->attrs;
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_int_arg(a->axis)));
}

static const char *grid_sample(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_grid_sample_attrs *a = node->attrs;
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), pt2_in(w, 1), pt2_int_arg(a->nearest),
                               pt2_int_arg(a->padding), pt2_bool_arg(a->align_corners)));
}

static const char *dynamic_quantize(pt2_writer *w, const qy_node *node, const char *signature) {
    pt2_type codes = pt2_type_of(w, node->in[0]), steps = codes;
    const char *x = pt2_tensor_for(w, node->in[0], NULL);
    const char *scales = pt2_claim(w, "scales"), *zeros = pt2_claim(w, "zero_points");
    memset(&steps.dim[steps.rank - 1], 0, sizeof *steps.dim);
    steps.dim[steps.rank - 1].size = 1;
    steps.dtype = QY_F64;
    json_t *results = json_pack("[o]", pt2_declare(w, scales, &steps));
    steps.dtype = QY_I64;
    pt2_append(w, results, pt2_declare(w, zeros, &steps));
    pt2_add_call(w,
                 "quantized_decomposed.choose_qparams_per_token_asymmetric.default(input, dtype)",
                 results, PT2_ARGS(pt2_tensor_arg(x), pt2_dtype_arg(QY_I8)));
    codes.dtype = QY_I8;
    x = pt2_call(w,
                 "quantized_decomposed.quantize_per_token.default(input, scales, zero_points, "
                 "quant_min, quant_max, dtype)",
                 NULL, &codes,
                 PT2_ARGS(pt2_tensor_arg(x), pt2_tensor_arg(scales), pt2_tensor_arg(zeros),
                          pt2_int_arg(INT8_MIN), pt2_int_arg(INT8_MAX), pt2_dtype_arg(QY_I8)));
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_tensor_arg(x), pt2_tensor_arg(scales), pt2_tensor_arg(zeros),
                               pt2_int_arg(INT8_MIN), pt2_int_arg(INT8_MAX), pt2_dtype_arg(QY_I8),
                               pt2_dtype_arg(QY_F32)));
}

enum { RESIZE_SCALES = 2, RESIZE_SIZES };

static json_t *resize_factors(pt2_writer *w, const qy_node *node) {
    if (!pt2_is_known(w, node->in[RESIZE_SCALES]))
        (void)pt2_refuse(w->b, "its scales are not constant");
    json_t *list = json_array();
    for (int axis = 2; axis < node->in[0]->shape.rank; axis++)
        pt2_append(w, list, json_real(pt2_resize_factor(node, axis)));
    return json_pack("{s:o}", "as_floats", list);
}

// Either the sizes or the factors are None.
static const char *resize(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_resize_attrs *a = node->attrs;
    const qy_value *given = node->in[RESIZE_SIZES];
    signature = pt2_upsampler(node);
    json_t *x = pt2_in(w, 0);
    json_t *sizes = given ? pt2_elements(w, given, 2) : pt2_tensor_arg(NULL);
    json_t *factors = given ? pt2_tensor_arg(NULL) : resize_factors(w, node);
    if (a->mode == QY_RESIZE_NEAREST) return pt2_result(w, signature, PT2_ARGS(x, sizes, factors));
    json_t *corners = pt2_bool_arg(a->coordinates == QY_ALIGN_CORNERS);
    return pt2_result(w, signature, PT2_ARGS(x, sizes, corners, factors));
}

const pt2_printer pt2_layer_printers[] = {
    {&qy_op_conv, conv,
     "aten.conv?d.default(input, weight, bias, stride, padding, dilation, groups)"},
    {&qy_op_conv_transpose, conv_transpose,
     "aten.conv_transpose2d.input(input, weight, bias, stride, padding, output_padding, groups, "
     "dilation)"},
    {&qy_op_linear, linear, "aten.linear.default(input, weight, bias)"},
    {&qy_op_matmul, matmul, "aten.matmul.default(self, other)"},
    {&qy_op_max_pool, pool,
     "aten.max_pool?d.default(self, kernel_size, stride, padding, dilation, ceil_mode)"},
    {&qy_op_avg_pool, pool,
     "aten.avg_pool?d.default(self, kernel_size, stride, padding, ceil_mode, count_include_pad)"},
    {&qy_op_batch_norm, batch_norm,
     "aten.batch_norm.default(input, weight, bias, running_mean, running_var, training, momentum, "
     "eps, cudnn_enabled)"},
    {&qy_op_layer_norm, norm,
     "aten.layer_norm.default(input, normalized_shape, weight, bias, eps)"},
    {&qy_op_rms_norm, norm, "aten.rms_norm.default(input, normalized_shape, weight, eps)"},
    {&qy_op_group_norm, norm, "aten.group_norm.default(input, num_groups, weight, bias, eps)"},
    {&qy_op_softmax, with_axis, "aten.softmax.int(self, dim)"},
    {&qy_op_log_softmax, with_axis, "aten.log_softmax.int(self, dim)"},
    {&qy_op_dynamic_quantize, dynamic_quantize,
     "quantized_decomposed.dequantize_per_token.default(input, scales, zero_points, quant_min, "
     "quant_max, dtype, output_dtype)"},
    {&qy_op_grid_sample, grid_sample,
     "aten.grid_sampler.default(input, grid, interpolation_mode, padding_mode, align_corners)"},
    {&qy_op_cumsum, with_axis, "aten.cumsum.default(self, dim)"},
    {&qy_op_reduce_mean, reduce, "aten.mean.dim(self, dim, keepdim)"},
    {&qy_op_reduce_sum, reduce, "aten.sum.dim_IntList(self, dim, keepdim)"},
    {&qy_op_reduce_prod, reduce, "aten.prod.dim_int(self, dim, keepdim)"},
    {&qy_op_reduce_max, reduce, "aten.amax.default(self, dim, keepdim)"},
    {&qy_op_reduce_min, reduce, "aten.amin.default(self, dim, keepdim)"},
    {&qy_op_reduce_l2, reduce, "aten.linalg_vector_norm.default(self, ord, dim, keepdim)"},
    {&qy_op_arg_max, reduce, "aten.argmax.default(self, dim, keepdim)"},
    {&qy_op_arg_min, reduce, "aten.argmin.default(self, dim, keepdim)"},
    {&qy_op_top_k, top_k, "aten.topk.default(self, k, dim, largest)"},
    {&qy_op_resize, resize},
    {&qy_op_lstm, pt2_print_recurrent,
     "aten.lstm.input(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, "
     "batch_first)"},
    {&qy_op_gru, pt2_print_recurrent,
     "aten.gru.input(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, "
     "batch_first)"},
    {0},
};
