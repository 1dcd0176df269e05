// Reads an ONNX model: sorts its nodes, and reads, inlines or carries each in turn.
#include <string.h>

#include "formats/onnx/large.h"
#include "formats/onnx/qdq.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/rewrite.h"

#define OLDEST_OPSET 7

static qy_status read_nodes(qy_onnx_reader *r, const pb_graph *graph, const pb_names *roots);

static qy_status read_body(qy_onnx_reader *r, const pb_graph *body) {
    if (!qy_pb_enter(&r->pb)) return r->pb.status;
    QY_TRY(qy_onnx_define_initializers(r, body));
    QY_TRY(read_nodes(r, body, &(pb_names){0}));
    qy_pb_leave(&r->pb);
    return QY_OK;
}

// Exporters guard a squeeze with an If on a size, so a condition on shapes is settled here too.
static qy_status read_if(qy_onnx_reader *r, const pb_node *node) {
    qy_onnx_slot *slot = NULL;
    qy_value *condition = NULL;
    QY_TRY(qy_onnx_find(r, node->n_input == 1 ? node->input[0] : "", &slot));
    QY_TRY(qy_onnx_value(r, slot, &condition));
    if (condition->dtype != QY_BOOL || qy_value_count(condition) != 1)
        return qy_fail(r->b.err, QY_INVALID_MODEL, "the condition is not a single boolean");
    if (!condition->data)
        return qy_fail(r->b.err, QY_UNSUPPORTED, "the condition depends on the data");
    const char *taken = *(int64_t *)condition->data ? "then_branch" : "else_branch";
    const pb_attribute *branch = qy_pb_find(node, taken);
    if (!branch) return qy_fail(r->b.err, QY_INVALID_MODEL, "it has no %s", taken);
    if (condition->symbolic)
        QY_TRY(qy_warn(r->options->warnings, r->b.err,
                       "node '%s' (If) depends on the inputs' sizes; only its %s is kept, which "
                       "the present sizes take",
                       node->name, taken));
    return read_body(r, qy_onnx_inline_branch(&r->pb, node, branch));
}

typedef qy_status node_reader(qy_onnx_reader *r, const pb_node *node);

// NULL if neither ONNX nor a domain that the model imports can have such an operator.
static node_reader *reader_for(const qy_onnx_reader *r, const pb_node *node) {
    const char *op = node->op_type;
    const bool standard = qy_pb_is_standard(node->domain);
    if (standard || strcmp(node->domain, "com.microsoft") == 0) {
        if (strcmp(op, "QuantizeLinear") == 0) return qy_onnx_read_quantize;
        if (strcmp(op, "DequantizeLinear") == 0) return qy_onnx_read_dequantize;
    }
    if (!standard) return qy_map_get(&r->domains, node->domain) ? qy_onnx_read_by_table : NULL;
    if (strcmp(op, "Constant") == 0) return qy_onnx_read_constant;
    if (strcmp(op, "If") == 0) return read_if;
    return qy_onnx_op_named(op) || qy_onnx_is_unread(op) ? qy_onnx_read_by_table : NULL;
}

static bool is_integer_operator(const char *op) {
    static const char *const stems[] = {"QLinear",     "QGemm",         "QAttention",
                                        "ConvInteger", "MatMulInteger", "DynamicQuantize"};
    for (size_t i = 0; i < QY_COUNT(stems); i++)
        if (strncmp(op, stems[i], strlen(stems[i])) == 0) return true;
    return false;
}

static qy_status check_node(qy_onnx_reader *r, const pb_node *node) {
    qy_error *err = r->b.err;
    if (is_integer_operator(node->op_type))
        return qy_fail(err, QY_UNSUPPORTED,
                       "the model is quantized in operator form (QOperator or dynamic); give "
                       "Quantry the float model, or one quantized in QDQ form");
    if (reader_for(r, node)) return QY_OK;
    if (qy_pb_is_standard(node->domain))
        return qy_fail(err, QY_INVALID_MODEL, "ONNX has no operator named '%s'", node->op_type);
    return qy_fail(err, QY_INVALID_MODEL, "the model does not import its domain, '%s'",
                   node->domain);
}

static bool follows_tail(qy_onnx_reader *r, const pb_node *node) {
    if (r->tail->n_node == 0) return false;
    const pb_names reads = qy_pb_reads(&r->pb, node);
    for (int i = 0; i < reads.count; i++) {
        const qy_onnx_slot *slot = qy_map_get(&r->slots, reads.at[i]);
        if (slot && slot->is_carried) return true;
    }
    return false;
}

static qy_status read_or_carry(qy_onnx_reader *r, const pb_node *node) {
    QY_TRY(check_node(r, node));
    if (follows_tail(r, node)) return qy_onnx_carry(r, node, false);
    const int depth = r->pb.depth;
    r->b.name = node->name;
    const qy_status status = reader_for(r, node)(r, node);
    if (status != QY_UNSUPPORTED || r->pb.depth != depth) return status; // or a branch was refused
    r->b.status = QY_OK;
    return qy_onnx_carry(r, node, true);
}

