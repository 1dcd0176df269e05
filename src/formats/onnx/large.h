// Keeps large tensors out of protobuf-c, which copies all that it unpacks and stops at 2 GiB.
#pragma once

#include "formats/formats.h"
#include "formats/onnx/proto.h"

// Each large tensor of the main graph has a `place` in `bytes` instead of its data, until it is
// fetched.
pb_model *qy_onnx_unpack_model(qy_pb *pb, qy_bytes bytes);

// A model that is too large for one file has its large initializers moved to `options->beside`.
qy_status qy_onnx_pack_model(qy_pb *pb, pb_model *model, const qy_write_options *options,
                             qy_buffer *out);
