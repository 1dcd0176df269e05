// Reads Keras's LSTM. A float one becomes linear layers and gates, one set for each step, since
// other formats cannot clip the cell's state. An integer one stays one node. Each sample starts
// from a state of zeros.
#include <math.h>

#include "formats/tflite/lstm.h"
#include "formats/tflite/reader.h"
#include "ops/facts.h"

enum { MAX_STEPS = 1024 };

// `h` is NULL at the first step.
static qy_value *gate(qy_tfl_reader *r, int which, qy_value *x, qy_value *h) {
    qy_builder *b = &r->b;
    qy_value *weight = qy_tfl_operand(r, WEIGHTS + which);
    qy_value *bias = qy_tfl_operand(r, BIASES + which);
    qy_value *sum = QY_NODE(b, linear, x, weight, bias);
    if (h) {
        h = QY_NODE(b, linear, h, qy_tfl_operand(r, RECURRENT + which));
        sum = QY_NODE(b, add, sum, h);
    }
    return QY_APPLY(b, which == CANDIDATE ? &qy_op_tanh : &qy_op_sigmoid, NULL, sum);
}

static qy_value *times_gate(qy_tfl_reader *r, qy_value *y, int which, qy_value *x, qy_value *h) {
    return QY_NODE(&r->b, mul, y, gate(r, which, x, h));
}

static qy_value *unrolled(qy_tfl_reader *r, qy_value *sequence, int axis) {
    qy_builder *b = &r->b;
    qy_value *outputs[MAX_STEPS], *h = NULL, *c = NULL;
    const int64_t steps = sequence->shape.dim[axis];
    const float clip = qy_tfl_factor(r);
    if (steps > MAX_STEPS)
        return qy_builder_fail(b, QY_OVER_LIMIT, "it takes over %d steps", MAX_STEPS);
    for (int64_t step = 0; step < steps && b->status == QY_OK; step++) {
        qy_value *x = qy_narrowed(b, sequence, axis, step, 1);
        qy_value *added = times_gate(r, gate(r, CANDIDATE, x, h), INPUT, x, h);
        c = c ? QY_NODE(b, add, times_gate(r, c, FORGET, x, h), added) : added;
        if (clip > 0) c = qy_clamp(b, c, -clip, clip);
        outputs[step] = h = times_gate(r, QY_NODE(b, tanh, c), OUTPUT, x, h);
    }
    return qy_joined(b, outputs, (int)steps, axis);
}

// The four gates' weights or biases as one constant, with a step for each row.
static qy_value *joined_codes(qy_tfl_reader *r, int first, qy_shape each) {
    const bool is_bias = first == BIASES;
    const qy_value *parts[GATES];
    for (int gate = 0; gate < GATES; gate++) {
        const qy_value *part = parts[gate] = qy_tfl_operand(r, first + gate);
        const qy_tfl_tensor *stored = qy_tfl_tensor_in(r, first + gate);
        if (!part) return NULL;
        if (!qy_is_constant(part) || !qy_shape_equal(&part->shape, &each) || stored->n_steps != 1 ||
            stored->steps[0].zero || stored->dtype != (is_bias ? QY_I32 : QY_I8) ||
            (!is_bias && !part->codes))
            return qy_builder_fail(&r->b, QY_INVALID_MODEL,
                                   "input %d must be a symmetric constant of shape %s",
                                   first + gate, qy_shape_text(&each).text);
    }
    // The operator has room for a second bias, which stays 0.
    const size_t hidden = (size_t)each.dim[0], count = qy_shape_count(&each);
    const size_t rows = (size_t)(1 + is_bias) * GATES * hidden;
    int32_t *codes = qy_builder_alloc(&r->b, rows * (count / hidden), sizeof *codes);
    qy_qparams *steps = qy_builder_alloc(&r->b, rows, sizeof *steps);
    if (!steps) return NULL;
    for (int gate = 0; gate < GATES; gate++) {
        const size_t place = (size_t)qy_tfl_gate_place(gate);
        for (size_t i = 0; i < count; i++)
            codes[place * count + i] = is_bias ? (int32_t)((const int64_t *)parts[gate]->data)[i]
                                               : qy_code(parts[gate], i);
        for (size_t at = place * hidden; at < rows; at += GATES * hidden)
            for (size_t i = 0; i < hidden; i++)
                steps[at + i] = qy_tfl_tensor_in(r, first + gate)->steps[0];
    }
    const qy_grid grid = {qy_format_make(is_bias ? 32 : 8, true, true, false), 1, 0, rows, steps};
    return qy_coded_constant(
        &r->b, is_bias ? QY_SHAPE(1, (int64_t)rows) : QY_SHAPE(1, (int64_t)rows, each.dim[1]),
        &grid, codes);
}

