// What the readers of single operators share: attributes, axes and small pieces of graph.
#include <math.h>

#include "formats/onnx/lowering.h"

bool qy_onnx_ok(qy_onnx_call *c) { return qy_builder_note(c->b, c->pb->status); }

int qy_onnx_choice(qy_onnx_call *c, const char *name, const char *const *choices) {
    const pb_attribute *attribute = qy_pb_find(c->node, name);
    if (!attribute || attribute->s.len == 0) return 0;
    for (int i = 0; choices[i]; i++)
        if (qy_pb_says(attribute->s, choices[i])) return i;
    qy_builder_fail(c->b, QY_UNSUPPORTED, "%s '%.*s' is not implemented", name,
                    (int)QY_MIN(attribute->s.len, 80), (const char *)attribute->s.data);
    return 0;
}

int qy_onnx_axis(qy_onnx_call *c, int64_t axis, int rank) {
    int resolved = 0;
    if (!qy_onnx_ok(c)) return 0;
    return qy_builder_note(c->b, qy_resolve_axis(axis, rank, &resolved, c->b->err)) ? resolved : 0;
}

void qy_onnx_read_fields(qy_onnx_call *c, const qy_onnx_field *fields) {
    for (const qy_onnx_field *f = fields; f && f->name; f++) {
        if (isnan(f->otherwise) && !qy_pb_find(c->node, f->name)) {
            qy_builder_fail(c->b, QY_INVALID_MODEL, "attribute '%s' is missing", f->name);
            return;
        }
        void *member = (char *)&c->attrs + f->offset;
        const int64_t number = qy_pb_int(c->node, f->name, isnan(f->otherwise) ? 0 : f->otherwise);
        switch (f->kind) {
        case ONNX_REAL: *(float *)member = qy_pb_float(c->node, f->name, f->otherwise); break;
        case ONNX_COUNT: *(int64_t *)member = number; break;
        case ONNX_FLAG: *(bool *)member = number != 0; break;
        case ONNX_AXIS: *(int *)member = qy_onnx_axis(c, number, c->in[0]->shape.rank); break;
        case ONNX_CHOICE: *(int *)member = qy_onnx_choice(c, f->name, f->choices); break;
        }
    }
}

qy_value *qy_onnx_apply(qy_onnx_call *c, int n_in) {
    return qy_apply(c->b, c->row->op, &c->attrs, c->in, n_in);
}

int qy_onnx_axis_list(qy_onnx_call *c, const int64_t *list, size_t count, int rank, int *axes) {
    unsigned seen = 0;
    for (size_t i = 0; i < count; i++) {
        const int axis = qy_onnx_axis(c, list[i], rank);
        if (seen >> axis & 1) qy_builder_fail(c->b, QY_INVALID_MODEL, "axis %d repeats", axis);
        if (!qy_onnx_ok(c)) return 0;
        seen |= 1u << axis;
        axes[i] = axis;
    }
    return (int)count;
}

int qy_onnx_axis_input(qy_onnx_call *c, int input, int rank, int *axes) {
    const qy_value *list = c->in[input];
    if (!list) return 0;
    if (qy_is_float(list->dtype))
        qy_builder_fail(c->b, QY_INVALID_MODEL, "the axes are not integers");
    else if (!list->data)
        qy_builder_fail(c->b, QY_UNSUPPORTED, "the axes depend on the data");
    else
        return qy_onnx_axis_list(c, list->data, qy_value_count(list), rank, axes);
    return 0;
}

unsigned qy_onnx_axis_mask(qy_onnx_call *c, int input, int rank) {
    int axes[QY_MAX_RANK];
    const int count = qy_onnx_axis_input(c, input, rank, axes);
    unsigned mask = 0;
    for (int i = 0; i < count; i++) mask |= 1u << axes[i];
    return mask;
}

