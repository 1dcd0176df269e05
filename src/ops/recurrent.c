// The loops through time. A forward pass records every step in the scratch, and the backward pass
// runs one first, since scratch does not last between calls. A sequence shorter than the batch's
// longest holds its state, and yields zeros, at the steps past its end.
#include "ops/recurrent.h"

#include "ops/arrays.h"
#include "ops/infer.h"

enum { X, W, R, BIAS, LENGTHS, FIRST_STATE, PEEPHOLES = FIRST_STATE + 2 };

// One direction of a layer, and its record.
typedef struct {
    int64_t steps, batch, inputs, hidden, directions;
    int64_t width, plane, state; // the floats in a row of gates, in [batch, hidden], and in a state
    const qy_cell *cell;
    const qy_call *call;
    int64_t direction;
    float *gates, *d_gates, *memos; // by time
    float *states;                  // in the order of the steps, from the initial one
    float *d_after, *d_before, *spare;
} sweep;

static sweep measure(const qy_cell *cell, const qy_shape *x, const qy_shape *r) {
    sweep s = {x->dim[0], x->dim[1], x->dim[2], r->dim[2], r->dim[0], .cell = cell};
    s.width = cell->gates * s.hidden;
    s.plane = s.batch * s.hidden;
    s.state = cell->states * s.plane;
    return s;
}

static qy_status check_operands(const qy_node *node, const sweep *s, qy_error *err) {
    qy_value *const *in = node->in;
    const int64_t d = s->directions;
    QY_TRY(qy_need_floats(in[W], "the input weight", QY_SHAPE(d, s->width, s->inputs), err));
    QY_TRY(qy_need_floats(in[R], "the recurrent weight", QY_SHAPE(d, s->width, s->hidden), err));
    QY_TRY(qy_need_floats(in[BIAS], "the bias", QY_SHAPE(d, 2 * s->width), err));
    for (int k = 0; k < s->cell->states; k++)
        QY_TRY(qy_need_floats(in[FIRST_STATE + k], "an initial state",
                              QY_SHAPE(d, s->batch, s->hidden), err));
    if (node->n_in > PEEPHOLES)
        QY_TRY(
            qy_need_floats(in[PEEPHOLES], "the peephole weight", QY_SHAPE(d, 3 * s->hidden), err));
    if (!in[LENGTHS]) return QY_OK;
    QY_TRY(qy_need_integer(in[LENGTHS], "the lengths", err));
    if (qy_value_count(in[LENGTHS]) == (size_t)s->batch) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "there are %zu lengths for %" PRId64 " sequences",
                   qy_value_count(in[LENGTHS]), s->batch);
}

qy_status qy_recurrent_infer(const qy_cell *cell, qy_node *node, qy_error *err) {
    const qy_recurrent_attrs *a = node->attrs;
    QY_TRY(qy_need_float(node->in[X], "the input", err));
    QY_TRY(qy_need_rank(node->in[X], "the input", 3, 3, err));
    QY_TRY(qy_need_rank(node->in[R], "the recurrent weight", 3, 3, err));
    sweep s = measure(cell, &node->in[X]->shape, &node->in[R]->shape);
    s.directions = a->direction == QY_BIDIRECTIONAL ? 2 : 1;
    QY_TRY(check_operands(node, &s, err));
    if (node->n_out != 1 + cell->states)
        return qy_fail(err, QY_INVALID_MODEL, "there must be %d outputs", 1 + cell->states);
    for (int k = 1; k < node->n_out; k++) {
        node->out[k]->dtype = QY_F32;
        node->out[k]->shape = QY_SHAPE(s.directions, s.batch, s.hidden);
    }
    return qy_set_result(node, QY_F32, QY_SHAPE(s.steps, s.directions, s.batch, s.hidden), err);
}

int64_t qy_recurrent_macs(const qy_node *node) {
    const size_t weights = qy_value_count(node->in[W]) + qy_value_count(node->in[R]);
    return (int64_t)(qy_shape_span(&node->in[X]->shape, 0, 2) * weights);
}

// As sweep_of lays it out.
size_t qy_recurrent_scratch(const qy_cell *cell, const qy_node *node) {
    const sweep s = measure(cell, &node->in[X]->shape, &node->in[R]->shape);
    const int64_t per_step = 2 * s.batch * s.width + s.plane + s.state;
    return (size_t)(s.steps * per_step + 3 * s.state + s.plane) * sizeof(float);
}

static sweep sweep_of(const qy_cell *cell, const qy_call *c, int64_t direction) {
    sweep s = measure(cell, &c->in[X].shape, &c->in[R].shape);
    s.call = c;
    s.direction = direction;
    s.gates = c->scratch;
    s.d_gates = s.gates + s.steps * s.batch * s.width;
    s.memos = s.d_gates + s.steps * s.batch * s.width;
    s.states = s.memos + s.steps * s.plane;
    s.d_after = s.states + (s.steps + 1) * s.state;
    s.d_before = s.d_after + s.state;
    s.spare = s.d_before + s.state;
    return s;
}

// This direction's part of an operand, or NULL if that is absent.
static const float *part_of(const sweep *s, int operand) {
    const qy_tensor whole = qy_operand(s->call, operand);
    if (!whole.data) return NULL;
    return (const float *)whole.data + s->direction * qy_stride(&whole.shape, 0);
}

// The time that the k-th step deals with.
static int64_t time_of(const sweep *s, int64_t k) {
    const qy_recurrent_attrs *a = s->call->attrs;
    return a->direction == QY_REVERSE || s->direction == 1 ? s->steps - 1 - k : k;
}

