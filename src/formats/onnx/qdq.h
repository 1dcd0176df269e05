// What the reader and the writer agree on about quantized and carried parts of a file.
#pragma once

#include "formats/onnx/tensors.h"

// Metadata, each a packed Model. One has the metadata; the other the carried nodes, the constants
// that they read, their opsets, and all the model's outputs.
#define QY_ONNX_METADATA "onnx.metadata"
#define QY_ONNX_TAIL "onnx.tail"

// A Q or DQ node's metadata has this key where its format is not the implied one. The value is
// "BITS LO HI SYMMETRIC". Before such a Q stands a Clip to the ends of its grid, if its type has
// more.
#define QY_ONNX_FORMAT_KEY "quantry.format.1"

// The format that a type and the steps suggest, with a constant that has codes (or NULL).
qy_format qy_onnx_implied_format(const qy_onnx_type *type, const qy_grid *grid,
                                 const qy_value *coded);

// Whether the value's elements are picked from tensors on `grid`, so that it needs no Clip.
bool qy_onnx_stays_on_grid(const qy_value *value, const qy_grid *grid);

// The real numbers at the two ends of an activation's grid.
float qy_onnx_grid_end(const qy_grid *grid, int32_t code);
