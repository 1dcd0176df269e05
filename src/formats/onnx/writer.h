// The state that the parts of the ONNX writer share.
#pragma once

#include "formats/formats.h"
#include "formats/onnx/lowering.h"

// The tensors of the file that stand for one value. With a grid, an activation is
//     raw -> QuantizeLinear -> codes -> DequantizeLinear -> real
// and a constant starts at its codes. Without one, raw and real are the same.
typedef struct {
    const char *own;     // the value's name, if no other tensor has it
    const qy_port *port; // the output whose name goes on `real`, or on `codes`
    const char *stem;    // that the other names derive from
    const char *codes, *scale, *zero;
    const char *real; // NULL until something reads it
} qy_onnx_names;

struct qy_onnx_writer {
    qy_pb pb;
    const qy_graph *graph;
    qy_builder b;        // on a graph of its own
    bool has_free_sizes; // an input has a symbolic size other than its batch
    int64_t opset;
    pb_graph *out;
    qy_onnx_names *names; // by value id
    qy_map nodes;         // the node names that are taken
    const char *stem;     // the name of the node being written
    bool stem_is_free;    // it is that node's own, and not yet in the file
};

qy_status qy_onnx_write_model(const qy_graph *graph, const qy_write_options *options,
                              qy_buffer *out, qy_error *err);

// emit.c
const char *qy_onnx_fresh(qy_onnx_writer *w, const char *stem, const char *suffix);
// Puts a node into the file under the name of its one output.
pb_node *qy_onnx_add_helper(qy_onnx_writer *w, pb_node *node, const char *output);
const char *qy_onnx_add_cast(qy_onnx_writer *w, const char *x, int to, const char *output);
const char *qy_onnx_store(qy_onnx_writer *w, const char *name, pb_tensor *tensor);

// write_qdq.c
const qy_onnx_type *qy_onnx_container(const qy_value *value);      // the type that holds its codes
void qy_onnx_allow_grid(qy_onnx_writer *w, const qy_value *value); // raises the opset for it
// These fill `scale`, `zero` and `codes` of the names, where that is still NULL.
void qy_onnx_quantize(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names,
                      const char *raw);
void qy_onnx_store_steps(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names);
void qy_onnx_store_codes(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names);
// Fills `real`, with this name.
void qy_onnx_dequantize(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names,
                        const char *real);
