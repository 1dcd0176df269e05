// The state that the parts of the ONNX reader share.
#pragma once

#include "formats/formats.h"
#include "formats/onnx/lowering.h"

// What a tensor's name stands for.
typedef struct {
    const char *name;
    int type;          // as the file has it
    pb_tensor *stored; // of an initializer or a Constant, which is decoded when first read
    qy_value *value;
    // The tensor is integers, and `value` the real numbers that they stand for. That has a grid,
    // except for an input that nothing has dequantized yet.
    bool is_codes;
    bool is_input;
    bool is_carried;  // the tail computes it
    bool is_supplied; // the tail reads it, and has been given it
    bool is_output;   // a port shows it
} qy_onnx_slot;

typedef struct {
    qy_pb pb; // in a scratch arena. Failures go to `b`, or to here and then on to `b`
    qy_builder b;
    const qy_read_options *options;
    const pb_model *model;
    int64_t opset;
    qy_onnx_folder folder;
    qy_map slots, needed, functions, domains, scopes;
    int n_nodes; // that were looked at, with those of inlined functions

    pb_graph *tail;
    qy_map declared;       // the results of unknown operators whose shapes the file gives
    const char *first_gap; // why the first carried node could not be read
    QY_LIST(qy_onnx_slot *) crossing; // what the tail reads from the graph
} qy_onnx_reader;

qy_status qy_onnx_read_model(qy_bytes bytes, const qy_read_options *options, qy_graph *graph,
                             qy_error *err);

// read_slots.c
qy_status qy_onnx_define(qy_onnx_reader *r, const char *name, qy_onnx_slot slot);
qy_status qy_onnx_find(qy_onnx_reader *r, const char *name, qy_onnx_slot **out);
// The tensor's own elements: for codes, the integers.
qy_status qy_onnx_value(qy_onnx_reader *r, qy_onnx_slot *slot, qy_value **out);
qy_status qy_onnx_define_initializers(qy_onnx_reader *r, const pb_graph *graph);
qy_status qy_onnx_read_constant(qy_onnx_reader *r, const pb_node *node);

// read_row.c
const qy_onnx_op *qy_onnx_row_for(qy_onnx_reader *r, const pb_node *node); // or NULL
qy_status qy_onnx_read_by_table(qy_onnx_reader *r, const pb_node *node);

// read.c
const pb_function *qy_onnx_function(qy_onnx_reader *r, const pb_node *node); // NULL if not a call
bool qy_onnx_is_unknown(qy_onnx_reader *r, const pb_node *node); // Quantry reads no form of it

// read_ports.c
qy_status qy_onnx_add_inputs(qy_onnx_reader *r);
qy_status qy_onnx_add_output(qy_onnx_reader *r, const pb_info *info, bool joins_tail);

// read_qdq.c
qy_status qy_onnx_read_quantize(qy_onnx_reader *r, const pb_node *node);
qy_status qy_onnx_read_dequantize(qy_onnx_reader *r, const pb_node *node);
qy_value *qy_onnx_codes(qy_builder *b, qy_value *real, qy_dtype dtype);
// Once all is read, makes a frozen model of a graph that has grids.
qy_status qy_onnx_gather_clusters(qy_graph *graph, qy_error *err);

// read_scopes.c
qy_status qy_onnx_scope(qy_onnx_reader *r, const pb_node *node, const qy_scope **out);

// read_tail.c
// Carries a node that reads from the tail, or one that `err` says why we cannot read.
qy_status qy_onnx_carry(qy_onnx_reader *r, const pb_node *node, bool is_gap);
qy_status qy_onnx_keep_tail(qy_onnx_reader *r);