static const char *function_key(qy_onnx_reader *r, const char *domain, const char *name,
                                const char *overload) {
    const char *key = qy_sprintf(r->pb.arena, "%s:%s:%s", domain, name, overload);
    if (!key) qy_pb_note(&r->pb, qy_no_memory(r->b.err));
    return key ? key : "";
}

const pb_function *qy_onnx_function(qy_onnx_reader *r, const pb_node *node) {
    if (r->functions.count == 0) return NULL;
    return qy_map_get(&r->functions, function_key(r, node->domain, node->op_type, node->overload));
}

bool qy_onnx_is_unknown(qy_onnx_reader *r, const pb_node *node) {
    return !qy_onnx_function(r, node) && reader_for(r, node) == qy_onnx_read_by_table &&
           !qy_onnx_row_for(r, node);
}

// A Reshape to [0, 0] of a stored matrix, as we write for a tied table. Computing it would widen
// every code to 64 bits.
static bool keeps_stored_shape(const qy_onnx_reader *r, const pb_node *node,
                               const qy_onnx_slot *first) {
    if (strcmp(node->op_type, "Reshape") != 0 || !qy_pb_is_standard(node->domain) ||
        node->n_input != 2 || node->n_output != 1 || node->n_attribute > 0)
        return false;
    const qy_onnx_slot *sizes = qy_map_get(&r->slots, node->input[1]);
    if (!first || !first->stored || first->stored->n_dims != 2 || !sizes || !sizes->stored)
        return false;
    static const int64_t zeros[2];
    const ProtobufCBinaryData raw = sizes->stored->raw_data;
    return sizes->type == ONNX_INT64 && raw.len == sizeof zeros &&
           memcmp(raw.data, zeros, sizeof zeros) == 0;
}

static qy_status read_node(qy_onnx_reader *r, const pb_node *node) {
    if (++r->n_nodes > QY_MAX_NODES)
        return qy_fail(r->b.err, QY_OVER_LIMIT, "the model has more than %d nodes", QY_MAX_NODES);
    const pb_function *function = qy_onnx_function(r, node);
    if (function) return read_body(r, qy_onnx_inline_function(&r->pb, node, function));

    QY_TRY(qy_onnx_scope(r, node, &r->b.scope));
    const qy_onnx_slot *first = node->n_input ? qy_map_get(&r->slots, node->input[0]) : NULL;
    if (keeps_stored_shape(r, node, first))
        return qy_onnx_define(r, node->output[0],
                              (qy_onnx_slot){.type = first->type, .stored = first->stored});
    pb_graph current = QY__PB__GRAPH__INIT;
    qy_onnx_upgrade(&r->pb, node, r->opset, first && first->value ? first->value->shape.rank : -1,
                    &current);
    QY_TRY(r->pb.status);
    for (size_t i = 0; i < current.n_node; i++) QY_TRY(read_or_carry(r, current.node[i]));
    return r->pb.status;
}

static qy_status read_nodes(qy_onnx_reader *r, const pb_graph *graph, const pb_names *roots) {
    const pb_graph *live = qy_onnx_order(&r->pb, graph->node, graph->n_node, roots, &r->needed);
    QY_TRY(r->pb.status);
    for (size_t i = 0; i < live->n_node; i++) {
        const pb_node *node = live->node[i];
        const qy_status status = read_node(r, node);
        // A body's nodes are named after their call, so the innermost name says it all.
        if (status != QY_OK && strncmp(r->b.err->message, "node '", 6) != 0)
            qy_error_prepend(r->b.err, "node '%s' (%s)", node->name, node->op_type);
        QY_TRY(status);
    }
    return QY_OK;
}

static void import_domains(qy_onnx_reader *r, pb_opset *const *imports, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (qy_pb_is_standard(imports[i]->domain) && r->opset == 0) r->opset = imports[i]->version;
        if (!qy_map_get(&r->domains, imports[i]->domain))
            qy_pb_put(&r->pb, &r->domains, imports[i]->domain, imports[i]);
    }
}

static qy_status read_header(qy_onnx_reader *r) {
    const pb_model *model = r->model;
    import_domains(r, model->opset_import, model->n_opset_import);
    for (size_t i = 0; i < model->n_functions; i++) {
        const pb_function *f = model->functions[i];
        qy_pb_put(&r->pb, &r->functions, function_key(r, f->domain, f->name, f->overload), f);
        import_domains(r, f->opset_import, f->n_opset_import);
    }
    QY_TRY(r->pb.status);
    if (!model->graph || r->opset <= 0)
        return qy_fail(r->b.err, QY_INVALID_MODEL,
                       "the ONNX file has no %s; it may be cut short, so copy or export it again",
                       model->graph ? "opset" : "graph");
    if (r->opset < OLDEST_OPSET)
        return qy_fail(r->b.err, QY_UNSUPPORTED,
                       "opset %" PRId64 " is older than %d; export the model again, or raise it "
                       "with onnx.version_converter",
                       r->opset, OLDEST_OPSET);
    return QY_OK;
}

