// The state of a write. It works on a copy of the graph, in three steps:
//
// 1. rewrite.c spells out whatever has no single ATen counterpart.
// 2. sizes.c binds the copy at several sizes, to learn which sizes are symbolic.
// 3. print.c prints each node. A tensor on a grid is followed by one quantize, and each reader
//    gets a dequantize of its own, as convert_pt2e leaves them.
//
// Errors stay in the builder. Functions that return JSON give a new reference, or NULL, and those
// that are passed JSON take it over.
#pragma once

#include "base/map.h"
#include "base/zip.h"
#include "formats/formats.h"
#include "formats/pt2/codes.h"
#include "formats/pt2/schema.h"
#include "passes/compose.h"
#include "target/dialect.h"
#include "target/rules.h"

typedef struct {
    int64_t size;           // in the example that the program records
    const char *expression; // as sympy.srepr spells it; NULL for a static size
} pt2_dim;

typedef struct {
    qy_dtype dtype;
    int rank;
    pt2_dim dim[QY_MAX_RANK];
    bool channels_last; // in memory
} pt2_type;

typedef struct pt2_scalar pt2_scalar;
typedef struct pt2_survey pt2_survey;

// What has become of a value. It may be held in several ways at once.
typedef struct {
    const char *tensor;         // a tensor of the program; its codes, if it has a grid
    const char *scales, *zeros; // tensors too, for a constant with several steps
    pt2_scalar **scalars;       // a Python number for each element
    bool known;                 // its data is the same at every size, though it is no constant
    const char *output;         // the name that its tensor is to get
} pt2_slot;

typedef struct {
    qy_builder *b; // on the copy
    qy_arena *scratch;
    const qy_write_options *options;
    bool frozen;
    const json_t *kept; // see PT2_METADATA; NULL if the model is from another format
    pt2_survey *survey;
    pt2_slot *slots;           // by value id
    const char **placeholders; // by input
    const qy_node *node;       // being printed, or NULL
    qy_map names, records;

    json_t *graph;       // of the program
    json_t *input_specs; // beside the graph's inputs
    json_t *catalogue;   // of the stored tensors
    QY_LIST(qy_zip_member) members;
} pt2_writer;

// respell.c
qy_status pt2_respell_windows(qy_graph *graph, unsigned dialect, qy_error *err);

// rewrite.c
qy_status pt2_rewrite(pt2_writer *w);
// A size, as a constant unless it is symbolic.
qy_value *pt2_extent(pt2_writer *w, qy_value *x, int axis);

// rewrite_windows.c: rewrites, which return NULL to leave the node in place.
qy_value *pt2_rewrite_conv(pt2_writer *w, qy_node *node);
qy_value *pt2_rewrite_conv_transpose(pt2_writer *w, qy_node *node);
qy_value *pt2_rewrite_pool(pt2_writer *w, qy_node *node);
qy_value *pt2_rewrite_resize(pt2_writer *w, qy_node *node);
// The signature of the ATen operator that resamples as the node does, or NULL.
const char *pt2_upsampler(const qy_node *resize);
double pt2_resize_factor(const qy_node *resize, int axis);

// sizes.c
qy_status pt2_survey_sizes(pt2_writer *w); // leaves the graph tidy, and bound to the example
bool pt2_varies(const pt2_writer *w, const qy_value *value, int axis);
int pt2_count_varying(const pt2_writer *w, const qy_value *value);
pt2_type pt2_type_of(pt2_writer *w, const qy_value *value);
pt2_dim pt2_times(pt2_writer *w, pt2_dim a, pt2_dim b);
json_t *pt2_dim_record(pt2_dim dim);
json_t *pt2_range_constraints(pt2_writer *w);

// calls.c
const char *pt2_claim(pt2_writer *w, const char *wanted); // a Python identifier, unused so far
void pt2_append(pt2_writer *w, json_t *array, json_t *item);
void pt2_put(pt2_writer *w, json_t *object, const char *key, json_t *item);
json_t *pt2_type_record(pt2_writer *w, const pt2_type *type);
json_t *pt2_declare(pt2_writer *w, const char *name, const pt2_type *type); // and refers to it
json_t *pt2_quoted(pt2_writer *w, json_t *json); // as a string, for JSON inside the JSON

