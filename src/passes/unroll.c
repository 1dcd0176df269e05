// The equations and the order of the gates are those of ONNX's LSTM and GRU.
#include "passes/unroll.h"

#include "passes/moves.h"

enum { X, W, R, BIAS, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };
enum { MAX_GATES = 4, MAX_STEPS = 1024 };

// One direction of a layer. Each gate has layers of its own, and so ranges of its own.
typedef struct {
    qy_builder *b;
    const qy_recurrent_attrs *attrs;
    int64_t batch, hidden;
    qy_value *driven[MAX_GATES];                   // the input's share of each gate, for all steps
    qy_value *weight[MAX_GATES], *bias[MAX_GATES]; // of the state's share
    qy_value *h, *c;                               // [batch, hidden]; NULL for zeros
    int64_t step;
} cell;

static qy_value *recurrent(const cell *s, int gate, qy_value *h) {
    if (h) return QY_NODE(s->b, linear, h, s->weight[gate], s->bias[gate]);
    return s->bias[gate];
}

static qy_value *activate(const cell *s, const qy_op *op, int gate, qy_value *state_share) {
    qy_value *sum = qy_narrowed(s->b, s->driven[gate], 0, s->step * s->batch, s->batch);
    if (state_share) sum = QY_NODE(s->b, add, sum, state_share);
    const float clip = s->attrs->clip;
    if (clip > 0) sum = qy_clamp(s->b, sum, -clip, clip);
    return QY_APPLY(s->b, op, NULL, sum);
}

static qy_value *gate_of(const cell *s, const qy_op *op, int gate) {
    return activate(s, op, gate, recurrent(s, gate, s->h));
}

static void step_lstm(cell *s) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    qy_value *candidate = gate_of(s, &qy_op_tanh, CANDIDATE);
    qy_value *c = QY_NODE(s->b, mul, gate_of(s, &qy_op_sigmoid, INPUT), candidate);
    if (s->c) {
        qy_value *kept = QY_NODE(s->b, mul, gate_of(s, &qy_op_sigmoid, FORGET), s->c);
        c = QY_NODE(s->b, add, kept, c);
    }
    qy_value *squashed = QY_NODE(s->b, tanh, c);
    s->h = QY_NODE(s->b, mul, gate_of(s, &qy_op_sigmoid, OUTPUT), squashed);
    s->c = c;
}

static void step_gru(cell *s) {
    enum { UPDATE, RESET, CANDIDATE };
    qy_value *reset = gate_of(s, &qy_op_sigmoid, RESET), *share;
    if (s->attrs->linear_before_reset) {
        share = recurrent(s, CANDIDATE, s->h);
        if (share) share = QY_NODE(s->b, mul, reset, share);
    } else {
        share = recurrent(s, CANDIDATE, s->h ? QY_NODE(s->b, mul, reset, s->h) : NULL);
    }
    // (1 - update) * candidate + update * h = candidate - update * (candidate - h)
    qy_value *candidate = activate(s, &qy_op_tanh, CANDIDATE, share);
    qy_value *gap = s->h ? QY_NODE(s->b, sub, candidate, s->h) : candidate;
    gap = QY_NODE(s->b, mul, gate_of(s, &qy_op_sigmoid, UPDATE), gap);
    s->h = QY_NODE(s->b, sub, candidate, gap);
}

// Rows [start, start + count) of one direction of an operand, without the direction's axis.
static qy_value *part(qy_builder *b, qy_value *whole, int direction, int64_t start, int64_t count) {
    if (!whole) return NULL;
    const qy_shape shape =
        whole->shape.rank == 3 ? QY_SHAPE(count, whole->shape.dim[2]) : QY_SHAPE(count);
    qy_value *one = qy_narrowed(b, whole, 0, direction, 1);
    return qy_reshaped(b, qy_narrowed(b, one, 1, start, count), shape);
}

