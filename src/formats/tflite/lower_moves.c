// Spells gathers, scatters, splits, repeats and unusual padding as slices and concats.
#include "formats/tflite/lower.h"

// Up to this many slices and a concat, which NPUs run, stand in for a gather or a tile.
#define MAX_PARTS 64

// The elements at constant indices along an axis, as a concat of runs, or NULL. Runs are contiguous
// or, if `strided`, evenly spaced.
static qy_value *pick(qy_builder *b, qy_value *x, int axis, const qy_value *picked, bool strided) {
    const int64_t *indices = picked->data, count = (int64_t)qy_value_count(picked);
    qy_value *parts[MAX_PARTS];
    int n_parts = 0;
    for (int64_t first = 0, last; x && first < count; first = last + 1) {
        const int64_t step = strided && first + 1 < count ? indices[first + 1] - indices[first] : 1;
        last = first;
        while (step && last + 1 < count && indices[last + 1] - indices[last] == step) last++;
        if (n_parts == MAX_PARTS) return NULL;
        qy_slice_attrs from = {0};
        for (int i = 0; i < x->shape.rank; i++) from.step[i] = i == axis ? step : 1;
        from.start[axis] = indices[first];
        qy_shape shape = x->shape;
        shape.dim[axis] = last - first + 1;
        parts[n_parts++] = qy_sliced(b, x, &from, shape);
    }
    return n_parts ? qy_joined(b, parts, n_parts, axis) : NULL;
}

// The elements at constant `indices`, none of which is negative.
static qy_value *take(qy_builder *b, qy_value *x, int axis, qy_value *indices, qy_shape shape) {
    if (!x || !indices) return NULL;
    qy_value *y = pick(b, x, axis, indices, false); // NPUs take few strides
    if (!y) y = pick(b, x, axis, indices, true);
    if (!y)
        y = qy_on_grid(b, QY_APPLY(b, &qy_op_gather, &(qy_axis_attrs){axis}, x, indices), x->grid);
    return qy_reshaped(b, y, shape);
}

qy_value *qy_tfl_lower_gather(qy_builder *b, const qy_node *node) {
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    qy_value *x = node->in[0];
    if (!qy_is_constant(node->in[1])) return NULL;
    qy_value *indices = qy_constant(b, QY_I64, node->in[1]->shape, node->in[1]->data);
    if (!indices) return NULL;
    int64_t *at = indices->data;
    const int64_t count = (int64_t)qy_value_count(indices), size = x->shape.dim[axis];
    for (int64_t i = 0; i < count; i++) {
        if (at[i] < 0) at[i] += size;
        if (at[i] < 0 || at[i] >= size)
            return qy_builder_fail(b, QY_UNSUPPORTED, "an index is out of range");
    }
    return take(b, x, axis, indices, node->out[0]->shape);
}

// A gather or a scatter with constant indices runs on its operands' element numbers, which tells
// what to take from all of those elements in a row.
qy_value *qy_tfl_lower_by_numbers(qy_builder *b, const qy_node *node) {
    enum { DATA, INDICES, UPDATES };
    const bool scatters = node->n_in > UPDATES;
    if (!qy_is_constant(node->in[INDICES]) ||
        (scatters && ((const qy_scatter_attrs *)node->attrs)->mode != QY_SCATTER_REPLACE))
        return NULL;
    qy_value *numbers[] = {NULL, node->in[INDICES], NULL}, *rows[2];
    int64_t next = 0;
    for (int i = 0; i <= scatters; i++) {
        const int operand = i ? UPDATES : DATA;
        qy_value *x = node->in[operand];
        const int64_t count = (int64_t)qy_value_count(x);
        rows[i] = qy_reshaped(b, qy_requantized(b, x, node->out[0]->grid), QY_SHAPE(count));
        numbers[operand] = qy_constant(b, QY_I64, node->in[operand]->shape, NULL);
        for (int64_t k = 0; numbers[operand] && k < count; k++)
            ((int64_t *)numbers[operand]->data)[k] = next++;
    }
    qy_value *sources = qy_apply(b, node->op, node->attrs, numbers, node->n_in);
    return take(b, qy_joined(b, rows, 1 + scatters, 0), 0, sources, node->out[0]->shape);
}

