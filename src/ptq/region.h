// Regions: sets of tensors whose channels can be scaled without changing the model's function.
//
// Layers, norms and multiplications by a vector write into a region, and layers and such
// multiplications read from it. Between them stand only operators f with f(s * x) = s * f(x) for
// s > 0 that keep channels apart, so never a saturating activation.
#pragma once

#include "ptq/fit.h"

typedef struct {
    qy_value *value;
    int axis; // of its channels
} qy_region_tensor;

typedef struct {
    int64_t channels;
    QY_LIST(qy_region_tensor) tensors;
    QY_LIST(qy_encoding *) writers, readers;
    // Vectors that scale with the tensors (gains and offsets), and those that scale against them.
    QY_LIST(qy_value *) divided, multiplied;
    qy_value *offset; // of the norm that alone writes it, if the readers' biases can undo a shift
} qy_region;

typedef QY_LIST(qy_region) qy_regions;

qy_status qy_find_regions(const qy_plan *plan, qy_arena *arena, qy_regions *out, qy_error *err);

// Divides channel c of the region's tensors by scales[c].
void qy_region_scale(const qy_region *region, const float *scales);
// Subtracts shifts[c] from it, in a region with an `offset`.
void qy_region_shift(const qy_region *region, const float *shifts);
