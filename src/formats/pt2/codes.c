// Moves a constant's codes with its elements, and finds the grid that the moved steps form.
#include "formats/pt2/codes.h"

#include "formats/pt2/schema.h"
#include "formats/swap.h"

qy_value *pt2_keep_grid(qy_builder *b, qy_value *moved, const qy_value *from) {
    if (!qy_is_constant(moved) || moved->grid || !from->grid || from->grid->count > 1) return moved;
    return qy_rounded_constant(b, moved, from->grid, NULL);
}

qy_value *pt2_fit_grid(qy_builder *b, qy_arena *scratch, const pt2_loose_codes *loose, int axis,
                       int64_t block) {
    const size_t count = qy_shape_count(&loose->shape);
    if (count == 0 || axis >= loose->shape.rank) return NULL;
    qy_shape blocks = loose->shape;
    if (block > 0) blocks.dim[axis] = qy_ceil_div(blocks.dim[axis], block);
    qy_grid grid = {loose->format, axis, block};
    grid.count = axis < 0 ? 1 : block > 0 ? qy_shape_count(&blocks) : (size_t)blocks.dim[axis];
    qy_qparams *places = pt2_got(b, qy_alloc(scratch, grid.count, sizeof *places));
    qy_qparams *steps = pt2_got(b, qy_alloc(scratch, grid.count, sizeof *steps));
    if (!places || !steps) return NULL;

    // A grid whose zero points count upwards tells which step is an element's.
    for (size_t i = 0; i < grid.count; i++) places[i].zero = (int32_t)i;
    grid.qparams = places;
    for (size_t i = 0; i < count; i++) {
        qy_qparams *step = &steps[qy_grid_qparams(&grid, &loose->shape, i).zero];
        if (step->scale == 0) *step = loose->steps[i];
        if (step->scale != loose->steps[i].scale || step->zero != loose->steps[i].zero) return NULL;
    }
    grid.qparams = steps;
    return qy_coded_constant(b, loose->shape, &grid, loose->codes);
}

qy_value *pt2_swap_weight(qy_builder *b, const qy_value *weight, int64_t groups,
                          pt2_direction direction) {
    if (!qy_is_constant(weight)) return pt2_refuse(b, "its weight is computed from the inputs");
    if (groups < 1 || weight->shape.dim[0] % groups != 0 || !qy_is_float(weight->dtype) ||
        qy_value_count(weight) == 0)
        return pt2_reject(b, "the weight does not fit %" PRId64 " groups", groups);
    // From the form that most consumers take to the one that holds anything.
    const qy_grid_form ours[] = {{0, 0}, {1, weight->grid ? weight->grid->block : 0}};
    const qy_grid_form torch[] = {{1, 0}, {0, 0}, {0, weight->shape.dim[1]}, {0, 1}};
    return direction == PT2_TO_OURS ? qy_swap_weight(b, weight, groups, ours, QY_COUNT(ours))
                                    : qy_swap_weight(b, weight, groups, torch, QY_COUNT(torch));
}
