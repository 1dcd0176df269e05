// A TFLite file's first subgraph, and those that it calls, as plain structs.
#pragma once

#include "base/buffer.h"
#include "ops/ops.h"

#define QY_TFL_IDENTIFIER "TFL3"
// The metadata of a graph that was read from TFLite, whose ports need no turning.
#define QY_TFL_SOURCE "tflite.source"

// The options of all operators, by meaning. Floats are held as their bits.
typedef enum {
    QY_TFL_UNUSED,
    QY_TFL_STRIDE_W,
    QY_TFL_STRIDE_H,
    QY_TFL_DILATION_W,
    QY_TFL_DILATION_H,
    QY_TFL_FILTER_W,
    QY_TFL_FILTER_H,
    QY_TFL_MULTIPLIER,
    QY_TFL_AXIS,
    QY_TFL_BATCH_DIMS,
    QY_TFL_COUNT,
    QY_TFL_BLOCK,
    QY_TFL_FACTOR, // a softmax's beta, a leaky ReLU's alpha, or an LSTM's clip
    QY_TFL_BEGIN_MASK,
    QY_TFL_END_MASK,
    QY_TFL_ELLIPSIS_MASK,
    QY_TFL_NEW_AXIS_MASK,
    QY_TFL_SHRINK_MASK,
    QY_TFL_LIST,      // a vector, which goes to `list`
    QY_TFL_TEXT,      // a string, which goes to `text`
    QY_TFL_CONDITION, // subgraphs, which go to `condition` and `body`
    QY_TFL_BODY,
    // Those from here on take one byte.
    QY_TFL_VALID, // padding: 0 for SAME
    QY_TFL_ACTIVATION,
    QY_TFL_SHUFFLED,
    QY_TFL_KEEP_DIMS,
    QY_TFL_POWER_OF_TWO,
    QY_TFL_ALIGN_CORNERS,
    QY_TFL_HALF_PIXEL,
    QY_TFL_APPROXIMATE,
    QY_TFL_ADJOINT_X,
    QY_TFL_ADJOINT_Y,
    QY_TFL_SYMMETRIC,
    QY_TFL_END_IS_OFFSET,
    QY_TFL_OUTPUT_TYPE,
    QY_TFL_CELL_ACTIVATION,
    QY_TFL_TIME_MAJOR,
    QY_TFL_OPTIONS,
} qy_tfl_option;

// The values of QY_TFL_ACTIVATION that clamp, and their bounds.
enum { QY_TFL_NONE, QY_TFL_RELU, QY_TFL_RELU_N1_TO_1, QY_TFL_RELU6, QY_TFL_CLAMPS };

extern const qy_range qy_tfl_clamps[QY_TFL_CLAMPS];

#define QY_TFL_SLOTS 7

// One of the schema's tables of options: its tag in their union, and what each slot holds.
typedef struct {
    int tag;
    qy_tfl_option slots[QY_TFL_SLOTS];
} qy_tfl_options;

typedef struct qy_tfl_model qy_tfl_model;
typedef struct qy_tfl_reader qy_tfl_reader;
typedef struct qy_tfl_writer qy_tfl_writer;

// A row of operators.c: a builtin operator, or a custom one, which is known by its name.
typedef struct {
    int code;
    const char *name;
    const qy_tfl_options *options;
    int versions[3]; // for float, 8-bit and 16-bit data; 0 where there is no kernel
    bool shares;     // the operands' codes are taken to lie on the result's grid
    // Its counterpart, or NULL. A node is written by the first row that has its own.
    const qy_op *op;
    void (*read)(qy_tfl_reader *r);
    void (*write)(qy_tfl_writer *w);
} qy_tfl_kind;

// Each gives NULL if there is no such row.
const qy_tfl_kind *qy_tfl_kind_coded(int code);
const qy_tfl_kind *qy_tfl_kind_named(const char *name);
const qy_tfl_kind *qy_tfl_kind_for(const qy_op *op);
const char *qy_tfl_operator_at(size_t index, const qy_op **op);
// For data on `grid`, which is NULL for float and for plain integers.
int qy_tfl_version(const qy_tfl_kind *kind, const qy_grid *grid);

// What a resize with these options means.
qy_resize_attrs qy_tfl_resize(bool linear, bool align_corners, bool half_pixel);

// Of any builtin operator, implemented or not; NULL for a code that is newer than our schema.
const char *qy_tfl_builtin_name(int code);

// The schema's number for a type.
int qy_tfl_type_code(qy_dtype dtype);
bool qy_tfl_type_of(int code, qy_dtype *out);

typedef struct {
    const char *name;
    qy_dtype dtype;
    bool packed; // 4-bit integers, the first of each two in the low half of a byte
    qy_shape shape;
    unsigned dynamic; // bit i if axis i may take other sizes
    qy_bytes data;    // empty unless it is constant
    const qy_qparams *steps;
    size_t n_steps; // 0 unless it is quantized
    int axis;
    bool is_state;       // an LSTM keeps it from one call to the next
    bool resource;       // the handle of a variable
    int variable;        // on an input or an output, as in qy_port
    const char *trouble; // why it cannot be used, or NULL
} qy_tfl_tensor;

// Of tensors; -1 stands for an absent operand.
typedef QY_LIST(int32_t) qy_tfl_indices;

typedef struct {
    const qy_tfl_kind *kind; // NULL for one that Quantry does not know
    const char *name;        // of its kind
    int version;
    qy_tfl_indices in, out, intermediates;
    int32_t option[QY_TFL_OPTIONS];
    qy_shape list;
    const char *text;
    const qy_tfl_model *condition, *body;
} qy_tfl_operator;

struct qy_tfl_model {
    QY_LIST(qy_tfl_tensor) tensors;
    QY_LIST(qy_tfl_operator) operators;
    qy_tfl_indices inputs, outputs;
    const qy_tfl_model *setup; // for writing: a second subgraph, which CALL_ONCE runs
};

// Checks every offset and index, and each constant's size. The model borrows `bytes`.
qy_status qy_tfl_parse(qy_bytes bytes, qy_arena *arena, qy_tfl_model *out, qy_error *err);
// Refuses constants that have too many elements for a file of that size.
qy_status qy_tfl_check_unpacking(size_t elements, size_t file_size, qy_error *err);
// Into an empty buffer, with a signature that names the inputs and outputs as their tensors.
qy_status qy_tfl_serialize(const qy_tfl_model *model, qy_buffer *out, qy_error *err);

// variables.c. Inside Quantry a variable is an input and an output, which is fed back into it. The
// first function gives a parsed model those ports, and the second takes them from one to write.
qy_status qy_tfl_variables_to_ports(qy_tfl_model *model, qy_arena *arena, qy_error *err);
qy_status qy_tfl_ports_to_variables(qy_tfl_model *model, qy_arena *arena, qy_error *err);