double qy_onnx_known(qy_onnx_call *c, int input, const char *what, double otherwise) {
    const qy_value *x = c->in[input];
    if (!x) return otherwise;
    if (qy_value_count(x) != 1)
        qy_builder_fail(c->b, QY_INVALID_MODEL, "%s is not a single number", what);
    else if (!x->data || x->symbolic)
        qy_builder_fail(c->b, QY_UNSUPPORTED, "%s is not a constant", what);
    else
        return qy_is_float(x->dtype) ? *(float *)x->data : (double)*(int64_t *)x->data;
    return otherwise;
}

qy_value *qy_onnx_cast(qy_builder *b, qy_value *x, qy_dtype to) {
    const qy_cast_attrs cast = {qy_is_float(to) ? QY_F32 : to};
    return !x || x->dtype == cast.to ? x : QY_APPLY(b, &qy_op_cast, &cast, x);
}

qy_value *qy_onnx_number(qy_builder *b, qy_dtype dtype, double x) {
    if (qy_is_float(dtype)) return qy_scalar(b, (float)x);
    const int64_t whole = fabs(x) < 0x1p62 ? (int64_t)x : 0;
    return qy_constant(b, dtype, (qy_shape){0}, &whole);
}

qy_value *qy_onnx_adopt(qy_onnx_call *c, const qy_value *loose) {
    if (!qy_onnx_ok(c)) return NULL;
    qy_value *value = loose->codes
                          ? qy_coded_constant(c->b, loose->shape, loose->grid, loose->codes)
                          : qy_constant(c->b, QY_F32, loose->shape, loose->data);
    qy_set_name(c->b, value, loose->name);
    return value;
}

qy_value *qy_onnx_transpose(qy_onnx_call *c, qy_value *x, qy_perm perm) {
    if (!qy_onnx_ok(c)) return NULL;
    if (perm.rank != x->shape.rank)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "an input has %d axes where %d are needed",
                               x->shape.rank, perm.rank);
    if (qy_perm_is_identity(&perm)) return x;
    if (qy_is_constant(x) && qy_is_float(x->dtype))
        return qy_onnx_adopt(c, qy_onnx_transposed(c->pb, x, &perm));
    return QY_APPLY(c->b, &qy_op_transpose, &perm, x);
}

qy_value *qy_onnx_size(qy_builder *b, qy_value *x, int axis) {
    qy_value *index = qy_onnx_number(b, QY_I64, axis);
    return QY_APPLY(b, &qy_op_gather, NULL, QY_APPLY(b, &qy_op_shape, NULL, x), index);
}

qy_value *qy_onnx_iota(qy_builder *b, qy_value *count) {
    qy_value *start = qy_onnx_number(b, QY_I64, 0), *step = qy_onnx_number(b, QY_I64, 1);
    return QY_APPLY(b, &qy_op_range, NULL, start, count, step);
}

qy_value *qy_onnx_diagonals(qy_onnx_call *c, qy_value *x) {
    if (!qy_onnx_ok(c)) return NULL;
    const int rank = x->shape.rank;
    if (rank < 2) return qy_builder_fail(c->b, QY_INVALID_MODEL, "the input is not a matrix");
    qy_value *rows = qy_onnx_iota(c->b, qy_onnx_size(c->b, x, rank - 2));
    qy_value *columns = qy_onnx_iota(c->b, qy_onnx_size(c->b, x, rank - 1));
    return BINARY(sub, columns, qy_onnx_unsqueeze(c->b, rows, 1u << 1));
}

qy_value *qy_onnx_unsqueeze(qy_builder *b, qy_value *x, unsigned axes) {
    return axes ? QY_APPLY(b, &qy_op_unsqueeze, &(qy_axes_attrs){axes}, x) : x;
}

qy_value *qy_onnx_slice(qy_builder *b, qy_value *x, int axis, int64_t start, int64_t end,
                        int64_t step) {
    return QY_APPLY(b, &qy_op_slice, NULL, x, QY_INTS(b, start), QY_INTS(b, end), QY_INTS(b, axis),
                    QY_INTS(b, step));
}
