// Keeps the nodes that Quantry does not implement, and all that follow them, for the writer.
#include <string.h>

#include "formats/onnx/qdq.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/rewrite.h"

static void settle_subgraph(void *context, pb_graph *graph);

// A copy that needs nothing from around the file: no external data, functions or older opset.
static pb_node *settled(qy_onnx_reader *r, const pb_node *node) {
    qy_pb *pb = &r->pb;
    pb_node *copy = qy_pb_copy_node(pb, node);
    if (!copy) return NULL;
    if (qy_pb_is_standard(copy->domain)) copy->domain = "";
    for (size_t i = 0; i < copy->n_attribute && pb->status == QY_OK; i++)
        if (copy->attribute[i]->t)
            qy_pb_note(pb, qy_onnx_fetch(pb, &r->folder, node->attribute[i]->t));
    qy_pb_edit_subgraphs(pb, copy, settle_subgraph, r);
    return copy;
}

static void settle_nodes(qy_onnx_reader *r, const pb_graph *from, pb_graph *into) {
    qy_pb *pb = &r->pb;
    for (size_t i = 0; i < from->n_node && pb->status == QY_OK; i++) {
        const pb_function *function = qy_onnx_function(r, from->node[i]);
        if (++r->n_nodes > QY_MAX_NODES) {
            pb->status =
                qy_fail(pb->err, QY_OVER_LIMIT, "the model has more than %d nodes", QY_MAX_NODES);
        } else if (!function) {
            const pb_node *node = settled(r, from->node[i]);
            if (pb->status == QY_OK) qy_onnx_upgrade(pb, node, r->opset, -1, into);
        } else if (qy_pb_enter(pb)) {
            const pb_graph *body = qy_onnx_inline_function(pb, from->node[i], function);
            if (body) settle_nodes(r, body, into);
            qy_pb_leave(pb);
        }
    }
}

static void settle_subgraph(void *context, pb_graph *graph) {
    qy_onnx_reader *r = context;
    qy_pb *pb = &r->pb;
    qy_pb_list_defined(pb, graph, &pb->tensors);
    for (size_t i = 0; i < graph->n_initializer && pb->status == QY_OK; i++)
        qy_pb_note(pb, qy_onnx_fetch(pb, &r->folder, graph->initializer[i]));
    const pb_graph old = *graph;
    graph->n_node = 0;
    settle_nodes(r, &old, graph);
}

static void add_initializer(qy_onnx_reader *r, const char *name, const pb_tensor *tensor) {
    pb_tensor *copy = QY_PB_NEW(&r->pb, tensor);
    if (!copy) return;
    *copy = *tensor;
    copy->name = (char *)name;
    QY_PB_APPEND(&r->pb, r->tail, initializer, copy);
}

// A constant that was computed while reading is in float, whatever type the tail expects.
static void add_folded(qy_onnx_reader *r, const qy_onnx_slot *slot) {
    qy_pb *pb = &r->pb;
    const bool same_type = slot->type == qy_onnx_code(slot->value->dtype);
    const char *name = same_type ? slot->name : qy_pb_claim(pb, &pb->tensors, slot->name, "_float");
    add_initializer(r, name, qy_onnx_encode(pb, slot->value));
    if (same_type) return;
    pb_node *cast = QY_PB_NODE(pb, "Cast", name);
    qy_pb_set_int(pb, cast, "to", slot->type);
    QY_PB_APPEND(pb, cast, output, slot->name);
    QY_PB_APPEND(pb, r->tail, node, cast);
}

// The tail has its own copy of each constant, and the model's inputs are there for it as they are.
static qy_status supply(qy_onnx_reader *r, const char *name) {
    qy_onnx_slot *slot = NULL;
    QY_TRY(qy_onnx_find(r, name, &slot));
    if (slot->is_carried || slot->is_input || slot->is_supplied) return QY_OK;
    slot->is_supplied = true;
    if (slot->stored)
        add_initializer(r, slot->name, slot->stored);
    else if (qy_is_constant(slot->value) && !slot->is_codes)
        add_folded(r, slot);
    else
        QY_PUSH(r->crossing, r->pb.arena, r->b.err, slot);
    return r->pb.status;
}

static bool is_given(const qy_onnx_reader *r, const char *result) {
    const qy_onnx_slot *slot = qy_map_get(&r->slots, result);
    return slot && slot->is_input && qy_map_get(&r->declared, result);
}

