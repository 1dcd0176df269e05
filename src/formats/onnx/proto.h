// ONNX's messages in an arena: unpacking, looking into, making and packing them.
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "onnx.pb-c.h"

typedef Qy__Pb__Attribute pb_attribute;
typedef Qy__Pb__Dim pb_dim;
typedef Qy__Pb__Entry pb_entry;
typedef Qy__Pb__Function pb_function;
typedef Qy__Pb__Graph pb_graph;
typedef Qy__Pb__Info pb_info;
typedef Qy__Pb__Model pb_model;
typedef Qy__Pb__Node pb_node;
typedef Qy__Pb__Opset pb_opset;
typedef Qy__Pb__Shape pb_shape;
typedef Qy__Pb__Tensor pb_tensor;
typedef Qy__Pb__TensorType pb_tensor_type;
typedef Qy__Pb__Type pb_type;

typedef QY_LIST(const char *) pb_names;

// We write the lowest opset that a model needs. This one brought a scale for each channel.
#define QY_ONNX_LOWEST_OPSET 13
// Older nodes are upgraded to their form at this opset before they are read.
#define QY_ONNX_OPSET 20
// For a file with 4-bit or 16-bit codes, blocks or GroupNormalization. It is not the rule because
// ONNX Runtime 1.32 then fails to load an int8 DQ before a reshape that no Q follows.
#define QY_ONNX_WIDE_OPSET 21

// Like a builder, this keeps its first error, after which every call returns NULL and does nothing.
typedef struct {
    qy_arena *arena;
    qy_error *err;
    qy_status status;
    qy_map tensors; // the tensor names that are taken
    int depth;      // of the subgraphs and functions that are open
} qy_pb;

// Records a failure unless there is one already. Returns whether all is still well.
bool qy_pb_note(qy_pb *pb, qy_status status);
void *qy_pb_alloc(qy_pb *pb, size_t count, size_t size);
// Takes the name `stem` + `suffix` in `taken`, with a number after it if need be.
char *qy_pb_claim(qy_pb *pb, qy_map *taken, const char *stem, const char *suffix);
void qy_pb_put(qy_pb *pb, qy_map *map, const char *key, const void *value);

void *qy_pb_new(qy_pb *pb, const ProtobufCMessageDescriptor *type);
void *qy_pb_unpack(qy_pb *pb, const ProtobufCMessageDescriptor *type, qy_bytes bytes);
qy_bytes qy_pb_pack(qy_pb *pb, const void *message);
#define QY_PB_NEW(pb, type) qy_pb_new(pb, &qy__pb__##type##__descriptor)
#define QY_PB_UNPACK(pb, type, bytes) qy_pb_unpack(pb, &qy__pb__##type##__descriptor, bytes)

// Appends to a repeated field that only this macro has filled: an unpacked one has no spare room.
#define QY_PB_APPEND(pb, message, field, item)                                                     \
    do {                                                                                           \
        __typeof__(*(message)->field) item_ = (__typeof__(*(message)->field))(item);               \
        if ((pb)->status != QY_OK) break;                                                          \
        void *items_ = qy_pb_make_room(pb, (message)->field, (message)->n_##field, sizeof item_);  \
        if (!items_) break;                                                                        \
        (message)->field = items_;                                                                 \
        (message)->field[(message)->n_##field++] = item_;                                          \
    } while (0)

void *qy_pb_make_room(qy_pb *pb, void *items, size_t count, size_t size);

// Making nodes. Strings and arrays are copied only where it says so.
pb_node *qy_pb_node(qy_pb *pb, const char *op_type, const char *const *inputs, size_t count);
#define QY_PB_NODE(pb, op_type, ...)                                                               \
    qy_pb_node(pb, op_type, (const char *[]){__VA_ARGS__},                                         \
               sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))
// A copy whose lists can be appended to and changed. It shares the attributes themselves.
pb_node *qy_pb_copy_node(qy_pb *pb, const pb_node *node);
void qy_pb_set_int(qy_pb *pb, pb_node *node, const char *name, int64_t value);
void qy_pb_set_float(qy_pb *pb, pb_node *node, const char *name, float value);
void qy_pb_set_text(qy_pb *pb, pb_node *node, const char *name, const char *value);
void qy_pb_set_tensor(qy_pb *pb, pb_node *node, const char *name, pb_tensor *value);
// Copies the items.
void qy_pb_set_ints(qy_pb *pb, pb_node *node, const char *name, const int64_t *items, int count);
void qy_pb_unset(pb_node *node, const char *name);

// Looking into nodes.
bool qy_pb_is_standard(const char *domain);
bool qy_pb_is(const pb_node *node, const char *op_type);               // in the standard domain
const pb_attribute *qy_pb_find(const pb_node *node, const char *name); // NULL if absent
int64_t qy_pb_int(const pb_node *node, const char *name, int64_t otherwise);
float qy_pb_float(const pb_node *node, const char *name, float otherwise);
bool qy_pb_says(ProtobufCBinaryData text, const char *word);
const char *qy_pb_lookup(pb_entry *const *entries, size_t count, const char *key); // or NULL

// Subgraphs. Opening one counts towards QY_MAX_NESTING until qy_pb_leave.
bool qy_pb_enter(qy_pb *pb);
void qy_pb_leave(qy_pb *pb);
pb_graph *qy_pb_subgraph(qy_pb *pb, const pb_attribute *attribute);
// Replaces each subgraph of `node`, a copy, with what `edit` makes of it.
void qy_pb_edit_subgraphs(qy_pb *pb, pb_node *node, void (*edit)(void *context, pb_graph *graph),
                          void *context);

// Enters the tensors that `graph` itself defines into `names`.
void qy_pb_list_defined(qy_pb *pb, const pb_graph *graph, qy_map *names);
// The tensors that a node reads: its inputs, and what its subgraphs take from around them.
pb_names qy_pb_reads(qy_pb *pb, const pb_node *node);
