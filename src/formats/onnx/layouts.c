// Moves a weight between ONNX's layouts and ours, in either direction, and its grid with it.
#include "formats/onnx/tensors.h"
#include "ops/ops.h"

// Element i of the result is element source[i] of `from`.
typedef struct {
    const qy_value *from;
    qy_shape shape;
    uint32_t *source;
} move;

// The grid along `axis` that gives each element the step it had, or NULL if there is none.
static qy_grid *try_grid(qy_pb *pb, const move *m, int axis, int64_t block) {
    qy_grid *grid = qy_pb_alloc(pb, 1, sizeof *grid);
    if (!grid) return NULL;
    *grid = (qy_grid){m->from->grid->format, axis, block};
    const qy_shape layout = qy_grid_qparams_shape(grid, &m->shape);
    grid->count = qy_shape_count(&layout);
    qy_qparams *steps = qy_pb_alloc(pb, grid->count, sizeof *steps);
    if (!steps) return NULL;
    grid->qparams = steps;
    for (size_t i = 0, count = qy_shape_count(&m->shape); i < count; i++) {
        const qy_qparams want = qy_grid_qparams(m->from->grid, &m->from->shape, m->source[i]);
        qy_qparams *step = &steps[qy_grid_index(grid, &m->shape, i)];
        if (step->scale != 0 && (step->scale != want.scale || step->zero != want.zero)) return NULL;
        *step = want;
    }
    return grid;
}

// `axis` is where the grid's axis usually ends up. Blocks of one element can say anything.
static const qy_grid *moved_grid(qy_pb *pb, const move *m, int axis) {
    const qy_grid *old = m->from->grid;
    if (old->axis < 0 || qy_shape_count(&m->shape) == 0) return old;
    const qy_grid *grid = try_grid(pb, m, axis, old->block);
    if (!grid) grid = try_grid(pb, m, old->axis, old->block);
    return grid ? grid : try_grid(pb, m, axis, 1);
}

static qy_value *apply(qy_pb *pb, const move *m, int axis) {
    const qy_value *from = m->from;
    const size_t count = qy_shape_count(&m->shape);
    float *data = qy_pb_alloc(pb, from->codes ? 0 : count, sizeof *data);
    int32_t *codes = qy_pb_alloc(pb, from->codes ? count : 0, sizeof *codes);
    qy_value *to = qy_pb_alloc(pb, 1, sizeof *to);
    if (!to) return NULL;
    *to = (qy_value){.id = -1, .name = from->name, .shape = m->shape, .source = QY_CONSTANT};
    if (from->codes) {
        for (size_t i = 0; i < count; i++) codes[i] = from->codes[m->source[i]];
        to->codes = codes;
        to->grid = moved_grid(pb, m, axis);
    } else {
        for (size_t i = 0; i < count; i++) data[i] = ((const float *)from->data)[m->source[i]];
        to->data = data;
    }
    return pb->status == QY_OK ? to : NULL;
}

qy_value *qy_onnx_transposed(qy_pb *pb, const qy_value *constant, const qy_perm *perm) {
    const qy_shape *shape = &constant->shape;
    const size_t count = qy_shape_count(shape);
    const move m = {constant, qy_shape_permute(shape, perm), qy_pb_alloc(pb, count, 4)};
    if (!m.source) return NULL;
    // Each axis, from the innermost out, repeats the run so far at its stride in the source.
    size_t run = QY_MIN(count, 1);
    for (int a = perm->rank - 1; a >= 0 && run > 0; a--) {
        const size_t stride = qy_shape_span(shape, perm->axis[a] + 1, shape->rank);
        for (size_t i = run; i < run * (size_t)m.shape.dim[a]; i++)
            m.source[i] = m.source[i - run] + (uint32_t)stride;
        run *= (size_t)m.shape.dim[a];
    }
    const int axis = constant->grid ? constant->grid->axis : -1;
    return apply(pb, &m, axis < 0 ? -1 : qy_perm_inverse(perm).axis[axis]);
}

qy_value *qy_onnx_swapped(qy_pb *pb, const qy_value *weight, int64_t groups) {
    const size_t count = qy_shape_count(&weight->shape);
    uint32_t *identity = qy_pb_alloc(pb, count, sizeof *identity);
    move m = {weight, .source = qy_pb_alloc(pb, count, sizeof *identity)};
    if (!m.source) return NULL;
    for (size_t i = 0; i < count; i++) identity[i] = (uint32_t)i;
    m.shape = qy_swap_transposed_weight(&weight->shape, groups, 4, identity, m.source);
    const int axis = weight->grid ? weight->grid->axis : -1;
    return apply(pb, &m, axis == 0 || axis == 1 ? 1 - axis : axis);
}
