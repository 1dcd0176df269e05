// What recurrent layers share: their operands, directions, sequence lengths, and the loops through
// time. A layer supplies its cell, which takes one step forward or backward.
#pragma once

#include "ops/ops.h"
#include "ops/rows.h"

// One step of one direction, for the whole batch.
typedef struct {
    const qy_recurrent_attrs *attrs;
    int64_t batch, hidden;
    float clip;             // infinite for none
    const float *r;         // [gates * hidden, hidden]
    const float *r_bias;    // [gates * hidden], or NULL
    const float *peepholes; // [3 * hidden], or NULL
    // [batch, gates * hidden]. The input's share comes with its bias; the forward step adds the
    // rest.
    float *gates;
    float *memo;               // [batch, hidden], from the forward step to the backward one
    const float *before;       // [states, batch, hidden]; the first state is the layer's output
    float *after;              // likewise
    const float *d_after;      // the gradients, from here on
    float *d_before, *d_gates; // set by the backward step; `d_gates` is by the input's share
    float *spare;              // [batch, hidden], uninitialized
} qy_step_in_time;

typedef struct {
    int gates, states;
    void (*forward)(const qy_step_in_time *s);
    void (*backward)(const qy_step_in_time *s);
} qy_cell;

qy_status qy_recurrent_infer(const qy_cell *cell, qy_node *node, qy_error *err);
size_t qy_recurrent_scratch(const qy_cell *cell, const qy_node *node);
void qy_recurrent_eval(const qy_cell *cell, const qy_call *c);
// To the input and the initial states. The weights stay as they are.
void qy_recurrent_grad(const qy_cell *cell, const qy_call *c);
int64_t qy_recurrent_macs(const qy_node *node);

// A gate's two activations of what it has summed, which is clipped first; and their slopes, given
// their values.
QY_INLINE float qy_gate(float sum, float clip) { return qy_sigmoid(qy_clip(sum, -clip, clip)); }
QY_INLINE float qy_candidate(float sum, float clip) { return qy_tanh(qy_clip(sum, -clip, clip)); }

QY_INLINE float qy_gate_slope(float sum, float clip, float y) {
    return fabsf(sum) <= clip ? y * (1 - y) : 0;
}

QY_INLINE float qy_candidate_slope(float sum, float clip, float y) {
    return fabsf(sum) <= clip ? 1 - y * y : 0;
}

// Defines an operator from `op`_cell.
#define QY_RECURRENT(op, operands, results)                                                        \
    static qy_status infer(qy_node *node, qy_error *err) {                                         \
        return qy_recurrent_infer(&op##_cell, node, err);                                          \
    }                                                                                              \
    static size_t scratch(const qy_node *node) { return qy_recurrent_scratch(&op##_cell, node); }  \
    static void eval(const qy_call *c) { qy_recurrent_eval(&op##_cell, c); }                       \
    static void grad(const qy_call *c) { qy_recurrent_grad(&op##_cell, c); }                       \
    const qy_op qy_op_##op = {.name = #op,                                                         \
                              .min_in = 3,                                                         \
                              .max_in = (operands),                                                \
                              .max_out = (results),                                                \
                              .attrs_size = sizeof(qy_recurrent_attrs),                            \
                              .roles = {QY_ACTIVATION, QY_STATE, QY_STATE, QY_STATE, QY_INDEX,     \
                                        QY_STATE, QY_STATE, QY_STATE},                             \
                              .infer = infer,                                                      \
                              .scratch = scratch,                                                  \
                              .eval = eval,                                                        \
                              .grad = grad,                                                        \
                              .macs = qy_recurrent_macs}
