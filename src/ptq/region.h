// Regions: sets of tensors whose channels can be scaled without changing the model's function.
//
// Layers write into a region and layers read from it. Between them stand only operators f with
// f(s * x) = s * f(x) for s > 0 that keep channels apart, so never a saturating activation.
#pragma once

#include "ptq/fit.h"

typedef struct {
    int64_t channels;
    bool sound; // false if anything else touches it
    QY_LIST(qy_value *) values;
    QY_LIST(qy_encoding *) writers, readers;
} qy_region;

// Grows the region around the result of a layer (its BatchNorm's, if it has one). `taken`, by value
// id, marks the tensors of the regions found so far.
qy_status qy_region_find(const qy_plan *plan, const qy_encoding *writer, bool *taken,
                         qy_arena *arena, qy_region *out, qy_error *err);

// Divides channel c of the region's tensors by scales[c].
void qy_region_scale(const qy_region *region, const float *scales);
