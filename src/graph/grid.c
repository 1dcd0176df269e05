// From ranges to steps, from reals to codes, and from elements to their steps.
#include "graph/grid.h"

#include <math.h>

// Products of two scales, and quotients of such products, must stay normal floats.
#define FINEST_SCALE 0x1p-40
#define WIDEST_RANGE 0x1p100F

qy_format qy_format_make(int bits, bool is_signed, bool symmetric, bool narrow) {
    const int held = QY_MIN(bits, 32); // codes are int32_t, whatever holds them on the device
    const int64_t top = (INT64_C(1) << (held - is_signed)) - 1;
    return (qy_format){
        .bits = bits,
        .lo = is_signed ? (int32_t)(-top - !narrow) : 0,
        .hi = (int32_t)QY_MIN(top, INT32_MAX),
        .symmetric = symmetric,
    };
}

bool qy_format_equal(const qy_format *a, const qy_format *b) {
    return a->bits == b->bits && a->lo == b->lo && a->hi == b->hi && a->symmetric == b->symmetric;
}

QY_PORTABLE static float usable_scale(const qy_format *format, double scale) {
    return (float)fmax(scale, fmax((double)format->min_scale, FINEST_SCALE));
}

QY_PORTABLE qy_qparams qy_choose_qparams(const qy_format *format, float lo, float hi) {
    double below = fminf(fmaxf(-lo, 0), WIDEST_RANGE), above = fminf(fmaxf(hi, 0), WIDEST_RANGE);
    // Any step holds a tensor of zeros. A tiny one would starve the bias that is scaled by it.
    if (below + above == 0) above = 1;
    if (format->symmetric) {
        const int32_t zero = format->lo < 0 ? 0 : format->hi / 2 + 1;
        const double scale = fmax(below / ((double)zero - format->lo), above / (format->hi - zero));
        return (qy_qparams){usable_scale(format, scale), zero};
    }
    const double levels = (double)format->hi - format->lo;
    const float scale = usable_scale(format, (below + above) / levels);
    return (qy_qparams){scale, (int32_t)(format->lo + fmin(rint(below / scale), levels))};
}

// Keep the division: x * (1 / scale) can fall on the other side of a tie.
int32_t qy_quantize(float x, qy_qparams step, const qy_format *format) {
    if (isnan(x)) return step.zero;
    const double code = (double)rintf(x / step.scale) + step.zero;
    return (int32_t)QY_CLAMP(code, format->lo, format->hi);
}

// `symmetric` is how a step was chosen, and a file does not record it.
bool qy_grid_equal(const qy_grid *a, const qy_grid *b) {
    if (!a || !b) return a == b;
    if (a->format.bits != b->format.bits || a->format.lo != b->format.lo ||
        a->format.hi != b->format.hi || a->count != b->count)
        return false;
    if (a->count > 1 && (a->axis != b->axis || a->block != b->block)) return false;
    for (size_t i = 0; i < a->count; i++)
        if (a->qparams[i].scale != b->qparams[i].scale || a->qparams[i].zero != b->qparams[i].zero)
            return false;
    return true;
}

qy_shape qy_grid_qparams_shape(const qy_grid *grid, const qy_shape *shape) {
    if (grid->block == 0) return QY_SHAPE(shape->dim[grid->axis]);
    qy_shape blocks = *shape;
    blocks.dim[grid->axis] = qy_ceil_div(shape->dim[grid->axis], grid->block);
    return blocks;
}

size_t qy_grid_index(const qy_grid *grid, const qy_shape *shape, size_t element) {
    if (grid->count == 1) return 0;
    const size_t inner = qy_shape_span(shape, grid->axis + 1, shape->rank);
    const size_t size = (size_t)shape->dim[grid->axis], along = element / inner % size;
    if (grid->block == 0) return along;
    const size_t blocks = (size_t)qy_ceil_div((int64_t)size, grid->block);
    const size_t block = element / inner / size * blocks + along / (size_t)grid->block;
    return block * inner + element % inner;
}

qy_qparams qy_grid_qparams(const qy_grid *grid, const qy_shape *shape, size_t element) {
    return grid->qparams[qy_grid_index(grid, shape, element)];
}
