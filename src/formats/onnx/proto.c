// ONNX's messages in an arena.
#include "formats/onnx/proto.h"

#include <string.h>

enum { ATTRIBUTE_FLOAT = 1, ATTRIBUTE_INT, ATTRIBUTE_STRING, ATTRIBUTE_TENSOR, ATTRIBUTE_INTS = 7 };

bool qy_pb_note(qy_pb *pb, qy_status status) {
    if (pb->status == QY_OK) pb->status = status;
    return pb->status == QY_OK;
}

void *qy_pb_alloc(qy_pb *pb, size_t count, size_t size) {
    if (pb->status != QY_OK) return NULL;
    void *memory = qy_alloc(pb->arena, count, size);
    if (!memory) pb->status = qy_no_memory(pb->err);
    return memory;
}

char *qy_pb_claim(qy_pb *pb, qy_map *taken, const char *stem, const char *suffix) {
    if (pb->status != QY_OK) return NULL;
    const char *wanted = qy_sprintf(pb->arena, "%s%s", stem, suffix);
    const char *name = NULL;
    pb->status =
        wanted ? qy_map_claim(taken, pb->arena, wanted, &name, pb->err) : qy_no_memory(pb->err);
    return (char *)name;
}

void qy_pb_put(qy_pb *pb, qy_map *map, const char *key, const void *value) {
    if (pb->status == QY_OK) pb->status = qy_map_put(map, pb->arena, key, (void *)value, pb->err);
}

void *qy_pb_new(qy_pb *pb, const ProtobufCMessageDescriptor *type) {
    void *message = qy_pb_alloc(pb, 1, type->sizeof_message);
    if (message) protobuf_c_message_init(type, message);
    return message;
}

// A field that a file repeats is merged by copying, which could take memory quadratic in the file's
// size. No honest message comes near this allowance.
typedef struct {
    qy_pb *pb;
    size_t left;
} allowance;

static void *take(void *context, size_t size) {
    allowance *a = context;
    if (size > a->left) return NULL;
    a->left -= size;
    return qy_pb_alloc(a->pb, size, 1);
}

static void leave_to_arena(void *context, void *memory) {
    (void)context;
    (void)memory;
}

void *qy_pb_unpack(qy_pb *pb, const ProtobufCMessageDescriptor *type, qy_bytes bytes) {
    if (pb->status != QY_OK) return NULL;
    if (bytes.size > INT32_MAX) {
        pb->status = qy_fail(pb->err, QY_OVER_LIMIT, "an ONNX file cannot be larger than 2 GiB");
        return NULL;
    }
    allowance budget = {pb, 256 * bytes.size + 4096};
    ProtobufCAllocator allocator = {take, leave_to_arena, &budget};
    void *message = protobuf_c_message_unpack(type, &allocator, bytes.size, bytes.data);
    if (!message && pb->status == QY_OK)
        pb->status = qy_fail(pb->err, QY_INVALID_MODEL,
                             "the ONNX file is cut short or damaged; copy or export it again");
    return message;
}

qy_bytes qy_pb_pack(qy_pb *pb, const void *message) {
    if (pb->status != QY_OK) return (qy_bytes){0};
    uint8_t *data = qy_pb_alloc(pb, protobuf_c_message_get_packed_size(message), 1);
    return (qy_bytes){data, data ? protobuf_c_message_pack(message, data) : 0};
}

// The capacity is the count, rounded up to a power of two.
void *qy_pb_make_room(qy_pb *pb, void *items, size_t count, size_t size) {
    if (count & (count - 1)) return items;
    void *larger = qy_pb_alloc(pb, QY_MAX(2 * count, 1), size);
    if (larger && count) memcpy(larger, items, count * size);
    return larger;
}

