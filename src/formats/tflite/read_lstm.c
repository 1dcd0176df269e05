// Reads Keras's LSTM as linear layers and gates, one set for each step: TFLite clips the cell's
// state, which the `lstm` operator cannot. Each sample starts from a state of zeros.
#include "formats/tflite/reader.h"

// The first operand of each run, and the order of the gates within a run.
enum { WEIGHTS = 1, RECURRENT = 5, PEEPHOLES = 9, BIASES = 12, PROJECTION = 16, NORMS = 20 };
enum { INPUT, FORGET, CANDIDATE, OUTPUT };
enum { MAX_STEPS = 1024, TANH = 4 };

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

void qy_tfl_read_lstm(qy_tfl_reader *r) {
    qy_builder *b = &r->b;
    qy_value *sequence = qy_tfl_operand(r, 0), *outputs[MAX_STEPS], *h = NULL, *c = NULL;
    if (!sequence) return;
    const int axis = r->op->option[QY_TFL_TIME_MAJOR] ? 0 : 1;
    const int64_t steps = sequence->shape.rank == 3 ? sequence->shape.dim[axis] : 0;
    const float clip = qy_tfl_factor(r);
    if (steps < 1 || steps > MAX_STEPS || r->op->option[QY_TFL_CELL_ACTIVATION] != TANH ||
        qy_tfl_tensor_in(r, PEEPHOLES + FORGET) || qy_tfl_tensor_in(r, PROJECTION) ||
        qy_tfl_tensor_in(r, NORMS + FORGET))
        qy_builder_fail(
            b, QY_UNSUPPORTED,
            "Quantry reads an LSTM of up to %d steps, with tanh, and without peepholes, "
            "projection or norms",
            MAX_STEPS);
    for (int64_t step = 0; step < steps && b->status == QY_OK; step++) {
        qy_value *x = qy_narrowed(b, sequence, axis, step, 1);
        qy_value *added = times_gate(r, gate(r, CANDIDATE, x, h), INPUT, x, h);
        c = c ? QY_NODE(b, add, times_gate(r, c, FORGET, x, h), added) : added;
        if (clip > 0) c = qy_clamp(b, c, -clip, clip);
        outputs[step] = h = times_gate(r, QY_NODE(b, tanh, c), OUTPUT, x, h);
    }
    qy_tfl_give(r, 0, qy_joined(b, outputs, (int)steps, axis));
}
