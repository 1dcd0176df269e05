// Moves a transposed convolution's weight between the files' layout and ours, in either direction.
#pragma once

#include "graph/builder.h"

// How a grid's steps may lie: see qy_grid.
typedef struct {
    int axis;
    int64_t block;
} qy_grid_form;

// Codes keep their steps, on a grid of the first form that can say so. If none can, the result is
// float.
qy_value *qy_swap_weight(qy_builder *b, const qy_value *weight, int64_t groups,
                         const qy_grid_form *forms, int n_forms);