static qy_status keep_metadata(qy_onnx_reader *r) {
    pb_model kept = QY__PB__MODEL__INIT;
    kept.metadata_props = r->model->metadata_props;
    kept.n_metadata_props = r->model->n_metadata_props;
    kept.doc_string = r->model->doc_string;
    kept.domain = r->model->domain;
    kept.has_model_version = r->model->has_model_version;
    kept.model_version = r->model->model_version;
    const qy_bytes bytes = qy_pb_pack(&r->pb, &kept);
    QY_TRY(r->pb.status);
    return qy_graph_set_metadata(r->b.graph, QY_ONNX_METADATA, bytes, r->b.err);
}

static qy_status name_nodes(qy_onnx_reader *r, const pb_graph *graph) {
    for (size_t i = 0; i < graph->n_node; i++) {
        pb_node *node = graph->node[i];
        if (!*node->name) node->name = qy_sprintf(r->pb.arena, "%s_%zu", node->op_type, i);
        if (!node->name) return qy_no_memory(r->b.err);
    }
    return QY_OK;
}

// Where the caller will cut the graph at tensors of the file, those are read as its outputs.
static qy_status cut_outputs(qy_onnx_reader *r, pb_graph *graph) {
    pb_graph cut = QY__PB__GRAPH__INIT;
    for (int i = 0; i < r->options->n_outputs; i++) {
        pb_info *info = QY_PB_NEW(&r->pb, info);
        if (!info || !qy_map_get(&r->pb.tensors, r->options->outputs[i])) return r->pb.status;
        info->name = (char *)r->options->outputs[i];
        for (size_t k = 0; k < graph->n_output; k++)
            if (strcmp(graph->output[k]->name, info->name) == 0) info = graph->output[k];
        QY_PB_APPEND(&r->pb, &cut, output, info);
    }
    if (cut.n_output > 0) {
        graph->output = cut.output;
        graph->n_output = cut.n_output;
    }
    return r->pb.status;
}

static qy_status read_graph(qy_onnx_reader *r) {
    pb_graph *graph = r->model->graph;
    qy_pb_list_defined(&r->pb, graph, &r->pb.tensors);
    QY_TRY(cut_outputs(r, graph));
    QY_TRY(name_nodes(r, graph));
    QY_TRY(qy_onnx_define_initializers(r, graph));
    QY_TRY(qy_onnx_add_inputs(r));

    pb_names roots = {0};
    for (size_t i = 0; i < graph->n_output; i++)
        QY_PUSH(roots, r->pb.arena, r->b.err, graph->output[i]->name);
    QY_TRY(read_nodes(r, graph, &roots));
    for (size_t i = 0; i < graph->n_output; i++)
        QY_TRY_AT(qy_onnx_add_output(r, graph->output[i], false), r->b.err, "output '%s'",
                  graph->output[i]->name);
    QY_TRY(qy_onnx_keep_tail(r));
    return qy_onnx_gather_clusters(r->b.graph, r->b.err);
}

static qy_status hash_external_data(qy_onnx_reader *r, const pb_graph *graph) {
    for (size_t i = 0; i < graph->n_initializer; i++) {
        pb_tensor tensor = *graph->initializer[i];
        if (tensor.data_location == 0) continue;
        QY_TRY_AT(qy_onnx_fetch(&r->pb, &r->folder, &tensor), r->b.err, "tensor '%s'", tensor.name);
        *r->options->hash = qy_hash(*r->options->hash, tensor.raw_data.data, tensor.raw_data.len);
    }
    return QY_OK;
}

static qy_status read_bytes(qy_onnx_reader *r, qy_bytes bytes) {
    r->model = qy_onnx_unpack_model(&r->pb, bytes);
    r->tail = QY_PB_NEW(&r->pb, graph);
    QY_TRY(r->pb.status);
    QY_TRY(read_header(r));
    QY_TRY(keep_metadata(r));
    if (r->options->hash) QY_TRY(hash_external_data(r, r->model->graph));
    return read_graph(r);
}

qy_status qy_onnx_read_model(qy_bytes bytes, const qy_read_options *options, qy_graph *graph,
                             qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    qy_onnx_reader r = {{&scratch, err}, qy_builder_make(graph, err), options};
    r.folder = (qy_onnx_folder){options->path, bytes, graph};
    const qy_status status = read_bytes(&r, bytes);
    qy_arena_destroy(&scratch);
    return status;
}
