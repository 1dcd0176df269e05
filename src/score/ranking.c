#include "score/ranking.h"

#include <math.h>

#include "ops/facts.h"

enum { MOST_ROWS = 4096 }; // finding the nearest takes their square

qy_status qy_find_rankings(const qy_graph *model, qy_arena *arena, qy_lines **out, qy_error *err) {
    const qy_node **sorts = qy_find_sorts(model, arena);
    if (!sorts) return qy_no_memory(err);
    bool *is_mixed; // by node id: a product stands between the sort and this node's result
    QY_NEW(is_mixed, arena, model->nodes.count, err);
    for (const qy_node *node = model->first; node; node = node->next) {
        if (!sorts[node->id] || sorts[node->id] == node) continue;
        is_mixed[node->id] = qy_has_trait(node, QY_PRODUCT);
        for (int i = 0; i < node->n_in; i++) {
            const qy_node *before = node->in[i] ? node->in[i]->producer : NULL;
            if (before && sorts[before->id] == sorts[node->id])
                is_mixed[node->id] |= is_mixed[before->id];
        }
    }
    QY_NEW(*out, arena, model->outputs.count, err);
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_value *y = model->outputs.at[i].value;
        const qy_node *sort = y->producer ? sorts[y->producer->id] : NULL;
        const int64_t rows = sort ? ((const qy_top_k_attrs *)sort->attrs)->k : 0;
        for (int axis = y->shape.rank - 1; sort && rows <= MOST_ROWS && axis >= 0; axis--) {
            // A layer may work on each row, as DETR's do. It may also make k classes of all.
            const qy_lines lines = qy_lines_along(&y->shape, axis);
            if (lines.size == rows && (lines.inner > 1 || !is_mixed[y->producer->id]))
                (*out)[i] = lines;
        }
    }
    return QY_OK;
}

void qy_noise_add_ranked(qy_noise *noise, qy_lines rows, const float *want, const float *got) {
    for (int64_t row = 0; row < rows.outer * rows.size; row++) {
        const int64_t first = row - row % rows.size;
        qy_noise nearest = {0, NAN};
        for (int64_t other = first; other < first + rows.size; other++) {
            qy_noise pair = {0};
            qy_noise_add(&pair, want + row * rows.inner, got + other * rows.inner,
                         (size_t)rows.inner);
            if (isnan(nearest.error) || pair.error < nearest.error) nearest = pair;
        }
        noise->signal += nearest.signal;
        noise->error += nearest.error;
    }
}
