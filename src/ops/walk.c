// Builds strided walks, and moves elements along them.
#include "ops/walk.h"

#include "ops/rows.h"

enum { TILE = 8 };

static bool continues(const qy_walk_axis *outer, const qy_walk_axis *inner) {
    for (int k = 0; k < QY_WALK_ARRAYS; k++)
        if (outer->stride[k] != inner->stride[k] * inner->size) return false;
    return true;
}

void qy_walk_add(qy_walk *walk, qy_walk_axis axis) {
    if (axis.size == 0) walk->done = true;
    if (axis.size <= 1) return;
    if (continues(&walk->row, &axis))
        axis.size *= walk->row.size;
    else if (walk->row.size > 1)
        walk->outer[walk->n_outer++] = walk->row;
    walk->row = axis;
}

qy_walk qy_walk_broadcast(const qy_shape *const *shapes, int count) {
    qy_walk_axis from_end[QY_MAX_RANK];
    for (int back = 0; back < QY_MAX_RANK; back++) from_end[back] = (qy_walk_axis){.size = 1};
    for (int k = 0; k < count; k++) {
        int64_t stride = 1;
        for (int back = 0; back < shapes[k]->rank; back++) {
            const int64_t size = shapes[k]->dim[shapes[k]->rank - 1 - back];
            if (size == 1) continue;
            from_end[back].size = size;
            from_end[back].stride[k] = stride;
            stride *= size;
        }
    }
    qy_walk walk = qy_walk_make();
    for (int back = QY_MAX_RANK - 1; back >= 0; back--) qy_walk_add(&walk, from_end[back]);
    return walk;
}

// Stepping the walk costs as much as moving several elements, so very short rows, such as a
// picture's three channels, trade places with a longer axis.
static void lengthen_rows(qy_walk *walk) {
    for (int a = walk->n_outer - 1; a >= 0 && walk->row.size < 8; a--) {
        const qy_walk_axis axis = walk->outer[a];
        if (axis.size <= walk->row.size) continue;
        walk->outer[a] = walk->row;
        walk->row = axis;
    }
}

QY_INLINE void move_rows(qy_walk *w, char *y, const char *x, int64_t size) {
    const int64_t n = w->row.size, y_step = w->row.stride[0], x_step = w->row.stride[1];
    for (; !w->done; qy_walk_next(w)) {
        char *to = y + w->at[0] * size;
        const char *from = x + w->at[1] * size;
        if (y_step == 1 && x_step == 1)
            memcpy(to, from, n * size);
        else
            for (int64_t i = 0; i < n; i++)
                memcpy(to + i * y_step * size, from + i * x_step * size, size);
    }
}

// A row that is contiguous in y alone, and an axis that is so in x, make planes to transpose. Takes
// that axis out of the walk, if there is one.
static bool take_planes(qy_walk *walk, qy_walk_axis *down) {
    if (walk->row.stride[0] != 1 || walk->row.stride[1] <= 1 || walk->row.size < TILE) return false;
    for (int a = 0; a < walk->n_outer; a++) {
        *down = walk->outer[a];
        if (down->stride[1] != 1 || down->size < TILE) continue;
        walk->outer[a].size = 1;
        return true;
    }
    return false;
}

// to[i][j] = from[j][i], or +=. Either side is touched in whole lines, through a tile in between,
// since strides that are powers of two would have single elements evict each other from the cache.
QY_INLINE void turn_tile(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                         int64_t rows, int64_t columns, bool adding) {
    float tile[TILE][TILE];
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++) tile[j][i] = from[j * from_stride + i];
    for (int64_t i = 0; i < rows; i++, to += to_stride)
        for (int64_t j = 0; j < columns; j++) to[j] = adding ? to[j] + tile[j][i] : tile[j][i];
}

QY_INLINE void turn_plane(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                          int64_t rows, int64_t columns, bool adding) {
    for (int64_t i = 0; i < rows; i += TILE) {
        for (int64_t j = 0; j < columns; j += TILE) {
            float *y = to + i * to_stride + j;
            const float *x = from + j * from_stride + i;
            if (i + TILE <= rows && j + TILE <= columns) // constant sizes unroll
                turn_tile(y, to_stride, x, from_stride, TILE, TILE, adding);
            else
                turn_tile(y, to_stride, x, from_stride, QY_MIN(rows - i, TILE),
                          QY_MIN(columns - j, TILE), adding);
        }
    }
}

QY_WIDE void qy_move(qy_walk walk, const qy_tensor *y, const qy_tensor *x) {
    qy_walk_axis down;
    lengthen_rows(&walk);
    if (qy_is_float(y->dtype) && take_planes(&walk, &down))
        for (; !walk.done; qy_walk_next(&walk))
            turn_plane((float *)y->data + walk.at[0], down.stride[0],
                       (const float *)x->data + walk.at[1], walk.row.stride[1], down.size,
                       walk.row.size, false);
    else if (qy_is_float(y->dtype))
        move_rows(&walk, y->data, x->data, sizeof(float));
    else
        move_rows(&walk, y->data, x->data, sizeof(int64_t));
}

QY_WIDE void qy_move_grad(qy_walk walk, const qy_tensor *y, const qy_tensor *x) {
    if (!x->grad) return;
    lengthen_rows(&walk);
    const int64_t n = walk.row.size, y_step = walk.row.stride[0], x_step = walk.row.stride[1];
    qy_walk_axis down;
    if (take_planes(&walk, &down))
        for (; !walk.done; qy_walk_next(&walk))
            turn_plane(x->grad + walk.at[1], x_step, y->grad + walk.at[0], down.stride[0], n,
                       down.size, true);
    else
        for (; !walk.done; qy_walk_next(&walk))
            qy_add_strided(x->grad + walk.at[1], x_step, 1, y->grad + walk.at[0], y_step, n);
}
