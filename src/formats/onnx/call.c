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
        return qy_first_number(x);
    return otherwise;
}

qy_value *qy_onnx_transpose(qy_onnx_call *c, qy_value *x, qy_perm perm) {
    if (!qy_onnx_ok(c)) return NULL;
    if (perm.rank != x->shape.rank)
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "an input has %d axes where %d are needed",
                               x->shape.rank, perm.rank);
    if (qy_is_constant(x) && qy_is_float(x->dtype) && !qy_perm_is_identity(&perm))
        return qy_transposed_constant(c->b, x, &perm);
    return qy_transpose(c->b, x, perm);
}

qy_value *qy_onnx_diagonals(qy_onnx_call *c, qy_value *x) {
    if (!qy_onnx_ok(c)) return NULL;
    const int rank = x->shape.rank;
    if (rank < 2) return qy_builder_fail(c->b, QY_INVALID_MODEL, "the input is not a matrix");
    qy_value *rows = qy_axis_size(c->b, x, rank - 2);
    return qy_diagonals(c->b, rows, qy_axis_size(c->b, x, rank - 1));
}
