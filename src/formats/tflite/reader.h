// Lowers a qy_tfl_model into a graph. Each operator's function reads its operands, builds, and
// gives its results. A failure sticks in the builder, after which operands and results are NULL.
#pragma once

#include "formats/formats.h"
#include "formats/tflite/model.h"
#include "passes/moves.h"

struct qy_tfl_reader {
    qy_builder b;
    const qy_tfl_model *model;
    qy_arena *scratch;
    qy_value **values;          // by tensor
    const char *suffix;         // for names: the step of each loop that is being unrolled
    size_t file_size, unpacked; // bytes; and elements of constants so far
    int n_read;                 // operators, with each step of a loop counted
    bool resized;               // an input has another shape than the file declares
    bool forgets; // an LSTM takes one step in each call, and so is meant to keep its state
    bool hybrid;  // some float operator has integer weights

    const qy_tfl_operator *op;
    const qy_node *earlier; // the last node that an earlier result stands on
};

qy_status qy_tfl_read(qy_bytes bytes, const qy_read_options *options, qy_graph *graph,
                      qy_error *err);

// Reads a subgraph on the operands given, which it then replaces with its `n_results` results.
// `values` is by the subgraph's tensor, and keeps its constants from one call to the next.
void qy_tfl_call(qy_tfl_reader *r, const qy_tfl_model *subgraph, qy_value **values, int step,
                 qy_value **operands, int n_results);

// The file's tensor for an operand, or NULL if it is absent.
const qy_tfl_tensor *qy_tfl_tensor_in(const qy_tfl_reader *r, int operand);
// Each of these fails if the operand is absent.
qy_value *qy_tfl_operand(qy_tfl_reader *r, int operand);
// The items of an integer operand that must be constant, and hold `count` or, for -1, any number.
const int64_t *qy_tfl_ints(qy_tfl_reader *r, int operand, int count);
// The same as sizes or axes, of which there may be QY_MAX_RANK.
bool qy_tfl_list(qy_tfl_reader *r, int operand, qy_shape *out);
bool qy_tfl_axis(qy_tfl_reader *r, int64_t axis, int rank, int *out);
float qy_tfl_factor(const qy_tfl_reader *r);

// Applies the fused activation, and makes `y` the operator's result, with its name and grid.
void qy_tfl_give(qy_tfl_reader *r, int result, qy_value *y);
// An operand of rank 4 with its channels first; and the way back, for the only result.
qy_value *qy_tfl_picture(qy_tfl_reader *r, int operand);
void qy_tfl_give_picture(qy_tfl_reader *r, qy_value *y);

typedef void qy_tfl_reading(qy_tfl_reader *r);

// read_layers.c
// What the convolution at hand makes of the picture `x`, with its dilation times `spread`.
qy_value *qy_tfl_convolve(qy_tfl_reader *r, qy_value *x, const int64_t *spread);
qy_tfl_reading qy_tfl_read_conv, qy_tfl_read_deconv, qy_tfl_read_biased_deconv, qy_tfl_read_dense,
    qy_tfl_read_matmul, qy_tfl_read_pool, qy_tfl_read_resize, qy_tfl_read_block;

// read_loop.c
qy_tfl_reading qy_tfl_read_while;

// read_lstm.c
qy_tfl_reading qy_tfl_read_lstm;

// read_math.c
qy_tfl_reading qy_tfl_read_plain, qy_tfl_read_floor_div, qy_tfl_read_square, qy_tfl_read_add_n,
    qy_tfl_read_not_equal, qy_tfl_read_select, qy_tfl_read_dequantize, qy_tfl_read_cast,
    qy_tfl_read_clamp, qy_tfl_read_leaky, qy_tfl_read_elu, qy_tfl_read_gelu, qy_tfl_read_softmax,
    qy_tfl_read_l2_norm, qy_tfl_read_reduce, qy_tfl_read_top_k, qy_tfl_read_shape, qy_tfl_read_fill,
    qy_tfl_read_zeros_like;

// read_moves.c
qy_tfl_reading qy_tfl_read_copy, qy_tfl_read_update_slice, qy_tfl_read_reshape, qy_tfl_read_squeeze,
    qy_tfl_read_expand_dims, qy_tfl_read_transpose, qy_tfl_read_concat, qy_tfl_read_pack,
    qy_tfl_read_unpack, qy_tfl_read_split, qy_tfl_read_split_v, qy_tfl_read_slice,
    qy_tfl_read_strided_slice, qy_tfl_read_reverse, qy_tfl_read_pad, qy_tfl_read_mirror_pad,
    qy_tfl_read_gather, qy_tfl_read_embedding, qy_tfl_read_space_to_batch,
    qy_tfl_read_batch_to_space;
