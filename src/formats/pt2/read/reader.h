// The state of a read, and what the lowerings of ATen operators work with.
//
// 1. Errors stay in the builder. After one, every call here yields NULL or its fallback.
// 2. What cannot be lowered becomes a fault on its results, and is an error only once an output
//    needs it. Assertions, unused indices and whatever lies past a cut therefore cost nothing.
// 3. ATen mutates and we do not: a write gives a tensor a new value, and reaches its views and the
//    tensor that it is a view of (aliases.c).
// 4. The program is read as it evaluates. Dropout is the identity and BatchNorm has its running
//    statistics, in whichever mode it was exported.
#pragma once

#include "formats/formats.h"
#include "formats/pt2/codes.h"
#include "formats/pt2/read/archive.h"
#include "passes/compose.h"

// One node that leads from a tensor to a view of it. Operand 0 is left open.
typedef struct {
    const qy_op *op;
    const void *attrs;
    qy_value *in[5];
    int n_in;
} pt2_step;

// What a name in the file stands for: a tensor, or a symbolic number as one of rank 0.
typedef struct pt2_tensor {
    qy_value *value;        // perhaps stale or not loaded yet: ask pt2_value
    const json_t *declared; // the file's record of its type, sizes and strides; NULL for a number
    const char *stored;     // its name in the archive, if it comes from there
    const char *fault;      // on a root: why it has no value
    bool quantized;         // the file holds codes here, and `value` the reals that they stand for

    struct pt2_tensor *root, *base; // who owns the storage; what this is a view of, or NULL
    pt2_step step;
    int depth;   // steps from the root
    int version; // writes to the root that `value` reflects
} pt2_tensor;

typedef struct pt2_reader pt2_reader;

// An ATen operator, with all its overloads and its in-place form. One of the functions is set; it
// returns the first result and passes any others to pt2_give.
typedef struct {
    const char *name;
    qy_value *(*map)(pt2_reader *r, qy_value *x); // x is the first argument
    const qy_op *op;                              // for the function's own use, like `variant`
    int variant;
    qy_value *(*make)(pt2_reader *r);                  // the first argument is no tensor
    pt2_tensor *(*view)(pt2_reader *r, pt2_tensor *x); // the result may share x's storage
} pt2_row;

// Each ends in an empty row.
extern const pt2_row pt2_elementwise_rows[], pt2_layer_rows[], pt2_picture_rows[], pt2_norm_rows[],
    pt2_view_rows[], pt2_indexing_rows[], pt2_factory_rows[], pt2_sequence_rows[],
    pt2_quantized_rows[];

// The program's graph, or one nested in it.
typedef struct {
    const json_t *graph;
    qy_map tensors;
    int depth;
} pt2_frame;

struct pt2_reader {
    qy_builder *b;
    qy_arena *scratch;
    pt2_archive archive;
    qy_map rows, scopes;
    pt2_frame *frame;

    // The node being lowered.
    const json_t *node;
    const pt2_row *row;
    pt2_tensor *self;       // its first argument, unless the row has `make`
    const json_t *declared; // of its first result
    qy_dtype dtype;         // likewise, with every float type as QY_F32
    const char *inherited;  // the fault of an argument, if that is why it failed
};

// nodes.c
void pt2_lower_nodes(pt2_reader *r);
void pt2_define(pt2_reader *r, const char *name, pt2_tensor *tensor);
int pt2_count_results(const pt2_reader *r);
const json_t *pt2_declared_result(const pt2_reader *r, int index);
void pt2_give(pt2_reader *r, int index, pt2_tensor *result);
json_t *pt2_custom(pt2_reader *r, const json_t *metadata); // what our writer left there, or NULL

// aliases.c
pt2_tensor *pt2_fresh(pt2_reader *r, qy_value *value);
pt2_tensor *pt2_view(pt2_reader *r, pt2_tensor *base, pt2_step step);
qy_value *pt2_value(pt2_reader *r, pt2_tensor *tensor);
void pt2_assign(pt2_reader *r, pt2_tensor *tensor, qy_value *value);
// The step to x[start:end:stride] along an axis of a tensor with this declared size.
pt2_step pt2_slicing(pt2_reader *r, int axis, int64_t size, qy_value *start, qy_value *end,
                     int64_t stride);
// `whole`, with `part` in the place that the slicing takes from it.
qy_value *pt2_unslice(pt2_reader *r, qy_value *whole, const pt2_step *slicing, qy_value *part);

// arguments.c. An argument that is left out or None is NULL, and takes the fallback.
const json_t *pt2_arg(const pt2_reader *r, const char *name);
const json_t *pt2_arg_at(const pt2_reader *r, int position);
int pt2_length(const json_t *list);
const json_t *pt2_item(const json_t *list, int index);
const char *pt2_name_of(const json_t *arg); // NULL for a literal

pt2_tensor *pt2_tensor_of(pt2_reader *r, const json_t *arg); // a literal gives a constant
qy_value *pt2_value_of(pt2_reader *r, const json_t *arg);
qy_value *pt2_optional(pt2_reader *r, const char *name);
qy_value *pt2_required(pt2_reader *r, const char *name);
qy_value *pt2_sizes(pt2_reader *r, const char *name); // a list, perhaps symbolic, as a vector

// These must be literals. Integers are within 32 bits, so sums and products of two are safe.
int64_t pt2_int_of(pt2_reader *r, const json_t *arg, int64_t fallback);
double pt2_double_of(pt2_reader *r, const json_t *arg, float fallback);
float pt2_real_of(pt2_reader *r, const json_t *arg, float fallback);
int64_t pt2_int(pt2_reader *r, const char *name, int64_t fallback);
float pt2_real(pt2_reader *r, const char *name, float fallback);
bool pt2_is(const pt2_reader *r, const char *name, const char *text);
// A single number stands for all, and `out` stays as it is if there is none.
void pt2_ints(pt2_reader *r, const char *name, int64_t *out, int count);
int pt2_axis_of(pt2_reader *r, int64_t axis, int rank);
int pt2_axis(pt2_reader *r, const char *name, int64_t fallback, int rank);
unsigned pt2_axes(pt2_reader *r, const char *name, int rank); // a bit for each; none means all

// Declared sizes tell which are symbolic, where the graph only knows that some may be.
int pt2_declared_rank(const json_t *declared);
int64_t pt2_declared_size(const json_t *declared, int axis); // -1 if symbolic
bool pt2_same_size(const json_t *a, int a_axis, const json_t *b, int b_axis);
bool pt2_same_sizes(const json_t *a, const json_t *b);
qy_value *pt2_size_of(pt2_reader *r, pt2_tensor *tensor, int axis); // a constant if it can be
qy_value *pt2_sizes_of(pt2_reader *r, pt2_tensor *tensor);

// state.c. Buffers that change from call to call become variables: see qy_port.
typedef struct {
    const char *name;
    qy_value *input, *start, *after; // `start` is NULL for zeros
} pt2_buffer;

typedef struct {
    QY_LIST(pt2_buffer *) buffers;
    qy_map by_name;
    bool is_known; // an earlier read has listed them
} pt2_state;

qy_status pt2_note_change(pt2_reader *r, pt2_state *state, const char *name, qy_value *after);
void pt2_add_state_inputs(pt2_reader *r, const pt2_state *state, const json_t *input_specs);
qy_status pt2_add_state_outputs(pt2_reader *r, const pt2_state *state);

// quantized.c. Turns what is left of quantize and dequantize into a frozen model's grids.
qy_status pt2_settle_grids(qy_graph *graph, qy_arena *scratch, qy_error *err);
