// Arithmetic on whole float tensors that broadcast against each other, in any layout. Broadcast
// operators, reductions, softmax and the norms are all written in these terms.
#pragma once

#include "graph/op.h"
#include "ops/rows.h"
#include "ops/walk.h"

static inline qy_tensor qy_floats(qy_shape shape, void *data) {
    return (qy_tensor){QY_F32, shape, qy_shape_count(&shape), data, NULL};
}

// A tensor's gradient, as a tensor; it has no data if there is none.
static inline qy_tensor qy_grad_of(const qy_tensor *x) {
    return (qy_tensor){QY_F32, x->shape, x->count, x->grad, NULL};
}

// An optional operand, which has no data if it is absent.
static inline qy_tensor qy_operand(const qy_call *c, int index) {
    return index < c->n_in ? c->in[index] : (qy_tensor){0};
}

// Takes a float tensor from the front of `*scratch`.
qy_tensor qy_take_floats(float **scratch, qy_shape shape);

// `shape`, with a size of 1 on each axis that has its bit in `axes`.
qy_shape qy_collapse(const qy_shape *shape, unsigned axes);

// y[i] = f(a[i], b[i]) on one row. QY_PAIRWISE defines one from an expression in `a` and `b`.
typedef void qy_pairwise(float *y, const float *as, const float *bs, int64_t n);
#define QY_PAIRWISE(name, expression)                                                              \
    QY_WIDE static void name(float *y, const float *as, const float *bs, int64_t n) {              \
        for (int64_t i = 0; i < n; i++) {                                                          \
            const float a = as[i], b = bs[i];                                                      \
            (void)a, (void)b;                                                                      \
            y[i] = (expression);                                                                   \
        }                                                                                          \
    }

// y = f(a, b). `y` may be `a`.
void qy_zip(qy_pairwise *f, const qy_tensor *y, const qy_tensor *a, const qy_tensor *b);

// These add to `y`, summing over the axes that it lacks, and do nothing if it has no data.
void qy_accumulate(const qy_tensor *y, float factor, const qy_tensor *x);
void qy_accumulate_product(const qy_tensor *y, const qy_tensor *a, const qy_tensor *b);
// y += f(a, b) * weight
void qy_accumulate_zip(qy_pairwise *f, const qy_tensor *y, const qy_tensor *a, const qy_tensor *b,
                       const qy_tensor *weight);

// y = the largest of x over the axes that y lacks; with a `sign` of -1, the smallest.
void qy_find_extreme(const qy_tensor *y, float sign, const qy_tensor *x);
