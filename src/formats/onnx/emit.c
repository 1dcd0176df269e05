// What the writers of single operators share: operands, initializers, nodes and attributes.
#include <math.h>

#include "formats/onnx/writer.h"

qy_pb *qy_onnx_pb(qy_onnx_writer *w) { return &w->pb; }
qy_builder *qy_onnx_builder(qy_onnx_writer *w) { return &w->b; }

void qy_onnx_need_wide_opset(qy_onnx_writer *w) { w->opset = QY_MAX(w->opset, QY_ONNX_WIDE_OPSET); }

bool qy_onnx_has_wide_opset(const qy_onnx_writer *w) { return w->opset >= QY_ONNX_WIDE_OPSET; }

bool qy_onnx_may_resize(const qy_onnx_writer *w, const qy_value *value) {
    return value->symbolic && w->has_free_sizes;
}

bool qy_onnx_is_tied(const qy_onnx_writer *w, const qy_value *weight) {
    for (const qy_use *use = weight->uses; use; use = use->next)
        if (qy_is_lookup(use->node)) return true;
    return qy_table_with_codes(w->graph, weight) != NULL;
}

const char *qy_onnx_fresh(qy_onnx_writer *w, const char *stem, const char *suffix) {
    return qy_pb_claim(&w->pb, &w->pb.tensors, stem, suffix);
}

const char *qy_onnx_store(qy_onnx_writer *w, const char *name, pb_tensor *tensor) {
    if (w->pb.status == QY_OK) tensor->name = (char *)name;
    QY_PB_APPEND(&w->pb, w->out, initializer, tensor);
    return name;
}

const char *qy_onnx_initializer(qy_onnx_writer *w, const char *what, pb_tensor *tensor) {
    const char *stem = qy_sprintf(w->pb.arena, "%s/", w->stem);
    if (!stem) qy_pb_note(&w->pb, qy_no_memory(w->pb.err));
    return qy_onnx_store(w, qy_onnx_fresh(w, stem, what), tensor);
}

const char *qy_onnx_int_list(qy_onnx_writer *w, const char *what, const int64_t *items, int count) {
    pb_tensor *list = qy_onnx_integers(&w->pb, ONNX_INT64, &QY_SHAPE(count), items, sizeof *items);
    return qy_onnx_initializer(w, what, list);
}

const char *qy_onnx_axes_list(qy_onnx_writer *w, unsigned axes) {
    int64_t list[QY_MAX_RANK];
    int count = 0;
    for (int a = 0; a < QY_MAX_RANK; a++)
        if (axes >> a & 1) list[count++] = a;
    return qy_onnx_int_list(w, "axes", list, count);
}

const char *qy_onnx_scalar(qy_onnx_writer *w, const char *what, qy_dtype dtype, double x) {
    const qy_value scalar = {.dtype = dtype, .data = qy_pb_alloc(&w->pb, 1, sizeof(int64_t))};
    if (!scalar.data) return NULL;
    if (qy_is_float(dtype))
        *(float *)scalar.data = (float)x;
    else
        *(int64_t *)scalar.data = (int64_t)fmax(fmin(x, 0x1p62), -0x1p62);
    return qy_onnx_initializer(w, what, qy_onnx_encode(&w->pb, &scalar));
}

static void put(qy_onnx_writer *w, pb_node *node, const char *name) {
    if (w->pb.status != QY_OK) return;
    while (node->n_input > 0 && !*node->input[node->n_input - 1]) node->n_input--;
    node->name = (char *)name;
    QY_PB_APPEND(&w->pb, w->out, node, node);
}

pb_node *qy_onnx_add(qy_onnx_writer *w, pb_node *node) {
    put(w, node, w->stem_is_free ? w->stem : qy_pb_claim(&w->pb, &w->nodes, w->stem, ""));
    w->stem_is_free = false;
    return w->pb.status == QY_OK ? node : NULL;
}

pb_node *qy_onnx_add_helper(qy_onnx_writer *w, pb_node *node, const char *output) {
    QY_PB_APPEND(&w->pb, node, output, output);
    put(w, node, qy_pb_claim(&w->pb, &w->nodes, output, ""));
    return w->pb.status == QY_OK ? node : NULL;
}

const char *qy_onnx_result(qy_onnx_writer *w, pb_node *step) {
    const char *name = qy_onnx_fresh(w, w->stem, "/step");
    QY_PB_APPEND(&w->pb, step, output, name);
    return name;
}

