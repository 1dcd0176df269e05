// Writes a float or a frozen model as ONNX: names, ports, the nodes in order, and the carried tail.
#include <string.h>

#include "formats/onnx/forms.h"
#include "formats/onnx/large.h"
#include "formats/onnx/qdq.h"
#include "formats/onnx/rewrite.h"
#include "formats/onnx/writer.h"
#include "target/dialect.h"

static void reserve_tail_names(qy_onnx_writer *w, const pb_graph *graph) {
    qy_pb *pb = &w->pb;
    qy_pb_list_defined(pb, graph, &pb->tensors);
    for (size_t i = 0; i < graph->n_node; i++) {
        const pb_node *node = graph->node[i];
        for (size_t k = 0; k < node->n_attribute; k++) {
            if (!node->attribute[k]->has_g) continue;
            const pb_graph *inner = qy_pb_subgraph(pb, node->attribute[k]);
            if (!qy_pb_enter(pb)) return;
            reserve_tail_names(w, inner);
            qy_pb_leave(pb);
        }
    }
}

// Takes `name` if nothing has it yet.
static bool reserve(qy_onnx_writer *w, qy_map *taken, const char *name, const void *owner) {
    if (!*name || qy_map_get(taken, name)) return false;
    qy_pb_put(&w->pb, taken, name, owner);
    return true;
}

// Whether the tensor that a node gives can be the output itself, with no Cast or Identity after it.
static bool can_bear_name(const qy_port *port) {
    const qy_value *value = port->value;
    if (!value->producer) return false;
    if (qy_onnx_carries_codes(port))
        return qy_onnx_container(value)->code == qy_onnx_code(port->dtype);
    return port->dtype == value->dtype && (value->grid || value->producer->op != &qy_op_requantize);
}

// The names that the model came with are taken first, so that no derived name displaces one.
static void reserve_names(qy_onnx_writer *w) {
    const qy_graph *graph = w->graph;
    qy_map *tensors = &w->pb.tensors;
    for (int i = 0; i < graph->inputs.count; i++)
        reserve(w, tensors, graph->inputs.at[i].name, &graph->inputs.at[i]);
    for (int i = 0; i < graph->outputs.count; i++) {
        const qy_port *port = &graph->outputs.at[i];
        qy_onnx_names *names = &w->names[port->value->id];
        if (reserve(w, tensors, port->name, port) && !names->port && can_bear_name(port))
            names->port = port;
    }
    for (const qy_node *node = graph->first; node; node = node->next) {
        reserve(w, &w->nodes, node->name, node);
        for (int i = 0; i < node->n_out; i++)
            if (reserve(w, tensors, node->out[i]->name, node))
                w->names[node->out[i]->id].own = node->out[i]->name;
    }
}

static pb_info *declare(qy_pb *pb, const qy_port *port) {
    pb_info *info = QY_PB_NEW(pb, info);
    pb_type *type = QY_PB_NEW(pb, type);
    pb_tensor_type *tensor = QY_PB_NEW(pb, tensor_type);
    pb_shape *shape = QY_PB_NEW(pb, shape);
    if (!shape) return NULL;
    info->name = (char *)port->name;
    info->type = type;
    type->tensor_type = tensor;
    tensor->has_elem_type = true;
    tensor->elem_type = qy_onnx_code(port->dtype);
    tensor->shape = shape;
    for (int i = 0; i < port->shape.rank; i++) {
        pb_dim *dim = QY_PB_NEW(pb, dim);
        if (!dim) return NULL;
        dim->has_dim_value = port->shape.dim[i] >= 0;
        dim->dim_value = port->shape.dim[i];
        dim->dim_param = dim->has_dim_value ? NULL : (char *)port->symbols[i];
        QY_PB_APPEND(pb, shape, dim, dim);
    }
    return info;
}

static const char *cast_if_need_be(qy_onnx_writer *w, const char *x, int from, int to) {
    return from == to ? x : qy_onnx_add_cast(w, x, to, qy_onnx_fresh(w, x, "_cast"));
}

static void write_input(qy_onnx_writer *w, const qy_port *port) {
    const qy_value *value = port->value;
    if (port->joins_tail)
        QY_PB_APPEND(&w->pb, w->out, value_info, declare(&w->pb, port));
    else
        QY_PB_APPEND(&w->pb, w->out, input, declare(&w->pb, port));
    if (!value->uses && value->n_ports == 0) return;
    qy_onnx_names *names = &w->names[value->id];
    const int declared = qy_onnx_code(port->dtype);
    w->stem = names->stem = port->name;
    if (qy_onnx_carries_codes(port)) {
        names->codes = cast_if_need_be(w, port->name, declared, qy_onnx_container(value)->code);
        qy_onnx_store_steps(w, value, names);
        return;
    }
    const char *raw = cast_if_need_be(w, port->name, declared, qy_onnx_code(value->dtype));
    if (value->grid)
        qy_onnx_quantize(w, value, names, raw);
    else
        names->real = raw;
}

