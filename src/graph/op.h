// What an operator tells the rest of Quantry about itself. Passes, the planner and the executor ask
// the descriptor rather than switch on the operator.
#pragma once

#include "graph/grid.h"

typedef struct qy_node qy_node;

// Only the first three are ever quantized, and only where the operand is float.
typedef enum {
    QY_ACTIVATION,
    QY_WEIGHT,     // [output channels, ...]; an activation in effect if it is not constant
    QY_BIAS,       // [output channels]
    QY_STATE,      // float parameters and statistics that have no integer form
    QY_INDEX,      // positions and conditions, which may vary from sample to sample
    QY_EXTENT,     // sizes, axes and scales: `infer` reads their data, and `eval` never does
    QY_SHAPE_ONLY, // nothing reads the elements
} qy_role;

enum {
    // Each output element depends on the elements at its own position, after broadcasting, so the
    // operator runs in any layout and on any number of samples at once.
    QY_ELEMENTWISE = 1 << 0,
    // Each output element is a copy of an element of an activation operand (or 0), so when those
    // lie on one grid, the output does too.
    QY_SELECTS = 1 << 1,
    // The output has the bytes of operand 0, in the same order.
    QY_VIEW = 1 << 2,
    // The output jumps where an operand passes some value, so an error in the last bit can show.
    QY_JUMPS = 1 << 3,
    // These three tell which attributes of ops/ops.h say where the operator works.
    QY_SLIDES = 1 << 4,     // qy_window_attrs
    QY_REDUCES = 1 << 5,    // qy_reduce_attrs
    QY_ALONG_AXIS = 1 << 6, // qy_axis_attrs
};

#define QY_MANY INT32_MAX
#define QY_MAX_ROLES 8

// One sample's work. Operators neither allocate nor start threads.
typedef struct {
    const void *attrs;
    const qy_tensor *in, *out;
    int n_in, n_out;
    void *scratch; // as many bytes as the operator asks for, aligned, holding anything
    bool *fault;   // set on an index that is out of range, or an integer division by zero
} qy_call;

typedef struct {
    const char *name;
    int min_in, max_in;          // operands from min_in on may be NULL or left out
    int max_out;                 // 0 stands for 1
    size_t attrs_size;           // attributes are plain bytes, with no pointers
    qy_role roles[QY_MAX_ROLES]; // operands past these are activations
    unsigned traits;
    qy_range image; // that holds every output, if the operator has a bounded one; else zeros

    // Checks operands and attributes, whatever a file made of them, sets each output's dtype and
    // shape, and fills the attributes marked "derived". It runs again whenever the graph is bound.
    qy_status (*infer)(qy_node *node, qy_error *err);
    size_t (*scratch)(const qy_node *node); // optional; serves `eval` and `grad` alike
    void (*eval)(const qy_call *call);
    // Adds to the `grad` of each operand that has one. It may read the data of operands and
    // outputs; every float output has a gradient. NULL if no gradient flows.
    void (*grad)(const qy_call *call);
    // Optional. Rewrites a copy of the attributes for activation operands and outputs that are all
    // transposed by `perm`, or declines. `node` is as `infer` left it.
    bool (*permute)(const qy_node *node, const qy_perm *perm, void *attrs);
    int64_t (*macs)(const qy_node *node); // optional: multiply-accumulates for one sample
} qy_op;