json_t *pt2_tensor_arg(const char *name); // None for NULL
json_t *pt2_int_arg(int64_t number);
json_t *pt2_ints_arg(const int64_t *numbers, int count);
json_t *pt2_float_arg(double number);
json_t *pt2_bool_arg(bool truth);
json_t *pt2_string_arg(const char *text);
json_t *pt2_dtype_arg(qy_dtype dtype);

// Adds a node. A signature reads "torch.ops.aten.gelu.default(self, *, approximate)" less its first
// two words, and may name more parameters than there are arguments.
void pt2_add_call(pt2_writer *w, const char *signature, json_t *results, json_t *const *args,
                  int count);
// The same for one result, whose name it returns. `name` is claimed already, or NULL.
const char *pt2_call(pt2_writer *w, const char *signature, const char *name, const pt2_type *type,
                     json_t *const *args, int count);
#define PT2_ARGS(...)                                                                              \
    (json_t *[]){__VA_ARGS__}, sizeof((json_t *[]){__VA_ARGS__}) / sizeof(json_t *)

// tensors.c
// A float tensor with the value's elements, for one reader.
const char *pt2_tensor_for(pt2_writer *w, const qy_value *value, const char *name);
json_t *pt2_operand(pt2_writer *w, const qy_value *value); // the same as an argument; None for NULL
// The result of a gather from a table with a scale for each row, which dequantizes only those rows.
const char *pt2_look_up_codes(pt2_writer *w, const qy_node *gather);
// Records that `tensor` has the value's elements, before any rounding to its grid.
void pt2_set_tensor(pt2_writer *w, const qy_value *value, const char *tensor);
const char *pt2_convert(pt2_writer *w, const char *tensor, const char *name, const pt2_type *type);

// scalars.c
// Whether the node's result follows from sizes in a way that needs no tensor.
bool pt2_compute_on_sizes(pt2_writer *w, const qy_node *node);
bool pt2_is_known(const pt2_writer *w, const qy_value *value);
bool pt2_has_scalars(const pt2_writer *w, const qy_value *value);
pt2_scalar *pt2_literal(pt2_writer *w, int64_t number);
pt2_scalar *pt2_element(pt2_writer *w, const qy_value *value, size_t index);
pt2_scalar *pt2_size_scalar(pt2_writer *w, const qy_value *value, int axis);
bool pt2_scalar_is(const pt2_scalar *scalar, int64_t number);
json_t *pt2_scalar_arg(pt2_writer *w, pt2_scalar *scalar);
json_t *pt2_scalars_arg(pt2_writer *w, pt2_scalar *const *scalars, int count);
const char *pt2_tensor_of_scalars(pt2_writer *w, const qy_value *value);

// One of our operators. `print` returns the tensor that holds its first result.
typedef struct {
    const qy_op *op;
    const char *(*print)(pt2_writer *w, const qy_node *node, const char *signature);
    const char *signature;
} pt2_printer;

// Each ends in an empty row.
extern const pt2_printer pt2_elementwise_printers[], pt2_layer_printers[], pt2_move_printers[];

// print.c
void pt2_print_node(pt2_writer *w, const qy_node *node);
// The call that gives the result of the node being printed, and that node's operands.
const char *pt2_result(pt2_writer *w, const char *signature, json_t *const *args, int count);
json_t *pt2_in(pt2_writer *w, int index);
// From `first` on, as a list.
json_t *pt2_elements(pt2_writer *w, const qy_value *vector, int first);
// Printers: of a node that does nothing, and of one whose operands are all its arguments.
const char *pt2_pass_on(pt2_writer *w, const qy_node *node, const char *signature);
const char *pt2_plain(pt2_writer *w, const qy_node *node, const char *signature);

// print_recurrent.c
const char *pt2_print_recurrent(pt2_writer *w, const qy_node *node, const char *signature);
