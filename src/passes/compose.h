// The small pieces of graph that readers, writers and rewrites are composed of. They hold at every
// binding and know nothing of grids; passes/moves.h has those for fixed shapes, which keep grids.
//
// Like the builder's own calls, these yield NULL after a failure, and accept it. Where a step would
// change nothing, they return `x` itself. A size or an index is an int64 tensor of rank 0, and
// `axes` has a bit for each axis.
#pragma once

#include "ops/ops.h"

// An operator that needs no attributes: QY_NODE(b, add, x, y).
#define QY_NODE(b, op, ...) QY_APPLY(b, &qy_op_##op, NULL, __VA_ARGS__)

// Constants.
qy_value *qy_int_scalar(qy_builder *b, int64_t number);
qy_value *qy_typed_scalar(qy_builder *b, qy_dtype dtype, double x);
qy_value *qy_filled(qy_builder *b, qy_shape shape, float number);
double qy_first_number(const qy_value *x);         // of a value that has data
bool qy_is_int(const qy_value *x, int64_t number); // an integer constant with that one element

// Sizes and indices.
qy_value *qy_axis_size(qy_builder *b, qy_value *x, int axis);
qy_value *qy_size_list(qy_builder *b, qy_value *const *sizes, int count); // rank 1
qy_value *qy_iota(qy_builder *b, qy_value *size);                         // 0, 1, ... size - 1
// Each element of a matrix's column minus its row.
qy_value *qy_diagonals(qy_builder *b, qy_value *rows, qy_value *columns);
// [positions, kernel]: the indices under a window that slides along an axis of `size`.
qy_value *qy_window_indices(qy_builder *b, qy_value *size, int64_t kernel, qy_value *stride,
                            int64_t dilation);

// Arithmetic.
qy_value *qy_cast(qy_builder *b, qy_value *x, qy_dtype dtype);
qy_value *qy_clamp(qy_builder *b, qy_value *x, float lo, float hi);
qy_value *qy_times(qy_builder *b, qy_value *x, float factor);
qy_value *qy_floor_div(qy_builder *b, qy_value *x, qy_value *y);
qy_value *qy_reduce(qy_builder *b, const qy_op *op, qy_value *x, unsigned axes, bool keep_dims);
qy_value *qy_p_norm(qy_builder *b, qy_value *x, float p, unsigned axes, bool keep_dims);
// x / max(its p-norm along `axis`, epsilon)
qy_value *qy_normalize(qy_builder *b, qy_value *x, float p, int axis, float epsilon);

// Shapes.
qy_value *qy_reshape(qy_builder *b, qy_value *x, qy_value *sizes);
qy_value *qy_expand_like(qy_builder *b, qy_value *x, qy_value *like);
qy_value *qy_squeeze(qy_builder *b, qy_value *x, unsigned axes);
qy_value *qy_unsqueeze(qy_builder *b, qy_value *x, unsigned axes);
// A vector, shaped to broadcast along `axis` of a tensor of that rank.
qy_value *qy_along(qy_builder *b, qy_value *vector, int axis, int rank);
qy_perm qy_perm_swapping(int rank, int first, int second);
qy_value *qy_transpose(qy_builder *b, qy_value *x, qy_perm perm);
qy_value *qy_swap_axes(qy_builder *b, qy_value *x, int first, int second);

// Picking elements.
qy_value *qy_slice(qy_builder *b, qy_value *x, int axis, int64_t start, int64_t end, int64_t step);
qy_value *qy_slice_between(qy_builder *b, qy_value *x, int axis, qy_value *start, qy_value *end);
qy_value *qy_reverse(qy_builder *b, qy_value *x, int axis);
qy_value *qy_concat(qy_builder *b, qy_value *const *parts, int count, int axis);
qy_value *qy_gather(qy_builder *b, qy_value *x, int axis, qy_value *indices);
qy_value *qy_gather_elements(qy_builder *b, qy_value *x, int axis, qy_value *indices);
// Each output along `axis` is a weighted sum of inputs. Both tables are [outputs, taps].
qy_value *qy_weighted_gather(qy_builder *b, qy_value *x, int axis, qy_value *taps,
                             qy_value *weights);
// Cuts axis 0 into `count` equal blocks. Block i of the result is block order[i].
qy_value *qy_reorder_blocks(qy_builder *b, qy_value *x, const int *order, int count);
// Repeats each index along `axis`, so that the result has `size` of them.
qy_value *qy_repeat_each(qy_builder *b, qy_value *x, int axis, qy_value *size, int64_t times);

// softmax(query * key' * scale + masks) * value, on [..., heads, length, features].
typedef struct {
    qy_value *query, *key, *value;
    qy_value *mask;           // optional: added to the scores or, if boolean, true where they count
    qy_value *queries, *keys; // for causal attention, the two lengths; otherwise NULL
    float scale;
    float softcap;      // if > 0, the scores become softcap * tanh(scores / softcap)
    bool scales_scores; // apply `scale` after the product, and not to the query before it
    bool grouped;       // keys and values may have fewer heads than the query
} qy_attention;

qy_value *qy_attend(qy_builder *b, const qy_attention *attention); // attention.c

// Where a product has several summed, row or column labels, the flattened form reshapes them into
// one matrix product, and the broadcasting form treats all but one of each as batch axes. A reader
// must keep to its form: it decides which constants are weights, and so what old checkpoints hold.
typedef enum { QY_EINSUM_FLATTENED, QY_EINSUM_BROADCASTING } qy_einsum_form;

qy_value *qy_einsum(qy_builder *b, const char *equation, qy_value *const *in, int count,
                    qy_einsum_form form); // einsum.c
