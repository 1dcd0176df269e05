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
// 5. Copies of a graph share their large constants. Only a constant that was just made may be
//    written to, or one of a graph that has called qy_graph_own_constants and was not copied since.
#pragma once

#include "base/blob.h"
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
    void *data;          // NULL if sampled. With codes, see qy_read_reals
    const qy_grid *grid; // its producer's result is rounded to this
    const void *codes;   // of a constant with a grid; see qy_code
    qy_dtype code_type;  // the narrowest that holds them
    qy_blob *blob;       // that a large constant's codes, or else its data, lie in
    qy_node *producer;
    qy_use *uses;
    int n_ports; // how many graph outputs show it
} qy_value;

// A module that a node came from, in a framework that has them.
typedef struct qy_scope {
    const char *path, *type; // "features.3.conv", "torch.nn.modules.conv.Conv2d"
    const struct qy_scope *parent;
} qy_scope;

// The name of a node that a rewrite removed, kept so that a recipe can still use it.
typedef struct qy_alias {
    const char *name;
    struct qy_alias *next;
} qy_alias;

struct qy_node {
    int id; // index in graph->nodes, after qy_graph_tidy
    const char *name;
    const qy_scope *scope; // innermost, or NULL
    qy_alias *aliases;     // of the nodes that were merged into it
    const qy_op *part_of;  // the operator that was decomposed into it and others, or NULL
    bool is_inner_part;    // its result is not that operator's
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
    bool joins_tail; // not the model's own: its carried nodes read this output, or make this input
    // If not 0, this is state that the model keeps inside: after each sample, the output with this
    // number becomes the input that has it. It starts at zeros.
    int variable;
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
    qy_arena arena; // holds everything that the graph points to, but for blobs
    qy_node *first, *last;
    QY_LIST(qy_port) inputs, outputs;
    QY_LIST(qy_node *) nodes;   // as of the last qy_graph_tidy
    QY_LIST(qy_value *) values; // likewise: inputs, constants in use, and nodes' outputs
    QY_LIST(qy_carried) carried;
    QY_LIST(qy_metadata) metadata;
    QY_LIST(qy_value *) holders; // the constants that have a blob
    QY_LIST(qy_blob *) files;    // that it was read from
    size_t allocated;            // bytes of memory that it has taken for blobs
    qy_alias *dropped;           // the nodes that rewrites removed and merged into no other
    int n_linked;
    bool bit_exact; // a device's own program, which the integer executor runs
} qy_graph;

qy_status qy_graph_create(qy_allocator allocator, qy_graph **out, qy_error *err);
void qy_graph_destroy(qy_graph *graph);

// A copy of a tidy graph, with the same ids. Either may outlive the other.
qy_status qy_graph_copy(const qy_graph *graph, qy_graph **out, qy_error *err);
// The same, destroyed with `owner`, and with constants of its own.
qy_status qy_graph_copy_into(const qy_graph *graph, qy_arena *owner, qy_graph **out, qy_error *err);
// Copies the constants that the graph shares with another graph or with the model's file. Those
// that every step of a training changes should be `in_memory`, however large they are.
qy_status qy_graph_own_constants(qy_graph *graph, bool in_memory, qy_error *err);
// Lets constants that are read from this mapped file stay in it. Accepts NULL.
qy_status qy_graph_add_file(qy_graph *graph, qy_blob *file, qy_error *err);
// Give back the memory of constants that are mapped. They stay readable.
void qy_graph_page_out(const qy_graph *graph);
void qy_page_out(const qy_value *value);

// Drops the nodes that no output needs and the constants that nothing reads, and numbers what is
// left. Every function that returns a graph, or changes one, leaves it tidy.
qy_status qy_graph_tidy(qy_graph *graph, qy_error *err);

// Checks the invariants above. A failure is a bug of ours.
qy_status qy_graph_verify(const qy_graph *graph, qy_error *err);

// Infers every shape again, after the caller has set the shapes of the inputs' values.
qy_status qy_graph_bind(qy_graph *graph, qy_error *err);
// Makes the current binding the only one: nothing is symbolic afterwards, nor QY_BOUND.
qy_status qy_graph_fix_shapes(qy_graph *graph, qy_error *err);

qy_status qy_graph_set_metadata(qy_graph *graph, const char *key, qy_bytes bytes, qy_error *err);
qy_bytes qy_graph_metadata(const qy_graph *graph, const char *key); // no data if absent

// The index of the input that an output with a `variable` becomes.
int qy_variable_input(const qy_graph *graph, const qy_port *output);

bool qy_graph_is_frozen(const qy_graph *graph);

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

// Constants.
static inline int32_t qy_code(const qy_value *value, size_t i) {
    switch (value->code_type) {
    case QY_I8: return ((const int8_t *)value->codes)[i];
    case QY_U8: return ((const uint8_t *)value->codes)[i];
    case QY_I16: return ((const int16_t *)value->codes)[i];
    case QY_U16: return ((const uint16_t *)value->codes)[i];
    default: return ((const int32_t *)value->codes)[i];
    }
}
// Copies elements of a float value that is not sampled, or decodes them. Of the constants with
// codes, only scalars and vectors (with at most one axis longer than 1) have `data` too.
void qy_read_reals(const qy_value *value, size_t first, size_t count, float *out);
// These return what the value has, or else make it in the arena; NULL if memory runs out.
const void *qy_elements(const qy_value *value, qy_arena *arena);                   // as in `data`
const void *qy_codes_of_size(const qy_value *value, size_t size, qy_arena *arena); // bytes each

// Prepends "node 'name' (op)", and the module path where there is one, to a failure's message.
qy_status qy_error_at_node(qy_error *err, qy_status status, const qy_node *node);