// Chooses the stem, and returns the name of the tensor that the value's producer gives.
static const char *name_result(qy_onnx_writer *w, const qy_value *value) {
    qy_onnx_names *names = &w->names[value->id];
    const qy_port *port = names->port;
    if (port && qy_onnx_carries_codes(port)) names->codes = port->name;
    if (port && !value->grid) return names->stem = port->name;
    if (names->own) return names->stem = names->own;
    if (!port) return names->stem = qy_onnx_fresh(w, *value->name ? value->name : w->stem, "");
    names->stem = port->name;
    return qy_onnx_fresh(w, port->name, "_float");
}

// The DQ of its operand is half of it; the other half is the Q of its result, if that has a grid.
static void write_requantize(qy_onnx_writer *w, const qy_node *node) {
    const qy_value *result = node->out[0];
    qy_onnx_names *names = &w->names[result->id];
    const char *x = qy_onnx_tensor(w, node->in[0]);
    if (!result->grid) {
        names->real = x;
        return;
    }
    const char *name = name_result(w, result);
    if (!names->codes) names->codes = name;
    qy_onnx_quantize(w, result, names, x);
}

// Arithmetic on bytes and shorts came with opset 14, and reductions of booleans with 20.
static int64_t opset_for_type(const qy_node *node) {
    const qy_dtype dtype = node->out[0]->dtype;
    if (dtype == QY_BOOL) return node->op->traits & QY_REDUCES ? 20 : 0;
    return dtype == QY_I8 || dtype == QY_U8 || dtype == QY_I16 || dtype == QY_U16 ? 14 : 0;
}

static void write_operator(qy_onnx_writer *w, const qy_node *node) {
    const qy_onnx_op *row = qy_onnx_op_for(node->op);
    if (!row) {
        qy_pb_note(&w->pb, qy_fail(w->pb.err, QY_UNSUPPORTED, "ONNX has no such operator"));
        return;
    }
    w->opset = QY_MAX(w->opset, opset_for_type(node));
    pb_node *to = row->write ? row->write(w, node) : qy_onnx_add_plain(w, node, node->n_in);
    for (int i = 0; i < node->n_out; i++) {
        const qy_value *result = node->out[i];
        const char *raw = name_result(w, result);
        QY_PB_APPEND(&w->pb, to, output, raw);
        if (result->grid && (result->uses || result->n_ports > 0))
            qy_onnx_quantize(w, result, &w->names[result->id], raw);
        else
            w->names[result->id].real = raw;
    }
}

static qy_status write_nodes(qy_onnx_writer *w) {
    for (const qy_node *node = w->graph->first; node; node = node->next) {
        w->stem = *node->name ? node->name : node->op->name;
        w->stem_is_free = qy_map_get(&w->nodes, node->name) == node;
        if (node->op == &qy_op_requantize)
            write_requantize(w, node);
        else
            write_operator(w, node);
        qy_pb_note(&w->pb, w->b.status);
        QY_TRY(qy_error_at_node(w->pb.err, w->pb.status, node));
    }
    return QY_OK;
}

static void write_output(qy_onnx_writer *w, const qy_port *port) {
    const qy_value *value = port->value;
    const qy_onnx_names *names = &w->names[value->id];
    if (qy_map_get(&w->pb.tensors, port->name) != port) return; // an input, or a repeat, has it
    w->stem = port->name;
    const bool as_codes = qy_onnx_carries_codes(port);
    const char *x = as_codes && names->codes ? names->codes : qy_onnx_tensor(w, value);
    if (names->port == port) return;
    const int type = as_codes ? qy_onnx_container(value)->code : qy_onnx_code(value->dtype);
    if (as_codes) x = names->codes;
    if (type == qy_onnx_code(port->dtype))
        qy_onnx_add_helper(w, QY_PB_NODE(&w->pb, "Identity", x), port->name);
    else
        qy_onnx_add_cast(w, x, qy_onnx_code(port->dtype), port->name);
}

// Some carried nodes may have to come before the graph's own.
static void sort_nodes(qy_onnx_writer *w) {
    pb_names roots = {0};
    qy_map needed = {0};
    roots.at = qy_pb_alloc(&w->pb, w->out->n_output, sizeof *roots.at);
    for (size_t i = 0; roots.at && i < w->out->n_output; i++)
        roots.at[roots.count++] = w->out->output[i]->name;
    const pb_graph *sorted = qy_onnx_order(&w->pb, w->out->node, w->out->n_node, &roots, &needed);
    if (!sorted) return;
    w->out->node = sorted->node;
    w->out->n_node = sorted->n_node;
}

