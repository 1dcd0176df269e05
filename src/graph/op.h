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

// An operator's traits. ops/facts.h has the questions that combine them.
enum {
    // Each output element depends on the elements at its own position, after broadcasting, so the
    // operator runs in any layout and on any number of samples at once.
    QY_ELEMENTWISE = 1 << 0,

    // Which attributes of ops/ops.h say where the operator works.
    QY_SLIDES = 1 << 1,     // qy_window_attrs
    QY_REDUCES = 1 << 2,    // qy_reduce_attrs
    QY_ALONG_AXIS = 1 << 3, // qy_axis_attrs
    QY_IN_BLOCKS = 1 << 4,  // qy_block_attrs

    // How it moves the elements of operand 0, if that is all that it does.
    QY_COPIES = 1 << 5,   // the output is the operand, perhaps rounded to another grid
    QY_VIEW = 1 << 6,     // the output has the same bytes in the same order
    QY_REORDERS = 1 << 7, // every element comes out once: a view or a transpose
    QY_CROPS = 1 << 8,    // every axis stays in place, and some elements may be dropped

    // Where the output's values come from. Each of these three implies those after it.
    //
    // Each is a copy of an element of an activation operand (or 0), so when those lie on one grid,
    // the output does too.
    QY_SELECTS = 1 << 9,
    // Each is an element of an operand, perhaps on another grid, or the padding value. Clamping
    // the operands gives the same result as clamping the output.
    QY_PICKS = 1 << 10,
    // None lies outside the range of the operands' elements, 0 and the padding value.
    QY_STAYS_WITHIN = 1 << 11,

    // What it computes.
    QY_CLIPS = 1 << 12,     // clamps its operand to `saturation`, and does nothing else
    QY_TAKES_MAX = 1 << 13, // the largest element, or its position
    QY_TAKES_MIN = 1 << 14,
    QY_SUMS = 1 << 15,     // a + b or a - b
    QY_SCALES = 1 << 16,   // a * b or a / b
    QY_PRODUCT = 1 << 17,  // sums products of operands 0 and 1 in a wide accumulator
    QY_SOFTMAX = 1 << 18,  // elements far below the largest of their row have no effect on the rest
    QY_COMMUTES = 1 << 19, // its two operands may be swapped
    // f(s * x) = s * f(x) for s > 0, where x is operand 0 or, with QY_SUMS, both operands.
    QY_HOMOGENEOUS = 1 << 20,
    // It divides by the spread of each sample's own values, and then applies a gain and an offset.
    QY_NORMALIZES = 1 << 21,

    // How it reacts to small errors.
    QY_JUMPS = 1 << 22,      // it is discontinuous, so an error in the last bit can show
    QY_POLE = 1 << 23,       // it is infinite where its last activation operand is 0
    QY_KEEPS_ZERO = 1 << 24, // it computes 0 from an operand that is 0
    QY_GUARDS = 1 << 25,     // models use it to replace a 0, as in maximum(x, 1e-6)

    // The fused fake-quant kernel computes it, as `fused_kind`.
    QY_FUSES = 1 << 26,

    // It gives positions in the order of their elements, so a small error reorders what follows.
    QY_SORTS = 1 << 27,
};

#define QY_MANY INT32_MAX
#define QY_MAX_ROLES 8

// One sample's work. Operators neither allocate nor start threads.
typedef struct {
    const void *attrs;
    const qy_tensor *in, *out;
    int n_in, n_out;
    void *scratch; // as many bytes as the operator asks for, aligned and uninitialized
    bool *fault;   // set on an index that is out of range, or an integer division by zero
} qy_call;

typedef struct {
    const char *name;
    int min_in, max_in;          // operands from min_in on may be NULL or left out
    int max_out;                 // 0 stands for 1
    size_t attrs_size;           // attributes are plain bytes, with no pointers
    qy_role roles[QY_MAX_ROLES]; // operands past these are activations
    unsigned traits;
    qy_range image;      // the range of all possible outputs; zeros if it is unbounded
    int channel_axis;    // of operand 0 and the output: 1, -1 for the last, or 0 if it has none
    unsigned parameters; // bit i if operand i is a learned parameter wherever it is a constant
    int fused_kind;      // with QY_FUSES: a qy_activation_kind of backend/layer_kernels.h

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

    // Optional facts that depend on the node. Ask through ops/facts.h.
    unsigned (*more_traits)(const qy_node *node);
    float (*padding)(const qy_node *node);
    int (*source_axis)(const qy_node *node, int axis);
    // Past +-`flat`, a sigmoid is within half a step of its limits on the output's grid.
    qy_range (*saturation)(const qy_node *node, float flat, bool fixed);
} qy_op;
