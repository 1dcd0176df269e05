// The table of ONNX operators, which drives reading and writing, and what its rows work with.
#pragma once

#include "formats/onnx/tensors.h"
#include "ops/ops.h"

typedef struct qy_onnx_op qy_onnx_op;
typedef struct qy_onnx_writer qy_onnx_writer;

// An ONNX attribute that is a member of our operator's attributes.
typedef struct {
    const char *name; // NULL ends a list
    enum { ONNX_REAL, ONNX_COUNT, ONNX_FLAG, ONNX_AXIS, ONNX_CHOICE } kind;
    size_t offset;              // of a float, an int64_t, a bool, an int or an enum, by kind
    float otherwise;            // NAN if the attribute is required
    const char *const *choices; // in the enum's order, ending in NULL
} qy_onnx_field;

// One node being read, in its form at QY_ONNX_OPSET or later. Failures go to the builder.
typedef struct {
    qy_builder *b;
    qy_pb *pb;
    const qy_onnx_op *row;
    const pb_node *node;
    qy_value **in, **out; // both have at least QY_MAX_ROLES entries, NULL where absent
    int n_in, n_out;
    union {
        qy_unary_attrs unary;
        qy_axis_attrs axis;
        qy_reduce_attrs reduce;
        qy_window_attrs window;
        qy_norm_attrs norm;
        qy_reshape_attrs reshape;
        qy_pad_attrs pad;
        qy_block_attrs block;
        qy_resize_attrs resize;
        qy_grid_sample_attrs grid_sample;
        qy_scatter_attrs scatter;
        qy_recurrent_attrs recurrent;
    } attrs; // zeros, with the row's fields filled in
} qy_onnx_call;

// Returns the node's first result, and puts any others in `out`.
typedef qy_value *qy_onnx_read(qy_onnx_call *c);
// Returns the last node that it added, without outputs. NULL only after a failure.
typedef pb_node *qy_onnx_write(qy_onnx_writer *w, const qy_node *node);

// Without functions, the two operators have the same operands, and `fields` are all the attributes.
struct qy_onnx_op {
    const char *name; // the first row with a name reads it
    int required;     // inputs
    const qy_op *op;  // the first row with an operator writes it
    const qy_onnx_field *fields;
    qy_onnx_read *read;
    qy_onnx_write *write;
};

const char *qy_onnx_operator_at(size_t index, const qy_op **op); // see qy_file_format

const qy_onnx_op *qy_onnx_op_named(const char *name); // NULL if we do not read it
const qy_onnx_op *qy_onnx_op_for(const qy_op *op);
// Whether the ONNX specification has an operator of this name that we do not read.
bool qy_onnx_is_unread(const char *name);
