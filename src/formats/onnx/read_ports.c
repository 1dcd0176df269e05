// Reads a model's inputs and outputs, as it declares them.
#include <string.h>

#include "formats/onnx/reader.h"

// Leaves the rank negative if the file gives no shape.
static qy_status declare(const pb_info *info, qy_port *port, qy_error *err) {
    *port = (qy_port){info->name, .shape.rank = -1};
    const pb_tensor_type *tensor = info->type ? info->type->tensor_type : NULL;
    if (!tensor) return qy_fail(err, QY_UNSUPPORTED, "it is not declared as a tensor");
    const qy_onnx_type *type = NULL;
    QY_TRY(qy_onnx_type_of(tensor->elem_type, &type, err));
    if (type->bits < 8) return qy_fail(err, QY_UNSUPPORTED, "its type is narrower than a byte");
    port->dtype = type->dtype;
    if (!tensor->shape) return QY_OK;
    if (tensor->shape->n_dim > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "it has %zu axes, and the limit is %d",
                       tensor->shape->n_dim, QY_MAX_RANK);
    port->shape.rank = (int)tensor->shape->n_dim;
    for (int i = 0; i < port->shape.rank; i++) {
        const pb_dim *dim = tensor->shape->dim[i];
        port->shape.dim[i] = dim->has_dim_value ? QY_MAX(dim->dim_value, -1) : -1;
        if (!dim->has_dim_value) port->symbols[i] = dim->dim_param;
    }
    return QY_OK;
}

// The tensors that are dequantized, and read in no other way.
static qy_status list_codes(qy_onnx_reader *r, qy_map *codes) {
    const pb_graph *graph = r->model->graph;
    for (size_t i = 0; i < graph->n_node; i++)
        if (graph->node[i]->n_input > 0 && strcmp(graph->node[i]->op_type, "DequantizeLinear") == 0)
            qy_pb_put(&r->pb, codes, graph->node[i]->input[0], graph);
    for (size_t i = 0; codes->count > 0 && i < graph->n_node; i++) {
        const pb_node *node = graph->node[i];
        const bool spares_first =
            strcmp(node->op_type, "DequantizeLinear") == 0 || qy_pb_is(node, "Shape");
        for (size_t k = spares_first; k < node->n_input; k++)
            if (qy_map_get(codes, node->input[k])) qy_pb_put(&r->pb, codes, node->input[k], NULL);
    }
    return r->pb.status;
}

static qy_status add_input(qy_onnx_reader *r, const pb_info *info, const qy_map *codes) {
    const qy_onnx_slot *initializer = qy_map_get(&r->slots, info->name);
    if (initializer && initializer->stored) return QY_OK;
    qy_port port;
    QY_TRY(declare(info, &port, r->b.err));
    if (port.shape.rank < 0)
        return qy_fail(r->b.err, QY_UNSUPPORTED, "it has no shape; export the model with one");
    const bool is_codes = !qy_is_float(port.dtype) && qy_stored_size(port.dtype) <= 2 &&
                          qy_map_get(codes, info->name);
    qy_value *value = qy_add_input(&r->b, &port);
    QY_TRY(r->b.status);
    if (is_codes) value->dtype = QY_F32;
    const qy_onnx_slot slot = {
        .type = qy_onnx_code(port.dtype), .value = value, .is_codes = is_codes, .is_input = true};
    return qy_onnx_define(r, info->name, slot);
}

// Lists the results of operators that have no row, where the file declares their shapes. Those
// that the data has samples of become inputs.
static qy_status add_unknown_results(qy_onnx_reader *r) {
    const pb_graph *graph = r->model->graph;
    const qy_read_options *options = r->options;
    qy_map unknown = {0};
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t k = 0; qy_onnx_is_unknown(r, graph->node[i]) && k < graph->node[i]->n_output;
             k++)
            qy_pb_put(&r->pb, &unknown, graph->node[i]->output[k], graph);
    for (size_t i = 0; unknown.count > 0 && i < graph->n_output; i++)
        qy_pb_put(&r->pb, &unknown, graph->output[i]->name, NULL);
    for (size_t i = 0; unknown.count > 0 && i < graph->n_value_info; i++) {
        const pb_info *info = graph->value_info[i];
        qy_port port;
        qy_error ignored;
        if (!qy_map_get(&unknown, info->name) || qy_map_get(&r->declared, info->name) ||
            declare(info, &port, &ignored) != QY_OK || port.shape.rank < 0)
            continue;
        qy_pb_put(&r->pb, &r->declared, info->name, info);
        if (!options->has_samples || !options->has_samples(options->context, info->name)) continue;
        QY_TRY_AT(add_input(r, info, &(qy_map){0}), r->b.err, "tensor '%s'", info->name);
        r->b.graph->inputs.at[r->b.graph->inputs.count - 1].joins_tail = true;
    }
    return r->pb.status;
}

qy_status qy_onnx_add_inputs(qy_onnx_reader *r) {
    const pb_graph *graph = r->model->graph;
    qy_map codes = {0};
    QY_TRY(list_codes(r, &codes));
    for (size_t i = 0; i < graph->n_input; i++)
        QY_TRY_AT(add_input(r, graph->input[i], &codes), r->b.err, "input '%s'",
                  graph->input[i]->name);
    QY_TRY(add_unknown_results(r));
    const qy_read_options *options = r->options;
    if (!options->shape_inputs) return QY_OK;
    return options->shape_inputs(options->context, r->b.graph, r->b.err);
}

// What an output declares is often stale or missing, so it counts only where it fits the value.
static qy_port describe_output(const pb_info *info, qy_value *value, qy_dtype dtype) {
    qy_port port;
    qy_error ignored;
    const bool fits =
        declare(info, &port, &ignored) == QY_OK && port.shape.rank == value->shape.rank;
    if (!fits) port = (qy_port){info->name, .shape.rank = value->shape.rank};
    if (!fits || !qy_is_float(port.dtype) || !qy_is_float(dtype)) port.dtype = dtype;
    const bool has_shape = info->type && info->type->tensor_type && info->type->tensor_type->shape;
    for (int i = 0; i < port.shape.rank; i++) {
        if (!fits) port.shape.dim[i] = -1;
        if (!value->symbolic && (!has_shape || port.shape.dim[i] >= 0))
            port.shape.dim[i] = value->shape.dim[i];
    }
    port.value = value;
    return port;
}

qy_status qy_onnx_add_output(qy_onnx_reader *r, const pb_info *info, bool joins_tail) {
    qy_onnx_slot *slot = NULL;
    QY_TRY(qy_onnx_find(r, info->name, &slot));
    if (slot->is_carried) return QY_OK;
    const qy_onnx_type *type = NULL;
    QY_TRY(qy_onnx_type_of(slot->type, &type, r->b.err));
    qy_value *value = slot->value;
    if (!slot->is_codes || !value->grid) QY_TRY(qy_onnx_value(r, slot, &value));

    qy_port port = describe_output(info, value, type->dtype);
    port.joins_tail = joins_tail;
    slot->is_output = true;
    qy_add_output(&r->b, &port);
    return r->b.status;
}
