// Qualcomm's encodings: JSON that gives the grids of a float ONNX model's tensors, by name. Both
// files are made from the QDQ file of the same model, so they have its forms and its names.
#pragma once

#include "formats/onnx/tensors.h"

// A tensor of the float model, with the grid of the DequantizeLinear that stood there.
typedef struct {
    const char *name;
    const qy_onnx_type *type; // of the codes
    qy_grid grid;             // without a format
    bool is_parameter;
    qy_shape shape; // of a parameter
} qy_encoded_tensor;

typedef QY_LIST(qy_encoded_tensor) qy_encoded_tensors;

// Takes every Q and DQ out of a graph that our writer made, and lists what they said.
qy_status qy_strip_qdq(qy_pb *pb, pb_graph *graph, qy_encoded_tensors *out);