static void append_tail(qy_onnx_writer *w, const pb_model *tail, pb_model *model) {
    qy_pb *pb = &w->pb;
    const pb_graph *graph = tail->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        QY_PB_APPEND(pb, w->out, initializer, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_node; i++) {
        pb_node *node = graph->node[i];
        node->name = qy_pb_claim(pb, &w->nodes, *node->name ? node->name : node->op_type, "");
        QY_PB_APPEND(pb, w->out, node, node);
    }
    w->out->output = graph->output;
    w->out->n_output = graph->n_output;
    if (w->out->n_value_info > 0) sort_nodes(w);
    model->opset_import = tail->opset_import;
    model->n_opset_import = tail->n_opset_import;
    if (w->opset > QY_ONNX_WIDE_OPSET) model->ir_version = tail->ir_version;
}

static qy_status settle_opset(qy_onnx_writer *w, const qy_write_options *options, pb_model *model) {
    for (size_t i = 0; i < w->out->n_node; i++)
        w->opset = QY_MAX(w->opset, qy_onnx_lowest_opset(w->out->node[i]));
    qy_onnx_downgrade(&w->pb, w->out, w->opset);
    QY_TRY(w->pb.status);
    model->opset_import[0]->version = w->opset;
    // The IR version that came with the opset: 7, then 8 with 15, 9 with 19, and 10 with 21.
    const int64_t ir_version = 7 + (w->opset >= 15) + (w->opset >= 19) + (w->opset >= 21);
    model->ir_version = QY_MAX(model->ir_version, ir_version);
    if (w->opset <= 19 || !(options->dialect & QY_ONNX_OPSET_19)) return QY_OK;
    return qy_warn(options->warnings, w->pb.err,
                   "the file needs opset %" PRId64 ", and the target's tools read none above 19; "
                   "export the model at a lower one, or cut carried nodes off with --outputs",
                   w->opset);
}

static pb_model *start_model(qy_onnx_writer *w) {
    qy_pb *pb = &w->pb;
    pb_model *model = QY_PB_UNPACK(pb, model, qy_graph_metadata(w->graph, QY_ONNX_METADATA));
    pb_opset *opset = QY_PB_NEW(pb, opset);
    w->names = qy_pb_alloc(pb, (size_t)w->graph->values.count, sizeof *w->names);
    w->out = QY_PB_NEW(pb, graph);
    if (!w->out) return NULL;
    w->out->name = "main";
    opset->has_version = model->has_ir_version = true;
    model->ir_version = 0;
    model->producer_name = "quantry";
    model->producer_version = QY_PRODUCER_VERSION;
    model->graph = w->out;
    QY_PB_APPEND(pb, model, opset_import, opset);
    return model;
}

static qy_status write_graph(qy_onnx_writer *w, const qy_write_options *options, qy_buffer *out) {
    qy_pb *pb = &w->pb;
    const qy_graph *graph = w->graph;
    const qy_bytes kept = qy_graph_metadata(graph, QY_ONNX_TAIL);
    const pb_model *tail = graph->carried.count && kept.data ? QY_PB_UNPACK(pb, model, kept) : NULL;
    pb_model *model = start_model(w);
    QY_TRY(pb->status);
    w->opset = tail ? tail->opset_import[0]->version : QY_ONNX_LOWEST_OPSET;
    w->has_free_sizes = qy_onnx_has_free_sizes(graph);
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i]->grid) qy_onnx_allow_grid(w, graph->values.at[i]);
    if (tail) reserve_tail_names(w, tail->graph);
    reserve_names(w);

    for (int i = 0; i < graph->inputs.count; i++) write_input(w, &graph->inputs.at[i]);
    QY_TRY(pb->status);
    QY_TRY(write_nodes(w));
    for (int i = 0; i < graph->outputs.count; i++) {
        write_output(w, &graph->outputs.at[i]);
        QY_PB_APPEND(pb, w->out, output, declare(pb, &graph->outputs.at[i]));
    }
    if (tail) append_tail(w, tail, model);
    QY_TRY(pb->status);
    QY_TRY(settle_opset(w, options, model));
    return qy_onnx_pack_model(pb, model, options, out);
}

qy_status qy_onnx_write_model(const qy_graph *graph, const qy_write_options *options,
                              qy_buffer *out, qy_error *err) {
    qy_graph *scratch;
    QY_TRY(qy_graph_create(graph->arena.allocator, &scratch, err));
    qy_onnx_writer w = {{&scratch->arena, err}, .b = qy_builder_make(scratch, err)};
    qy_status status = qy_onnx_choose_forms(graph, options->dialect, w.pb.arena, &w.graph, err);
    if (status == QY_OK) status = write_graph(&w, options, out);
    qy_graph_destroy(scratch);
    return status;
}
