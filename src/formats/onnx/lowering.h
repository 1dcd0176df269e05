// What the rows of the operator table read and write with, and the rows' own functions.
#pragma once

#include "formats/onnx/operators.h"
#include "passes/compose.h"

// For the rows' readers (call.c).

void qy_onnx_read_fields(qy_onnx_call *c, const qy_onnx_field *fields);
// Adds the row's operator, on the first `n_in` inputs.
qy_value *qy_onnx_apply(qy_onnx_call *c, int n_in);

bool qy_onnx_ok(qy_onnx_call *c);
int qy_onnx_choice(qy_onnx_call *c, const char *name, const char *const *choices);
int qy_onnx_axis(qy_onnx_call *c, int64_t axis, int rank); // 0 on failure
// The axes that `list` names, in order. Returns their number, which is 0 for NULL and on failure.
int qy_onnx_axis_list(qy_onnx_call *c, const int64_t *list, size_t count, int rank, int *axes);
int qy_onnx_axis_input(qy_onnx_call *c, int input, int rank, int *axes);
unsigned qy_onnx_axis_mask(qy_onnx_call *c, int input, int rank);
// The one number in an input that must be known before the model runs.
double qy_onnx_known(qy_onnx_call *c, int input, const char *what, double otherwise);
qy_value *qy_onnx_transpose(qy_onnx_call *c, qy_value *x, qy_perm perm); // constants keep grids
// For the last two axes of `x`: each element's column minus its row.
qy_value *qy_onnx_diagonals(qy_onnx_call *c, qy_value *x);

// Formulas, where `c` is the call being read.
#define UNARY(op, x) QY_NODE(c->b, op, x)
#define BINARY(op, x, y) QY_NODE(c->b, op, x, y)
#define WHERE(condition, x, y) QY_NODE(c->b, where, condition, x, y)
#define REAL(x) qy_scalar(c->b, x)

// For the rows' writers (emit.c). Tensors are names; an absent one is "".

qy_pb *qy_onnx_pb(qy_onnx_writer *w);
qy_builder *qy_onnx_builder(qy_onnx_writer *w); // for constants in the file's layouts
void qy_onnx_need_wide_opset(qy_onnx_writer *w);
bool qy_onnx_has_wide_opset(const qy_onnx_writer *w);
// Whether the value could have other sizes, batch apart, than it has now.
bool qy_onnx_may_resize(const qy_onnx_writer *w, const qy_value *value);
bool qy_onnx_is_tied(const qy_onnx_writer *w, const qy_value *weight); // to an embedding table
const char *qy_onnx_tensor(qy_onnx_writer *w, const qy_value *value);
const char *qy_onnx_tensor_as(qy_onnx_writer *w, const qy_value *value, qy_dtype dtype);
const char *qy_onnx_initializer(qy_onnx_writer *w, const char *what, pb_tensor *tensor);
const char *qy_onnx_int_list(qy_onnx_writer *w, const char *what, const int64_t *items, int count);
const char *qy_onnx_scalar(qy_onnx_writer *w, const char *what, qy_dtype dtype, double x);
const char *qy_onnx_axes_list(qy_onnx_writer *w, unsigned axes);

// Puts a node into the file, under the name of the one being written.
pb_node *qy_onnx_add(qy_onnx_writer *w, pb_node *node);
#define QY_ONNX_ADD(w, op_type, ...) qy_onnx_add(w, QY_PB_NODE(qy_onnx_pb(w), op_type, __VA_ARGS__))
const char *qy_onnx_result(qy_onnx_writer *w, pb_node *step); // gives it an output
void qy_onnx_write_fields(qy_onnx_writer *w, pb_node *to, const qy_node *node);
// Adds the row's operator with its fields, on the first `n_in` operands.
pb_node *qy_onnx_add_plain(qy_onnx_writer *w, const qy_node *node, int n_in);

// op_windows.c
qy_onnx_read qy_onnx_read_conv, qy_onnx_read_conv_transpose, qy_onnx_read_pool,
    qy_onnx_read_lp_pool;
qy_onnx_write qy_onnx_write_window;

// op_layers.c
qy_onnx_read qy_onnx_read_gemm, qy_onnx_read_matmul, qy_onnx_read_einsum, qy_onnx_read_recurrent;
qy_onnx_write qy_onnx_write_linear, qy_onnx_write_recurrent;

// op_reductions.c
qy_onnx_read qy_onnx_read_reduce, qy_onnx_read_reduce_l1, qy_onnx_read_sum_square,
    qy_onnx_read_log_sum, qy_onnx_read_log_sum_exp, qy_onnx_read_global_pool,
    qy_onnx_read_global_lp_pool, qy_onnx_read_arg, qy_onnx_read_top_k, qy_onnx_read_hardmax,
    qy_onnx_read_cumsum, qy_onnx_read_batch_norm, qy_onnx_read_layer_norm, qy_onnx_read_group_norm,
    qy_onnx_read_instance_norm, qy_onnx_read_lp_norm, qy_onnx_read_scaler, qy_onnx_read_grid_sample,
    qy_onnx_read_mean_variance_norm, qy_onnx_read_lrn;
qy_onnx_write qy_onnx_write_reduce, qy_onnx_write_arg, qy_onnx_write_top_k, qy_onnx_write_cumsum,
    qy_onnx_write_grid_sample, qy_onnx_write_batch_norm, qy_onnx_write_layer_norm,
    qy_onnx_write_rms_norm, qy_onnx_write_group_norm;

// op_elementwise.c
qy_onnx_read qy_onnx_read_dropout, qy_onnx_read_clip, qy_onnx_read_elu, qy_onnx_read_gelu,
    qy_onnx_read_swish, qy_onnx_read_thresholded_relu, qy_onnx_read_shrink, qy_onnx_read_cast,
    qy_onnx_read_cast_like, qy_onnx_read_mod, qy_onnx_read_variadic, qy_onnx_read_mean,
    qy_onnx_read_hyperbolic, qy_onnx_read_asin, qy_onnx_read_acos, qy_onnx_read_asinh,
    qy_onnx_read_acosh, qy_onnx_read_atanh, qy_onnx_read_log1p, qy_onnx_read_expm1,
    qy_onnx_read_is_inf;
qy_onnx_write qy_onnx_write_clip, qy_onnx_write_elu, qy_onnx_write_gelu_tanh, qy_onnx_write_silu,
    qy_onnx_write_rsqrt, qy_onnx_write_cast, qy_onnx_write_mod, qy_onnx_write_fmod;

// op_shapes.c
qy_onnx_read qy_onnx_read_flatten, qy_onnx_read_squeeze, qy_onnx_read_unsqueeze,
    qy_onnx_read_transpose, qy_onnx_read_split, qy_onnx_read_pad, qy_onnx_read_blocks,
    qy_onnx_read_resize, qy_onnx_read_shape, qy_onnx_read_size, qy_onnx_read_constant_of_shape,
    qy_onnx_read_trilu, qy_onnx_read_eye_like, qy_onnx_read_one_hot;
qy_onnx_write qy_onnx_write_flatten, qy_onnx_write_squeeze, qy_onnx_write_transpose,
    qy_onnx_write_split, qy_onnx_write_pad, qy_onnx_write_depth_to_space,
    qy_onnx_write_space_to_depth, qy_onnx_write_resize;

// op_sequences.c
qy_onnx_read qy_onnx_read_attention, qy_onnx_read_rotary_embedding, qy_onnx_read_stft,
    qy_onnx_read_reverse_sequence;
