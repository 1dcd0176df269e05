// Shared storage, in a graph that has none. A view remembers the step from its base. Writing to it
// undoes the steps to give the root a new value; a view that missed a write takes its step again
// when it is next read. Whatever nobody reads afterwards is dropped with the other dead nodes.
#include "formats/pt2/read/reader.h"

enum { DEEPEST_WRITTEN_VIEW = 64 };
enum { STARTS = 1, ENDS, AXES, STRIDES };

pt2_tensor *pt2_fresh(pt2_reader *r, qy_value *value) {
    if (r->b->status != QY_OK) return NULL;
    pt2_tensor *tensor = pt2_got(r->b, qy_alloc(r->scratch, 1, sizeof *tensor));
    if (tensor) *tensor = (pt2_tensor){.value = value, .root = tensor};
    return tensor;
}

static qy_value *take_step(pt2_reader *r, pt2_step step, qy_value *from) {
    step.in[0] = from;
    return pt2_keep_grid(r->b, qy_apply(r->b, step.op, step.attrs, step.in, step.n_in), from);
}

pt2_tensor *pt2_view(pt2_reader *r, pt2_tensor *base, pt2_step step) {
    step.n_in = QY_MAX(step.n_in, 1);
    if (step.attrs)
        step.attrs = pt2_got(r->b, qy_duplicate(r->scratch, step.attrs, step.op->attrs_size));
    pt2_tensor *view = pt2_fresh(r, take_step(r, step, pt2_value(r, base)));
    if (!view || !base) return NULL;
    view->root = base->root;
    view->base = base;
    view->step = step;
    view->depth = base->depth + 1;
    view->version = base->root->version;
    return view;
}

static bool within_reach(pt2_reader *r, const pt2_tensor *tensor) {
    if (tensor->depth <= DEEPEST_WRITTEN_VIEW) return true;
    (void)pt2_refuse(r->b, "a write passes through more than %d views; clone() one of them",
                     DEEPEST_WRITTEN_VIEW);
    return false;
}

qy_value *pt2_value(pt2_reader *r, pt2_tensor *tensor) {
    if (!tensor || r->b->status != QY_OK) return NULL;
    if (tensor->root->fault) {
        r->inherited = tensor->root->fault;
        return pt2_refuse(r->b, "%s", r->inherited);
    }
    if (tensor->quantized)
        return pt2_refuse(r->b, "computes on integer codes; dequantize them first");
    if (!tensor->value) tensor->value = pt2_archive_tensor(&r->archive, r->b, tensor->stored);
    if (tensor->version != tensor->root->version && within_reach(r, tensor)) {
        qy_value *again = take_step(r, tensor->step, pt2_value(r, tensor->base));
        if (!again) return NULL;
        tensor->value = again;
        tensor->version = tensor->root->version;
    }
    return r->b->status == QY_OK ? tensor->value : NULL;
}

pt2_step pt2_slicing(pt2_reader *r, int axis, int64_t size, qy_value *start, qy_value *end,
                     int64_t stride) {
    qy_builder *b = r->b;
    const bool literal_end = qy_is_constant(end) && end->dtype == QY_I64 && end->shape.rank == 0;
    if (!start) start = qy_int_scalar(b, 0);
    if (!end || (size >= 0 && literal_end && *(const int64_t *)end->data >= size))
        end = qy_int_scalar(b, INT64_MAX);
    pt2_step step = {.op = &qy_op_slice, .n_in = 5};
    step.in[STARTS] = qy_size_list(b, &start, 1);
    step.in[ENDS] = qy_size_list(b, &end, 1);
    step.in[AXES] = QY_INTS(b, axis);
    step.in[STRIDES] = QY_INTS(b, stride);
    return step;
}

static qy_value *unslice_strided(pt2_reader *r, qy_value *whole, pt2_step slicing, int axis,
                                 qy_value *part) {
    qy_builder *b = r->b;
    slicing.in[AXES] = QY_INTS(b, 0);
    qy_value *taken = take_step(r, slicing, qy_iota(b, qy_axis_size(b, whole, axis)));
    taken = qy_along(b, taken, axis, whole->shape.rank);
    taken = qy_expand_like(b, taken, part);
    return QY_APPLY(b, &qy_op_scatter_elements, &(qy_scatter_attrs){axis}, whole, taken, part);
}

qy_value *pt2_unslice(pt2_reader *r, qy_value *whole, const pt2_step *slicing, qy_value *part) {
    qy_builder *b = r->b;
    if (b->status != QY_OK) return NULL;
    qy_value *start = slicing->in[STARTS], *end = slicing->in[ENDS], *axes = slicing->in[AXES];
    const int axis = (int)*(const int64_t *)axes->data;
    if (!qy_is_int(slicing->in[STRIDES], 1)) return unslice_strided(r, whole, *slicing, axis, part);
    if (!part->symbolic && qy_value_count(part) == 0) return whole;

    qy_value *pieces[3];
    int count = 0;
    if (!qy_is_int(start, 0))
        pieces[count++] = QY_NODE(b, slice, whole, QY_INTS(b, 0), start, axes);
    pieces[count++] = part;
    if (!qy_is_int(end, INT64_MAX))
        pieces[count++] = QY_NODE(b, slice, whole, end, QY_INTS(b, INT64_MAX), axes);
    return qy_concat(b, pieces, count, axis);
}

// The value that the base has once the view has `value`.
static qy_value *undo_step(pt2_reader *r, const pt2_tensor *view, qy_value *value) {
    qy_builder *b = r->b;
    const pt2_step *step = &view->step;
    if (step->op == &qy_op_slice) return pt2_unslice(r, pt2_value(r, view->base), step, value);
    if (step->op == &qy_op_reshape) return qy_reshape(b, value, pt2_sizes_of(r, view->base));
    if (step->op == &qy_op_squeeze) return QY_APPLY(b, &qy_op_unsqueeze, step->attrs, value);
    if (step->op == &qy_op_unsqueeze) return QY_APPLY(b, &qy_op_squeeze, step->attrs, value);
    if (step->op != &qy_op_transpose)
        return pt2_refuse(b, "writes to a view whose elements may overlap; clone() it first");
    return qy_transpose(b, value, qy_perm_inverse(step->attrs));
}

void pt2_assign(pt2_reader *r, pt2_tensor *tensor, qy_value *value) {
    if (!tensor || !within_reach(r, tensor)) return;
    const int version = tensor->root->version + 1;
    for (; tensor && value; tensor = tensor->base) {
        qy_value *of_base = tensor->base ? undo_step(r, tensor, value) : NULL;
        if (r->b->status != QY_OK) return;
        tensor->value = value;
        tensor->version = version;
        value = of_base;
    }
}