static bool has_ended(const sweep *s, int64_t sequence, int64_t time) {
    if (s->call->n_in <= LENGTHS || !s->call->in[LENGTHS].data) return false;
    return time >= ((const int64_t *)s->call->in[LENGTHS].data)[sequence];
}

static qy_step_in_time step_of(const sweep *s, int64_t k) {
    const qy_recurrent_attrs *a = s->call->attrs;
    const int64_t time = time_of(s, k);
    const float *bias = part_of(s, BIAS);
    return (qy_step_in_time){
        .attrs = a,
        .batch = s->batch,
        .hidden = s->hidden,
        .clip = a->clip > 0 ? a->clip : INFINITY,
        .r = part_of(s, R),
        .r_bias = bias ? bias + s->width : NULL,
        .peepholes = part_of(s, PEEPHOLES),
        .gates = s->gates + time * s->batch * s->width,
        .memo = s->memos + time * s->plane,
        .before = s->states + k * s->state,
        .after = s->states + (k + 1) * s->state,
        .d_after = s->d_after,
        .d_before = s->d_before,
        .d_gates = s->d_gates + time * s->batch * s->width,
        .spare = s->spare,
    };
}

// NULL stands for zeros.
static void copy_floats(float *to, const float *from, int64_t count) {
    if (from)
        memcpy(to, from, count * sizeof *to);
    else
        qy_fill(to, 0, count);
}

// Copies one sequence's rows from a state to another.
static void hold(const sweep *s, int64_t sequence, float *to, const float *from) {
    for (int64_t at = sequence * s->hidden; at < s->state; at += s->plane)
        copy_floats(to + at, from + at, s->hidden);
}

// The input's share of the gates does not wait for the state, so all steps take one product.
static void record(const sweep *s) {
    const int64_t rows = s->steps * s->batch;
    const float *bias = part_of(s, BIAS);
    for (int64_t i = 0; i < rows; i++) copy_floats(s->gates + i * s->width, bias, s->width);
    qy_gemm(s->gates, s->width, qy_by_rows(s->call->in[X].data, s->inputs),
            qy_by_columns(part_of(s, W), s->inputs), rows, s->width, s->inputs);
    for (int k = 0; k < s->cell->states; k++)
        copy_floats(s->states + k * s->plane, part_of(s, FIRST_STATE + k), s->plane);
    for (int64_t k = 0; k < s->steps; k++) {
        const qy_step_in_time step = step_of(s, k);
        s->cell->forward(&step);
        for (int64_t b = 0; b < s->batch; b++)
            if (has_ended(s, b, time_of(s, k))) hold(s, b, step.after, step.before);
    }
}

// Where a sequence's row of the k-th step lies in the first output.
static int64_t output_row(const sweep *s, int64_t k, int64_t sequence) {
    return (time_of(s, k) * s->directions + s->direction) * s->plane + sequence * s->hidden;
}

static void write_outputs(const sweep *s) {
    const qy_tensor *out = s->call->out;
    for (int64_t k = 0; k < s->steps; k++) {
        for (int64_t b = 0; b < s->batch; b++) {
            const float *h = s->states + (k + 1) * s->state + b * s->hidden;
            copy_floats((float *)out[0].data + output_row(s, k, b),
                        has_ended(s, b, time_of(s, k)) ? NULL : h, s->hidden);
        }
    }
    for (int k = 0; k < s->cell->states; k++)
        copy_floats((float *)out[1 + k].data + s->direction * s->plane,
                    s->states + s->steps * s->state + k * s->plane, s->plane);
}

void qy_recurrent_eval(const qy_cell *cell, const qy_call *c) {
    for (int64_t direction = 0; direction < c->in[R].shape.dim[0]; direction++) {
        const sweep s = sweep_of(cell, c, direction);
        record(&s);
        write_outputs(&s);
    }
}

// Takes `d_after` from the state after the k-th step to the one before it.
static void step_back(const sweep *s, int64_t k) {
    const qy_step_in_time step = step_of(s, k);
    const float *dy = s->call->out[0].grad;
    for (int64_t b = 0; b < s->batch; b++)
        if (!has_ended(s, b, time_of(s, k)))
            qy_add_scaled(s->d_after + b * s->hidden, 1, dy + output_row(s, k, b), s->hidden);
    s->cell->backward(&step);
    for (int64_t b = 0; b < s->batch; b++) {
        if (has_ended(s, b, time_of(s, k)))
            qy_fill(step.d_gates + b * s->width, 0, s->width);
        else
            hold(s, b, s->d_after, s->d_before);
    }
}

static void unwind(const sweep *s) {
    const qy_call *c = s->call;
    const int64_t part = s->direction * s->plane;
    for (int k = 0; k < s->cell->states; k++)
        copy_floats(s->d_after + k * s->plane, c->out[1 + k].grad + part, s->plane);
    for (int64_t k = s->steps - 1; k >= 0; k--) step_back(s, k);
    for (int k = 0; k < s->cell->states; k++) {
        float *d_initial = qy_operand(c, FIRST_STATE + k).grad;
        if (d_initial) qy_add_scaled(d_initial + part, 1, s->d_after + k * s->plane, s->plane);
    }
    if (c->in[X].grad)
        qy_gemm(c->in[X].grad, s->inputs, qy_by_rows(s->d_gates, s->width),
                qy_by_rows(part_of(s, W), s->inputs), s->steps * s->batch, s->inputs, s->width);
}

void qy_recurrent_grad(const qy_cell *cell, const qy_call *c) {
    for (int64_t direction = 0; direction < c->in[R].shape.dim[0]; direction++) {
        const sweep s = sweep_of(cell, c, direction);
        record(&s);
        unwind(&s);
    }
}