const char *qy_onnx_add_cast(qy_onnx_writer *w, const char *x, int to, const char *output) {
    pb_node *cast = qy_onnx_add_helper(w, QY_PB_NODE(&w->pb, "Cast", x), output);
    qy_pb_set_int(&w->pb, cast, "to", to);
    return output;
}

// Constants and DQ nodes are written when first read, so that the file has none to spare.
const char *qy_onnx_tensor(qy_onnx_writer *w, const qy_value *value) {
    if (!value) return "";
    // Each reader has a copy of a constant's codes. ONNX Runtime may retype them once for each, and
    // then fails on the name that it has used twice.
    qy_onnx_names loose = {0};
    qy_onnx_names *names =
        value->id < 0 || (value->grid && qy_is_constant(value)) ? &loose : &w->names[value->id];
    if (names->real) return names->real;
    if (!qy_is_constant(value)) {
        const bool is_output = names->port && qy_is_float(names->port->dtype);
        qy_onnx_dequantize(w, value, names,
                           is_output ? names->port->name
                                     : qy_onnx_fresh(w, names->stem, "_dequantized"));
        return names->real;
    }
    names->stem =
        *value->name ? qy_onnx_fresh(w, value->name, "") : qy_onnx_fresh(w, w->stem, "/constant");
    if (value->grid) {
        qy_onnx_store_codes(w, value, names);
        qy_onnx_dequantize(w, value, names, names->stem);
    } else {
        names->real = qy_onnx_store(w, names->stem, qy_onnx_encode(&w->pb, value));
    }
    return names->real;
}

const char *qy_onnx_tensor_as(qy_onnx_writer *w, const qy_value *value, qy_dtype dtype) {
    if (!value || value->dtype == dtype) return qy_onnx_tensor(w, value);
    if (qy_is_constant(value) && !qy_is_float(value->dtype) && !qy_is_float(dtype)) {
        qy_value retyped = *value;
        retyped.id = -1;
        retyped.dtype = dtype;
        return qy_onnx_tensor(w, &retyped);
    }
    const char *x = qy_onnx_tensor(w, value);
    return qy_onnx_add_cast(w, x, qy_onnx_code(dtype), qy_onnx_fresh(w, x, "_cast"));
}

// Our operators mix integer types freely, and ONNX's do not.
static qy_dtype operand_type(const qy_node *node, int operand) {
    const qy_dtype own = node->in[operand]->dtype, result = node->out[0]->dtype;
    const qy_role role = qy_operand_role(node, operand);
    if (qy_is_float(own) || own == QY_BOOL || role == QY_SHAPE_ONLY) return own;
    if (node->op == &qy_op_range) return result;
    if (role == QY_INDEX || role == QY_EXTENT) return QY_I64;
    if (result != QY_BOOL) return qy_is_float(result) || node->op->max_in == 1 ? own : result;
    return node->n_in == 2 && node->in[0]->dtype != node->in[1]->dtype ? QY_I64 : own;
}

void qy_onnx_write_fields(qy_onnx_writer *w, pb_node *to, const qy_node *node) {
    qy_pb *pb = &w->pb;
    for (const qy_onnx_field *f = qy_onnx_op_for(node->op)->fields; f && f->name; f++) {
        const void *member = (const char *)node->attrs + f->offset;
        switch (f->kind) {
        case ONNX_REAL: qy_pb_set_float(pb, to, f->name, *(const float *)member); break;
        case ONNX_COUNT: qy_pb_set_int(pb, to, f->name, *(const int64_t *)member); break;
        case ONNX_FLAG: qy_pb_set_int(pb, to, f->name, *(const bool *)member); break;
        case ONNX_AXIS: qy_pb_set_int(pb, to, f->name, *(const int *)member); break;
        case ONNX_CHOICE: qy_pb_set_text(pb, to, f->name, f->choices[*(const int *)member]); break;
        }
    }
}

pb_node *qy_onnx_add_plain(qy_onnx_writer *w, const qy_node *node, int n_in) {
    pb_node *to = qy_pb_node(&w->pb, qy_onnx_op_for(node->op)->name, NULL, 0);
    for (int i = 0; i < n_in; i++) {
        const qy_value *operand = node->in[i];
        QY_PB_APPEND(&w->pb, to, input,
                     operand ? qy_onnx_tensor_as(w, operand, operand_type(node, i)) : "");
    }
    qy_onnx_write_fields(w, to, node);
    return qy_onnx_add(w, to);
}