pb_node *qy_pb_node(qy_pb *pb, const char *op_type, const char *const *inputs, size_t count) {
    pb_node *node = QY_PB_NEW(pb, node);
    if (!node) return NULL;
    node->op_type = (char *)op_type;
    for (size_t i = 0; i < count; i++) QY_PB_APPEND(pb, node, input, inputs[i]);
    return pb->status == QY_OK ? node : NULL;
}

pb_node *qy_pb_copy_node(qy_pb *pb, const pb_node *node) {
    pb_node *copy = QY_PB_NEW(pb, node);
    if (!copy) return NULL;
    *copy = *node;
    copy->n_input = copy->n_output = copy->n_attribute = 0;
    for (size_t i = 0; i < node->n_input; i++) QY_PB_APPEND(pb, copy, input, node->input[i]);
    for (size_t i = 0; i < node->n_output; i++) QY_PB_APPEND(pb, copy, output, node->output[i]);
    for (size_t i = 0; i < node->n_attribute; i++)
        QY_PB_APPEND(pb, copy, attribute, node->attribute[i]);
    return pb->status == QY_OK ? copy : NULL;
}

void qy_pb_unset(pb_node *node, const char *name) {
    size_t kept = 0;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(node->attribute[i]->name, name) != 0)
            node->attribute[kept++] = node->attribute[i];
    node->n_attribute = kept;
}

static pb_attribute *set(qy_pb *pb, pb_node *node, const char *name, int type) {
    pb_attribute *attribute = QY_PB_NEW(pb, attribute);
    if (!attribute) return NULL;
    attribute->name = (char *)name;
    attribute->has_type = true;
    attribute->type = type;
    qy_pb_unset(node, name);
    QY_PB_APPEND(pb, node, attribute, attribute);
    return attribute;
}

void qy_pb_set_int(qy_pb *pb, pb_node *node, const char *name, int64_t value) {
    pb_attribute *attribute = set(pb, node, name, ATTRIBUTE_INT);
    if (!attribute) return;
    attribute->has_i = true;
    attribute->i = value;
}

void qy_pb_set_float(qy_pb *pb, pb_node *node, const char *name, float value) {
    pb_attribute *attribute = set(pb, node, name, ATTRIBUTE_FLOAT);
    if (!attribute) return;
    attribute->has_f = true;
    attribute->f = value;
}

void qy_pb_set_text(qy_pb *pb, pb_node *node, const char *name, const char *value) {
    pb_attribute *attribute = set(pb, node, name, ATTRIBUTE_STRING);
    if (!attribute) return;
    attribute->has_s = true;
    attribute->s = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
}

void qy_pb_set_tensor(qy_pb *pb, pb_node *node, const char *name, pb_tensor *value) {
    pb_attribute *attribute = set(pb, node, name, ATTRIBUTE_TENSOR);
    if (attribute) attribute->t = value;
}

void qy_pb_set_ints(qy_pb *pb, pb_node *node, const char *name, const int64_t *items, int count) {
    pb_attribute *attribute = set(pb, node, name, ATTRIBUTE_INTS);
    for (int i = 0; attribute && i < count; i++) QY_PB_APPEND(pb, attribute, ints, items[i]);
}

bool qy_pb_is_standard(const char *domain) { return !*domain || strcmp(domain, "ai.onnx") == 0; }

bool qy_pb_is(const pb_node *node, const char *op_type) {
    return strcmp(node->op_type, op_type) == 0 && qy_pb_is_standard(node->domain);
}

const pb_attribute *qy_pb_find(const pb_node *node, const char *name) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(node->attribute[i]->name, name) == 0) return node->attribute[i];
    return NULL;
}

int64_t qy_pb_int(const pb_node *node, const char *name, int64_t otherwise) {
    const pb_attribute *attribute = qy_pb_find(node, name);
    return attribute ? attribute->i : otherwise;
}

float qy_pb_float(const pb_node *node, const char *name, float otherwise) {
    const pb_attribute *attribute = qy_pb_find(node, name);
    if (!attribute) return otherwise;
    return attribute->has_i ? (float)attribute->i : attribute->f; // alpha=2, typed without a point
}

