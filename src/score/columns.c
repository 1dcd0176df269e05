#include "score/columns.h"

#include <math.h>

#include "ops/ops.h"
#include "score/score.h"

// A column is starved if its standard deviation is under this share of the grid's range. At 8 bits
// that is 1.5 steps, where rounding alone leaves it an SQNR of 14 dB.
#define STARVED (1.5 / 255)
#define FEWEST_ROWS 4
// In an embedding or a spectrum some columns are always faint, so in an output wider than this,
// most must be starved.
#define MOST_NAMED_COLUMNS 32

// Columns lie along the last axis, or along axis 1 if that is shorter, as channels are.
qy_status qy_columns_open(const qy_value *output, qy_arena *arena, qy_columns *out, qy_error *err) {
    const qy_shape *shape = &output->shape;
    *out = (qy_columns){.count = shape->rank > 1 ? shape->dim[shape->rank - 1] : 1, .inner = 1};
    const bool is_picture = shape->rank > 3 && shape->dim[1] == 1;
    if (shape->rank > 2 && (shape->dim[1] > 1 || is_picture) &&
        (shape->dim[1] < out->count || out->count == 1))
        *out = (qy_columns){shape->dim[1], (int64_t)qy_shape_span(shape, 2, shape->rank)};
    QY_NEW(out->first, arena, out->count, err);
    QY_NEW(out->sums, arena, out->count, err);
    QY_NEW(out->squares, arena, out->count, err);
    return QY_OK;
}

void qy_columns_add(qy_columns *c, const float *x, size_t count) {
    for (const float *end = x + count; x < end; c->rows += c->inner) {
        for (int64_t column = 0; column < c->count; column++, x += c->inner) {
            if (c->rows == 0) c->first[column] = *x;
            for (int64_t i = 0; i < c->inner; i++) {
                const double d = (double)x[i] - c->first[column];
                c->sums[column] += d;
                c->squares[column] += d * d;
            }
        }
    }
}

double qy_column_power(const qy_columns *c, int64_t column) {
    const double first = c->first[column];
    return first * first + (2 * first * c->sums[column] + c->squares[column]) / (double)c->rows;
}

static double deviation(const qy_columns *c, int64_t column) {
    const double n = (double)c->rows, sum = c->sums[column];
    return sqrt((c->squares[column] - sum * sum / n) / (n - 1));
}

qy_status qy_columns_warn(const qy_columns *c, const qy_port *output, qy_warnings *warnings,
                          qy_error *err) {
    const qy_node *to_float = qy_producer_if(output->value, &qy_op_requantize);
    const qy_grid *grid = output->value->grid;
    if (!grid && to_float) grid = to_float->in[0]->grid;
    // A class that the samples lack has a probability near 0, and needs no steps.
    if (!grid || c->rows < FEWEST_ROWS || qy_is_probability(output->value)) return QY_OK;
    const double step = grid->qparams[0].scale;
    const double least = step * STARVED * QY_MIN(grid->format.hi - grid->format.lo, 255);
    int64_t starved = 0, example = 0;
    for (int64_t column = c->count - 1; column >= 0; column--) {
        if (!(deviation(c, column) > 0 && deviation(c, column) < least)) continue;
        starved++;
        example = column;
    }
    if (starved == 0 || (c->count > MOST_NAMED_COLUMNS && 2 * starved < c->count)) return QY_OK;
    return qy_warn(warnings, err,
                   "output '%s' has too few steps for %" PRId64 " of its %" PRId64 " columns: "
                   "column %" PRId64 " has a standard deviation of %.2g, and one step is %.2g; "
                   "scale the columns alike in the model, end it with --outputs before they are "
                   "joined, or give the last layer 'float: true' in a --recipe, or 'bits: a16' "
                   "where the target has that",
                   output->name, starved, c->count, example, deviation(c, example), step);
}
