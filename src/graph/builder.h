// Adds to a graph. A builder keeps its first error and then returns NULL from every call, so a run
// of calls needs one check, of `status`, at its end or before a result is looked into.
#pragma once

#include "graph/graph.h"

typedef struct {
    qy_graph *graph;
    qy_error *err;
    qy_status status;
    qy_node *before;       // where new nodes go; NULL for the end
    const char *name;      // for new nodes, and for their outputs; copied
    const qy_scope *scope; // for new nodes; in the graph's arena
} qy_builder;

qy_builder qy_builder_make(qy_graph *graph, qy_error *err);
// New nodes go before `node`, and take its name and scope.
qy_builder qy_builder_at(qy_graph *graph, qy_node *node, qy_error *err);

// Records a failure unless there is one already; `status` is usually a qy_fail(b->err, ...).
// Returns whether all is still well.
bool qy_builder_note(qy_builder *b, qy_status status);
// The same for a failure with this message. Yields NULL, which also serves as false.
#define qy_builder_fail(b, why, ...)                                                               \
    __extension__({                                                                                \
        if ((b)->status == QY_OK) (b)->status = qy_fail((b)->err, why, __VA_ARGS__);               \
        NULL;                                                                                      \
    })
// Zeroed memory in the graph's arena, or NULL after a failure.
void *qy_builder_alloc(qy_builder *b, size_t count, size_t size);

// Adds an input as `declared`, whose strings are copied. Symbolic sizes start at 1; set the value's
// shape before adding nodes.
qy_value *qy_add_input(qy_builder *b, const qy_port *declared);
// Adds an output as `declared`, or, where its rank is negative, with the value's type and shape.
void qy_add_output(qy_builder *b, const qy_port *declared);

// Copies `data`, which is floats or int64_t. NULL gives zeros, to be filled in.
qy_value *qy_constant(qy_builder *b, qy_dtype dtype, qy_shape shape, const void *data);
// From elements as a file stores them, at any alignment.
qy_value *qy_stored_constant(qy_builder *b, qy_dtype dtype, qy_shape shape, const void *stored);
qy_value *qy_float_copy(qy_builder *b, const qy_value *from); // to be written to; has no grid
qy_value *qy_scalar(qy_builder *b, float x);
qy_value *qy_ints(qy_builder *b, const int64_t *items, int count); // rank 1
#define QY_INTS(b, ...)                                                                            \
    qy_ints(b, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

// These copy the grid and the codes.
qy_value *qy_coded_constant(qy_builder *b, qy_shape shape, const qy_grid *grid,
                            const int32_t *codes);
qy_value *qy_stored_codes(qy_builder *b, qy_shape shape, const qy_grid *grid, qy_dtype dtype,
                          const void *stored);

// New constants under the name of `from`, which may be in another graph. A view shares the codes or
// the data, and has a grid if `from` has. `gains` is NULL, or multiplies each row before rounding.
qy_value *qy_constant_view(qy_builder *b, const qy_value *from, qy_shape shape,
                           const qy_grid *grid);
qy_value *qy_transposed_constant(qy_builder *b, const qy_value *from, const qy_perm *perm);
qy_value *qy_rounded_constant(qy_builder *b, const qy_value *from, const qy_grid *grid,
                              const float *gains);

// Gives `value` a copy of `grid`, after checking it against the shape. NULL makes it float.
void qy_set_grid(qy_builder *b, qy_value *value, const qy_grid *grid);
// The same, but also rounds a constant to the grid, or decodes it. Returns `value`.
qy_value *qy_on_grid(qy_builder *b, qy_value *value, const qy_grid *grid);
void qy_set_name(qy_builder *b, qy_value *value, const char *name);

// Adds a node, infers it, and stores its `n_out` results in `out`. If every operand is constant, so
// are the results (without grids), and no node is added. `attrs` is copied; NULL gives zeros.
void qy_add_node(qy_builder *b, const qy_op *op, const void *attrs, qy_value *const *in, int n_in,
                 qy_value **out, int n_out);

// The same for one result: QY_APPLY(b, &qy_op_add, NULL, x, y).
qy_value *qy_apply(qy_builder *b, const qy_op *op, const void *attrs, qy_value *const *in,
                   int n_in);
#define QY_APPLY(b, op, attrs, ...)                                                                \
    qy_apply(b, op, attrs, (qy_value *[]){__VA_ARGS__},                                            \
             sizeof((qy_value *[]){__VA_ARGS__}) / sizeof(qy_value *))