static qy_status note_gap(qy_onnx_reader *r, const pb_node *node) {
    qy_error *err = r->b.err;
    const char *gap =
        qy_sprintf(r->pb.arena, "node '%s' (%s): %s", node->name, node->op_type, err->message);
    if (!gap) return qy_no_memory(err);
    if (!r->first_gap) r->first_gap = gap;
    const char *missing = NULL;
    for (size_t i = node->n_output; i-- > 0;)
        if (qy_map_get(&r->needed, node->output[i]) && !is_given(r, node->output[i]))
            missing = node->output[i];
    if (!missing)
        return qy_warn(r->options->warnings, err,
                       "%s; it stays float, and its results come from the data, so the scores "
                       "leave out any error that passes through it",
                       gap);
    if (!qy_map_get(&r->declared, missing))
        return qy_warn(
            r->options->warnings, err,
            "%s; it and what follows stay float, unscored, and go only into an ONNX file", gap);
    return qy_warn(
        r->options->warnings, err,
        "%s; it and what follows stay float, unscored, and go only into an ONNX file. To "
        "quantize what follows, add its results to --data as an array named '%s'",
        gap, missing);
}

qy_status qy_onnx_carry(qy_onnx_reader *r, const pb_node *node, bool is_gap) {
    qy_graph *graph = r->b.graph;
    if (is_gap) QY_TRY(note_gap(r, node));
    const pb_names reads = qy_pb_reads(&r->pb, node);
    for (int i = 0; i < reads.count; i++) QY_TRY(supply(r, reads.at[i]));
    QY_PB_APPEND(&r->pb, r->tail, node, settled(r, node));
    QY_TRY(r->pb.status);
    for (size_t i = 0; i < node->n_output; i++)
        if (!is_given(r, node->output[i]))
            QY_TRY(qy_onnx_define(r, node->output[i], (qy_onnx_slot){.is_carried = true}));

    const qy_carried listed = {qy_strdup(&graph->arena, node->name),
                               qy_strdup(&graph->arena, node->op_type)};
    if (!listed.name || !listed.op) return qy_no_memory(r->b.err);
    QY_PUSH(graph->carried, &graph->arena, r->b.err, listed);
    return QY_OK;
}

static void import_domains(qy_onnx_reader *r, pb_model *kept, pb_opset *const *imports,
                           size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!qy_pb_is_standard(imports[i]->domain) &&
            qy_map_get(&r->domains, imports[i]->domain) == imports[i])
            QY_PB_APPEND(&r->pb, kept, opset_import, imports[i]);
}

static qy_status keep(qy_onnx_reader *r) {
    const pb_model *model = r->model;
    pb_model kept = QY__PB__MODEL__INIT;
    kept.has_ir_version = true;
    kept.ir_version = model->ir_version;
    kept.graph = r->tail;
    r->tail->output = model->graph->output;
    r->tail->n_output = model->graph->n_output;

    pb_opset standard = QY__PB__OPSET__INIT;
    standard.has_version = true;
    standard.version = QY_MAX(r->opset, 18); // opset.c knows the few upgrades that need more
    QY_PB_APPEND(&r->pb, &kept, opset_import, &standard);
    import_domains(r, &kept, model->opset_import, model->n_opset_import);
    for (size_t i = 0; i < model->n_functions; i++)
        import_domains(r, &kept, model->functions[i]->opset_import,
                       model->functions[i]->n_opset_import);
    const qy_bytes bytes = qy_pb_pack(&r->pb, &kept);
    QY_TRY(r->pb.status);
    return qy_graph_set_metadata(r->b.graph, QY_ONNX_TAIL, bytes, r->b.err);
}

qy_status qy_onnx_keep_tail(qy_onnx_reader *r) {
    if (r->tail->n_node == 0) return QY_OK;
    for (int i = 0; i < r->crossing.count; i++) {
        pb_info info = QY__PB__INFO__INIT;
        info.name = (char *)r->crossing.at[i]->name;
        if (!r->crossing.at[i]->is_output) QY_TRY(qy_onnx_add_output(r, &info, true));
    }
    const qy_graph *graph = r->b.graph;
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.at[i].value->source == QY_SAMPLED) return keep(r);
    return qy_fail(r->b.err, QY_UNSUPPORTED,
                   "%s, and nothing comes before it that could be quantized; export the model "
                   "without it",
                   r->first_gap);
}