bool qy_pb_says(ProtobufCBinaryData text, const char *word) {
    return text.len == strlen(word) && (text.len == 0 || memcmp(text.data, word, text.len) == 0);
}

const char *qy_pb_lookup(pb_entry *const *entries, size_t count, const char *key) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(entries[i]->key, key) == 0) return entries[i]->value;
    return NULL;
}

bool qy_pb_enter(qy_pb *pb) {
    if (pb->status == QY_OK && pb->depth == QY_MAX_NESTING)
        pb->status =
            qy_fail(pb->err, QY_OVER_LIMIT, "subgraphs and functions are nested more than %d deep",
                    QY_MAX_NESTING);
    if (pb->status != QY_OK) return false;
    pb->depth++;
    return true;
}

void qy_pb_leave(qy_pb *pb) { pb->depth--; }

pb_graph *qy_pb_subgraph(qy_pb *pb, const pb_attribute *attribute) {
    const qy_bytes bytes = {attribute->g.data, attribute->g.len};
    return QY_PB_UNPACK(pb, graph, bytes);
}

void qy_pb_edit_subgraphs(qy_pb *pb, pb_node *node, void (*edit)(void *context, pb_graph *graph),
                          void *context) {
    for (size_t i = 0; i < node->n_attribute; i++) {
        if (!node->attribute[i]->has_g) continue;
        pb_graph *graph = qy_pb_subgraph(pb, node->attribute[i]);
        pb_attribute *edited = QY_PB_NEW(pb, attribute);
        if (!qy_pb_enter(pb)) return;
        edit(context, graph);
        qy_pb_leave(pb);
        const qy_bytes bytes = qy_pb_pack(pb, graph);
        *edited = *node->attribute[i];
        edited->g = (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
        node->attribute[i] = edited;
    }
}

void qy_pb_list_defined(qy_pb *pb, const pb_graph *graph, qy_map *names) {
    for (size_t i = 0; i < graph->n_input; i++) qy_pb_put(pb, names, graph->input[i]->name, graph);
    for (size_t i = 0; i < graph->n_initializer; i++)
        qy_pb_put(pb, names, graph->initializer[i]->name, graph);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t k = 0; k < graph->node[i]->n_output; k++)
            qy_pb_put(pb, names, graph->node[i]->output[k], graph);
}

static qy_status add_read(qy_pb *pb, pb_names *reads, const qy_map *local, const char *name) {
    if (pb->status == QY_OK && *name && !qy_map_get(local, name))
        QY_PUSH(*reads, pb->arena, pb->err, name);
    return QY_OK;
}

static void add_free_names(qy_pb *pb, pb_names *reads, const pb_graph *graph) {
    qy_map local = {0};
    qy_pb_list_defined(pb, graph, &local);
    for (size_t i = 0; i < graph->n_node; i++) {
        const pb_names inner = qy_pb_reads(pb, graph->node[i]);
        for (int k = 0; k < inner.count; k++)
            qy_pb_note(pb, add_read(pb, reads, &local, inner.at[k]));
    }
    for (size_t i = 0; i < graph->n_output; i++)
        qy_pb_note(pb, add_read(pb, reads, &local, graph->output[i]->name));
}

pb_names qy_pb_reads(qy_pb *pb, const pb_node *node) {
    const qy_map none = {0};
    pb_names reads = {0};
    for (size_t i = 0; i < node->n_input; i++)
        qy_pb_note(pb, add_read(pb, &reads, &none, node->input[i]));
    for (size_t i = 0; i < node->n_attribute; i++) {
        if (!node->attribute[i]->has_g) continue;
        const pb_graph *graph = qy_pb_subgraph(pb, node->attribute[i]);
        if (!qy_pb_enter(pb)) break;
        add_free_names(pb, &reads, graph);
        qy_pb_leave(pb);
    }
    return reads;
}
