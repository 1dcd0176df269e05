// Unrolls a WHILE whose condition is constant at every step, as those of Keras's recurrent layers
// are: their counters fold away as the body is read.
#include <string.h>

#include "formats/tflite/reader.h"

enum { MAX_STEPS = 1024 };

typedef struct {
    qy_value *of;
    int64_t index;
} row_of;

static bool crops_only_rows(const qy_node *node) {
    if (node->op != &qy_op_slice) return false;
    const qy_shape *x = &node->in[0]->shape, *y = &node->out[0]->shape;
    for (int axis = 0; axis < x->rank; axis++)
        if (((const qy_slice_attrs *)node->attrs)->step[axis] != 1 ||
            (axis > 0 && x->dim[axis] != y->dim[axis]))
            return false;
    return true;
}

// Follows a row back through slices and concats, for as long as there is `fuel`.
static row_of source_of_row(qy_value *x, int64_t row, int64_t *fuel) {
    for (const qy_node *node; (node = x->producer) && --*fuel > 0;) {
        int64_t at = row;
        int part = 0;
        if (node->op == &qy_op_concat && ((const qy_axis_attrs *)node->attrs)->axis == 0)
            while (at >= node->in[part]->shape.dim[0]) at -= node->in[part++]->shape.dim[0];
        else if (crops_only_rows(node))
            at += ((const qy_slice_attrs *)node->attrs)->start[0];
        else if (node->op != &qy_op_identity)
            break;
        if (!qy_grid_equal(node->in[part]->grid, x->grid)) break;
        x = node->in[part];
        row = at;
    }
    return (row_of){x, row};
}

// Each step puts its result into a list, by joining it with the rows before and after it. This
// makes one concat of all that.
static qy_value *as_one_concat(qy_builder *b, qy_value *list, int steps) {
    if (!qy_producer_if(list, &qy_op_concat) || list->shape.dim[0] != steps ||
        qy_value_count(list) == 0)
        return list;
    qy_value **parts = qy_builder_alloc(b, (size_t)steps, sizeof *parts);
    int64_t fuel = 8 * (int64_t)steps * steps + 8;
    for (int i = 0; parts && i < steps; i++) {
        const row_of row = source_of_row(list, i, &fuel);
        parts[i] = qy_narrowed(b, row.of, 0, row.index, 1);
    }
    return qy_joined(b, parts, steps, 0);
}

static bool goes_on(qy_builder *b, const qy_value *condition, int step) {
    if (b->status != QY_OK) return false;
    if (!qy_is_constant(condition) || qy_value_count(condition) != 1)
        return qy_builder_fail(b, QY_UNSUPPORTED,
                               "its number of steps depends on the data; convert the model with a "
                               "fixed length and batch");
    if (qy_first_number(condition) == 0) return false;
    return step < MAX_STEPS ||
           qy_builder_fail(b, QY_OVER_LIMIT, "it takes over %d steps", MAX_STEPS);
}

void qy_tfl_read_while(qy_tfl_reader *r) {
    qy_builder *b = &r->b;
    const qy_tfl_operator *op = r->op;
    const size_t count = (size_t)op->in.count;
    if (op->out.count != op->in.count)
        qy_builder_fail(b, QY_INVALID_MODEL, "it must have a result for each input");
    qy_value **state = qy_builder_alloc(b, 2 * count, sizeof *state);
    qy_value **tested = qy_builder_alloc(b, (size_t)op->condition->tensors.count, sizeof *tested);
    qy_value **computed = qy_builder_alloc(b, (size_t)op->body->tensors.count, sizeof *computed);
    if (b->status != QY_OK) return;
    for (size_t i = 0; i < count; i++) state[i] = qy_tfl_operand(r, (int)i);
    int step = 0;
    for (qy_value **condition = state + count;; step++) {
        memcpy(condition, state, count * sizeof *state);
        qy_tfl_call(r, op->condition, tested, step, condition, 1);
        if (!goes_on(b, *condition, step)) break;
        qy_tfl_call(r, op->body, computed, step, state, (int)count);
    }
    for (size_t i = 0; i < count && b->status == QY_OK; i++) {
        r->earlier = b->graph->last;
        qy_tfl_give(r, (int)i, as_one_concat(b, state[i], step));
    }
}
