// Any bytes are read or refused as ONNX. What is read is written, and that file is valid in turn.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "formats/formats.h"
#include "formats/onnx/proto.h"
#include "fuzz/fuzzing.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t limit);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t left = 16 << 20;
    const qy_allocator allocator = rationed(&left);
    const qy_read_options options = {0};
    qy_error err;
    qy_graph *graph = NULL, *again = NULL;
    qy_buffer file = qy_buffer_make(allocator);

    qy_status status = qy_read_model((qy_bytes){data, size}, &options, allocator, &graph, &err);
    if (status == QY_OK) status = qy_onnx_format.write(graph, &(qy_write_options){0}, &file, &err);
    require(status != QY_INTERNAL_ERROR, &err);
    if (status == QY_OK) {
        status = qy_read_model(qy_buffer_bytes(&file), &options, allocator, &again, &err);
        require(status != QY_INTERNAL_ERROR && status != QY_INVALID_MODEL, &err);
    }

    qy_graph_destroy(again);
    qy_buffer_destroy(&file);
    qy_graph_destroy(graph);
    return 0;
}

#define PICK(random, items, count) (items)[qy_random_below(random, (int64_t)(count))]

static int64_t any_number(qy_random *random) {
    static const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, 1 << 30, 1000};
    const int64_t small = qy_random_below(random, 14) - 4;
    return small < 9 ? small : PICK(random, extremes, QY_COUNT(extremes));
}

static void change_node(qy_pb *pb, qy_random *random, const pb_graph *graph, pb_node *node) {
    const pb_node *other = PICK(random, graph->node, graph->n_node);
    const qy_op *op = NULL;
    const char *name = qy_onnx_format.operator_at((size_t)qy_random_below(random, 400), &op);
    if (name) {
        node->op_type = (char *)name;
    } else if (node->n_attribute > 0 && qy_random_below(random, 2)) {
        pb_attribute *attribute = PICK(random, node->attribute, node->n_attribute);
        attribute->i = any_number(random);
        if (attribute->n_ints) PICK(random, attribute->ints, attribute->n_ints) = attribute->i;
    } else if (other->n_input > 0) {
        char *input = qy_random_below(random, 8) ? PICK(random, other->input, other->n_input) : "";
        const size_t at = (size_t)qy_random_below(random, (int64_t)node->n_input + 1);
        QY_PB_APPEND(pb, node, input, input);
        if (at + 1 < node->n_input) node->input[at] = node->input[--node->n_input];
    }
}

static void change_input(qy_random *random, const pb_info *input) {
    pb_tensor_type *type = input->type ? input->type->tensor_type : NULL;
    if (!type || !type->shape || type->shape->n_dim == 0) return;
    switch (qy_random_below(random, 4)) {
    case 0: type->elem_type = (int32_t)qy_random_below(random, 14); break;
    case 1: type->shape->n_dim--; break;
    default: PICK(random, type->shape->dim, type->shape->n_dim)->dim_value = any_number(random);
    }
}

static void change_initializer(qy_random *random, pb_tensor *tensor) {
    const int64_t number = any_number(random);
    const size_t count = tensor->raw_data.len / sizeof number;
    if (count > 0 && qy_random_below(random, 4))
        memcpy(&PICK(random, (uint8_t(*)[sizeof number])tensor->raw_data.data, count), &number,
               sizeof number);
    else if (tensor->n_dims > 0)
        tensor->n_dims--;
}

static bool change_graph(qy_pb *pb, qy_random *random, const pb_graph *graph) {
    const int64_t part = qy_random_below(random, 8);
    if (part < 3 && graph->n_node > 0) {
        pb_node **node = &PICK(random, graph->node, graph->n_node);
        *node = qy_pb_copy_node(pb, *node);
        change_node(pb, random, graph, *node);
    } else if (part < 5 && graph->n_input > 0) {
        change_input(random, PICK(random, graph->input, graph->n_input));
    } else if (part < 6 && graph->n_initializer > 0) {
        change_initializer(random, PICK(random, graph->initializer, graph->n_initializer));
    } else {
        return false;
    }
    return true;
}

// Changing bytes mostly breaks a length, so most changes are made to the unpacked model instead.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed) {
    qy_error err;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_pb pb = {&arena, &err};
    qy_random random = qy_random_make(seed, 0);
    const pb_model *model = QY_PB_UNPACK(&pb, model, ((qy_bytes){data, size}));
    const bool changed = model && model->graph && change_graph(&pb, &random, model->graph);
    const qy_bytes bytes = changed ? qy_pb_pack(&pb, model) : (qy_bytes){0};
    const bool fits = bytes.data && bytes.size <= limit;
    if (fits) memcpy(data, bytes.data, bytes.size);
    qy_arena_destroy(&arena);
    return fits ? bytes.size : LLVMFuzzerMutate(data, size, limit);
}
