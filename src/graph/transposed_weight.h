// The two layouts of a transposed convolution's weight.
#pragma once

#include "graph/tensor.h"

// Between [A, B / groups, kernel...] and [B, A / groups, kernel...]: from the layout that ONNX and
// PyTorch give a transposed convolution's weight to ours, and back. Elements take `size` bytes.
// Returns the new shape.
qy_shape qy_swap_transposed_weight(const qy_shape *shape, int64_t groups, size_t size,
                                   const void *from, void *to);
