// The ONNX format. Start with operators.c, the table; read.c and write.c walk the graph.
#include "formats/onnx/reader.h"
#include "formats/onnx/writer.h"

// There is no magic number, but every known tool starts with field 1, a small IR version.
static bool recognise(qy_bytes bytes) {
    return bytes.size > 2 && bytes.data[0] == 0x08 && bytes.data[1] > 0 && bytes.data[1] < 0x40;
}

const qy_file_format qy_onnx_format = {
    .name = "onnx",
    .extension = ".onnx",
    .recognise = recognise,
    .read = qy_onnx_read_model,
    .write = qy_onnx_write_model,
    .operator_at = qy_onnx_operator_at,
};
