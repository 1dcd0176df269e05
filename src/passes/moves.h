// Adds nodes that move elements about, in a graph whose shapes are fixed. Each result lies on the
// grid of its operand, if that has one. Like the builder's own calls, these pass a failure along.
#pragma once

#include "passes/compose.h"

// These return `x` itself where they would change nothing.
qy_value *qy_requantized(qy_builder *b, qy_value *x, const qy_grid *grid); // but to that grid
qy_value *qy_reshaped(qy_builder *b, qy_value *x, qy_shape shape);
qy_value *qy_transposed(qy_builder *b, qy_value *x, qy_perm perm);
// Index i along axis a of the result, which has `shape`, is start[a] + i * step[a] of `x`.
qy_value *qy_sliced(qy_builder *b, qy_value *x, const qy_slice_attrs *from, qy_shape shape);
// `count` indices from `start` along one axis.
qy_value *qy_narrowed(qy_builder *b, qy_value *x, int axis, int64_t start, int64_t count);
qy_value *qy_padded(qy_builder *b, qy_value *x, const qy_pad_attrs *by);
qy_value *qy_joined(qy_builder *b, qy_value *const *parts, int count, int axis);
