// The one graph type, between readers and writers.
//
// 1. Nodes stand in an order in which they can run.
// 2. The graph is always bound: every value has a concrete shape, that of one sample, with a
//    symbolic batch at 1. Values that another binding could change are marked `symbolic`, and a
//    rewrite may rely on their rank but not on their sizes.
// 3. Whatever can be computed from constants is a constant. Whatever can be computed from shapes
//    keeps its nodes, for the writers, and has its data at the current binding too.
// 4. A float model has no grids. A frozen model has a grid on each tensor that is an integer on the
//    device, codes for its constants, and `requantize` nodes where grids meet. A tensor without a
//    grid is float, or lies inside a unit.
#pragma once

#include "base/arena.h"
#include "graph/grid.h"
#include "graph/op.h"

typedef enum {
    QY_SAMPLED,  // depends on the elements of an input
    QY_BOUND,    // depends on the inputs' shapes alone
    QY_CONSTANT, // has no producer
} qy_source;

typedef struct qy_use {
    qy_node *node;
    int operand;
    struct qy_use *next, *previous;
} qy_use;

typedef struct qy_value {
    int id;           // index in graph->values, after qy_graph_tidy
    const char *name; // never NULL, but perhaps empty or not unique
    qy_dtype dtype;
    qy_shape shape;
    qy_source source;
    bool symbolic;
    void *data;           // NULL if sampled. With a grid: the real numbers that the codes stand for
    const qy_grid *grid;  // its producer's result is rounded to this
    const int32_t *codes; // of a constant with a grid
    qy_node *producer;
    qy_use *uses;
    int n_ports; // how many graph outputs show it
} qy_value;

// A module that a node came from, in a framework that has them.
typedef struct qy_scope {
    const char *path, *type; // "features.3.conv", "torch.nn.modules.conv.Conv2d"
    const struct qy_scope *parent;
} qy_scope;

struct qy_node {
    int id; // index in graph->nodes, after qy_graph_tidy
    const char *name;
    const qy_scope *scope; // innermost, or NULL
    const qy_op *op;
    void *attrs;
    // `in` has room for every operand of an operator with fixed operands; absent ones are NULL.
    qy_value **in, **out;
    int n_in, n_out;
    qy_use *uses; // one for each operand
    qy_node *next, *previous;
};

// An input or output as the file declares it, which survives whatever happens to its value.
typedef struct {
    const char *name;
    qy_value *value;
    qy_dtype dtype; // an integer type on a float value: the port carries that value's codes
    qy_shape shape; // -1 where symbolic
    const char *symbols[QY_MAX_RANK]; // the names of those sizes, where they have any
    bool feeds_tail;                  // not the model's output, but read by its carried nodes
} qy_port;

// A node that Quantry does not implement, or that follows one, and that its format carries through.
typedef struct {
    const char *name, *op;
} qy_carried;

// What a reader keeps for the writer of the same format, under a key that starts with its name.
typedef struct {
    const char *key;
    qy_bytes bytes; // followed by a NUL
} qy_metadata;

typedef struct {
    qy_arena arena; // holds everything that the graph points to
    qy_node *first, *last;
    QY_LIST(qy_port) inputs, outputs;
    QY_LIST(qy_node *) nodes;   // as of the last qy_graph_tidy
    QY_LIST(qy_value *) values; // likewise: inputs, constants in use, and nodes' outputs
    QY_LIST(qy_carried) carried;
    QY_LIST(qy_metadata) metadata;
    int n_linked;
    bool bit_exact; // a device's own program, which the integer executor runs
} qy_graph;

qy_status qy_graph_create(qy_allocator allocator, qy_graph **out, qy_error *err);
void qy_graph_destroy(qy_graph *graph);

// A deep copy of a tidy graph, with the same ids.
qy_status qy_graph_copy(const qy_graph *graph, qy_graph **out, qy_error *err);
// The same, destroyed with `owner`.
qy_status qy_graph_copy_into(const qy_graph *graph, qy_arena *owner, qy_graph **out, qy_error *err);

// Drops the nodes that no output needs, and numbers what is left. Every function that returns a
// graph, or changes one, leaves it tidy.
qy_status qy_graph_tidy(qy_graph *graph, qy_error *err);

// Checks the invariants above. A failure is a bug of ours.
qy_status qy_graph_verify(const qy_graph *graph, qy_error *err);

// Infers every shape again, after the caller has set the shapes of the inputs' values.
qy_status qy_graph_bind(qy_graph *graph, qy_error *err);
// Makes the current binding the only one: nothing is symbolic afterwards, nor QY_BOUND.
qy_status qy_graph_fix_shapes(qy_graph *graph, qy_error *err);

qy_status qy_graph_set_metadata(qy_graph *graph, const char *key, qy_bytes bytes, qy_error *err);
qy_bytes qy_graph_metadata(const qy_graph *graph, const char *key); // no data if absent

bool qy_graph_is_frozen(const qy_graph *graph);
// What the float constants take, packed at their widths, with their scales.
int64_t qy_graph_weight_bytes(const qy_graph *graph);

// Editing. The new value must be computed before the nodes that come to read it. Replacing spares
// the node that makes the new value, which may therefore read the old one.
void qy_set_operand(qy_node *node, int operand, qy_value *value);
void qy_replace_value(qy_graph *graph, qy_value *old, qy_value *with); // in uses and in outputs
void qy_remove_node(qy_graph *graph, qy_node *node);                   // whose outputs are unused

// Questions.
qy_role qy_operand_role(const qy_node *node, int operand);
bool qy_is_float_data(const qy_node *node, int operand); // a float activation or weight
bool qy_has_weight(const qy_node *node);                 // as operand 1, constant or not
bool qy_is_unary(const qy_node *node);                   // elementwise, with one operand
bool qy_is_needed(const qy_node *node); // a node or an output reads one of its results
size_t qy_value_count(const qy_value *value);
qy_tensor qy_tensor_of(const qy_value *value, const void *data); // an absent one for NULL
bool qy_is_constant(const qy_value *value);                      // false for NULL
qy_node *qy_producer_if(const qy_value *value, const qy_op *op); // NULL unless `op` made it
// The use that alone reads the value's elements, if it is no graph output. Readers of its shape do
// not count.
const qy_use *qy_sole_use(const qy_value *value);

// Prepends "node 'name' (op)", and the module path where there is one, to a failure's message.
qy_status qy_error_at_node(qy_error *err, qy_status status, const qy_node *node);
