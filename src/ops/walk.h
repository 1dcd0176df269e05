// A walk over up to four strided arrays in step, a row at a time:
//
//     for (qy_walk w = ...; !w.done; qy_walk_next(&w))
//         for (int64_t i = 0; i < w.row.size; i++)
//             y[qy_walk_at(&w, 0, i)] = x[qy_walk_at(&w, 1, i)];
//
// Axes that continue one another in every array are merged, so rows are as long as they can be.
#pragma once

#include <string.h>

#include "graph/tensor.h"

#define QY_WALK_ARRAYS 4

typedef struct {
    int64_t size, stride[QY_WALK_ARRAYS];
} qy_walk_axis;

typedef struct {
    bool done;
    int64_t at[QY_WALK_ARRAYS]; // where the row starts in each array
    qy_walk_axis row;
    int n_outer;
    qy_walk_axis outer[2 * QY_MAX_RANK];
    int64_t index[2 * QY_MAX_RANK];
} qy_walk;

// Over one element, until axes are added, the outermost first.
static inline qy_walk qy_walk_make(void) { return (qy_walk){.row.size = 1}; }
void qy_walk_add(qy_walk *walk, qy_walk_axis axis);

// Over dense arrays that are broadcast against each other. A row's strides are all 0 or 1.
qy_walk qy_walk_broadcast(const qy_shape *const *shapes, int count);
#define QY_WALK(...)                                                                               \
    qy_walk_broadcast((const qy_shape *[]){__VA_ARGS__},                                           \
                      QY_COUNT(((const qy_shape *[]){__VA_ARGS__})))

// Where element i of the row is in array k.
static inline int64_t qy_walk_at(const qy_walk *walk, int k, int64_t i) {
    return walk->at[k] + i * walk->row.stride[k];
}

static inline void qy_walk_next(qy_walk *walk) {
    for (int a = walk->n_outer - 1; a >= 0; a--) {
        const qy_walk_axis *axis = &walk->outer[a];
        if (++walk->index[a] < axis->size) {
            for (int k = 0; k < QY_WALK_ARRAYS; k++) walk->at[k] += axis->stride[k];
            return;
        }
        walk->index[a] = 0;
        for (int k = 0; k < QY_WALK_ARRAYS; k++) walk->at[k] -= (axis->size - 1) * axis->stride[k];
    }
    walk->done = true;
}

// The elements between neighbours along an axis of a dense array.
static inline int64_t qy_stride(const qy_shape *shape, int axis) {
    return (int64_t)qy_shape_span(shape, axis + 1, shape->rank);
}

// A dense array as [outer, size, inner] around one axis.
typedef struct {
    int64_t outer, size, inner;
} qy_lines;

static inline qy_lines qy_lines_along(const qy_shape *shape, int axis) {
    return (qy_lines){(int64_t)qy_shape_span(shape, 0, axis), shape->dim[axis],
                      qy_stride(shape, axis)};
}

// Copies `count` elements, of either type, from x[from] on to y[to] on.
static inline void qy_copy_elements(const qy_tensor *y, int64_t to, const qy_tensor *x,
                                    int64_t from, int64_t count) {
    if (!qy_is_float(y->dtype))
        memcpy((int64_t *)y->data + to, (const int64_t *)x->data + from, count * sizeof(int64_t));
    else if (count == 1)
        ((float *)y->data)[to] = ((const float *)x->data)[from];
    else
        memcpy((float *)y->data + to, (const float *)x->data + from, count * sizeof(float));
}

// For operators that only move elements, with a walk whose array 0 is `y` and array 1 is `x`:
// copies x to y; and adds y's gradient to x's, if it has one.
void qy_move(qy_walk walk, const qy_tensor *y, const qy_tensor *x);
void qy_move_grad(qy_walk walk, const qy_tensor *y, const qy_tensor *x);

// Defines `name`_eval and `name`_grad from `name`_walk, which makes such a walk from the call.
#define QY_MOVER(name)                                                                             \
    static void name##_eval(const qy_call *c) { qy_move(name##_walk(c), c->out, c->in); }          \
    static void name##_grad(const qy_call *c) { qy_move_grad(name##_walk(c), c->out, c->in); }
