// In training, a value on a grid of up to 8 bits can also be held as bytes: its codes less the
// lowest one. int8 and depthwise convolutions, sums and max pools read those, and a large value
// waits for the backward pass in a quarter of the memory.
#pragma once

#include "run/lowering.h"

bool qy_may_be_bytes(const qy_lowering *l, const qy_value *value);

// The value must be one that may be bytes.
qy_slot qy_fetch_bytes(qy_lowering *l, const qy_value *value, qy_memory_format layout);

// In the forward pass: makes bytes of a large value that has none yet, for qy_recall to find.
void qy_keep_as_bytes(qy_lowering *l, const qy_value *value, qy_memory_format layout);
// As qy_fetch, for the backward pass: it restores the floats from bytes where that is better than
// keeping them.
qy_slot qy_recall(qy_lowering *l, const qy_value *value, qy_memory_format layout);
// The value divided by its scale, which bf16 holds exactly. It too must be such a value.
qy_slot qy_recall_bf16(qy_lowering *l, const qy_value *value, qy_memory_format layout);
