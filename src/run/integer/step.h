// A step of the integer executor: one operator of the file, on one sample.
//
// A tensor with a grid is held as int16_t: its codes less its zero point, so that padding is 0 and
// no kernel needs an offset. Other tensors are floats or int64_t. Pictures have channels last.
#pragma once

#include "ops/maths.h"
#include "ops/ops.h"
#include "run/integer/fixed.h"

typedef struct {
    const qy_node *node;
    const void *const *in; // by operand
    void *out, *scratch;
    bool *fault;
} qy_int_call;

typedef struct qy_int_step qy_int_step;

struct qy_int_step {
    const qy_node *node;
    const qy_value *result; // of the node, or of the one after it that the operator includes
    int32_t lo, hi;         // what the result is clamped to

    // Set by the function that prepares the step.
    void (*run)(const qy_int_step *step, const qy_int_call *call);
    const void *data;
    size_t scratch; // bytes
};

// Each prepares a step, in `arena`, for the operators that executor.c gives it.
typedef qy_status qy_int_preparing(qy_int_step *step, qy_arena *arena, qy_error *err);

qy_int_preparing qy_int_prepare_conv, qy_int_prepare_linear, qy_int_prepare_matmul; // products.c
qy_int_preparing qy_int_prepare_pool, qy_int_prepare_resize;                        // pictures.c
qy_int_preparing qy_int_prepare_lstm;                                               // lstm.c
qy_int_preparing qy_int_prepare_binary;                                             // binary.c
qy_int_preparing qy_int_prepare_unary;                                              // unary.c
qy_int_preparing qy_int_prepare_sum, qy_int_prepare_softmax;                        // rows.c
qy_int_preparing qy_int_prepare_move, qy_int_prepare_real;                          // general.c

bool qy_int_is_unary(const qy_op *op);

// For each element of a tensor of shape `whole`, the index of the element of `part` that is
// broadcast to it.
qy_status qy_int_broadcast(const qy_shape *part, const qy_shape *whole, qy_arena *arena,
                           const int32_t **out, qy_error *err);

// LiteRT's functions of an int16: 512 straight pieces.
typedef struct {
    int16_t knots[513];
} qy_int_curve;

int32_t qy_int_curve_at(const qy_int_curve *curve, int32_t code);
// Lays a curve through `real` from `lo` to `hi`, whose codes have `scale`. The
// arithmetic is float's if `single`, and otherwise double's.
void qy_int_curve_fit(qy_int_curve *curve, double (*real)(double), double lo, double hi,
                      double scale, bool single);

static inline qy_qparams qy_int_step_of(const qy_value *value) { return value->grid->qparams[0]; }

static inline bool qy_int_is_wide(const qy_value *value) { return value->grid->format.bits > 8; }

static inline int16_t qy_int_clamp(const qy_int_step *step, int32_t x) {
    const int32_t lo = step->lo, hi = step->hi;
    return (int16_t)QY_CLAMP(x, lo, hi);
}

// A quotient, with ties going away from zero.
static inline int64_t qy_int_divide(int64_t sum, int64_t count) {
    return (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
}
