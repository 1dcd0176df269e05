// Reads one node through its row of the operator table, from its inputs' names to its outputs'.
#include "formats/onnx/reader.h"

static bool reads_shape_only(const qy_onnx_op *row) {
    return row->read == qy_onnx_read_shape || row->read == qy_onnx_read_size;
}

static qy_status gather_inputs(qy_onnx_reader *r, qy_onnx_call *c) {
    const pb_node *node = c->node;
    QY_NEW(c->in, r->pb.arena, QY_MAX(node->n_input, QY_MAX_ROLES), r->b.err);
    QY_NEW(c->out, r->pb.arena, QY_MAX(node->n_output, QY_MAX_ROLES), r->b.err);
    c->n_out = (int)node->n_output;
    for (size_t i = 0; i < node->n_input; i++) {
        if (!*node->input[i]) continue;
        qy_onnx_slot *slot = NULL;
        QY_TRY(qy_onnx_find(r, node->input[i], &slot));
        c->in[i] = slot->value;
        if (!slot->is_codes || !reads_shape_only(c->row)) QY_TRY(qy_onnx_value(r, slot, &c->in[i]));
        c->n_in = (int)i + 1;
    }
    for (int i = 0; i < c->row->required; i++)
        if (!c->in[i]) return qy_fail(r->b.err, QY_INVALID_MODEL, "input %d is missing", i);
    return QY_OK;
}

// All floats are computed alike, but a carried node needs its inputs in the type that they had.
static int result_type(qy_onnx_reader *r, const pb_node *node, const qy_value *result) {
    if (!qy_is_float(result->dtype)) return qy_onnx_code(result->dtype);
    if (qy_pb_is(node, "Cast")) return (int)qy_pb_int(node, "to", 0);
    const pb_attribute *fill = qy_pb_find(node, "value");
    if (fill && fill->t) return fill->t->data_type;
    for (size_t i = qy_pb_is(node, "CastLike"); i < node->n_input; i++) {
        const qy_onnx_slot *slot = qy_map_get(&r->slots, node->input[i]);
        if (slot && !slot->is_codes && qy_is_float(slot->value->dtype)) return slot->type;
    }
    return ONNX_FLOAT;
}

// Folding drops grids. Moving the elements of a constant that has one step keeps that step.
static qy_value *keep_grid(qy_onnx_call *c, qy_value *result) {
    const qy_grid *grid = c->in[0]->codes ? c->in[0]->grid : NULL;
    const bool moved = c->row->op && c->row->op->traits & QY_VIEW;
    if (!grid || grid->count > 1 || !moved || !qy_is_constant(result)) return result;
    return qy_constant_view(c->b, c->in[0], result->shape, grid);
}

static bool passes_an_input_on(const qy_onnx_reader *r, const pb_node *node,
                               const qy_value *value) {
    for (size_t i = 0; i < node->n_input; i++) {
        const qy_onnx_slot *slot = qy_map_get(&r->slots, node->input[i]);
        if (slot && slot->value == value) return true;
    }
    return false;
}

static qy_status define_results(qy_onnx_reader *r, const qy_onnx_call *c) {
    const pb_node *node = c->node;
    for (int i = 0; i < c->n_out; i++)
        if (!c->out[i] && qy_map_get(&r->needed, node->output[i]))
            return qy_fail(r->b.err, QY_UNSUPPORTED, "its output '%s' is not implemented",
                           node->output[i]);
    for (int i = 0; i < c->n_out; i++) {
        qy_value *value = c->out[i];
        if (!value) continue;
        if (c->n_out > 1 || !passes_an_input_on(r, node, value))
            qy_set_name(&r->b, value, node->output[i]);
        const qy_onnx_slot slot = {.type = result_type(r, node, value), .value = value};
        QY_TRY(qy_onnx_define(r, node->output[i], slot));
    }
    return r->b.status;
}

// The codes that a node passes on unchanged, or NULL. PyTorch's eager mode puts a Cast to their own
// type between each QuantizeLinear and its DequantizeLinear.
static const qy_onnx_slot *codes_passed_on(const qy_onnx_reader *r, const pb_node *node) {
    if (node->n_input != 1 || node->n_output != 1) return NULL;
    const qy_onnx_slot *slot = qy_map_get(&r->slots, node->input[0]);
    if (!slot || !slot->is_codes || slot->is_input) return NULL;
    const bool idle = qy_pb_is(node, "Identity") ||
                      (qy_pb_is(node, "Cast") && qy_pb_int(node, "to", 0) == slot->type);
    return idle ? slot : NULL;
}

const qy_onnx_op *qy_onnx_row_for(qy_onnx_reader *r, const pb_node *node) {
    if (qy_pb_is_standard(node->domain)) return qy_onnx_op_named(node->op_type);
    const char *name = qy_sprintf(r->pb.arena, "%s.%s", node->domain, node->op_type);
    if (!name) qy_pb_note(&r->pb, qy_no_memory(r->b.err));
    return name ? qy_onnx_op_named(name) : NULL;
}

qy_status qy_onnx_read_by_table(qy_onnx_reader *r, const pb_node *node) {
    const qy_onnx_slot *codes = codes_passed_on(r, node);
    if (codes) {
        const qy_onnx_slot same = {.type = codes->type, .value = codes->value, .is_codes = true};
        return qy_onnx_define(r, node->output[0], same);
    }
    qy_onnx_call c = {&r->b, &r->pb, qy_onnx_row_for(r, node), node};
    QY_TRY(r->pb.status);
    if (!c.row)
        return qy_fail(r->b.err, QY_UNSUPPORTED, "Quantry does not implement this operator");
    QY_TRY(gather_inputs(r, &c));
    qy_onnx_read_fields(&c, c.row->fields);
    QY_TRY(r->b.status);
    qy_value *result = c.row->read ? c.row->read(&c) : qy_onnx_apply(&c, c.n_in);
    if (!qy_onnx_ok(&c)) return r->b.status;
    c.out[0] = keep_grid(&c, result);
    QY_TRY(r->b.status);
    return define_results(r, &c);
}
