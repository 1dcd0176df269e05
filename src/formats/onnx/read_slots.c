// What each tensor's name stands for. Stored tensors are decoded when they are first read.
#include <string.h>

#include "formats/onnx/reader.h"

qy_status qy_onnx_define(qy_onnx_reader *r, const char *name, qy_onnx_slot slot) {
    if (!*name) return QY_OK;
    if (qy_map_get(&r->slots, name))
        return qy_fail(r->b.err, QY_INVALID_MODEL, "tensor '%s' is defined twice", name);
    slot.name = name;
    qy_onnx_slot *copy = qy_duplicate(r->pb.arena, &slot, sizeof slot);
    if (!copy) return qy_no_memory(r->b.err);
    return qy_map_put(&r->slots, r->pb.arena, name, copy, r->b.err);
}

qy_status qy_onnx_find(qy_onnx_reader *r, const char *name, qy_onnx_slot **out) {
    *out = qy_map_get(&r->slots, name);
    if (*out) return QY_OK;
    return qy_fail(r->b.err, QY_INVALID_MODEL,
                   "tensor '%s' is no input, dense initializer or output of a node", name);
}

static qy_status decode(qy_onnx_reader *r, qy_onnx_slot *slot) {
    const qy_onnx_type *type = NULL;
    qy_shape shape;
    QY_TRY(qy_onnx_describe(slot->stored, &type, &shape, r->b.err));
    const ProtobufCBinaryData raw = slot->stored->raw_data;
    const bool is_plain = raw.len > 0 && type->bits >= 8;
    qy_value *value = is_plain ? qy_stored_constant(&r->b, type->dtype, shape, raw.data)
                               : qy_constant(&r->b, type->dtype, shape, NULL);
    qy_set_name(&r->b, value, slot->name);
    QY_TRY(r->b.status);
    if (!is_plain) qy_onnx_decode(slot->stored, type, qy_value_count(value), value->data);
    slot->value = value;
    return QY_OK;
}

qy_status qy_onnx_value(qy_onnx_reader *r, qy_onnx_slot *slot, qy_value **out) {
    if (!slot->value) QY_TRY_AT(decode(r, slot), r->b.err, "tensor '%s'", slot->name);
    *out = slot->value;
    if (!slot->is_codes) return QY_OK;
    const qy_onnx_type *type = NULL;
    QY_TRY(qy_onnx_type_of(slot->type, &type, r->b.err));
    *out = qy_onnx_codes(&r->b, slot->value, type->dtype);
    return r->b.status;
}

static qy_status define_stored(qy_onnx_reader *r, const char *name, pb_tensor *tensor) {
    QY_TRY_AT(qy_onnx_fetch(&r->pb, &r->folder, tensor), r->b.err, "tensor '%s'", name);
    return qy_onnx_define(r, name, (qy_onnx_slot){.type = tensor->data_type, .stored = tensor});
}

qy_status qy_onnx_define_initializers(qy_onnx_reader *r, const pb_graph *graph) {
    for (size_t i = 0; i < graph->n_initializer; i++)
        QY_TRY(define_stored(r, graph->initializer[i]->name, graph->initializer[i]));
    return QY_OK;
}

qy_status qy_onnx_read_constant(qy_onnx_reader *r, const pb_node *node) {
    if (node->n_attribute != 1 || node->n_output != 1)
        return qy_fail(r->b.err, QY_INVALID_MODEL, "it must have one value and one output");
    const pb_attribute *a = node->attribute[0];
    const qy_shape scalar = {0};
    pb_tensor *tensor = a->t;
    if (strcmp(a->name, "value_float") == 0) tensor = qy_onnx_floats(&r->pb, &scalar, &a->f);
    if (strcmp(a->name, "value_floats") == 0)
        tensor = qy_onnx_floats(&r->pb, &QY_SHAPE((int64_t)a->n_floats), a->floats);
    if (strcmp(a->name, "value_int") == 0)
        tensor = qy_onnx_integers(&r->pb, ONNX_INT64, &scalar, &a->i, sizeof a->i);
    if (strcmp(a->name, "value_ints") == 0)
        tensor = qy_onnx_integers(&r->pb, ONNX_INT64, &QY_SHAPE((int64_t)a->n_ints), a->ints,
                                  sizeof a->i);
    QY_TRY(r->pb.status);
    if (!tensor) return qy_fail(r->b.err, QY_UNSUPPORTED, "its value is not a dense tensor");
    return define_stored(r, node->output[0], tensor);
}
