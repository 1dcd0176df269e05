// Turns a lowered graph, with its channels last, into a qy_tfl_model. Each operator's function
// fills in the operands and options of `op`, and may change its kind. A failure sticks in `b`.
#pragma once

#include "base/map.h"
#include "formats/formats.h"
#include "formats/tflite/lower.h"

struct qy_tfl_writer {
    qy_builder b; // for constants in another form
    qy_arena *scratch;
    qy_tfl_model model;
    qy_map names;
    qy_map constants; // from a hash to the index of a tensor
    int *tensors;     // by value id, plus 1
    bool frozen;
    const qy_write_options *options;

    const qy_node *node;
    qy_tfl_operator op;
};

// Unless it must `keep_ports`, pictures come in and go out with their channels last, and the ports
// of variables become variables.
qy_status qy_tfl_write(const qy_graph *graph, const qy_write_options *options, bool keep_ports,
                       qy_buffer *out, qy_error *err);

// Each appends an operand to `op`.
void qy_tfl_put(qy_tfl_writer *w, const qy_value *value);
void qy_tfl_put_ints(qy_tfl_writer *w, qy_shape shape, const int64_t *items);
void qy_tfl_put_written(qy_tfl_writer *w, int tensor);
void qy_tfl_put_intermediate(qy_tfl_writer *w, qy_tfl_tensor tensor);
void qy_tfl_put_tensor(qy_tfl_writer *w, qy_tfl_tensor tensor);
// Gives `op` a first result that nothing reads, of that shape and otherwise like `value`.
void qy_tfl_put_spare_result(qy_tfl_writer *w, const qy_value *value, qy_shape shape);

// Makes `op` one of another kind, in the version for the node's data.
void qy_tfl_become(qy_tfl_writer *w, const char *kind);
// Whether the target lacks the operator's kernel for data on `grid`.
bool qy_tfl_is_missing(const qy_tfl_writer *w, const qy_op *op, const qy_grid *grid);

// For a node that takes several operators. The first ends `op` with a new tensor of the node's
// shape, and returns it. The third does both, and makes that tensor the next one's first operand.
int qy_tfl_end(qy_tfl_writer *w, qy_dtype dtype, const qy_grid *grid);
void qy_tfl_begin(qy_tfl_writer *w, const char *kind, const qy_grid *grid);
void qy_tfl_pass_on(qy_tfl_writer *w, qy_dtype dtype, const char *next_kind);

// Like qy_tfl_end, with any tensor.
int qy_tfl_end_in(qy_tfl_writer *w, qy_tfl_tensor tensor);

typedef void qy_tfl_writing(qy_tfl_writer *w);

// write_operators.c
qy_tfl_writing qy_tfl_write_plain, qy_tfl_write_conv, qy_tfl_write_deconv, qy_tfl_write_dense,
    qy_tfl_write_pool, qy_tfl_write_resize, qy_tfl_write_block, qy_tfl_write_mul, qy_tfl_write_cast,
    qy_tfl_write_clamp, qy_tfl_write_leaky, qy_tfl_write_elu, qy_tfl_write_gelu,
    qy_tfl_write_softmax, qy_tfl_write_reduce, qy_tfl_write_top_k, qy_tfl_write_reshape,
    qy_tfl_write_transpose, qy_tfl_write_along_axis, qy_tfl_write_slice, qy_tfl_write_pad,
    qy_tfl_write_gather_nd, qy_tfl_write_comparison;
// write_lstm.c
bool qy_tfl_is_plain_lstm(const qy_node *node);
qy_tfl_writing qy_tfl_write_lstm;
// write_tables.c
qy_tfl_writing qy_tfl_write_gather, qy_tfl_write_table;

// Whether the node is the first half of a SQUARED_DIFFERENCE.
bool qy_tfl_is_squared_next(const qy_node *node);
