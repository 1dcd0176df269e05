// Short ways to add the nodes that ATen operators are composed of. Like the builder's own calls,
// these yield NULL after a failure, and take it. A size or an index is an int64 tensor of rank 0.
#pragma once

#include "ops/ops.h"

qy_value *pt2_whole(qy_builder *b, int64_t number);
qy_value *pt2_size(qy_builder *b, qy_value *x, int axis);
qy_value *pt2_list(qy_builder *b, qy_value *const *sizes, int count); // rank 1
qy_value *pt2_count_to(qy_builder *b, qy_value *size);                // 0, 1, ... size - 1
bool pt2_is_number(const qy_value *x, int64_t number); // an integer constant with that one element

qy_value *pt2_cast(qy_builder *b, qy_value *x, qy_dtype dtype); // x, if it has that type
qy_value *pt2_clip(qy_builder *b, qy_value *x, float lo, float hi);
qy_value *pt2_scale(qy_builder *b, qy_value *x, float factor); // x, if the factor is 1
qy_value *pt2_reduce(qy_builder *b, const qy_op *op, qy_value *x, unsigned axes, bool keep_dims);

qy_value *pt2_reshape(qy_builder *b, qy_value *x, qy_value *sizes);
qy_value *pt2_squeeze(qy_builder *b, qy_value *x, unsigned axes);
qy_value *pt2_unsqueeze(qy_builder *b, qy_value *x, unsigned axes);
// A vector, shaped to broadcast along `axis` of a tensor of that rank.
qy_value *pt2_along(qy_builder *b, qy_value *vector, int axis, int rank);
qy_perm pt2_exchange(int rank, int first, int second);
qy_value *pt2_swap(qy_builder *b, qy_value *x, int first, int second);

qy_value *pt2_slice(qy_builder *b, qy_value *x, int axis, qy_value *start, qy_value *end);
qy_value *pt2_reverse(qy_builder *b, qy_value *x, int axis);
qy_value *pt2_gather(qy_builder *b, qy_value *x, int axis, qy_value *indices);
// Each output along `axis` is a weighted sum of inputs. Both tables are [outputs, taps].
qy_value *pt2_filter(qy_builder *b, qy_value *x, int axis, qy_value *taps, qy_value *weights);
qy_value *pt2_concat(qy_builder *b, qy_value *const *parts, int count, int axis);
// Cuts axis 0 into `count` equal blocks. Block i of the result is block order[i].
qy_value *pt2_reorder_blocks(qy_builder *b, qy_value *x, const int *order, int count);