// A state of zeros is left out, or a constant would meet the first step's layers.
static qy_value *first_state(qy_builder *b, qy_value *states, int direction, int64_t batch) {
    bool zeros = qy_is_constant(states);
    for (size_t i = 0; zeros && i < qy_value_count(states); i++)
        zeros = ((const float *)states->data)[i] == 0;
    return zeros ? NULL : part(b, states, direction, 0, batch);
}

static cell make_cell(qy_builder *b, const qy_node *node, int direction) {
    qy_value *const *in = node->in;
    const qy_shape *x = &in[X]->shape;
    const bool lstm = node->op == &qy_op_lstm;
    const int64_t hidden = in[R]->shape.dim[2], gates = lstm ? 4 : 3;
    cell s = {b, node->attrs, .batch = x->dim[1], .hidden = hidden};
    qy_value *rows = qy_reshaped(b, in[X], QY_SHAPE(x->dim[0] * x->dim[1], x->dim[2]));
    for (int gate = 0; gate < gates; gate++) {
        qy_value *weight = part(b, in[W], direction, gate * hidden, hidden);
        qy_value *bias = part(b, in[BIAS], direction, gate * hidden, hidden);
        s.driven[gate] = QY_NODE(b, linear, rows, weight, bias);
        s.weight[gate] = part(b, in[R], direction, gate * hidden, hidden);
        s.bias[gate] = part(b, in[BIAS], direction, (gates + gate) * hidden, hidden);
    }
    s.h = first_state(b, in[FIRST_H], direction, s.batch);
    if (lstm) s.c = first_state(b, in[FIRST_C], direction, s.batch);
    return s;
}

// Some exporters give lengths even where every sequence is whole.
static bool are_whole(const qy_value *lengths, int64_t steps) {
    if (!lengths) return true;
    bool whole = qy_is_constant(lengths);
    for (size_t i = 0; whole && i < qy_value_count(lengths); i++)
        whole = ((const int64_t *)lengths->data)[i] >= steps;
    return whole;
}

static bool can_unroll(const qy_node *node) {
    qy_value *const *in = node->in;
    const int64_t steps = in[X]->shape.dim[0];
    if (node->op == &qy_op_lstm &&
        (in[PEEPHOLES] || ((const qy_recurrent_attrs *)node->attrs)->input_forget))
        return false;
    return are_whole(in[LENGTHS], steps) && qy_is_constant(in[W]) && qy_is_constant(in[R]) &&
           (!in[BIAS] || qy_is_constant(in[BIAS])) && steps >= 1 && steps <= MAX_STEPS;
}

qy_value *qy_unroll(qy_builder *b, const qy_node *node) {
    if (!can_unroll(node)) return NULL;
    const qy_direction direction = ((const qy_recurrent_attrs *)node->attrs)->direction;
    const int directions = direction == QY_BIDIRECTIONAL ? 2 : 1;
    const int steps = (int)node->in[X]->shape.dim[0];
    qy_value *sequence[2 * MAX_STEPS], *last[2][2]; // [step][direction]; [h or c][direction]
    for (int d = 0; d < directions; d++) {
        cell s = make_cell(b, node, d);
        for (int i = 0; i < steps; i++) {
            s.step = direction == QY_REVERSE || d == 1 ? steps - 1 - i : i;
            (node->op == &qy_op_lstm ? step_lstm : step_gru)(&s);
            sequence[s.step * directions + d] = s.h;
        }
        last[0][d] = s.h;
        last[1][d] = s.c;
    }
    for (int i = 1; i < node->n_out; i++) {
        qy_value *state = qy_joined(b, last[i - 1], directions, 0);
        state = qy_reshaped(b, state, node->out[i]->shape);
        if (state) qy_replace_value(b->graph, node->out[i], state);
    }
    return qy_reshaped(b, qy_joined(b, sequence, steps * directions, 0), node->out[0]->shape);
}
