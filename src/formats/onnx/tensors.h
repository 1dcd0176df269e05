// ONNX's element types and stored tensors.
#pragma once

#include "formats/onnx/proto.h"
#include "graph/graph.h"

enum {
    ONNX_FLOAT = 1,
    ONNX_UINT8 = 2,
    ONNX_INT8 = 3,
    ONNX_UINT16 = 4,
    ONNX_INT16 = 5,
    ONNX_INT32 = 6,
    ONNX_INT64 = 7,
    ONNX_BOOL = 9,
    ONNX_FLOAT16 = 10,
    ONNX_DOUBLE = 11,
    ONNX_UINT32 = 12,
    ONNX_UINT64 = 13,
    ONNX_BFLOAT16 = 16,
    ONNX_UINT4 = 21,
    ONNX_INT4 = 22,
    ONNX_UINT2 = 25,
    ONNX_INT2 = 26,
};

typedef struct {
    int code;       // ONNX's number
    qy_dtype dtype; // the byte type, for those that are narrower
    int bits;
    bool is_signed;
} qy_onnx_type;

// Refuses strings, complex numbers and floats of 8 bits or fewer as unsupported.
qy_status qy_onnx_type_of(int64_t code, const qy_onnx_type **out, qy_error *err);
int qy_onnx_code(qy_dtype dtype);

// The files beside a model.
typedef struct {
    const char *model; // its path, or NULL
    qy_bytes bytes;    // its own
    qy_graph *graph;   // that is being read
    qy_map mapped;     // by location
} qy_onnx_folder;

// Makes a tensor whose data lies in another file, or has a place in the model's, hold that data.
qy_status qy_onnx_fetch(qy_pb *pb, qy_onnx_folder *folder, pb_tensor *tensor);

// Checks that the tensor's data fills its shape.
qy_status qy_onnx_describe(const pb_tensor *tensor, const qy_onnx_type **type, qy_shape *shape,
                           qy_error *err);
// Widens a tensor that has been described to floats or int64_t.
void qy_onnx_decode(const pb_tensor *tensor, const qy_onnx_type *type, size_t count, void *out);

// Floats are borrowed. Integers, which take `size` bytes each in `items`, are narrowed to `code`.
pb_tensor *qy_onnx_floats(qy_pb *pb, const qy_shape *shape, const float *items);
pb_tensor *qy_onnx_integers(qy_pb *pb, int code, const qy_shape *shape, const void *items,
                            size_t size);
// The data of a value that has any, without its grid.
pb_tensor *qy_onnx_encode(qy_pb *pb, const qy_value *value);
pb_tensor *qy_onnx_encode_codes(qy_pb *pb, const qy_onnx_type *type, const qy_value *value);
