// Moves a constant's codes with its elements, and finds the grid that the moved steps form.
#include "formats/pt2/codes.h"

#include "formats/pt2/schema.h"

qy_value *pt2_keep_grid(qy_builder *b, qy_value *moved, const qy_value *from) {
    if (!qy_is_constant(moved) || moved->grid || !from->grid || from->grid->count > 1) return moved;
    const size_t count = qy_value_count(moved);
    int32_t *codes = qy_builder_alloc(b, count, sizeof *codes);
    if (!codes) return NULL;
    for (size_t i = 0; i < count; i++)
        codes[i] = qy_quantize(((const float *)moved->data)[i], from->grid->qparams[0],
                               &from->grid->format);
    return qy_coded_constant(b, moved->shape, from->grid, codes);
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

static qy_value *swap_codes(qy_builder *b, qy_arena *scratch, const qy_value *weight,
                            int64_t groups, pt2_direction direction) {
    const qy_shape *shape = &weight->shape;
    const size_t count = qy_shape_count(shape);
    pt2_loose_codes loose = {.format = weight->grid->format};
    loose.codes = pt2_got(b, qy_alloc(scratch, count, sizeof *loose.codes));
    loose.steps = pt2_got(b, qy_alloc(scratch, count, sizeof *loose.steps));
    qy_qparams *steps = pt2_got(b, qy_alloc(scratch, count, sizeof *steps));
    if (!loose.codes || !loose.steps || !steps) return NULL;
    for (size_t i = 0; i < count; i++) steps[i] = qy_grid_qparams(weight->grid, shape, i);
    qy_swap_transposed_weight(shape, groups, sizeof *steps, steps, loose.steps);
    loose.shape =
        qy_swap_transposed_weight(shape, groups, sizeof *loose.codes, weight->codes, loose.codes);

    if (weight->grid->count == 1) return pt2_fit_grid(b, scratch, &loose, -1, 0);
    // From the form that most consumers take to the one that holds anything.
    const struct {
        int axis;
        int64_t block;
    } forms[2][4] = {
        [PT2_TO_OURS] = {{0, 0}, {1, weight->grid->block}},
        [PT2_TO_TORCH] = {{1, 0}, {0, 0}, {0, shape->dim[1]}, {0, 1}},
    };
    qy_value *swapped = NULL;
    for (int i = 0; i < (direction == PT2_TO_OURS ? 2 : 4) && !swapped; i++)
        swapped =
            pt2_fit_grid(b, scratch, &loose, forms[direction][i].axis, forms[direction][i].block);
    return swapped;
}

qy_value *pt2_swap_weight(qy_builder *b, qy_arena *scratch, const qy_value *weight, int64_t groups,
                          pt2_direction direction) {
    if (!qy_is_constant(weight)) return pt2_refuse(b, "its weight is computed from the inputs");
    if (groups < 1 || weight->shape.dim[0] % groups != 0 || !qy_is_float(weight->dtype) ||
        qy_value_count(weight) == 0)
        return pt2_reject(b, "the weight does not fit %" PRId64 " groups", groups);
    qy_value *swapped = weight->codes ? swap_codes(b, scratch, weight, groups, direction) : NULL;
    if (!swapped && (swapped = qy_constant(b, QY_F32, weight->shape, NULL)))
        swapped->shape = qy_swap_transposed_weight(&weight->shape, groups, sizeof(float),
                                                   weight->data, swapped->data);
    qy_set_name(b, swapped, weight->name);
    return b->status == QY_OK ? swapped : NULL;
}
