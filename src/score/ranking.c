#include "score/ranking.h"

#include <math.h>

enum { MOST_ROWS = 4096 }; // finding the nearest takes their square

qy_status qy_find_rankings(const qy_graph *model, qy_arena *arena, qy_lines **out, qy_error *err) {
    const qy_node **sorts = qy_find_sorts(model, arena);
    if (!sorts) return qy_no_memory(err);
    QY_NEW(*out, arena, model->outputs.count, err);
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_value *y = model->outputs.at[i].value;
        const qy_node *sort = y->producer ? sorts[y->producer->id] : NULL;
        const int64_t rows = sort ? ((const qy_top_k_attrs *)sort->attrs)->k : 0;
        for (int axis = y->shape.rank - 1; rows <= MOST_ROWS && axis >= 0; axis--)
            if (y->shape.dim[axis] == rows) (*out)[i] = qy_lines_along(&y->shape, axis);
    }
    return QY_OK;
}

void qy_noise_add_ranked(qy_noise *noise, qy_lines rows, const float *want, const float *got) {
    for (int64_t row = 0; row < rows.outer * rows.size; row++) {
        const int64_t first = row - row % rows.size;
        qy_noise nearest = {0, INFINITY};
        for (int64_t other = first; other < first + rows.size; other++) {
            qy_noise pair = {0};
            qy_noise_add(&pair, want + row * rows.inner, got + other * rows.inner,
                         (size_t)rows.inner);
            if (!(pair.error >= nearest.error)) nearest = pair;
        }
        noise->signal += nearest.signal;
        noise->error += nearest.error;
    }
}
