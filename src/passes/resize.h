// Keeps a resize's choice of pixels between formats.
//
// Our resize is ONNX's, which divides each position by a scale. ATen and TFLite multiply it by the
// inverse ratio, and where a position falls on the border of two pixels, the two round apart. Such
// a resize is read and written as gathers, which name each pixel.
#pragma once

#include "passes/compose.h"

// Output i along an axis is input floor((i + offset) * ratio), in single precision.
typedef struct {
    float ratio[QY_MAX_RANK];
    float offset;
    bool rounds; // to the nearest, and not down
} qy_nearest_rule;

// The rule of ATen and TFLite for these coordinates, with the ratios of the resize's sizes.
qy_nearest_rule qy_nearest_rule_for(const qy_node *resize, qy_resize_coordinates coordinates);

// Whether a nearest resize picks the pixels that the rule does, at its present sizes.
bool qy_resize_follows(const qy_node *resize, const qy_nearest_rule *rule);

// The resize's result at its present sizes, axis by axis: by `rule`, or by its own attributes if
// that is NULL. A nearest resize stays on its input's grid; others have weights, and no grids.
qy_value *qy_resize_by_gathers(qy_builder *b, const qy_node *resize, const qy_nearest_rule *rule);
