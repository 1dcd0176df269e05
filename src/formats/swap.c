// Swaps the first two axes of a weight within each group, and finds the grid that its steps form.
#include "formats/swap.h"

#include "graph/transposed_weight.h"

// Gives `grid` the steps that the elements had, or none if they do not lie its way.
static qy_status move_steps(const qy_value *weight, const qy_shape *swapped, qy_grid *grid,
                            qy_arena *scratch, qy_error *err) {
    const qy_shape layout = qy_grid_qparams_shape(grid, swapped);
    const size_t taps = qy_shape_span(swapped, 2, swapped->rank);
    const size_t rows = (size_t)swapped->dim[1], columns = (size_t)weight->shape.dim[1];
    qy_qparams *steps;
    grid->count = qy_shape_count(&layout);
    QY_NEW(steps, scratch, grid->count, err);
    for (size_t i = 0, count = qy_value_count(weight); i < count; i++) {
        const size_t row = i / taps / columns, column = i / taps % columns;
        const size_t to = ((row / rows * columns + column) * rows + row % rows) * taps + i % taps;
        const qy_qparams had = qy_grid_qparams(weight->grid, &weight->shape, i);
        qy_qparams *step = &steps[qy_grid_index(grid, swapped, to)];
        if (step->scale != 0 && (step->scale != had.scale || step->zero != had.zero)) return QY_OK;
        *step = had;
    }
    grid->qparams = steps;
    return QY_OK;
}

static qy_status swap_codes(qy_builder *b, const qy_value *weight, int64_t groups,
                            const qy_grid_form *forms, int n_forms, qy_arena *scratch,
                            qy_value **out) {
    const size_t size = qy_stored_size(weight->code_type), count = qy_value_count(weight);
    uint8_t *codes;
    QY_NEW(codes, scratch, count * size, b->err);
    const qy_shape shape =
        qy_swap_transposed_weight(&weight->shape, groups, size, weight->codes, codes);
    qy_grid grid = {weight->grid->format, -1, 0, 1};
    if (weight->grid->count == 1 || count == 0) grid.qparams = weight->grid->qparams;
    for (int i = 0; i < n_forms && !grid.qparams; i++) {
        grid = (qy_grid){grid.format, forms[i].axis, forms[i].block};
        QY_TRY(move_steps(weight, &shape, &grid, scratch, b->err));
    }
    if (grid.qparams) *out = qy_stored_codes(b, shape, &grid, weight->code_type, codes);
    return b->status;
}

qy_value *qy_swap_weight(qy_builder *b, const qy_value *weight, int64_t groups,
                         const qy_grid_form *forms, int n_forms) {
    qy_arena scratch = qy_arena_make(b->graph->arena.allocator);
    qy_value *swapped = NULL;
    if (weight->codes && b->status == QY_OK)
        qy_builder_note(b, swap_codes(b, weight, groups, forms, n_forms, &scratch, &swapped));
    if (!swapped && (swapped = qy_constant(b, QY_F32, weight->shape, NULL))) {
        const float *reals = qy_elements(weight, &scratch);
        if (reals)
            swapped->shape = qy_swap_transposed_weight(&weight->shape, groups, sizeof *reals, reals,
                                                       swapped->data);
        else
            b->status = qy_no_memory(b->err);
    }
    qy_arena_destroy(&scratch);
    qy_set_name(b, swapped, weight->name);
    return b->status == QY_OK ? swapped : NULL;
}