static bool has_step(const qy_tfl_tensor *tensor, qy_dtype dtype, qy_qparams step) {
    return tensor && tensor->dtype == dtype && tensor->n_steps == 1 &&
           tensor->steps[0].scale == step.scale && tensor->steps[0].zero == step.zero;
}

static qy_value *fused(qy_tfl_reader *r, qy_value *x, int axis) {
    qy_builder *b = &r->b;
    const qy_tfl_tensor *tensors = r->model->tensors.at, *y = &tensors[r->op->out.at[0]];
    const qy_tfl_tensor *cell = qy_tfl_tensor_in(r, STATES + 1);
    const qy_tfl_indices *inner = &r->op->intermediates;
    qy_recurrent_attrs attrs = {.cell_clip = qy_tfl_factor(r)};
    if (cell && cell->n_steps) attrs.cell_exponent = ilogbf(cell->steps[0].scale);
    if (y->dtype != QY_I8 || y->n_steps != 1 || y->shape.rank != 3 || y->shape.dim[2] < 1 ||
        x->grid->format.lo >= 0 || attrs.cell_exponent < -15 || attrs.cell_exponent > -9 ||
        !has_step(cell, QY_I16, (qy_qparams){ldexpf(1, attrs.cell_exponent)}) ||
        !has_step(qy_tfl_tensor_in(r, STATES), QY_I8, y->steps[0]) || inner->count != GATES + 1 ||
        !has_step(&tensors[inner->at[GATES]], QY_I8, y->steps[0]) || qy_is_constant(x))
        return qy_builder_fail(b, QY_UNSUPPORTED,
                               "Quantry reads an int8 LSTM whose state lies on its result's grid, "
                               "and whose 16-bit cell has a scale of 2^-15 to 2^-9");
    const int64_t hidden = y->shape.dim[2];
    const qy_perm time_first = qy_perm_swapping(3, 0, axis);
    qy_value *in[] = {qy_transposed(b, x, time_first),
                      joined_codes(r, WEIGHTS, QY_SHAPE(hidden, x->shape.dim[2])),
                      joined_codes(r, RECURRENT, QY_SHAPE(hidden, hidden)),
                      joined_codes(r, BIASES, QY_SHAPE(hidden))};
    qy_value *out[3] = {0};
    qy_add_node(b, &qy_op_lstm, &attrs, in, 4, out, 3);
    qy_set_grid(b, out[0], &(qy_grid){qy_format_make(8, true, false, false), -1, 0, 1, y->steps});
    const qy_shape shape = QY_SHAPE(x->shape.dim[axis], x->shape.dim[!axis], hidden);
    return qy_transposed(b, qy_reshaped(b, out[0], shape), time_first);
}

// An earlier operator may have written to the state.
static bool starts_at_zero(const qy_tfl_reader *r, int operand) {
    const qy_value *state = qy_tfl_tensor_in(r, operand) ? r->values[r->op->in.at[operand]] : NULL;
    if (!state) return true;
    if (!qy_is_constant(state) || state->dtype != QY_F32) return false;
    const qy_range range = qy_data_range(state);
    return range.lo == 0 && range.hi == 0;
}

void qy_tfl_read_lstm(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    if (!x) return;
    const int axis = r->op->option[QY_TFL_TIME_MAJOR] ? 0 : 1;
    if (x->shape.rank != 3 || qy_value_count(x) == 0 ||
        r->op->option[QY_TFL_CELL_ACTIVATION] != TANH || qy_tfl_tensor_in(r, PEEPHOLES + FORGET) ||
        qy_tfl_tensor_in(r, PROJECTION) || qy_tfl_tensor_in(r, NORMS + FORGET) ||
        !starts_at_zero(r, STATES) || !starts_at_zero(r, STATES + 1)) {
        qy_builder_fail(&r->b, QY_UNSUPPORTED,
                        "Quantry reads an LSTM that starts from zeros, with tanh, and without "
                        "peepholes, projection or norms");
        return;
    }
    r->forgets |= x->shape.dim[axis] == 1;
    qy_tfl_give(r, 0, x->grid ? fused(r, x, axis) : unrolled(r, x, axis));
}
