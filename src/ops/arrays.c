// Arithmetic on whole float tensors. Within a row, an operand is either contiguous or one number.
// The latter is repeated into a small buffer, so that each formula needs only its contiguous form.
#include "ops/arrays.h"

enum { CHUNK = 512, LANES = 16 };

qy_tensor qy_take_floats(float **scratch, qy_shape shape) {
    const qy_tensor taken = qy_floats(shape, *scratch);
    *scratch += taken.count;
    return taken;
}

qy_shape qy_collapse(const qy_shape *shape, unsigned axes) {
    qy_shape collapsed = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) collapsed.dim[axis] = 1;
    return collapsed;
}

static float *row_of(const qy_walk *w, int k, const qy_tensor *x) {
    return (float *)x->data + w->at[k];
}

// Array k's elements of the current row, from `start` on. Chunks must be asked for in order.
QY_INLINE const float *chunk_of(const qy_walk *w, int k, const qy_tensor *x, int64_t start,
                                float buffer[CHUNK]) {
    if (w->row.stride[k]) return row_of(w, k, x) + start;
    if (start == 0) qy_fill(buffer, *row_of(w, k, x), QY_MIN(w->row.size, CHUNK));
    return buffer;
}

void qy_zip(qy_pairwise *f, const qy_tensor *y, const qy_tensor *a, const qy_tensor *b) {
    float as[CHUNK], bs[CHUNK];
    for (qy_walk w = QY_WALK(&y->shape, &a->shape, &b->shape); !w.done; qy_walk_next(&w))
        for (int64_t i = 0; i < w.row.size; i += CHUNK)
            f(row_of(&w, 0, y) + i, chunk_of(&w, 1, a, i, as), chunk_of(&w, 2, b, i, bs),
              QY_MIN(w.row.size - i, CHUNK));
}

void qy_accumulate(const qy_tensor *y, float factor, const qy_tensor *x) {
    if (!y->data) return;
    for (qy_walk w = QY_WALK(&y->shape, &x->shape); !w.done; qy_walk_next(&w))
        qy_add_strided(row_of(&w, 0, y), w.row.stride[0], factor, row_of(&w, 1, x), w.row.stride[1],
                       w.row.size);
}

// Each step is 0 or 1.
static void add_products(float *y, int64_t y_step, const float *a, int64_t a_step, const float *b,
                         int64_t b_step, int64_t n) {
    if (!a_step)
        qy_add_strided(y, y_step, *a, b, b_step, n);
    else if (!b_step)
        qy_add_strided(y, y_step, *b, a, a_step, n);
    else if (y_step)
        qy_add_products(y, a, b, n);
    else
        *y += qy_dot(a, b, n);
}

void qy_accumulate_product(const qy_tensor *y, const qy_tensor *a, const qy_tensor *b) {
    if (!y->data) return;
    for (qy_walk w = QY_WALK(&y->shape, &a->shape, &b->shape); !w.done; qy_walk_next(&w))
        add_products(row_of(&w, 0, y), w.row.stride[0], row_of(&w, 1, a), w.row.stride[1],
                     row_of(&w, 2, b), w.row.stride[2], w.row.size);
}

void qy_accumulate_zip(qy_pairwise *f, const qy_tensor *y, const qy_tensor *a, const qy_tensor *b,
                       const qy_tensor *weight) {
    if (!y->data) return;
    float as[CHUNK], bs[CHUNK], terms[CHUNK];
    qy_walk w = QY_WALK(&y->shape, &a->shape, &b->shape, &weight->shape);
    const int64_t y_step = w.row.stride[0], weight_step = w.row.stride[3];
    for (; !w.done; qy_walk_next(&w)) {
        for (int64_t i = 0; i < w.row.size; i += CHUNK) {
            const int64_t n = QY_MIN(w.row.size - i, CHUNK);
            f(terms, chunk_of(&w, 1, a, i, as), chunk_of(&w, 2, b, i, bs), n);
            add_products(row_of(&w, 0, y) + i * y_step, y_step, terms, 1,
                         row_of(&w, 3, weight) + i * weight_step, weight_step, n);
        }
    }
}

QY_WIDE static void raise_row(float *best, float sign, const float *x, int64_t n) {
    for (int64_t i = 0; i < n; i++) best[i] = QY_MAX(sign * x[i], best[i]);
}

// A long row is halved into lanes first, which vectorises as a running maximum does not.
static void raise_one(float *best, float sign, const float *x, int64_t n) {
    int64_t i = 0;
    if (n >= 2 * LANES) {
        float lanes[LANES];
        qy_fill(lanes, -INFINITY, LANES);
        for (; i + LANES <= n; i += LANES) raise_row(lanes, sign, x + i, LANES);
        raise_one(best, 1, lanes, LANES);
    }
    float found = *best;
    for (; i < n; i++) found = QY_MAX(sign * x[i], found);
    *best = found;
}

void qy_find_extreme(const qy_tensor *y, float sign, const qy_tensor *x) {
    qy_fill(y->data, -INFINITY, y->count);
    for (qy_walk w = QY_WALK(&y->shape, &x->shape); !w.done; qy_walk_next(&w)) {
        if (w.row.stride[0])
            raise_row(row_of(&w, 0, y), sign, row_of(&w, 1, x), w.row.size);
        else
            raise_one(row_of(&w, 0, y), sign, row_of(&w, 1, x), w.row.size);
    }
    qy_scale(y->data, sign, y->count);
}