// Computed indices become positions among all of the elements. As in any gather that TFLite runs,
// none may be negative.
qy_value *qy_tfl_lower_gather_elements(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0], *indices = node->in[1];
    if (qy_is_constant(indices)) return qy_tfl_lower_by_numbers(b, node);
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    const int64_t count = (int64_t)qy_value_count(x);
    const int64_t stride = (int64_t)qy_shape_span(&x->shape, axis + 1, x->shape.rank);
    if (count > x->shape.dim[axis]) {
        qy_value *numbers = qy_reshaped(b, qy_iota(b, qy_int_scalar(b, count)), x->shape);
        qy_value *firsts =
            qy_gather_elements(b, numbers, axis, qy_constant(b, QY_I64, indices->shape, NULL));
        if (stride > 1) indices = QY_NODE(b, mul, indices, qy_int_scalar(b, stride));
        indices = QY_NODE(b, add, indices, firsts);
    }
    x = qy_reshaped(b, qy_requantized(b, x, node->out[0]->grid), QY_SHAPE(count));
    return qy_on_grid(b, qy_gather(b, x, 0, indices), node->out[0]->grid);
}

// Without its empty operands, on which TFLite Micro and Vela fail.
qy_value *qy_tfl_lower_concat(qy_builder *b, const qy_node *node) {
    qy_value **parts = qy_builder_alloc(b, (size_t)node->n_in, sizeof(qy_value *));
    int count = 0;
    for (int i = 0; parts && i < node->n_in; i++)
        if (qy_value_count(node->in[i])) parts[count++] = node->in[i];
    if (count == 0 || count == node->n_in) return NULL;
    return qy_joined(b, parts, count, ((const qy_axis_attrs *)node->attrs)->axis);
}

qy_value *qy_tfl_lower_split(qy_builder *b, const qy_node *node) {
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    int64_t start = node->in[0]->shape.dim[axis];
    qy_value *part = NULL;
    for (int i = node->n_out - 1; i >= 0; i--) {
        start -= node->out[i]->shape.dim[axis];
        part = qy_narrowed(b, node->in[0], axis, start, node->out[i]->shape.dim[axis]);
        part = qy_requantized(b, part, node->out[i]->grid);
        if (part && i > 0) qy_replace_value(b->graph, node->out[i], part);
    }
    return part;
}

static qy_value *repeat(qy_builder *b, qy_value *x, int axis, int64_t times) {
    qy_value *parts[MAX_PARTS], *runs[MAX_PARTS];
    int n_runs = 0;
    for (; x && times > 0; times /= MAX_PARTS) { // a run for each digit of `times`
        for (int i = 0; i < MAX_PARTS; i++) parts[i] = x;
        if (times % MAX_PARTS) runs[n_runs++] = qy_joined(b, parts, times % MAX_PARTS, axis);
        if (times >= MAX_PARTS) x = qy_joined(b, parts, MAX_PARTS, axis);
    }
    return n_runs ? qy_joined(b, runs, n_runs, axis) : NULL;
}

// Tile and expand, neither of which microcontrollers have for every type.
qy_value *qy_tfl_lower_repeat(qy_builder *b, const qy_node *node) {
    const qy_shape *shape = &node->out[0]->shape;
    qy_value *x = qy_reshaped(b, node->in[0], qy_shape_lifted(&node->in[0]->shape, shape->rank));
    for (int axis = 0; x && axis < shape->rank; axis++)
        if (x->shape.dim[axis]) x = repeat(b, x, axis, shape->dim[axis] / x->shape.dim[axis]);
    return x;
}

static qy_value *margin(qy_builder *b, qy_value *x, int axis, const qy_pad_attrs *by, bool at_end) {
    const int64_t size = x->shape.dim[axis], count = at_end ? by->end[axis] : by->begin[axis];
    if (by->mode == QY_PAD_EDGE)
        return repeat(b, qy_narrowed(b, x, axis, at_end ? size - 1 : 0, 1), axis, count);
    if (count > size) return qy_builder_fail(b, QY_UNSUPPORTED, "it wraps around more than once");
    return qy_narrowed(b, x, axis, at_end ? 0 : size - count, count);
}

qy_value *qy_tfl_lower_pad(qy_builder *b, const qy_node *node) {
    qy_pad_attrs by = *(const qy_pad_attrs *)node->attrs;
    qy_value *x = node->in[0];
    const bool native = by.mode == QY_PAD_CONSTANT || by.mode == QY_PAD_REFLECT;
    for (int axis = 0; x && axis < x->shape.rank; axis++) {
        const int64_t front = QY_MAX(-by.begin[axis], 0), back = QY_MAX(-by.end[axis], 0);
        x = qy_narrowed(b, x, axis, front, x->shape.dim[axis] - front - back);
        by.begin[axis] += front;
        by.end[axis] += back;
        if (!x || native) continue;
        qy_value *parts[3];
        int n = 0;
        if (by.begin[axis]) parts[n++] = margin(b, x, axis, &by, false);
        parts[n++] = x;
        if (by.end[axis]) parts[n++] = margin(b, x, axis, &by, true);
        x = qy_joined(b, parts, n, axis);
    }
    return native ? qy_padded(b, x, &by) : x;
}
