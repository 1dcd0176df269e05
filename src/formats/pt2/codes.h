// Keeps a constant's integer codes and its grid when its elements move.
#pragma once

#include "ops/ops.h"

// Gives `moved`, a constant that only rearranges `from`, that one's grid if it has a single step.
qy_value *pt2_keep_grid(qy_builder *b, qy_value *moved, const qy_value *from);

// A constant that is yet to get a grid.
typedef struct {
    qy_shape shape;
    qy_format format;
    int32_t *codes;
    qy_qparams *steps; // one for each element
} pt2_loose_codes;

// The constant on a grid with this axis and block, or NULL if its steps do not lie that way.
qy_value *pt2_fit_grid(qy_builder *b, qy_arena *scratch, const pt2_loose_codes *loose, int axis,
                       int64_t block);

typedef enum { PT2_TO_OURS, PT2_TO_TORCH } pt2_direction;

// A transposed convolution's weight in the other layout. Scales that run along the input channels
// have no place in ours, so such a weight becomes float.
qy_value *pt2_swap_weight(qy_builder *b, const qy_value *weight, int64_t groups,
                          pt2_direction direction);
