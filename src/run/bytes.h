// In training, a value on a grid of up to 8 bits can also be held as bytes: its codes less the
// lowest one. int8 and depthwise convolutions, sums and max pools read those, and a large value
// waits for the backward pass in a quarter of the memory. All rely on groups and encodings staying
// switched on.
#pragma once

#include "run/lowering.h"

// The value's group if the value may be held as bytes, or else NULL.
const qy_group *qy_byte_group(const qy_lowering *l, const qy_value *value);

// Has each forward pass check that `*off` is still false.
void qy_assume_on(qy_lowering *l, const bool *off);

// The value must have a byte group.
qy_slot qy_fetch_bytes(qy_lowering *l, const qy_value *value, qy_memory_format layout);

// As qy_fetch, for the backward pass: it restores the floats from bytes where that is better than
// keeping them.
qy_slot qy_recall(qy_lowering *l, const qy_value *value, qy_memory_format layout);
// The value divided by its scale, which bf16 holds exactly. The value must have a byte group.
qy_slot qy_recall_bf16(qy_lowering *l, const qy_value *value, qy_memory_format layout);

qy_rounding qy_rounding_to(qy_qparams step, const qy_format *format);

static inline qy_rounding qy_group_rounding(const qy_group *group) {
    return qy_rounding_to(group->qparams, &group->format);
}
